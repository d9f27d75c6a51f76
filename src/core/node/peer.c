/* SPDX-License-Identifier: Apache-2.0 */
#include "core/node/peer.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/sized.h"
#include "core/node/export.h"
#include "core/request/barrier.h"
#include "core/request/notify.h"
#include "core/request/request.h"
#include "core/session/control.h"

#include <stdio.h>
#include <stdlib.h>

#define MOST_UNSEEN_DEPARTURES 16
#define BYE_WAIT_TIME (100 * GW_MS)

static void timer_fired(struct gw_timer *timer)
{
    gw_peer *peer = GW_CONTAINER_OF(timer, gw_peer, timer);

    /* A cause that is known already says more than the time-out. */
    if (peer->status)
        gw_peer_fail_locked(peer, gw_fail(peer->status, "%s", peer->error));
    else
        gw_peer_fail_locked(
            peer, gw_fail(-ETIMEDOUT, "nobody there listened, or answered, by the deadline"));
}

int gw_peer_create(gw_node *node, const char *address, int64_t deadline, gw_peer **peer)
{
    if (node->closing)
        return gw_fail(-ECONNREFUSED, "the node is closing");
    if (node->peers.count >= GW_MAX_PEERS)
        return gw_fail(-EAGAIN, "the node has its limit of %d peers; free those that are gone",
                       GW_MAX_PEERS);
    gw_peer *made = malloc(sizeof *made);
    struct gw_barrier *barrier = gw_barrier_create();
    if (!made || !barrier) {
        free(made);
        free(barrier);
        return gw_fail_memory();
    }
    *made = (gw_peer){.node = node,
                      .clock_offset = INT64_MIN / 2,
                      .fd = -1,
                      .references = 1,
                      .open_parts = 1,
                      .timer.fire = timer_fired,
                      .barrier = barrier};
    snprintf(made->address, sizeof made->address, "%s", address);
    gw_control_init(made);
    gw_dlist_append(&node->peers, &made->link);
    gw_timer_set(&node->timers, &made->timer, deadline);
    *peer = made;
    return 0;
}

void gw_peer_release(gw_peer *peer)
{
    if (--peer->references)
        return;
    gw_channel_destroy(&peer->channel);
    free(peer);
}

void gw_peer_connected(gw_peer *peer)
{
    gw_node *node = peer->node;

    if (peer->state != GW_PEER_CONNECTING)
        return;
    peer->state = GW_PEER_CONNECTED;
    if (peer->status == 0)
        gw_timer_clear(&node->timers, &peer->timer);
    gw_log(GW_LOG_INFO, "connected to %s by %s%s%s%s", peer->address,
           gw_transport_name(peer->transport), peer->encrypted ? ", encrypted" : "",
           peer->reason[0] ? "; " : "", peer->reason);
    gw_barriers_apply(peer);
    if (!peer->quiet)
        gw_event_queue(node, &peer->connected_event, GW_EVENT_CONNECTED);
    peer->quiet = false;
    gw_announce_locked(node);
}

int gw_peer_check(gw_peer *peer)
{
    if (peer->state == GW_PEER_CONNECTED)
        return 0;
    if (peer->state == GW_PEER_CONNECTING)
        return gw_fail(-ENOTCONN, "%s is not connected yet", peer->address);
    return gw_fail(-ECONNRESET, "the connection to %s has ended: %s", peer->address, peer->error);
}

static void record_cause(gw_peer *peer, int status)
{
    peer->status = status;
    snprintf(peer->error, sizeof peer->error, "%s", gw_error());
}

void gw_peer_fail_locked(gw_peer *peer, int status)
{
    gw_node *node = peer->node;

    if (peer->state >= GW_PEER_CLOSING)
        return;
    if (peer->state == GW_PEER_CONNECTING && peer->known)
        gw_error_set("cannot connect to %s: %s", peer->address, gw_error());
    record_cause(peer, status);
    gw_log(status == -ECONNRESET && !peer->requests.first ? GW_LOG_INFO : GW_LOG_WARN,
           "the connection to %s has ended: %s", peer->address, peer->error);
    peer->state = GW_PEER_CLOSING;
    gw_timer_clear(&node->timers, &peer->timer);
    gw_notifications_drop_undelivered(peer);

    /* Newest first, so that no fence is lifted on the way. */
    for (struct gw_dlist_node *link = peer->requests.last, *earlier; link; link = earlier) {
        earlier = link->previous;
        int lost = gw_peer_check(peer);
        gw_request_abort(GW_CONTAINER_OF(link, gw_request, peer_link),
                         status == -EIO || status == -EBADMSG ? status : lost);
    }
    gw_announce_locked(node);
    gw_loop_post(&node->control, &peer->progress);
}

void gw_peer_fail(gw_peer *peer, int status)
{
    gw_node *node = peer->node;
    gw_lock(node);
    gw_peer_fail_locked(peer, status);
    gw_unlock(node);
}

void gw_peer_fail_soon(gw_peer *peer, int status)
{
    gw_node *node = peer->node;

    gw_lock(node);
    if (peer->status == 0) {
        record_cause(peer, status);
        gw_timer_set(&node->timers, &peer->timer, gw_now() + BYE_WAIT_TIME);
    }
    gw_unlock(node);
}

static void discard_locked(gw_peer *peer)
{
    gw_event_unqueue(peer->node, &peer->connected_event);
    gw_event_unqueue(peer->node, &peer->gone_event);
    gw_notifications_discard(peer);
    gw_dlist_remove(&peer->link);
    gw_peer_release(peer);
}

static int count_unseen_departures(const gw_node *node)
{
    int count = 0;

    GW_EACH (gw_peer, peer, &node->peers, link) {
        count += !peer->known && peer->state == GW_PEER_CLOSED;
    }
    return count;
}

/*
 * An owner that reads its events late must learn of a death, and one that never does must not grow.
 */
static bool is_worth_reporting(const gw_peer *peer)
{
    return peer->known || peer->notifications.first ||
           (peer->connected_event.link.list &&
            count_unseen_departures(peer->node) <= MOST_UNSEEN_DEPARTURES);
}

static void depart_if_done(gw_peer *peer)
{
    if (peer->state != GW_PEER_CLOSED || peer->lingering)
        return;
    gw_exports_drop(peer);
    if (!is_worth_reporting(peer))
        discard_locked(peer);
    else if (!peer->quiet)
        gw_event_queue(peer->node, &peer->gone_event, GW_EVENT_GONE);
}

void gw_peer_part_closed_locked(gw_peer *peer)
{
    if (--peer->open_parts)
        return;
    peer->state = GW_PEER_CLOSED;
    gw_barriers_keep(peer);
    gw_announce_locked(peer->node);
    depart_if_done(peer);
}

void gw_peer_part_closed(gw_peer *peer)
{
    gw_node *node = peer->node;

    gw_lock(node);
    gw_peer_part_closed_locked(peer);
    gw_unlock(node);
}

void gw_peer_let_go(gw_peer *peer)
{
    peer->lingering = false;
    gw_announce_locked(peer->node);
    depart_if_done(peer);
}

int gw_peer_info(gw_peer *peer, struct gw_peer_info *info)
{
    if (!peer)
        return gw_fail_null("peer");
    struct gw_peer_info ours = {.address = peer->address, .reason = "", .error = ""};

    gw_lock(peer->node);
    if (peer->state == GW_PEER_CONNECTING) {
        ours.status = -EINPROGRESS;
    } else if (peer->state == GW_PEER_CONNECTED) {
        ours.transport = peer->transport;
        ours.lanes = peer->lane_count;
        ours.encrypted = peer->encrypted;
        ours.reason = peer->reason;
    } else {
        ours.status = peer->status;
        ours.error = peer->error;
    }
    gw_unlock(peer->node);
    return gw_sized_write(info, &ours, sizeof ours, "gw_peer_info");
}

static void cut_off_locked(gw_peer *peer)
{
    if (peer->state < GW_PEER_CLOSING)
        gw_peer_fail_locked(peer, gw_fail(-ECONNRESET, "the program disconnected"));
}

int gw_disconnect(gw_peer *peer, int timeout_ms)
{
    if (!peer)
        return gw_fail_null("peer");
    gw_node *node = peer->node;
    int64_t deadline = gw_deadline(timeout_ms);
    bool busy;

    if (gw_timeout_check(timeout_ms))
        return -EINVAL;
    gw_lock(node);
    cut_off_locked(peer);
    while ((busy = peer->state != GW_PEER_CLOSED || peer->lingering) &&
           gw_condition_wait(&node->changed, &node->lock, deadline))
        continue;
    bool mapped = peer->lingering;
    gw_unlock(node);
    if (!busy)
        return 0;
    return gw_fail(-EBUSY, "%s is cut off, but %s", peer->address,
                   mapped ? "has yet to let go of memory that it has mapped"
                          : "a copy is under way, or a put has yet to stop");
}

void gw_peer_free(gw_peer *peer)
{
    if (!peer)
        return;
    gw_node *node = peer->node;
    gw_lock(node);
    /* Another thread must not be handed the peer while this one waits for it to close. */
    peer->quiet = true;
    gw_event_unqueue(node, &peer->connected_event);
    gw_event_unqueue(node, &peer->gone_event);
    gw_notifications_discard(peer);
    cut_off_locked(peer);
    while (peer->state != GW_PEER_CLOSED)
        gw_condition_wait(&node->changed, &node->lock, GW_NEVER);
    discard_locked(peer);
    gw_unlock(node);
}
