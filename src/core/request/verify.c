/* SPDX-License-Identifier: Apache-2.0 */
#include "core/request/verify.h"

#include "base/numbers.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/remote.h"
#include "core/request/request.h"
#include "core/session/control.h"
#include "core/staging/digest.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The most bytes under one hash, and so how closely an error says where. */
#define PIECE_BYTES ((uint64_t)GW_BATCH_GRAIN)

struct gw_check {
    gw_request *request;
    size_t pair;
    int slot;
    int halves_left; /* our hashes, and the peer's */
    bool answered;
    struct gw_iov local;
    struct gw_ranges remote;
    struct gw_digest digest;
    uint64_t *their_hashes;
    struct gw_range ranges[]; /* local, then remote; the two sets of hashes follow */
};

static int report_difference(const struct gw_check *check, uint32_t piece)
{
    const gw_request *request = check->request;
    char pair[48] = "";

    if (request->plan->page_size)
        snprintf(pair, sizeof pair, " of pair %zu", check->pair);
    return gw_fail(
        -EBADMSG,
        "verification failed: after the %s, the %" PRIu64 " bytes at local offset %" PRIu64
        " and remote offset %" PRIu64
        "%s differ (as they also would if segments overlap there, or the memory changed meanwhile)",
        request->put ? "put" : "get", check->remote.at[piece].length,
        check->local.ranges.at[piece].offset, check->remote.at[piece].offset, pair);
}

static int compare(const struct gw_check *check)
{
    for (uint32_t i = 0; i < check->remote.count; i++)
        if (check->digest.hashes[i] != check->their_hashes[i])
            return report_difference(check, i);
    return 0;
}

static void ask_more(gw_peer *peer);

static void half_ended(struct gw_check *check, int status)
{
    gw_request *request = check->request;
    gw_peer *peer = request->peer;

    if (--check->halves_left == 0 && status == 0 && request->status == 0)
        status = compare(check);
    if (status)
        gw_request_abort(request, status);
    if (check->halves_left)
        return;
    gw_request_progressed(request, gw_now());
    peer->checks.slots[check->slot] = NULL;
    free(check);
    request->checks--;
    gw_request_advance(request);
    ask_more(peer);
    gw_request_release(request);
}

static void hashed_here(struct gw_digest *digest, int status)
{
    struct gw_check *check = GW_CONTAINER_OF(digest, struct gw_check, digest);
    gw_peer *peer = check->request->peer;

    gw_lock(peer->node);
    half_ended(check, status);
    gw_unlock(peer->node);
    gw_peer_part_closed(peer);
}

/* The pieces stay apart, so that the two sides' hashes pair up. */
static void fill(struct gw_check *check, uint32_t room)
{
    gw_request *request = check->request;
    uint64_t most = request->peer->slice_bytes;

    while (check->remote.count < room && check->local.bytes < most &&
           request->cursor.pair == check->pair) {
        struct gw_segment piece =
            gw_request_next_piece(request, GW_MIN(PIECE_BYTES, most - check->local.bytes));
        check->local.ranges.at[check->local.ranges.count++] =
            (struct gw_range){piece.local_offset, piece.length};
        check->remote.at[check->remote.count++] =
            (struct gw_range){piece.remote_offset, piece.length};
        check->local.bytes += piece.length;
    }
}

static struct gw_check *cut(gw_request *request, int slot)
{
    const gw_region *local = request->plan->pairs[request->cursor.pair].local;
    uint32_t room = (uint32_t)GW_MIN(request->segments.count - request->cursor.segment +
                                         request->peer->slice_bytes / PIECE_BYTES,
                                     GW_IOV_RANGES);

    struct gw_check *check =
        malloc(sizeof *check + 2 * (size_t)room * (sizeof *check->ranges + sizeof(uint64_t)));
    if (!check)
        return NULL;
    uint64_t *hashes = (uint64_t *)(check->ranges + 2 * (size_t)room);
    *check = (struct gw_check){
        .request = request,
        .pair = request->cursor.pair,
        .slot = slot,
        .halves_left = 2,
        .local = {local->base, local->placement, &request->gate, {check->ranges, 0}, 0},
        .remote.at = check->ranges + room,
        .digest = {.iov = &check->local, .hashes = hashes, .done = hashed_here},
        .their_hashes = hashes + room,
    };
    fill(check, room);
    return check;
}

static void ask(struct gw_check *check)
{
    gw_request *request = check->request;
    gw_peer *peer = request->peer;
    struct gw_message message;
    struct gw_writer *writer = gw_message_start(&message, GW_CHECK);

    gw_write_u8(writer, (uint8_t)check->slot);
    gw_write_iov(writer, request->plan->pairs[check->pair].remote->id, check->local.bytes,
                 &check->remote);
    gw_send(peer, &message);

    peer->checks.slots[check->slot] = check;
    peer->open_parts++;
    request->references++;
    request->checks++;
    request->bytes_left -= check->local.bytes;
    if (request->bytes_left == 0)
        gw_dlist_remove(&request->queue_link);
    gw_digest_start(peer->node, &check->digest);
}

static void ask_more(gw_peer *peer)
{
    struct gw_checks *checks = &peer->checks;

    for (int slot = 0; slot < GW_CHECK_SLOTS && checks->waiting.first; slot++) {
        if (checks->slots[slot])
            continue;
        gw_request *request = GW_FIRST(&checks->waiting, gw_request, queue_link);
        struct gw_check *check = cut(request, slot);
        if (check)
            ask(check);
        else
            gw_request_abort(request, gw_fail_memory());
    }
}

void gw_checks_start(gw_request *request)
{
    request->cursor = (struct gw_cursor){0};
    request->bytes_left = request->bytes;
    gw_dlist_append(&request->peer->checks.waiting, &request->queue_link);
    ask_more(request->peer);
}

int gw_on_checked(gw_peer *peer, struct gw_reader *message)
{
    uint8_t slot = gw_read_u8(message);
    int status = gw_read_status(message);

    gw_lock(peer->node);
    struct gw_check *check = slot < GW_CHECK_SLOTS ? peer->checks.slots[slot] : NULL;
    bool expected = check && !check->answered && status != -EINPROGRESS;
    for (uint32_t i = 0; expected && status == 0 && i < check->remote.count; i++)
        check->their_hashes[i] = gw_read_u64(message);
    if (expected && !message->failed) {
        check->answered = true;
        half_ended(check, status);
    }
    gw_unlock(peer->node);
    return expected ? 0 : gw_fail_protocol("hashes that were not asked for");
}

void gw_checks_abandon(gw_peer *peer)
{
    gw_lock(peer->node);
    for (int slot = 0; slot < GW_CHECK_SLOTS; slot++) {
        struct gw_check *check = peer->checks.slots[slot];
        if (check && !check->answered)
            half_ended(check, gw_peer_check(peer));
    }
    gw_unlock(peer->node);
}
