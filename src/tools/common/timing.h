/* SPDX-License-Identifier: Apache-2.0 */
/* The timed loops of bench. After a failure, requests may still run until the node is closed. */
#ifndef GW_TOOLS_COMMON_TIMING_H
#define GW_TOOLS_COMMON_TIMING_H

#include "tools/common/client.h"

struct workload {
    gw_list *list;
    const struct gw_transfer_options *options;
    uint64_t bytes; /* of one request */
    bool get;
    int iterations; /* of each timed loop; 0 for as many as fit in about a second */
    int depth;
};

struct latency {
    int iterations;
    double p50_us;
    double p99_us;
    double post_us; /* the median time inside the posting call */
};

struct throughput {
    int iterations;
    double seconds;
    double gb_per_s;
};

/* Runs briefly at full depth, so that every lane and staging buffer has been used. */
int time_warm_up(const struct workload *work, struct route *route);

/* One request at a time, each from its post to its end. */
int time_latency(const struct workload *work, struct latency *latency);

/* `depth` requests in flight, from the first post to the last end. */
int time_throughput(const struct workload *work, struct throughput *throughput,
                    struct route *route);

/* The nearest-rank percentile of `count` > 0 samples, which it sorts. */
int64_t percentile(int64_t *samples, int count, int percent);

#endif
