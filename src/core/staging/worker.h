/* SPDX-License-Identifier: Apache-2.0 */
/* The threads that copy and hash payloads. A node has a fixed set, each with its own buffers. */
#ifndef GW_CORE_STAGING_WORKER_H
#define GW_CORE_STAGING_WORKER_H

#include "base/dlist.h"
#include "base/loop.h"
#include "gpuwire.h"

struct gw_worker {
    struct gw_loop loop;
    struct gw_bounce_pool *pool;
    struct gw_dlist digests; /* waiting their turn */
    int digests_running;
};

int gw_workers_start(gw_node *node);
void gw_workers_stop(gw_node *node);

/* The worker of a peer's index-th path. */
struct gw_worker *gw_worker_for(const gw_peer *peer, int index);

#endif
