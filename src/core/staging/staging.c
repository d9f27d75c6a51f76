/* SPDX-License-Identifier: Apache-2.0 */
#include "core/staging/staging.h"

#include "base/clock.h"
#include "base/hash.h"
#include "base/numbers.h"
#include "base/user_copy.h"

#include <stdlib.h>
#include <sys/mman.h>

int gw_staging_open(struct gw_staging *staging, uint64_t buffer_size, const int *counts, int pools)
{
    uint64_t size = 0;
    for (int i = 0; i < pools; i++)
        size += buffer_size * (uint64_t)counts[i];

    struct gw_bounce_pool *made = calloc((size_t)pools, sizeof *made);
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!made || memory == MAP_FAILED) {
        free(made);
        if (memory != MAP_FAILED)
            munmap(memory, size);
        return gw_fail_memory();
    }
    madvise(memory, size, MADV_HUGEPAGE);
    /* After a fork, copy-on-write would part this process from the pages that devices use. */
    madvise(memory, size, MADV_DONTFORK);
    *staging = (struct gw_staging){.memory = memory,
                                   .size = size,
                                   .buffer_size = buffer_size,
                                   .pools = made,
                                   .pool_count = pools};
    pthread_mutex_init(&staging->setup, NULL);

    for (int i = 0; i < pools; i++) {
        struct gw_bounce_pool *pool = &made[i];
        pool->count = counts[i];
        for (int j = 0; j < pool->count; j++, memory += buffer_size) {
            pool->buffers[j] = (struct gw_buffer){.bytes = memory, .pool = pool};
            gw_dlist_append(&pool->spare, &pool->buffers[j].link);
        }
    }
    return 0;
}

static int open_queue(const struct gw_staging *staging, struct gw_bounce_pool *pool,
                      struct gw_device device)
{
    struct gw_queue **queue = &pool->queues[device.kind][device.index];
    struct gw_queue_shape shape = {.slots = pool->count,
                                   .pieces = GW_IOV_RANGES + staging->buffer_size / GW_BATCH_GRAIN,
                                   .bases = 1,
                                   .staging = staging->buffer_size,
                                   .kernel = staging->kernel};
    return *queue ? 0 : gw_memory_ops(device.kind)->queue_open(device.index, shape, queue);
}

int gw_staging_prepare(struct gw_staging *staging, struct gw_device device)
{
    int status = 0;

    if (device.kind == GW_MEMORY_HOST)
        return 0;
    pthread_mutex_lock(&staging->setup);
    if (staging->pinned_by[device.kind].kind == GW_MEMORY_AUTO) {
        status = gw_memory_ops(device.kind)->pin(device.index, staging->memory, staging->size);
        if (status == 0)
            staging->pinned_by[device.kind] = device;
    }
    for (int i = 0; i < staging->pool_count && status == 0; i++)
        status = open_queue(staging, &staging->pools[i], device);
    pthread_mutex_unlock(&staging->setup);
    return status ? gw_fail(status, "cannot set up staging buffers: %s", gw_error()) : 0;
}

const char *gw_staging_no_kernel(const struct gw_staging *staging, struct gw_device device)
{
    return gw_memory_ops(device.kind)
        ->queue_no_kernel(staging->pools[0].queues[device.kind][device.index]);
}

void gw_staging_close(struct gw_staging *staging)
{
    if (!staging->memory)
        return;
    for (int kind = 0; kind < GW_MEMORY_KINDS; kind++) {
        for (int i = 0; i < staging->pool_count; i++)
            for (int index = 0; index < GW_MAX_DEVICES; index++)
                if (staging->pools[i].queues[kind][index])
                    gw_memory_ops(kind)->queue_close(staging->pools[i].queues[kind][index]);
        if (staging->pinned_by[kind].kind != GW_MEMORY_AUTO)
            gw_memory_ops(kind)->unpin(staging->pinned_by[kind].index, staging->memory);
    }
    munmap(staging->memory, staging->size);
    free(staging->pools);
    pthread_mutex_destroy(&staging->setup);
}

void gw_bounce_pool_shrink(struct gw_bounce_pool *pool, int count)
{
    while (pool->count > count)
        gw_dlist_remove(&pool->buffers[--pool->count].link);
}

struct gw_buffer *gw_bounce_pool_take(struct gw_bounce_pool *pool)
{
    return pool->waiters.first ? NULL : GW_POP(&pool->spare, struct gw_buffer, link);
}

void gw_bounce_pool_wait(struct gw_bounce_pool *pool, struct gw_buffer_waiter *waiter)
{
    if (!waiter->link.list)
        gw_dlist_append(&pool->waiters, &waiter->link);
}

void gw_buffer_return(struct gw_buffer *buffer)
{
    struct gw_dlist *spare = &buffer->pool->spare;

    buffer->reclaim = NULL;
    /* The one used last is the likeliest to be in the cache. */
    gw_dlist_insert(spare, spare->first, &buffer->link);
}

static struct gw_queue *queue_of(const struct gw_buffer *buffer)
{
    return buffer->pool->queues[buffer->device.kind][buffer->device.index];
}

static int slot_of(const struct gw_buffer *buffer)
{
    return (int)(buffer - buffer->pool->buffers);
}

enum action { GATHER, SCATTER, SUM };

/* Gives -EINPROGRESS for a copy that a device has yet to finish. */
static int issue(struct gw_buffer *buffer, const struct gw_iov *iov, uint64_t from, uint64_t to,
                 enum action action)
{
    bool gather = action != SCATTER;
    struct iovec parts[GW_IOV_RANGES];
    struct gw_piece pieces[GW_IOV_RANGES];
    struct gw_bases bases = {iov->base, buffer->bytes};
    struct gw_batch batch = {.pieces = pieces,
                             .count = (size_t)gw_iov_parts(iov, from, to, parts),
                             .bytes = to - from,
                             .bases = &bases,
                             .bases_count = 1,
                             .put = gather,
                             .remote_is_staging = true,
                             .sums = action == SUM,
                             .copies_only = iov->placement.copies_only != NULL};

    if (gw_iov_on_host(iov))
        return gather ? gw_copy_from_user(buffer->bytes + from, parts, (int)batch.count, to - from)
                      : gw_copy_to_user(parts, (int)batch.count, buffer->bytes + from, to - from);
    for (size_t i = 0; i < batch.count; from += parts[i++].iov_len) {
        char *part = parts[i].iov_base;
        uint64_t place = batch.sums ? i * GW_HASH_SUMS * sizeof(uint64_t) : from;
        pieces[i] =
            (struct gw_piece){(uint64_t)(part - iov->base), place, parts[i].iov_len, 1, 0, 0};
    }
    int status =
        gw_memory_ops(buffer->device.kind)->queue_copy(queue_of(buffer), slot_of(buffer), &batch);
    return status ? status : -EINPROGRESS;
}

static void conclude(struct gw_buffer *buffer, int status)
{
    gw_status_save(&buffer->saved, status);
    if (status != -EINPROGRESS && buffer->gate)
        gw_gate_leave(buffer->gate);
}

static void start_copy(struct gw_buffer *buffer, const struct gw_iov *iov, uint64_t from,
                       uint64_t to, enum action action)
{
    buffer->device = iov->placement.device;
    buffer->issued_at = gw_now();
    buffer->gate = gw_gate_enter(iov->gate) ? iov->gate : NULL;
    conclude(buffer, buffer->gate ? issue(buffer, iov, from, to, action)
                                  : gw_fail(-ECANCELED, "the memory was withdrawn"));
    gw_dlist_append(&buffer->pool->copying, &buffer->link);
}

void gw_buffer_gather(struct gw_buffer *buffer, const struct gw_iov *iov, uint64_t from,
                      uint64_t to)
{
    start_copy(buffer, iov, from, to, GATHER);
}

void gw_buffer_scatter(struct gw_buffer *buffer, const struct gw_iov *iov, uint64_t from,
                       uint64_t to)
{
    start_copy(buffer, iov, from, to, SCATTER);
}

bool gw_buffer_can_sum(const struct gw_buffer *buffer, const struct gw_iov *iov)
{
    struct gw_device device = iov->placement.device;

    for (uint32_t i = 0; i < iov->ranges.count; i++)
        if (iov->ranges.at[i].length < GW_HASH_SUMMED_FROM ||
            iov->ranges.at[i].length > GW_BATCH_GRAIN)
            return false;
    return !gw_iov_on_host(iov) && !iov->placement.copies_only &&
           !gw_memory_ops(device.kind)
                ->queue_no_kernel(buffer->pool->queues[device.kind][device.index]);
}

void gw_buffer_sum(struct gw_buffer *buffer, const struct gw_iov *iov)
{
    start_copy(buffer, iov, 0, iov->bytes, SUM);
}

/* Ends finished copies in the order of their issue. Gives how long until it is worth a new look. */
static int64_t reap(struct gw_bounce_pool *pool)
{
    struct gw_buffer *buffer;

    while ((buffer = GW_FIRST(&pool->copying, struct gw_buffer, link))) {
        if (buffer->saved.status == -EINPROGRESS)
            conclude(
                buffer,
                gw_memory_ops(buffer->device.kind)->queue_test(queue_of(buffer), slot_of(buffer)));
        if (buffer->saved.status == -EINPROGRESS)
            return gw_backoff(gw_now() - buffer->issued_at);
        gw_dlist_remove(&buffer->link);
        buffer->copied(buffer, gw_status_restore(&buffer->saved));
    }
    return GW_NEVER;
}

static bool ask_for_a_buffer(struct gw_bounce_pool *pool)
{
    for (int i = 0; i < pool->count; i++) {
        struct gw_buffer *buffer = &pool->buffers[i];
        if (!buffer->link.list && buffer->reclaim && buffer->reclaim(buffer))
            return pool->spare.first != NULL;
    }
    return false;
}

int64_t gw_bounce_pool_poll(struct gw_bounce_pool *pool)
{
    int64_t sleep = reap(pool);
    size_t copying = pool->copying.count;

    while (pool->waiters.first && (pool->spare.first || ask_for_a_buffer(pool))) {
        struct gw_buffer_waiter *waiter = GW_POP(&pool->waiters, struct gw_buffer_waiter, link);
        waiter->ready(waiter, GW_POP(&pool->spare, struct gw_buffer, link));
    }
    return pool->copying.count > copying ? 0 : sleep;
}

void gw_bounce_pool_drain(struct gw_bounce_pool *pool)
{
    for (int64_t sleep; (sleep = reap(pool)) != GW_NEVER;) {
        struct timespec pause = gw_timespec(sleep);
        nanosleep(&pause, NULL);
    }
}
