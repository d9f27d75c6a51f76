/* SPDX-License-Identifier: Apache-2.0 */
#include "core/request/slice.h"

#include "base/clock.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/piece.h"
#include "core/node/gate.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/remote.h"
#include "core/node/transport.h"
#include "core/node/validity.h"
#include "core/plan/cursor.h"
#include "core/request/barrier.h"
#include "core/request/prepared.h"
#include "core/request/request.h"
#include "core/request/route.h"
#include "core/request/state.h"
#include "core/schedule/rate.h"
#include "core/schedule/ready.h"
#include "core/staging/iov.h"
#include "memory/memory.h"

#include <stdlib.h>

/* ---- Out ---- */

void gw_intake_open(struct gw_intake *intake, struct gw_ready *ready)
{
    intake->ready = ready;
    intake->path.idle = true;
    intake->path.directions = GW_BOTH_WAYS;
    gw_dlist_append(&ready->paths, &intake->path.link);
}

/* Pieces that are hashed stay apart, so that the two sides' hashes pair up. */
static void list_ranges(struct gw_slice *slice)
{
    const struct gw_pair *pairs = slice->request->prepared->pairs;
    const struct gw_placement *placement = &slice->pairs->local->placement;
    const bool merge = slice->stretch.piece_bytes == 0;

    slice->local = (struct gw_iov){.ranges = slice->ranges,
                                   .device = placement->device,
                                   .copies_only = placement->copies_only != NULL,
                                   .gates = &slice->gate,
                                   .gate_count = 1};
    slice->remote = (struct gw_iov){.ranges = slice->ranges + slice->stretch.pieces,
                                    .device = slice->pairs->remote->device};
    for (struct gw_stretch rest = slice->stretch; rest.bytes;) {
        const struct gw_pair *pair = &pairs[rest.start.pair];
        struct gw_piece piece = gw_stretch_next(&rest);
        uint32_t length = (uint32_t)piece.length;
        uint32_t count = (uint32_t)piece.count;
        gw_iov_append(
            &slice->local,
            (struct gw_range){(uintptr_t)pair->local->base + pair->local_offset + piece.local,
                              length, count, piece.local_stride, .region = pair->local},
            merge);
        gw_iov_append(&slice->remote,
                      (struct gw_range){pair->remote_offset + piece.remote, length, count,
                                        piece.remote_stride, .target = pair->remote},
                      merge);
    }
}

/* Takes a request that has nothing left for its queue out of it, and on to its next section. */
static void move_on(gw_request *request, size_t section_end)
{
    struct gw_route route;

    if (request->cursor.pair == SIZE_MAX) {
        gw_ready_remove(&request->entry);
    } else if (request->cursor.pair >= section_end && request->phase == GW_REQUEST_MOVING) {
        int status = gw_route_section(request, request->cursor.pair, NULL, &route);
        if (status) {
            gw_request_abort(request, status);
            return;
        }
        gw_route_note(request, &route);
        gw_request_offer(request, &route);
    }
}

static struct gw_slice *cut(gw_request *request, struct gw_limits limits, int64_t now)
{
    struct gw_cursor cursor = request->cursor;
    struct gw_stretch stretch = gw_cursor_cut(&cursor, &request->plan, limits);
    size_t ranges = limits.repeats ? 0 : 2 * stretch.pieces;
    struct gw_slice *slice = malloc(sizeof *slice + ranges * sizeof *slice->ranges);

    if (!slice)
        return NULL;
    *slice = (struct gw_slice){.request = request,
                               .ready = request->entry.ready,
                               .put = request->put,
                               .packed = request->route.packed,
                               .number = request->slices_cut++,
                               .lifetime = GW_SLICE_LIFETIME,
                               .stretch = stretch,
                               .bytes = gw_stretch_total(&stretch),
                               .pairs = &request->prepared->pairs[stretch.start.pair],
                               .pair_count = stretch.end_pair - stretch.start.pair,
                               .gate = &request->gate};
    if (ranges)
        list_ranges(slice);
    if (!request->started_at)
        request->started_at = now;
    request->cursor = cursor;
    request->references++;
    request->slices++;
    gw_ready_charge(&request->entry, slice->bytes);
    gw_rate_sent(&slice->ready->rates[slice->put], slice->bytes, now);
    move_on(request, limits.end_pair);
    return slice;
}

static struct gw_slice *take_retry(struct gw_ready *ready, unsigned directions)
{
    struct gw_slice *slice =
        directions & GW_GETS ? GW_POP(&ready->retries[0], struct gw_slice, link) : NULL;

    return !slice && directions & GW_PUTS ? GW_POP(&ready->retries[1], struct gw_slice, link)
                                          : slice;
}

struct gw_slice *gw_slice_take(struct gw_intake *intake, unsigned directions)
{
    struct gw_slice *slice = take_retry(intake->ready, directions);
    int64_t now = !slice && intake->ready->count ? gw_now() : 0;
    struct gw_ready_entry *entry;

    intake->path.idle = false;
    while (!slice && (entry = gw_ready_next(intake->ready, directions, now))) {
        gw_request *request = GW_CONTAINER_OF(entry, gw_request, entry);
        struct gw_limits limits = {.bytes = request->peer->slice_bytes,
                                   .runs = GW_IOV_RUNS,
                                   .entries = GW_IOV_RANGES,
                                   .end_pair =
                                       request->prepared->pairs[request->cursor.pair].section_end};
        if (!intake->limit(intake, request, &limits))
            break;
        if (!(slice = cut(request, limits, now)))
            gw_request_abort(request, gw_fail_memory());
    }
    intake->path.idle = !slice;
    intake->path.directions = directions;
    return slice;
}

int gw_slice_validate(const struct gw_slice *slice)
{
    const gw_region *valid = NULL;
    int status = 0;

    if (!gw_gate_enter(slice->gate))
        return gw_fail(-ECANCELED, "the request has failed");
    for (size_t i = 0; i < slice->pair_count && status == 0; i++)
        status = gw_region_validate_in_use(slice->pairs[i].local, &valid);
    gw_gate_leave(slice->gate);
    return status;
}

/* ---- Back ---- */

static void give_back(struct gw_slice *slice, int status, bool arrived)
{
    gw_request *request = slice->request;
    int64_t now = gw_now();

    if (status)
        gw_request_abort(request, status);
    /* After a failure, slices that never moved come back with no status of their own. */
    arrived &= !request->status;
    if (arrived && request->phase == GW_REQUEST_MOVING)
        request->bytes_done += slice->bytes;
    gw_rate_back(&slice->ready->rates[slice->put], slice->bytes, arrived, now);
    gw_request_progressed(request, now);
    free(slice);
    request->slices--;
    if (request->phase != GW_REQUEST_ENDED)
        gw_request_advance(request);
    else if (request->raised_barrier && request->slices == 0)
        gw_barrier_clear(request->peer);
    gw_request_release(request);
}

void gw_slice_finish_locked(struct gw_slice *slice, int status)
{
    give_back(slice, status, true);
}

void gw_slices_drop(struct gw_ready *ready)
{
    for (struct gw_slice *slice; (slice = take_retry(ready, GW_BOTH_WAYS));)
        give_back(slice, 0, false);
}

void gw_slice_finish(struct gw_slice *slice, int status)
{
    gw_node *node = slice->request->peer->node;

    gw_lock(node);
    give_back(slice, status, true);
    gw_unlock(node);
}

void gw_slice_fail(struct gw_slice *slice, int status)
{
    gw_node *node = slice->request->peer->node;

    gw_lock(node);
    gw_request_abort(slice->request, status);
    gw_unlock(node);
}

void gw_slice_lose(struct gw_slice *slice)
{
    gw_peer *peer = slice->request->peer;
    gw_node *node = peer->node;

    gw_lock(node);
    slice->request->lost_slices = true;
    if (slice->put)
        gw_barrier_raise_for_lost_slice(peer);
    give_back(slice, 0, false);
    gw_unlock(node);
}

/* ---- Again ---- */

/* A slice of a failed request goes nowhere, so no queue of a closing connection gets one. */
static void requeue(struct gw_slice *slice, struct gw_ready *ready)
{
    int64_t now = gw_now();

    if (slice->request->status) {
        give_back(slice, 0, false);
        return;
    }
    gw_rate_back(&slice->ready->rates[slice->put], slice->bytes, false, now);
    gw_rate_sent(&ready->rates[slice->put], slice->bytes, now);
    slice->ready = ready;
    gw_dlist_append(&ready->retries[slice->put], &slice->link);
    gw_ready_wake(ready, slice->put, NULL, 1);
}

void gw_slice_retry(struct gw_slice *slice, struct gw_counters *failed)
{
    gw_node *node = slice->request->peer->node;

    gw_lock(node);
    if (failed) {
        slice->failures++;
        failed->retries++;
    }
    requeue(slice, slice->ready);
    gw_unlock(node);
}

bool gw_slice_fail_over(struct gw_slice *slice, const struct gw_transport_ops *failed)
{
    gw_request *request = slice->request;
    gw_node *node = request->peer->node;
    struct gw_route route;

    gw_lock(node);
    bool routed = gw_route_section(request, slice->stretch.start.pair, failed, &route) == 0;
    if (routed) {
        gw_route_note(request, &route);
        if (request->entry.ready == slice->ready &&
            request->cursor.pair < slice->pairs->section_end)
            gw_request_offer(request, &route);
        requeue(slice, route.ready);
    }
    gw_unlock(node);
    return routed;
}

void gw_slice_note_staged(const struct gw_slice *slice, const struct gw_transport_ops *transport)
{
    gw_request *request = slice->request;

    gw_lock(request->peer->node);
    gw_route_note(request, &(struct gw_route){.pairs = slice->pairs,
                                              .pair_count = slice->pair_count,
                                              .transport = transport,
                                              .path = GW_PATH_STAGED,
                                              .copies = true});
    gw_unlock(request->peer->node);
}
