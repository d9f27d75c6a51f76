/* SPDX-License-Identifier: Apache-2.0 */
#include "core/request/slice.h"

#include "base/numbers.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/request/barrier.h"
#include "core/request/request.h"
#include "transports/ipc/mapping.h"

#include <stdlib.h>

/* Below this, a slice costs more in calls than it gains by using another lane. */
#define SHORTEST_SHARE (256 * GW_KIB)
#define SLICES_A_LANE 4

static uint64_t slice_size(const gw_request *request)
{
    const gw_peer *peer = request->peer;

    if (request->route.carrier == GW_BY_VERBS)
        return peer->slice_bytes;
    /* Requests that wait together keep the lanes busy between them. */
    size_t wanted =
        (size_t)peer->lane_count * SLICES_A_LANE / GW_MAX(peer->for_lanes.large.count, 1);
    uint64_t share = request->bytes / GW_MAX(wanted, 1);
    return GW_MIN(peer->slice_bytes, GW_MAX(share & ~UINT64_C(4095), SHORTEST_SHARE));
}

uint64_t gw_slices_expected(const gw_request *request)
{
    uint64_t by_bytes = (request->bytes - 1) / slice_size(request) + 1;
    return GW_MAX(by_bytes, request->segments.count / GW_IOV_RANGES);
}

void gw_slice_out(gw_request *request, uint64_t bytes)
{
    if (!request->started_at)
        request->started_at = gw_now();
    request->references++;
    request->slices++;
    request->bytes_left -= bytes;
    if (request->bytes_left == 0)
        gw_dlist_remove(&request->queue_link);
}

static void fill(struct gw_slice *slice, uint32_t max_pieces, uint64_t max_bytes)
{
    gw_request *request = slice->request;
    size_t pair = request->cursor.pair;

    while (slice->pieces < max_pieces && slice->local.bytes < max_bytes &&
           request->cursor.pair == pair) {
        struct gw_segment piece = gw_request_next_piece(request, max_bytes - slice->local.bytes);
        gw_ranges_append(&slice->local.ranges, piece.local_offset, piece.length);
        gw_ranges_append(&slice->remote, piece.remote_offset, piece.length);
        slice->pieces++;
        slice->local.bytes += piece.length;
    }
}

static struct gw_slice *cut(gw_request *request, const struct gw_intake *intake)
{
    const struct gw_pair *pair = &request->plan->pairs[request->cursor.pair];
    size_t segments_left = request->segments.count - request->cursor.segment;
    uint32_t pieces = (uint32_t)GW_MIN(segments_left, intake->max_pieces);

    struct gw_slice *slice = malloc(sizeof *slice + 2 * (size_t)pieces * sizeof *slice->ranges);
    if (!slice)
        return NULL;
    *slice = (struct gw_slice){
        .request = request,
        .put = request->put,
        .packed = request->route.packed,
        .region = pair->local,
        .local = {.base = pair->local->base,
                  .placement = pair->local->placement,
                  .gate = &request->gate,
                  .ranges.at = slice->ranges},
        .target = pair->remote,
        .remote.at = slice->ranges + pieces,
    };
    if (request->route.attached)
        slice->mapping = gw_mapping_for(pair->remote, pair->local->placement.device);
    fill(slice, pieces, GW_MIN(slice_size(request), intake->max_bytes));

    gw_slice_out(request, slice->local.bytes);
    return slice;
}

struct gw_slice *gw_slice_for_poster(gw_request *request)
{
    static const struct gw_intake poster = {.max_pieces = GW_POSTER_PIECES,
                                            .max_bytes = UINT64_MAX};

    if (request->phase != GW_REQUEST_MOVING || !request->bytes_left || !request->route.by_poster)
        return NULL;
    struct gw_slice *slice = cut(request, &poster);
    if (!slice)
        gw_request_abort(request, gw_fail_memory());
    return slice;
}

struct gw_slice *gw_slice_take(struct gw_intake *intake)
{
    gw_peer *peer = intake->peer;
    gw_request *request;

    gw_lock(peer->node);
    struct gw_slice *slice = GW_POP(&intake->ready->slices, struct gw_slice, link);
    while (!slice && (request = gw_ready_next(intake->ready))) {
        slice = cut(request, intake);
        if (!slice)
            gw_request_abort(request, gw_fail_memory());
    }
    intake->hungry = !slice;
    gw_unlock(peer->node);
    return slice;
}

void gw_slice_back(gw_request *request, uint64_t bytes, int status)
{
    if (status)
        gw_request_abort(request, status);
    /* After a failure, slices that never moved come back with no status of their own. */
    if (!request->status)
        request->bytes_done += bytes;
    gw_request_progressed(request, gw_now());
    request->slices--;
    if (request->phase != GW_REQUEST_ENDED)
        gw_request_advance(request);
    else if (request->raised_barrier && request->slices == 0)
        gw_barrier_clear(request->peer);
    gw_request_release(request);
}

void gw_slice_finish(struct gw_slice *slice, int status)
{
    gw_node *node = slice->request->peer->node;

    gw_lock(node);
    gw_slice_back(slice->request, slice->local.bytes, status);
    gw_unlock(node);
    free(slice);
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
    gw_slice_back(slice->request, 0, 0);
    gw_unlock(node);
    free(slice);
}
