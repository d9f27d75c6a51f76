/* SPDX-License-Identifier: Apache-2.0 */
#include "core/staging/digest.h"

#include "base/dlist.h"
#include "base/hash.h"
#include "base/loop.h"
#include "core/node/node.h"
#include "core/staging/iov.h"
#include "core/staging/staging.h"
#include "core/staging/worker.h"

/* One at the device and one being hashed. More would take the lanes' buffers from them. */
#define AT_ONCE 2

static void give_up_turn(struct gw_worker *worker)
{
    struct gw_digest *next = GW_POP(&worker->digests, struct gw_digest, link);

    if (next)
        gw_bounce_pool_wait(worker->pool, &next->waiter);
    else
        worker->digests_running--;
}

static void conclude(struct gw_buffer *buffer, int status)
{
    struct gw_digest *digest = buffer->holder;

    gw_buffer_return(buffer);
    give_up_turn(digest->worker);
    digest->done(digest, status);
}

static void summed(struct gw_buffer *buffer, int status)
{
    struct gw_digest *digest = buffer->holder;
    const struct gw_iov *iov = digest->iov;
    const uint64_t *sums = (const uint64_t *)buffer->bytes;

    for (uint32_t i = 0; i < iov->count && status == 0; i++, sums += GW_HASH_SUMS)
        digest->hashes[i] = gw_hash_merge(sums, iov->ranges[i].length);
    conclude(buffer, status);
}

static void gathered(struct gw_buffer *buffer, int status)
{
    struct gw_digest *digest = buffer->holder;
    const struct gw_iov *iov = digest->iov;
    const char *at = buffer->bytes;

    for (uint32_t i = 0; i < iov->count && status == 0; at += gw_range_bytes(&iov->ranges[i++]))
        digest->hashes[i] = gw_hash(at, gw_range_bytes(&iov->ranges[i]));
    conclude(buffer, status);
}

static void buffer_ready(struct gw_buffer_waiter *waiter, struct gw_buffer *buffer)
{
    struct gw_digest *digest = GW_CONTAINER_OF(waiter, struct gw_digest, waiter);
    bool on_device = gw_buffer_can_sum(buffer, digest->iov);

    buffer->holder = digest;
    buffer->copied = on_device ? summed : gathered;
    if (on_device)
        gw_buffer_sum(buffer, digest->iov);
    else
        gw_buffer_gather(buffer, digest->iov, 0, digest->iov->bytes);
}

static void run(struct gw_task *task)
{
    struct gw_digest *digest = GW_CONTAINER_OF(task, struct gw_digest, task);
    struct gw_worker *worker = digest->worker;

    if (worker->digests_running == AT_ONCE) {
        gw_dlist_append(&worker->digests, &digest->link);
    } else {
        worker->digests_running++;
        gw_bounce_pool_wait(worker->pool, &digest->waiter);
    }
}

void gw_digest_start(gw_node *node, struct gw_digest *digest)
{
    digest->worker = &node->workers[node->digests_started++ % (unsigned)node->worker_count];
    digest->task.run = run;
    digest->waiter.ready = buffer_ready;
    gw_loop_post(&digest->worker->loop, &digest->task);
}
