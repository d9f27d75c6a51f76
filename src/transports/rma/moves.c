/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/rma/moves.h"

#include "base/clock.h"
#include "base/codec.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/loop.h"
#include "base/numbers.h"
#include "core/node/gate.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/remote.h"
#include "core/request/notify.h"
#include "core/request/prepared.h"
#include "core/request/request.h"
#include "core/request/slice.h"
#include "core/schedule/rate.h"
#include "core/schedule/ready.h"
#include "core/staging/staging.h"
#include "transports/rma/bounce_initiator.h"
#include "transports/rma/choice.h"
#include "transports/rma/connection.h"
#include "transports/rma/flush.h"
#include "transports/rma/move.h"
#include "transports/rma/mrs.h"
#include "transports/rma/ports.h"
#include "transports/rma/rkeys.h"
#include "transports/rma/verbs/queue_pair.h"
#include "transports/rma/work.h"

#include <stdlib.h>

/* For each rail. 16 MiB covers 300 us at 400 Gb/s, and still drains quickly after a cancel. */
#define WINDOW_BYTES (16 * GW_MIB)
#define WINDOW_MOVES 1024
#define CHAIN_BYTES (WINDOW_BYTES / 4)
/* With no TCP to turn to, how long a request waits for a rail: past the longest pause of one. */
#define RAIL_PATIENCE (3 * GW_SECOND)

#define SILENCE_LIMIT (15 * GW_SECOND)
/* Shorter than an owner lets a peer keep a buffer, or waits for a region to be let go. */
#define SILENCE_LIMIT_WITH_BOUNCE (5 * GW_SECOND)
#define SILENCE_LIMIT_WHEN_ENDING GW_SECOND

static bool is_staged(const struct gw_move *move)
{
    return move->stages_here || move->stages_there;
}

static void schedule(struct gw_verbs_conn *conn)
{
    gw_loop_post(&conn->verbs->loop, &conn->progress);
}

/* ---- Letting go ---- */

static void leave_nic(struct gw_move *move)
{
    if (move->holds_keys)
        gw_rkeys_let_go(move->slice);
    if (move->entered)
        gw_gate_leave(move->slice->gate);
    move->holds_keys = move->entered = false;
}

static void return_buffer(struct gw_move *move)
{
    if (move->buffer)
        gw_buffer_return(move->buffer);
    move->buffer = NULL;
}

static void leave_rail(struct gw_move *move)
{
    leave_nic(move);
    return_buffer(move);
    if (move->bounce_state == GW_BOUNCE_IN_USE)
        gw_bounce_release(move, false);
    if (move->rail) {
        gw_rate_back(&move->rail->rate, move->slice->bytes, move->completed, gw_now());
        move->rail->moves--;
        move->conn->staged_moves -= is_staged(move);
    }
    move->rail = NULL;
    gw_dlist_remove(&move->step_link);
    gw_dlist_remove(&move->waiter.link);
    schedule(move->conn);
}

static struct gw_slice *free_move(struct gw_move *move)
{
    struct gw_slice *slice = move->slice;

    leave_rail(move);
    gw_dlist_remove(&move->all_link);
    free(move);
    return slice;
}

static void finish(struct gw_move *move, int status)
{
    gw_slice_finish(free_move(move), status);
}

static void start_again(struct gw_move *move)
{
    gw_slice_retry(free_move(move), NULL);
}

static bool writes_directly(const struct gw_move *move)
{
    return move->slice->put && !move->stages_there;
}

/* Our queue pair is closed, but its last packets may still be in the fabric. */
static void allow_for_stray_packets(const struct gw_move *move)
{
    if (move->entered && writes_directly(move))
        gw_raise_to(&move->slice->request->expires_at, gw_now() + GW_SLICE_LIFETIME);
}

void gw_moves_discard(struct gw_verbs_conn *conn)
{
    GW_EACH (struct gw_move, move, &conn->moves, all_link) {
        allow_for_stray_packets(move);
        gw_slice_lose(free_move(move));
    }
    conn->unplaced = NULL;
}

void gw_moves_recall(struct gw_rail *rail)
{
    GW_EACH (struct gw_move, move, &rail->postable, step_link) {
        start_again(move);
    }
    GW_EACH (struct gw_move, move, &rail->posted, step_link) {
        allow_for_stray_packets(move);
        leave_rail(move);
        gw_dlist_append(&rail->fenced, &move->step_link);
    }
}

void gw_moves_retry(struct gw_rail *rail)
{
    gw_node *node = rail->conn->peer->node;

    GW_EACH (struct gw_move, move, &rail->fenced, step_link) {
        enum gw_path path = is_staged(move) ? GW_PATH_STAGED : GW_PATH_DIRECT;
        gw_slice_retry(free_move(move), &node->counters[GW_TRANSPORT_VERBS][path]);
    }
}

/* ---- Getting ready ---- */

static void make_postable(struct gw_move *move)
{
    if (move->rail->state != GW_RAIL_UP) {
        start_again(move);
        return;
    }
    gw_dlist_append(&move->rail->postable, &move->step_link);
    schedule(move->conn);
}

static void copied(struct gw_buffer *buffer, int status)
{
    struct gw_move *move = buffer->holder;

    if (status || !move->slice->put)
        finish(move, status);
    else
        make_postable(move);
}

static void buffer_ready(struct gw_buffer_waiter *waiter, struct gw_buffer *buffer)
{
    struct gw_move *move = GW_CONTAINER_OF(waiter, struct gw_move, waiter);

    move->buffer = buffer;
    buffer->holder = move;
    buffer->copied = copied;
    if (move->slice->put)
        gw_buffer_gather(buffer, &move->slice->local, 0, move->slice->bytes);
    else
        make_postable(move);
}

static void prepare_local_end(struct gw_move *move)
{
    if (move->stages_here)
        gw_bounce_pool_wait(gw_verbs_pool(move->conn->verbs, GW_INITIATOR_POOL), &move->waiter);
    else
        make_postable(move);
}

int gw_on_bounce_ready(struct gw_verbs_conn *conn, struct gw_reader *message)
{
    struct gw_move *move;
    int status = gw_bounce_read_ready(conn, message, &move);

    if (!move)
        return status;
    if (status)
        finish(move, status);
    else
        prepare_local_end(move);
    return 0;
}

int gw_on_bounce_done(struct gw_verbs_conn *conn, struct gw_reader *message)
{
    struct gw_move *move;
    int status = gw_bounce_read_done(conn, message, &move);

    if (!move)
        return status;
    if (status == -ETIME) {
        move->slice->lifetime = GW_MIN(2 * move->slice->lifetime, GW_LONGEST_LIFETIME);
        start_again(move);
    } else {
        finish(move, status);
    }
    return 0;
}

/* ---- Finding a rail. These give false when the move has to wait. ---- */

static bool do_without_rail(struct gw_move *move, bool hopeless)
{
    struct gw_verbs_conn *conn = move->conn;
    gw_peer *peer = conn->peer;
    int64_t limit = GW_MAX(conn->railless_since, move->offered_at) + RAIL_PATIENCE;

    if (!peer->transports[1] && !hopeless && gw_now() < limit) {
        gw_verbs_schedule_by(conn, limit);
        return false;
    }
    struct gw_slice *slice = free_move(move);
    if (!gw_slice_fail_over(slice, peer->transports[0]))
        gw_slice_finish(slice, gw_fail(-EIO, "no rail can carry the transfer: %s", conn->fault));
    return true;
}

static bool place(struct gw_move *move)
{
    struct gw_verbs_conn *conn = move->conn;
    struct gw_slice *slice = move->slice;

    if (gw_gate_is_closed(slice->gate)) {
        finish(move, -ECANCELED);
        return true;
    }
    /* A slice that has brought down rail after rail is itself the trouble. */
    if (slice->failures > conn->verbs->port_count + conn->far_count)
        return do_without_rail(move, true);
    struct gw_ends ends = gw_ends_of(slice->pairs, slice->pair_count);
    if (slice->packed)
        ends.ours.direct = 0;
    struct gw_rail *rail = gw_choose_rail(conn, &ends, slice->bytes);
    if (!rail && !conn->railless_since)
        conn->railless_since = gw_now();
    if (!rail)
        return do_without_rail(move, false);
    conn->railless_since = 0;

    move->stages_here = !(ends.ours.direct >> rail->port & 1);
    move->stages_there = !(ends.theirs.direct >> rail->far_port & 1);
    bool staged = is_staged(move);
    if (rail->rate.bytes_out >= WINDOW_BYTES || rail->moves >= WINDOW_MOVES ||
        (staged && conn->staged_moves == GW_BOUNCE_SLOTS))
        return false;
    move->rail = rail;
    gw_rate_sent(&rail->rate, slice->bytes, gw_now());
    rail->moves++;
    conn->staged_moves += staged;
    if (staged)
        gw_slice_note_staged(slice, conn->peer->transports[0]);
    if (move->stages_there)
        gw_bounce_request(move);
    else
        prepare_local_end(move);
    return true;
}

static struct gw_move *take_move(struct gw_verbs_conn *conn)
{
    gw_node *node = conn->peer->node;
    struct gw_move *move = NULL;

    gw_lock(node);
    for (struct gw_slice *slice; !move && (slice = gw_slice_take(&conn->intake, GW_BOTH_WAYS));) {
        if (!(move = malloc(sizeof *move))) {
            gw_slice_finish_locked(slice, gw_fail_memory());
            continue;
        }
        *move = (struct gw_move){.conn = conn,
                                 .slice = slice,
                                 .offered_at = slice->request->offered_at,
                                 .waiter.ready = buffer_ready};
        gw_dlist_append(&conn->moves, &move->all_link);
    }
    gw_unlock(node);
    return move;
}

/* ---- Posting ---- */

/* -EAGAIN while the queue pair has no room for it. */
static int clear_to_post(struct gw_move *move)
{
    const struct gw_slice *slice = move->slice;
    struct gw_rail *rail = move->rail;

    move->holds_keys = true;
    if (!gw_rkeys_hold(slice))
        return gw_fail_revoked();
    move->entered = (!move->stages_here || writes_directly(move)) && gw_gate_enter(slice->gate);
    if (!move->entered && gw_gate_is_closed(slice->gate))
        return -ECANCELED;
    if (gw_qp_has_room(rail->qp, gw_work_count(move), slice->bytes))
        return 0;
    leave_nic(move);
    return rail->posted.first ? -EAGAIN
                              : gw_fail(-E2BIG, "a region is registered in too many small chunks");
}

/* Gives -EAGAIN when there was nothing to post, or no room. */
static int post_chain(struct gw_rail *rail)
{
    struct gw_flush_read flush_read = {0};
    uint64_t bytes = 0;
    size_t count = 0;
    struct gw_move *move;

    while (bytes < CHAIN_BYTES && (move = GW_POP(&rail->postable, struct gw_move, step_link))) {
        int status = clear_to_post(move);
        if (status && status != -EAGAIN) {
            finish(move, status);
            continue;
        }
        if (status || (count && !gw_same_flush_read(flush_read, gw_work_flush_read(move)))) {
            leave_nic(move);
            gw_dlist_insert(&rail->postable, rail->postable.first, &move->step_link);
            break;
        }
        flush_read = gw_work_flush_read(move);
        gw_work_add(move);
        bytes += move->slice->bytes;
        count++;
        gw_dlist_append(&rail->posted, &move->step_link);
    }
    if (count == 0)
        return -EAGAIN;

    uint64_t ticket;
    int status = gw_work_post(rail, flush_read, &ticket);
    for (struct gw_dlist_node *at = rail->posted.last; count--; at = at->previous) {
        move = GW_CONTAINER_OF(at, struct gw_move, step_link);
        move->ticket = ticket;
    }
    return status;
}

struct gw_rail *gw_moves_advance(struct gw_verbs_conn *conn)
{
    if (conn->peer->state != GW_PEER_CONNECTED)
        return NULL;
    while ((conn->unplaced || (conn->unplaced = take_move(conn))) && place(conn->unplaced))
        conn->unplaced = NULL;

    /* A chain for each rail in turn, so that none waits while another is filled. */
    for (bool posted = true; posted;) {
        posted = false;
        GW_EACH (struct gw_rail, rail, &conn->connected_rails, connected_link) {
            int status = post_chain(rail);
            if (status && status != -EAGAIN)
                return rail;
            posted |= status == 0;
        }
    }
    return NULL;
}

/* ---- Completing ---- */

static void complete(struct gw_move *move)
{
    struct gw_slice *slice = move->slice;
    const struct gw_flush_buffer *flush_buffer = gw_mrs_flush_buffer(slice->pairs->local);

    if (!slice->put && !move->stages_here) {
        finish(move, flush_buffer ? gw_flush(flush_buffer) : 0);
        return;
    }
    leave_nic(move);
    if (writes_directly(move)) {
        gw_lock(move->conn->peer->node);
        gw_notify_unflushed(move->conn->peer, slice->remote.device);
        gw_unlock(move->conn->peer->node);
        finish(move, 0);
    } else if (slice->put) {
        return_buffer(move);
        gw_bounce_release(move, true);
    } else {
        if (move->stages_there)
            gw_bounce_release(move, false);
        gw_buffer_scatter(move->buffer, &slice->local, 0, slice->bytes);
    }
}

bool gw_moves_complete(struct gw_rail *rail, uint64_t ticket)
{
    bool any = false;
    struct gw_move *move;

    while ((move = GW_FIRST(&rail->posted, struct gw_move, step_link)) && move->ticket <= ticket) {
        gw_dlist_pop(&rail->posted);
        rail->bytes_moved += move->slice->bytes;
        move->completed = any = true;
        complete(move);
    }
    if (any)
        schedule(rail->conn);
    return any;
}

static bool has_to_end(const struct gw_move *move)
{
    for (size_t i = 0; i < move->slice->pair_count; i++)
        if (move->slice->pairs[i].remote->stale)
            return true;
    return move->entered && gw_gate_is_closed(move->slice->gate);
}

bool gw_moves_are_overdue(struct gw_rail *rail, int64_t silence)
{
    if (silence <= SILENCE_LIMIT_WHEN_ENDING)
        return false;
    GW_EACH (struct gw_move, move, &rail->posted, step_link) {
        if (has_to_end(move) || (move->stages_there && silence > SILENCE_LIMIT_WITH_BOUNCE))
            return true;
    }
    return silence > SILENCE_LIMIT;
}
