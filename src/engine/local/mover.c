/* SPDX-License-Identifier: Apache-2.0 */
#include "engine/local/mover.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "engine/local/mapping.h"
#include "engine/peer.h"
#include "engine/region.h"
#include "engine/remote.h"
#include "engine/request.h"
#include "engine/slice.h"

#include <stdlib.h>

#define RUNS 8
/* A run cannot be cancelled: this is 13 ms over PCIe. A list with a table is one longer run. */
#define RUN_BYTES (256 * GW_MIB)
#define RUN_SEGMENTS (RUN_BYTES / GW_BATCH_GRAIN)
#define TABLE_BYTES (16 * RUN_BYTES)
/* With no kernel each copy is a driver call of some microseconds. */
#define RUN_CALLS 256
#define HELPER_CALLS 4
#define HELPER_RUNS 2

#define NAP (100 * GW_US)
/* Napping for a while after the last run saves the next post the cost of a wake-up. */
#define LINGER (2 * GW_MS)

/* A stretch of a request's segments, in all its pairs or a few of them. */
struct run {
    gw_request *request;
    size_t first_pair;
    size_t pairs;
    int64_t issued_at;
    uint64_t bytes;
};

struct gw_mover {
    struct gw_movers *movers;
    struct gw_device device;
    const struct gw_memory_ops *ops;
    struct gw_queue *queue;
    bool has_kernel;
    struct gw_mover *next;
    atomic_int helpers;
    atomic_bool offered;   /* `ready` may hold something */
    struct gw_ready ready; /* under the node's lock */

    pthread_mutex_t driving; /* guards the rest; only ever tried */
    struct run runs[RUNS];
    int oldest;
    int running;
    int64_t last_run;
    struct gw_bases bases[GW_MAX_LAYOUT_REGIONS];
};

struct gw_movers {
    gw_node *node;
    _Atomic(struct gw_mover *) first;
    struct gw_task wake;
    atomic_bool polled; /* the control thread will look again soon */
};

static void do_nothing(struct gw_task *task)
{
    (void)task;
}

int gw_movers_open(gw_node *node)
{
    struct gw_movers *movers = calloc(1, sizeof *movers);
    if (!movers)
        return gw_fail_memory();
    movers->node = node;
    movers->wake.run = do_nothing;
    node->local->movers = movers;
    return 0;
}

void gw_movers_close(struct gw_movers *movers)
{
    for (struct gw_mover *mover; movers && (mover = movers->first);) {
        movers->first = mover->next;
        mover->ops->queue_close(mover->queue);
        pthread_mutex_destroy(&mover->driving);
        free(mover);
    }
    free(movers);
}

struct gw_mover *gw_mover_of(gw_node *node, struct gw_device device)
{
    struct gw_mover *mover = node->local->movers->first;
    while (mover && !gw_same_device(mover->device, device))
        mover = mover->next;
    return mover;
}

static int open_mover(gw_node *node, struct gw_device device)
{
    struct gw_queue_shape shape = {.slots = RUNS,
                                   .pieces = 2 * RUN_SEGMENTS,
                                   .bases = GW_MAX_LAYOUT_REGIONS,
                                   .kernel = node->staging.kernel};
    struct gw_mover *mover = calloc(1, sizeof *mover);
    if (!mover)
        return gw_fail_memory();
    mover->ops = gw_memory_ops(device.kind);
    int status = mover->ops->queue_open(device.index, shape, &mover->queue);
    if (status) {
        free(mover);
        return status;
    }
    mover->movers = node->local->movers;
    mover->device = device;
    mover->has_kernel = !mover->ops->queue_no_kernel(mover->queue);
    pthread_mutex_init(&mover->driving, NULL);
    mover->next = mover->movers->first;
    mover->movers->first = mover;
    return 0;
}

int gw_mover_prepare(gw_node *node, struct gw_device device)
{
    if (!node->local || device.kind == GW_MEMORY_HOST)
        return 0;
    pthread_mutex_lock(&node->staging.setup);
    int status = gw_mover_of(node, device) ? 0 : open_mover(node, device);
    pthread_mutex_unlock(&node->staging.setup);
    return status;
}

void gw_mover_prepare_list(struct gw_plan *plan)
{
    const struct gw_segments *segments = &plan->segments;
    struct gw_batch all = {
        .segments = segments->at, .count = segments->count, .bytes = segments->bytes};
    struct gw_mover *mover = gw_mover_of(plan->peer->node, plan->pairs[0].local->placement.device);

    /* Without a table, each post only has to list the segments again. */
    if (mover && mover->has_kernel && all.count > 1 && all.bytes <= TABLE_BYTES)
        mover->ops->table_open(mover->queue, &all, &plan->table);
}

void gw_mover_offer(gw_request *request)
{
    struct gw_mover *mover = request->route.mover;
    struct gw_movers *movers = mover->movers;

    gw_ready_add(&mover->ready, request);
    mover->offered = true;
    /* A nap is short, but a stream that is held has nobody waiting on its behalf. */
    if (!movers->polled || request->hold)
        gw_loop_post(&movers->node->control, &movers->wake);
}

/* The kernel takes every pair at once; without it, a run is a stretch of one pair. */
static size_t run_width(const struct gw_mover *mover, const gw_request *request)
{
    return mover->has_kernel ? request->plan->pair_count : 1;
}

/* Sets the batch's count and bytes, and gives the cursor behind it. */
static struct gw_cursor measure(const struct gw_mover *mover, const struct gw_segments *segments,
                                struct gw_cursor cursor, struct gw_batch *batch)
{
    uint64_t most_bytes = RUN_BYTES / batch->bases_count;
    size_t most_count = mover->has_kernel ? RUN_SEGMENTS : RUN_CALLS;
    bool all_at_once = cursor.segment == 0 && cursor.offset == 0 && segments->count <= most_count &&
                       segments->bytes <= most_bytes;

    if (all_at_once || batch->table) {
        batch->count = cursor.segment = segments->count;
        batch->bytes = segments->bytes;
        return cursor;
    }
    size_t first = cursor.segment;
    size_t end = GW_MIN(segments->count, first + most_count);
    uint64_t limit = cursor.offset + most_bytes; /* counted from the start of the first segment */
    uint64_t reached = 0;
    while (cursor.segment < end && segments->at[cursor.segment].length <= limit - reached)
        reached += segments->at[cursor.segment++].length;

    uint64_t into_next = cursor.segment < end ? limit - reached : 0;
    batch->count = cursor.segment - first + (into_next > 0);
    batch->bytes = reached + into_next - cursor.offset;
    cursor.offset = into_next;
    return cursor;
}

static int enter_gates_locked(struct gw_mover *mover, const struct run *run)
{
    const struct gw_pair *pairs = run->request->plan->pairs + run->first_pair;

    /* Gates close only under the lock, so either all can be entered or none is. */
    for (size_t i = 0; i < run->pairs; i++)
        if (gw_gate_is_closed(&pairs[i].remote->gate))
            return gw_target_enter(pairs[i].remote);
    gw_gate_enter(&run->request->gate);
    for (size_t i = 0; i < run->pairs; i++) {
        gw_gate_enter(&pairs[i].remote->gate);
        mover->bases[i] = (struct gw_bases){pairs[i].local->base,
                                            gw_mapping_for(pairs[i].remote, mover->device)->base};
    }
    return 0;
}

static int cut_run_locked(struct gw_mover *mover, gw_request *request, struct run *run,
                          struct gw_batch *batch)
{
    const struct gw_segments *segments = &request->segments;
    struct gw_cursor *cursor = &request->cursor;

    *run = (struct run){request, cursor->pair, run_width(mover, request), gw_now(), 0};
    int status = enter_gates_locked(mover, run);
    if (status)
        return status;
    *batch = (struct gw_batch){.segments = &segments->at[cursor->segment],
                               .skip = cursor->offset,
                               .bases = mover->bases,
                               .bases_count = run->pairs,
                               .put = request->put,
                               .table = request->plan->table};
    *cursor = measure(mover, segments, *cursor, batch);
    if (cursor->segment == segments->count)
        *cursor = (struct gw_cursor){.pair = cursor->pair + run->pairs};
    run->bytes = batch->bytes * run->pairs;
    gw_slice_out(request, run->bytes);
    return 0;
}

static bool is_quick(const struct gw_mover *mover, const gw_request *request)
{
    return mover->has_kernel || request->segments.count * request->plan->pair_count <= HELPER_CALLS;
}

static bool take_run(struct gw_mover *mover, bool quick_only, struct run *run,
                     struct gw_batch *batch)
{
    gw_node *node = mover->movers->node;
    gw_request *request;
    bool taken = false;

    gw_lock(node);
    while (!taken && (request = gw_ready_next(&mover->ready)) &&
           (!quick_only || is_quick(mover, request))) {
        int status = cut_run_locked(mover, request, run, batch);
        if (status)
            gw_request_abort(request, status);
        taken = status == 0;
    }
    mover->offered = mover->ready.small.first || mover->ready.large.first;
    gw_unlock(node);
    return taken;
}

static void finish_run(const struct run *run, int status)
{
    gw_request *request = run->request;
    gw_node *node = request->peer->node;

    /* Ours first: the connection closes when the others empty, and its requests end before it. */
    gw_gate_leave(&request->gate);
    for (size_t i = 0; i < run->pairs; i++)
        gw_gate_leave(&request->plan->pairs[run->first_pair + i].remote->gate);
    gw_lock(node);
    gw_slice_back(request, run->bytes, status);
    gw_unlock(node);
}

static void drive(struct gw_mover *mover, bool quick_only)
{
    struct gw_batch batch;
    int status;

    while (mover->running &&
           (status = mover->ops->queue_test(mover->queue, mover->oldest)) != -EINPROGRESS) {
        finish_run(&mover->runs[mover->oldest], status);
        mover->oldest = (mover->oldest + 1) % RUNS;
        mover->running--;
    }
    for (int room = GW_MIN(RUNS - mover->running, quick_only ? HELPER_RUNS : RUNS);
         room && mover->offered; room--) {
        int slot = (mover->oldest + mover->running) % RUNS;
        struct run *run = &mover->runs[slot];
        if (!take_run(mover, quick_only, run, &batch))
            break;
        mover->last_run = run->issued_at;
        status = mover->ops->queue_copy(mover->queue, slot, &batch);
        if (status)
            finish_run(run, status);
        else
            mover->running++;
    }
}

void gw_mover_help(struct gw_mover *mover)
{
    if (pthread_mutex_trylock(&mover->driving))
        return;
    drive(mover, true);
    pthread_mutex_unlock(&mover->driving);
}

void gw_mover_join(struct gw_mover *mover)
{
    mover->helpers++;
}

void gw_mover_quit(struct gw_mover *mover)
{
    mover->helpers--;
}

static int64_t poll_mover(struct gw_mover *mover)
{
    if ((mover->helpers && mover->has_kernel) || pthread_mutex_trylock(&mover->driving))
        return NAP;
    drive(mover, false);
    int64_t now = gw_now();
    int64_t sleep = now - mover->last_run < LINGER ? NAP : GW_NEVER;
    if (mover->running)
        sleep = gw_backoff(now - mover->runs[mover->oldest].issued_at);
    else if (mover->offered)
        sleep = 0;
    pthread_mutex_unlock(&mover->driving);
    return sleep;
}

int64_t gw_movers_poll(struct gw_movers *movers)
{
    int64_t sleep = GW_NEVER;

    movers->polled = false;
    for (struct gw_mover *mover = movers->first; mover; mover = mover->next) {
        int64_t its = poll_mover(mover);
        sleep = GW_MIN(sleep, its);
    }
    movers->polled = sleep <= NAP;
    return sleep;
}
