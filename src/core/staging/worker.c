/* SPDX-License-Identifier: Apache-2.0 */
#include "core/staging/worker.h"

#include "base/numbers.h"
#include "transports/lanes/lane.h"

#include <stdlib.h>

static int64_t poll_worker(struct gw_loop *loop)
{
    struct gw_worker *worker = GW_CONTAINER_OF(loop, struct gw_worker, loop);
    int64_t copies = gw_bounce_pool_poll(worker->pool);
    int64_t lanes = gw_lanes_poll(worker);
    return GW_MIN(copies, lanes);
}

int gw_workers_start(gw_node *node)
{
    node->workers = calloc((size_t)node->worker_count, sizeof *node->workers);
    int status = node->workers ? 0 : gw_fail_memory();

    for (int i = 0; i < node->worker_count && status == 0; i++) {
        node->workers[i].pool = &node->staging.pools[i];
        status = gw_loop_start(&node->workers[i].loop, "gw-lanes", node->spin, poll_worker);
    }
    return status;
}

void gw_workers_stop(gw_node *node)
{
    for (int i = 0; node->workers && i < node->worker_count; i++) {
        gw_loop_stop(&node->workers[i].loop);
        gw_record_pool_empty(&node->workers[i].records);
    }
    free(node->workers);
}
