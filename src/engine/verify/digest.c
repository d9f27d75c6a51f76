/* SPDX-License-Identifier: Apache-2.0 */
#include "engine/verify/digest.h"

#include "base/hash.h"

/* One at the device and one being hashed. More would take the lanes' buffers from them. */
#define AT_ONCE 2

static void give_up_turn(struct gw_worker *worker)
{
    struct gw_digest *next = GW_POP(&worker->digests, struct gw_digest, link);

    if (next)
        gw_stager_claim(worker->stager, &next->claim);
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
    const struct gw_ranges *ranges = &digest->span->ranges;
    const uint64_t *sums = (const uint64_t *)buffer->bytes;

    for (uint32_t i = 0; i < ranges->count && status == 0; i++, sums += GW_HASH_SUMS)
        digest->hashes[i] = gw_hash_merge(sums, ranges->at[i].length);
    conclude(buffer, status);
}

static void gathered(struct gw_buffer *buffer, int status)
{
    struct gw_digest *digest = buffer->holder;
    const struct gw_ranges *ranges = &digest->span->ranges;
    const char *at = buffer->bytes;

    for (uint32_t i = 0; i < ranges->count && status == 0; at += ranges->at[i++].length)
        digest->hashes[i] = gw_hash(at, ranges->at[i].length);
    conclude(buffer, status);
}

static void gather(struct gw_buffer *buffer, const struct gw_span *span)
{
    struct gw_range runs[GW_SPAN_RANGES];
    struct gw_span merged = *span;

    merged.ranges = (struct gw_ranges){runs, 0};
    for (uint32_t i = 0; i < span->ranges.count; i++)
        gw_ranges_append(&merged.ranges, span->ranges.at[i].offset, span->ranges.at[i].length);
    gw_buffer_gather(buffer, &merged, 0, merged.bytes);
}

static void buffer_granted(struct gw_claim *claim, struct gw_buffer *buffer)
{
    struct gw_digest *digest = GW_OWNER(claim, struct gw_digest, claim);
    bool on_device = gw_buffer_can_sum(buffer, digest->span);

    buffer->holder = digest;
    buffer->copied = on_device ? summed : gathered;
    (on_device ? gw_buffer_sum : gather)(buffer, digest->span);
}

static void run(struct gw_task *task)
{
    struct gw_digest *digest = GW_OWNER(task, struct gw_digest, task);
    struct gw_worker *worker = digest->worker;

    if (worker->digests_running == AT_ONCE) {
        gw_chain_append(&worker->digests, &digest->link);
    } else {
        worker->digests_running++;
        gw_stager_claim(worker->stager, &digest->claim);
    }
}

void gw_digest_start(gw_node *node, struct gw_digest *digest)
{
    digest->worker = &node->workers[node->digests_started++ % (unsigned)node->worker_count];
    digest->task.run = run;
    digest->claim.granted = buffer_granted;
    gw_loop_post(&digest->worker->loop, &digest->task);
}
