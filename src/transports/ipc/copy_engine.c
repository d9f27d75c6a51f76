/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/ipc/copy_engine.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/remote.h"
#include "core/request/request.h"
#include "core/request/slice.h"
#include "transports/ipc/mapping.h"

#include <stdlib.h>

#define LAUNCHES 8
/*
 * A launch cannot be cancelled: this is 13 ms over PCIe. A list with a table is one longer launch.
 */
#define LAUNCH_BYTES (256 * GW_MIB)
#define LAUNCH_SEGMENTS (LAUNCH_BYTES / GW_BATCH_GRAIN)
#define TABLE_BYTES (16 * LAUNCH_BYTES)
/* With no kernel each copy is a driver call of some microseconds. */
#define LAUNCH_CALLS 256
#define HELPER_CALLS 4
#define CALLER_LAUNCHES 2

#define NAP (100 * GW_US)
/* The control thread polls for this long after a launch, so the next post need not wake it. */
#define LINGER (2 * GW_MS)

/* Some of a request's segments, in all its pairs or a few of them. */
struct launch {
    gw_request *request;
    size_t first_pair;
    size_t pairs;
    int64_t issued_at;
    uint64_t bytes;
};

struct gw_ipc_engine {
    struct gw_ipc_engines *engines;
    struct gw_device device;
    const struct gw_memory_ops *ops;
    struct gw_queue *queue;
    bool has_kernel;
    struct gw_ipc_engine *next;
    atomic_int helpers;
    atomic_bool offered;   /* `ready` may hold something */
    struct gw_ready ready; /* under the node's lock */

    pthread_mutex_t driving; /* guards the rest; only ever tried */
    struct launch launches[LAUNCHES];
    int oldest;
    int running;
    int64_t last_launch;
    struct gw_bases bases[GW_MAX_LAYOUT_REGIONS];
    struct gw_piece pieces[LAUNCH_SEGMENTS];
};

struct gw_ipc_engines {
    gw_node *node;
    _Atomic(struct gw_ipc_engine *) first;
    struct gw_task wake;
    atomic_bool polled; /* the control thread will look again soon */
};

static void do_nothing(struct gw_task *task)
{
    (void)task;
}

int gw_ipc_engines_open(gw_node *node)
{
    struct gw_ipc_engines *engines = calloc(1, sizeof *engines);
    if (!engines)
        return gw_fail_memory();
    engines->node = node;
    engines->wake.run = do_nothing;
    node->local->engines = engines;
    return 0;
}

void gw_ipc_engines_close(struct gw_ipc_engines *engines)
{
    for (struct gw_ipc_engine *engine; engines && (engine = engines->first);) {
        engines->first = engine->next;
        engine->ops->queue_close(engine->queue);
        pthread_mutex_destroy(&engine->driving);
        free(engine);
    }
    free(engines);
}

struct gw_ipc_engine *gw_ipc_engine_of(gw_node *node, struct gw_device device)
{
    struct gw_ipc_engine *engine = node->local->engines->first;
    while (engine && !gw_same_device(engine->device, device))
        engine = engine->next;
    return engine;
}

static int open_engine(gw_node *node, struct gw_device device)
{
    struct gw_queue_shape shape = {.slots = LAUNCHES,
                                   .pieces = 2 * LAUNCH_SEGMENTS,
                                   .bases = GW_MAX_LAYOUT_REGIONS,
                                   .kernel = node->staging.kernel};
    struct gw_ipc_engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return gw_fail_memory();
    engine->ops = gw_memory_ops(device.kind);
    int status = engine->ops->queue_open(device.index, shape, &engine->queue);
    if (status) {
        free(engine);
        return status;
    }
    engine->engines = node->local->engines;
    engine->device = device;
    engine->has_kernel = !engine->ops->queue_no_kernel(engine->queue);
    pthread_mutex_init(&engine->driving, NULL);
    engine->next = engine->engines->first;
    engine->engines->first = engine;
    return 0;
}

int gw_ipc_prepare(gw_node *node, struct gw_device device)
{
    if (!node->local || device.kind == GW_MEMORY_HOST)
        return 0;
    pthread_mutex_lock(&node->staging.setup);
    int status = gw_ipc_engine_of(node, device) ? 0 : open_engine(node, device);
    pthread_mutex_unlock(&node->staging.setup);
    return status;
}

static void list_pieces(const struct gw_segment *from, uint64_t skip, uint64_t left,
                        struct gw_piece *to)
{
    for (; left; left -= to++->length, from++, skip = 0)
        *to = (struct gw_piece){from->local_offset + skip,
                                from->remote_offset + skip,
                                GW_MIN(from->length - skip, left),
                                1,
                                0,
                                0};
}

void gw_ipc_prepare_list(struct gw_plan *plan)
{
    const struct gw_segments *segments = &plan->segments;
    struct gw_batch all = {.count = segments->count, .bytes = segments->bytes};
    struct gw_ipc_engine *engine =
        gw_ipc_engine_of(plan->peer->node, plan->pairs[0].local->placement.device);

    /* Without a table, each post only has to list the segments again. */
    if (engine && engine->has_kernel && all.count > 1 && all.bytes <= TABLE_BYTES) {
        struct gw_piece *pieces = malloc(all.count * sizeof *pieces);
        if (!pieces)
            return;
        list_pieces(segments->at, 0, all.bytes, pieces);
        all.pieces = pieces;
        engine->ops->table_open(engine->queue, &all, &plan->table);
        free(pieces);
    }
}

void gw_ipc_offer(gw_request *request)
{
    struct gw_ipc_engine *engine = request->route.engine;
    struct gw_ipc_engines *engines = engine->engines;

    gw_ready_add(&engine->ready, request);
    engine->offered = true;
    /* With a stream wait, wake the control thread now: no caller will poll this request. */
    if (!engines->polled || request->stream_wait)
        gw_loop_post(&engines->node->control, &engines->wake);
}

/* The kernel takes every pair at once; without it, a launch covers one pair. */
static size_t launch_width(const struct gw_ipc_engine *engine, const gw_request *request)
{
    return engine->has_kernel ? request->plan->pair_count : 1;
}

/* Sets the batch's count and bytes, and gives the cursor behind it. */
static struct gw_cursor measure(const struct gw_ipc_engine *engine,
                                const struct gw_segments *segments, struct gw_cursor cursor,
                                struct gw_batch *batch)
{
    uint64_t most_bytes = LAUNCH_BYTES / batch->bases_count;
    size_t most_count = engine->has_kernel ? LAUNCH_SEGMENTS : LAUNCH_CALLS;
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

static int enter_gates_locked(struct gw_ipc_engine *engine, const struct launch *launch)
{
    const struct gw_pair *pairs = launch->request->plan->pairs + launch->first_pair;

    /* Gates close only under the lock, so either all can be entered or none is. */
    for (size_t i = 0; i < launch->pairs; i++)
        if (gw_gate_is_closed(&pairs[i].remote->gate))
            return gw_target_enter(pairs[i].remote);
    gw_gate_enter(&launch->request->gate);
    for (size_t i = 0; i < launch->pairs; i++) {
        gw_gate_enter(&pairs[i].remote->gate);
        engine->bases[i] = (struct gw_bases){pairs[i].local->base,
                                             gw_mapping_for(pairs[i].remote, engine->device)->base};
    }
    return 0;
}

static int cut_launch_locked(struct gw_ipc_engine *engine, gw_request *request,
                             struct launch *launch, struct gw_batch *batch)
{
    const struct gw_segments *segments = &request->segments;
    struct gw_cursor *cursor = &request->cursor;

    *launch = (struct launch){request, cursor->pair, launch_width(engine, request), gw_now(), 0};
    int status = enter_gates_locked(engine, launch);
    if (status)
        return status;
    *batch = (struct gw_batch){.pieces = engine->pieces,
                               .bases = engine->bases,
                               .bases_count = launch->pairs,
                               .put = request->put,
                               .table = request->plan->table};
    const struct gw_cursor first = *cursor;
    *cursor = measure(engine, segments, first, batch);
    if (!batch->table)
        list_pieces(&segments->at[first.segment], first.offset, batch->bytes, engine->pieces);
    if (cursor->segment == segments->count)
        *cursor = (struct gw_cursor){.pair = cursor->pair + launch->pairs};
    launch->bytes = batch->bytes * launch->pairs;
    gw_slice_out(request, launch->bytes);
    return 0;
}

static bool is_quick(const struct gw_ipc_engine *engine, const gw_request *request)
{
    return engine->has_kernel ||
           request->segments.count * request->plan->pair_count <= HELPER_CALLS;
}

static bool take_launch(struct gw_ipc_engine *engine, bool quick_only, struct launch *launch,
                        struct gw_batch *batch)
{
    gw_node *node = engine->engines->node;
    gw_request *request;
    bool taken = false;

    gw_lock(node);
    while (!taken && (request = gw_ready_next(&engine->ready)) &&
           (!quick_only || is_quick(engine, request))) {
        int status = cut_launch_locked(engine, request, launch, batch);
        if (status)
            gw_request_abort(request, status);
        taken = status == 0;
    }
    engine->offered = engine->ready.small.first || engine->ready.large.first;
    gw_unlock(node);
    return taken;
}

static void finish_launch(const struct launch *launch, int status)
{
    gw_request *request = launch->request;
    gw_node *node = request->peer->node;

    /* Ours first: the connection closes when the others empty, and its requests end before it. */
    gw_gate_leave(&request->gate);
    for (size_t i = 0; i < launch->pairs; i++)
        gw_gate_leave(&request->plan->pairs[launch->first_pair + i].remote->gate);
    gw_lock(node);
    gw_slice_back(request, launch->bytes, status);
    gw_unlock(node);
}

static void drive(struct gw_ipc_engine *engine, bool quick_only)
{
    struct gw_batch batch;
    int status;

    while (engine->running &&
           (status = engine->ops->queue_test(engine->queue, engine->oldest)) != -EINPROGRESS) {
        finish_launch(&engine->launches[engine->oldest], status);
        engine->oldest = (engine->oldest + 1) % LAUNCHES;
        engine->running--;
    }
    for (int room = GW_MIN(LAUNCHES - engine->running, quick_only ? CALLER_LAUNCHES : LAUNCHES);
         room && engine->offered; room--) {
        int slot = (engine->oldest + engine->running) % LAUNCHES;
        struct launch *launch = &engine->launches[slot];
        if (!take_launch(engine, quick_only, launch, &batch))
            break;
        engine->last_launch = launch->issued_at;
        status = engine->ops->queue_copy(engine->queue, slot, &batch);
        if (status)
            finish_launch(launch, status);
        else
            engine->running++;
    }
}

void gw_ipc_progress(struct gw_ipc_engine *engine)
{
    if (pthread_mutex_trylock(&engine->driving))
        return;
    drive(engine, true);
    pthread_mutex_unlock(&engine->driving);
}

void gw_ipc_join(struct gw_ipc_engine *engine)
{
    engine->helpers++;
}

void gw_ipc_leave(struct gw_ipc_engine *engine)
{
    engine->helpers--;
}

static int64_t poll_engine(struct gw_ipc_engine *engine)
{
    if ((engine->helpers && engine->has_kernel) || pthread_mutex_trylock(&engine->driving))
        return NAP;
    drive(engine, false);
    int64_t now = gw_now();
    int64_t sleep = now - engine->last_launch < LINGER ? NAP : GW_NEVER;
    if (engine->running)
        sleep = gw_backoff(now - engine->launches[engine->oldest].issued_at);
    else if (engine->offered)
        sleep = 0;
    pthread_mutex_unlock(&engine->driving);
    return sleep;
}

int64_t gw_ipc_engines_poll(struct gw_ipc_engines *engines)
{
    int64_t sleep = GW_NEVER;

    engines->polled = false;
    for (struct gw_ipc_engine *engine = engines->first; engine; engine = engine->next) {
        int64_t its = poll_engine(engine);
        sleep = GW_MIN(sleep, its);
    }
    engines->polled = sleep <= NAP;
    return sleep;
}
