/* SPDX-License-Identifier: Apache-2.0 */
/* The threads that copy and hash payloads. A node has a fixed set, each with its own buffers. */
#ifndef GW_CORE_STAGING_WORKER_H
#define GW_CORE_STAGING_WORKER_H

#include "core/node/node.h"
#include "transports/lanes/records.h"

struct gw_worker {
    struct gw_loop loop;
    struct gw_bounce_pool *pool;
    struct gw_dlist digests; /* waiting their turn */
    int digests_running;
    struct gw_dlist busy_lanes;
    int64_t next_lane_check;
    struct gw_record_pool records;
};

int gw_workers_start(gw_node *node);
void gw_workers_stop(gw_node *node);

#endif
