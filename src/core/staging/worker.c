/* SPDX-License-Identifier: Apache-2.0 */
#include "core/staging/worker.h"

#include "base/dlist.h"
#include "base/error.h"
#include "base/loop.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/staging/staging.h"

#include <stdlib.h>

static int64_t poll_worker(struct gw_loop *loop)
{
    return gw_bounce_pool_poll(GW_CONTAINER_OF(loop, struct gw_worker, loop)->pool);
}

int gw_workers_start(gw_node *node)
{
    node->workers = calloc((size_t)node->worker_count, sizeof *node->workers);
    int status = node->workers ? 0 : gw_fail_memory();

    for (int i = 0; i < node->worker_count && status == 0; i++) {
        node->workers[i].pool = &node->staging->pools[i];
        status = gw_loop_start(&node->workers[i].loop, "gw-lanes", node->spin, poll_worker);
    }
    return status;
}

void gw_workers_stop(gw_node *node)
{
    for (int i = 0; node->workers && i < node->worker_count; i++)
        gw_loop_stop(&node->workers[i].loop);
    free(node->workers);
}

/* The random start spreads the first paths, which carry small requests, over the workers. */
struct gw_worker *gw_worker_for(const gw_peer *peer, int index)
{
    const gw_node *node = peer->node;

    return &node->workers[(peer->connection % GW_MAX_PEERS + index) % node->worker_count];
}
