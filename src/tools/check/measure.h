/* SPDX-License-Identifier: Apache-2.0 */
/* The sender's half of testing one ordered pair. */
#ifndef GW_TOOLS_CHECK_MEASURE_H
#define GW_TOOLS_CHECK_MEASURE_H

#include "tools/common/client.h"

#define PROBE_DEPTH 4

struct probe {
    gw_node *node;
    const struct buffer *outbox;
    int timeout_ms; /* of measuring */
    bool verify;

    gw_peer *peer;
    gw_remote *inbox;
    int depth;
    int64_t deadline;
    gw_request *puts[PROBE_DEPTH];
};

struct figures {
    struct route route;
    double gb_per_s;
    double p50_us;
    double p99_us;
    double least_us;
};

/* All that is not timed: it connects, warms up, and fills the outbox. A failure hangs up. */
int probe_reach(struct probe *probe, const char *address, int limit_ms, uint64_t seed);

/* Given a throughput to prove, it stops early if it has, and else takes longer. It hangs up. */
int probe_measure(struct probe *probe, double gb_per_s_to_prove, struct figures *figures);

/* Cuts off whoever has connected, so that nothing more lands in this node's memory. */
void hang_up_on_callers(gw_node *node);

#endif
