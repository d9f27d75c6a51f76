/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/ipc/copy_engine.h"

#include "base/clock.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/loop.h"
#include "base/numbers.h"
#include "base/piece.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/remote.h"
#include "core/plan/cursor.h"
#include "core/plan/plan.h"
#include "core/request/prepared.h"
#include "core/request/request.h"
#include "core/request/slice.h"
#include "core/schedule/ready.h"
#include "core/staging/iov.h"
#include "memory/memory.h"
#include "transports/ipc/connection.h"
#include "transports/ipc/mapping.h"

#include <stdlib.h>

#define LAUNCHES 8
/* A launch cannot be cancelled: this is 13 ms over PCIe. A table makes a longer launch. */
#define LAUNCH_BYTES (256 * GW_MIB)
#define LAUNCH_PIECES (LAUNCH_BYTES / GW_BATCH_GRAIN)
#define TABLE_BYTES (16 * LAUNCH_BYTES)
#define TABLE_PIECES (1 << 20)
/* Validating a region takes about as long as moving 1 MiB. Past this, the two overlap. */
#define PAIRS_VALIDATED_AT_POST 256
/* With no kernel each copy is a driver call of some microseconds. */
#define LAUNCH_CALLS 256
#define CALLER_CALLS 4
#define CALLER_LAUNCHES 2
#define POLL_PERIOD (100 * GW_US)
/* The thread polls for this long after a launch, so the next post need not wake it. */
#define LINGER (2 * GW_MS)
/* How long preparing a list waits for the next of its mappings. */
#define MAPPING_PATIENCE GW_SECOND

struct launch {
    struct gw_slice *slice;
    int64_t issued_at;
};

struct engine {
    struct gw_copy_engines *engines;
    struct gw_device device;
    const struct gw_memory_ops *ops;
    struct gw_queue *queue;
    bool has_kernel;
    struct engine *next;
    struct gw_caller_path caller_path;
    atomic_bool offered; /* `ready` may hold something */

    /* Under the node's lock. */
    struct gw_ready ready;
    struct gw_intake intake;

    pthread_mutex_t driving; /* guards the rest; only ever tried */
    bool by_caller;
    struct launch launches[LAUNCHES];
    int oldest;
    int running;
    int64_t last_launch;
    struct gw_bases bases[LAUNCH_PIECES];
    struct gw_piece pieces[LAUNCH_PIECES];
};

struct gw_copy_engines {
    gw_node *node;
    _Atomic(struct engine *) first;
    struct gw_loop loop; /* started with the first engine */
    struct gw_task wake;
    atomic_bool polled; /* the thread will look again soon */
};

/* A list's pieces on the device: a table for each of the slices that it is always cut into. */
struct tables {
    size_t count;
    struct gw_table *at[];
};

static const struct gw_bases no_bases;

static struct engine *engine_of(const gw_node *node, struct gw_device device)
{
    struct engine *engine = gw_ipc_of(node)->engines->first;

    while (engine && !gw_same_device(engine->device, device))
        engine = engine->next;
    return engine;
}

static const struct tables *tables_of(const gw_request *request)
{
    return request->prepared->transport_state[GW_TRANSPORT_LOCAL];
}

/* ---- From a slice to a batch ---- */

static void find_bases_locked(const struct gw_pair *pairs, size_t count, struct gw_bases *bases)
{
    for (const struct gw_pair *pair = pairs; pair < pairs + count; pair++) {
        const struct gw_mapping *mapping =
            gw_mapping_for(pair->remote, pair->local->placement.device);
        *bases++ = (struct gw_bases){pair->local->base + pair->local_offset,
                                     (char *)(mapping->base + pair->remote_offset)};
    }
}

/* Pieces that are repeated stay relative to the bases; others get their pair's added. */
static struct gw_batch list_pieces(const struct gw_stretch *stretch, const struct gw_bases *bases,
                                   struct gw_piece *pieces)
{
    struct gw_batch batch = {.pieces = pieces, .bytes = stretch->bytes};

    for (struct gw_stretch rest = *stretch; rest.bytes;) {
        struct gw_bases own =
            /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): no bases only if it repeats */
            stretch->repeats ? no_bases : bases[rest.start.pair - stretch->start.pair];
        batch.count += gw_stretch_list(&rest, (uintptr_t)own.local, (uintptr_t)own.remote,
                                       pieces + batch.count);
    }
    batch.strided = stretch->runs > batch.count;
    return batch;
}

static struct gw_limits table_limits(const struct gw_prepared *prepared, size_t end_pair)
{
    uint64_t bytes = prepared->validated_by_slice ? LAUNCH_BYTES : TABLE_BYTES;

    return (struct gw_limits){bytes, UINT64_MAX, TABLE_PIECES, 0, end_pair, true};
}

static bool limit(struct gw_intake *intake, const gw_request *request, struct gw_limits *limits)
{
    const struct engine *engine = GW_CONTAINER_OF(intake, struct engine, intake);
    const struct gw_plan *plan = &request->plan;
    size_t pairs = plan->parts->end_pair - plan->parts->first_pair;
    size_t repeats = plan->part_count == 1 && request->route.pair_count == pairs ? pairs : 1;

    *limits = table_limits(request->prepared, limits->end_pair);
    if (tables_of(request))
        return true;
    limits->bytes = LAUNCH_BYTES;
    limits->entries = LAUNCH_PIECES + 1; /* the first pair counts as one */
    if (!engine->has_kernel) {
        limits->entries = LAUNCH_CALLS / repeats;
        limits->runs = GW_MAX(GW_IOV_RUNS / repeats, 1);
    } else if (plan->strided) { /* see gw_queue_shape */
        limits->bytes = GW_MIN(LAUNCH_BYTES, LAUNCH_BYTES / 4 * repeats);
        limits->entries = LAUNCH_PIECES / 2;
    }
    return !engine->by_caller || engine->has_kernel || plan->runs <= CALLER_CALLS;
}

static struct gw_slice *take_slice(struct engine *engine)
{
    gw_node *node = engine->engines->node;

    gw_lock(node);
    struct gw_slice *slice = gw_slice_take(&engine->intake, GW_BOTH_WAYS);
    if (slice && (slice->stretch.repeats || !tables_of(slice->request)))
        find_bases_locked(slice->pairs, slice->pair_count, engine->bases);
    engine->intake.path.idle = true;
    engine->offered = !gw_ready_is_empty(&engine->ready);
    gw_unlock(node);
    return slice;
}

/* Its pieces are then the plan's own segments, so they need no listing. */
static bool is_whole_plain_plan(const struct gw_stretch *stretch)
{
    return stretch->repeats && !stretch->plan->strided &&
           gw_stretch_total(stretch) == stretch->plan->bytes;
}

static int issue(struct engine *engine, int slot, const struct gw_slice *slice)
{
    const struct gw_stretch *stretch = &slice->stretch;
    const struct tables *tables = tables_of(slice->request);

    int status = slice->request->prepared->validated_by_slice ? gw_slice_validate(slice) : 0;
    if (status || (status = gw_mappings_enter(slice)))
        return status;
    struct gw_batch batch = {.bytes = stretch->bytes, .count = stretch->pieces};
    if (tables)
        batch.table = tables->at[slice->number];
    else if (engine->has_kernel && batch.count > 1 && is_whole_plain_plan(stretch))
        batch.segments = stretch->plan->parts->segments;
    else
        batch = list_pieces(stretch, engine->bases, engine->pieces);
    batch.bases = stretch->repeats ? engine->bases : &no_bases;
    batch.bases_count = GW_MAX(stretch->repeats, 1);
    batch.put = slice->put;
    status = engine->ops->queue_copy(engine->queue, slot, &batch);
    if (status)
        gw_mappings_leave(slice);
    return status;
}

/* ---- Driving ---- */

static void drive(struct engine *engine, bool by_caller)
{
    struct gw_slice *slice;
    int status;

    while (engine->running &&
           (status = engine->ops->queue_test(engine->queue, engine->oldest)) != -EINPROGRESS) {
        slice = engine->launches[engine->oldest].slice;
        gw_mappings_leave(slice);
        gw_slice_finish(slice, status);
        engine->oldest = (engine->oldest + 1) % LAUNCHES;
        engine->running--;
    }
    engine->by_caller = by_caller;
    for (int room = GW_MIN(LAUNCHES - engine->running, by_caller ? CALLER_LAUNCHES : LAUNCHES);
         room && engine->offered && (slice = take_slice(engine)); room--) {
        int slot = (engine->oldest + engine->running) % LAUNCHES;
        if ((status = issue(engine, slot, slice))) {
            gw_slice_finish(slice, status);
            continue;
        }
        engine->last_launch = gw_now();
        engine->launches[slot] = (struct launch){slice, engine->last_launch};
        engine->running++;
    }
}

static void drive_for_caller(struct gw_caller_path *path)
{
    struct engine *engine = GW_CONTAINER_OF(path, struct engine, caller_path);

    if (pthread_mutex_trylock(&engine->driving))
        return;
    drive(engine, true);
    pthread_mutex_unlock(&engine->driving);
}

static int64_t poll_engine(struct engine *engine)
{
    if ((engine->caller_path.pollers && engine->has_kernel) ||
        pthread_mutex_trylock(&engine->driving))
        return POLL_PERIOD;
    drive(engine, false);

    int64_t now = gw_now();
    int64_t sleep = now - engine->last_launch < LINGER ? POLL_PERIOD : GW_NEVER;
    if (engine->running)
        sleep = gw_backoff(now - engine->launches[engine->oldest].issued_at);
    else if (engine->offered)
        sleep = 0;
    pthread_mutex_unlock(&engine->driving);
    return sleep;
}

static int64_t poll_engines(struct gw_loop *loop)
{
    struct gw_copy_engines *engines = GW_CONTAINER_OF(loop, struct gw_copy_engines, loop);
    int64_t sleep = GW_NEVER;

    engines->polled = false;
    for (struct engine *engine = engines->first; engine; engine = engine->next) {
        int64_t its = poll_engine(engine);
        sleep = GW_MIN(sleep, its);
    }
    engines->polled = sleep <= POLL_PERIOD;
    return sleep;
}

static void wake(struct gw_ready_path *path, struct gw_ready_entry *entry)
{
    struct engine *engine = GW_CONTAINER_OF(path, struct engine, intake.path);
    struct gw_copy_engines *engines = engine->engines;

    path->idle = true;
    engine->offered = true;
    /* With a stream wait, wake the thread now: no caller will poll this request. */
    if (!engines->polled || (entry && GW_CONTAINER_OF(entry, gw_request, entry)->stream_wait))
        gw_loop_post(&engines->loop, &engines->wake);
}

void gw_copy_engine_route(const gw_node *node, struct gw_route *route)
{
    struct engine *engine = engine_of(node, route->pairs->local->placement.device);

    route->ready = &engine->ready;
    route->caller_path = &engine->caller_path;
    route->copies = true;
}

/* ---- Opening and closing ---- */

static void do_nothing(struct gw_task *task)
{
    (void)task;
}

int gw_copy_engines_open(gw_node *node)
{
    struct gw_copy_engines *engines = calloc(1, sizeof *engines);

    if (!engines)
        return gw_fail_memory();
    engines->node = node;
    engines->wake.run = do_nothing;
    gw_ipc_of(node)->engines = engines;
    return 0;
}

void gw_copy_engines_close(struct gw_copy_engines *engines)
{
    if (!engines)
        return;
    gw_loop_stop(&engines->loop);
    for (struct engine *engine; (engine = engines->first);) {
        engines->first = engine->next;
        engine->ops->queue_close(engine->queue);
        pthread_mutex_destroy(&engine->driving);
        free(engine);
    }
    free(engines);
}

static int open_engine(struct gw_copy_engines *engines, struct gw_device device)
{
    struct gw_queue_shape shape = {.slots = LAUNCHES,
                                   .pieces = 2 * LAUNCH_PIECES,
                                   .bases = GW_MAX_LAYOUT_REGIONS,
                                   .kernel = engines->node->allows_kernel};

    int status =
        engines->loop.running ? 0 : gw_loop_start(&engines->loop, "gw-copy", 0, poll_engines);
    struct engine *engine = status ? NULL : calloc(1, sizeof *engine);
    if (!engine)
        return status ? status : gw_fail_memory();
    engine->ops = gw_memory_ops(device.kind);
    status = engine->ops->queue_open(device.index, shape, &engine->queue);
    if (status) {
        free(engine);
        return status;
    }
    engine->engines = engines;
    engine->device = device;
    engine->has_kernel = !engine->ops->queue_no_kernel(engine->queue);
    engine->caller_path.progress = drive_for_caller;
    engine->caller_path.polled = true;
    engine->intake = (struct gw_intake){.path.wake = wake, .limit = limit};
    gw_intake_open(&engine->intake, &engine->ready);
    pthread_mutex_init(&engine->driving, NULL);
    engine->next = engines->first;
    engines->first = engine;
    return 0;
}

int gw_copy_engine_register(gw_region *region)
{
    gw_node *node = region->node;
    struct gw_device device = region->placement.device;

    if (device.kind == GW_MEMORY_HOST)
        return 0;
    pthread_mutex_lock(&node->setup);
    int status = engine_of(node, device) ? 0 : open_engine(gw_ipc_of(node)->engines, device);
    pthread_mutex_unlock(&node->setup);
    return status;
}

/* ---- Tables ---- */

/* Pieces of several pairs have addresses in them, so every mapping has to be there. */
static struct gw_bases *await_bases(const struct gw_prepared *prepared, struct gw_device device)
{
    gw_node *node = prepared->peer->node;
    struct gw_bases *bases = malloc(prepared->pair_count * sizeof *bases);
    bool mapped = bases != NULL;

    gw_lock(node);
    for (size_t i = 0; i < prepared->pair_count; i++)
        gw_mapping_for(prepared->pairs[i].remote, device);
    for (size_t i = 0; i < prepared->pair_count && mapped; i++) {
        const struct gw_mapping *mapping = gw_mapping_for(prepared->pairs[i].remote, device);
        int64_t deadline = gw_now() + MAPPING_PATIENCE;
        while (mapping && mapping->status == -EINPROGRESS && gw_wait_locked(node, deadline))
            continue;
        mapped = mapping && mapping->status == 0;
    }
    if (mapped)
        find_bases_locked(prepared->pairs, prepared->pair_count, bases);
    gw_unlock(node);
    if (!mapped)
        free(bases);
    return mapped ? bases : NULL;
}

static bool add_table(const struct engine *engine, struct tables **tables,
                      const struct gw_stretch *stretch, const struct gw_bases *bases)
{
    size_t count = *tables ? (*tables)->count : 0;
    struct tables *grown = realloc(*tables, sizeof *grown + (count + 1) * sizeof(void *));

    if (!grown)
        return false;
    *tables = grown;
    grown->count = count;
    struct gw_piece *pieces = malloc(stretch->pieces * sizeof *pieces);
    if (pieces) {
        struct gw_batch batch =
            list_pieces(stretch, bases ? bases + stretch->start.pair : NULL, pieces);
        grown->count += engine->ops->table_open(engine->queue, &batch, &grown->at[count]) == 0;
    }
    free(pieces);
    return grown->count > count;
}

static void close_tables(struct gw_device device, struct tables *tables)
{
    for (size_t i = 0; tables && i < tables->count; i++)
        gw_memory_ops(device.kind)->table_close(tables->at[i]);
    free(tables);
}

/* Without tables, each post only has to list the pieces again. */
void gw_copy_engine_prepare(struct gw_prepared *prepared)
{
    const struct gw_plan *plan = &prepared->plan;
    const struct gw_pair *first = prepared->pairs;
    const struct engine *engine = engine_of(prepared->peer->node, first->local->placement.device);
    struct gw_bases *bases = NULL;
    struct tables *tables = NULL;

    if (!engine || !engine->has_kernel || plan->runs < 2 || plan->bytes > 64 * TABLE_BYTES ||
        first->section_end < prepared->pair_count || first->local->placement.copies_only ||
        first->remote->device.kind != engine->device.kind)
        return;
    bool whole = plan->part_count == 1 || (bases = await_bases(prepared, engine->device));
    prepared->validated_by_slice = bases && prepared->pair_count > PAIRS_VALIDATED_AT_POST;
    for (struct gw_cursor cursor = gw_cursor_at(plan, 0); whole && cursor.pair != SIZE_MAX;) {
        struct gw_stretch stretch =
            gw_cursor_cut(&cursor, plan, table_limits(prepared, first->section_end));
        whole = add_table(engine, &tables, &stretch, bases);
    }
    free(bases);
    prepared->validated_by_slice &= whole;
    if (whole)
        prepared->transport_state[GW_TRANSPORT_LOCAL] = tables;
    else
        close_tables(engine->device, tables);
}

void gw_copy_engine_unprepare(struct gw_prepared *prepared)
{
    close_tables(prepared->pairs->local->placement.device,
                 prepared->transport_state[GW_TRANSPORT_LOCAL]);
}
