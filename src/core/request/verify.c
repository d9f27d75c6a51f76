/* SPDX-License-Identifier: Apache-2.0 */
#include "core/request/verify.h"

#include "base/codec.h"
#include "base/dlist.h"
#include "base/error.h"
#include "core/node/message.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/wire.h"
#include "core/plan/cursor.h"
#include "core/request/prepared.h"
#include "core/request/request.h"
#include "core/request/slice.h"
#include "core/request/state.h"
#include "core/schedule/ready.h"
#include "core/staging/digest.h"
#include "core/staging/iov.h"
#include "memory/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* The most bytes under one hash, and so how closely an error says where. */
#define PIECE_BYTES ((uint64_t)GW_BATCH_GRAIN)

struct check {
    struct gw_slice *slice;
    int slot;
    int halves_left; /* our hashes, and the peer's */
    bool answered;
    struct gw_digest digest;
    uint64_t hashes[]; /* ours, then the peer's */
};

/* A connection's, under the lock. */
struct gw_checks {
    struct gw_intake intake;
    struct check *slots[GW_CHECK_SLOTS];
};

static int report_difference(const struct gw_slice *slice, uint32_t index)
{
    const struct gw_range *ours = &slice->local.ranges[index];
    struct gw_stretch rest = slice->stretch;
    char pair[48] = "";

    for (uint32_t i = 0; i < index; i++)
        gw_stretch_next(&rest);
    if (slice->request->prepared->layers)
        snprintf(pair, sizeof pair, " of pair %zu", rest.start.pair);
    return gw_fail(-EBADMSG,
                   "verification failed: after the %s, the %" PRIu64
                   " bytes at local offset %" PRIu64 " and remote offset %" PRIu64
                   "%s differ (as they also would if destinations overlap there, like tied tensors "
                   "whose sources differ, or if the memory changed meanwhile)",
                   slice->put ? "put" : "get", gw_range_bytes(ours),
                   ours->start - (uintptr_t)ours->region->base, slice->remote.ranges[index].start,
                   pair);
}

static int compare(const struct check *check)
{
    const uint32_t count = check->slice->local.count;

    for (uint32_t i = 0; i < count; i++)
        if (check->hashes[i] != check->hashes[count + i])
            return report_difference(check->slice, i);
    return 0;
}

/* NOLINTBEGIN(misc-no-recursion): a slice that is given back may let the next request start */
static void ask_more(struct gw_checks *checks);

static void half_ended(struct check *check, int status)
{
    struct gw_slice *slice = check->slice;
    struct gw_checks *checks = slice->request->peer->checks;

    if (--check->halves_left == 0 && status == 0 && slice->request->status == 0)
        status = compare(check);
    if (status)
        gw_request_abort(slice->request, status);
    if (check->halves_left)
        return;
    checks->slots[check->slot] = NULL;
    free(check);
    gw_slice_finish_locked(slice, 0);
    ask_more(checks);
}

static void hashed_here(struct gw_digest *digest, int status)
{
    struct check *check = GW_CONTAINER_OF(digest, struct check, digest);
    gw_peer *peer = check->slice->request->peer;

    gw_lock(peer->node);
    half_ended(check, status);
    gw_unlock(peer->node);
    gw_peer_part_closed(peer);
}

static void ask(struct gw_checks *checks, int slot, struct gw_slice *slice)
{
    gw_peer *peer = slice->request->peer;
    struct check *check = malloc(sizeof *check + 2 * sizeof(uint64_t) * slice->local.count);
    struct gw_message message;

    if (!check) {
        gw_slice_finish_locked(slice, gw_fail_memory());
        return;
    }
    *check = (struct check){
        .slice = slice,
        .slot = slot,
        .halves_left = 2,
        .digest = {.iov = &slice->local, .hashes = check->hashes, .done = hashed_here}};
    struct gw_writer *writer = gw_message_start(&message, GW_CHECK);
    gw_write_u8(writer, (uint8_t)slot);
    gw_write_iov(writer, &slice->remote);
    gw_send(peer, &message);
    checks->slots[slot] = check;
    peer->open_parts++;
    gw_digest_start(peer->node, &check->digest);
}

static void ask_more(struct gw_checks *checks)
{
    for (int slot = 0; slot < GW_CHECK_SLOTS;) {
        struct gw_slice *slice;
        if (checks->slots[slot])
            slot++;
        else if ((slice = gw_slice_take(&checks->intake, GW_BOTH_WAYS)))
            ask(checks, slot, slice);
        else
            return;
    }
}

/* NOLINTEND(misc-no-recursion) */

static void wake(struct gw_ready_path *path, struct gw_ready_entry *entry)
{
    (void)entry;
    ask_more(GW_CONTAINER_OF(path, struct gw_checks, intake.path));
}

static bool limit(struct gw_intake *intake, const gw_request *request, struct gw_limits *limits)
{
    (void)intake, (void)request;
    limits->piece_bytes = PIECE_BYTES;
    return true;
}

int gw_checks_open(gw_peer *peer)
{
    peer->checks = calloc(1, sizeof *peer->checks);
    if (!peer->checks)
        return gw_fail_memory();
    peer->checks->intake = (struct gw_intake){.path.wake = wake, .limit = limit};
    gw_intake_open(&peer->checks->intake, &peer->unverified);
    return 0;
}

int gw_on_checked(gw_peer *peer, struct gw_reader *message)
{
    uint8_t slot = gw_read_u8(message);
    int status = gw_read_status(message);

    gw_lock(peer->node);
    struct check *check = slot < GW_CHECK_SLOTS ? peer->checks->slots[slot] : NULL;
    bool expected = check && !check->answered && status != -EINPROGRESS;
    uint32_t count = expected && status == 0 ? check->slice->local.count : 0;
    for (uint32_t i = 0; i < count; i++)
        check->hashes[count + i] = gw_read_u64(message);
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
        struct check *check = peer->checks->slots[slot];
        if (check && !check->answered)
            half_ended(check, gw_peer_check(peer));
    }
    gw_unlock(peer->node);
}
