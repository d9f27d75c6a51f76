/* SPDX-License-Identifier: Apache-2.0 */
#include "core/session/connection.h"

#include "base/dlist.h"
#include "base/error.h"
#include "base/log.h"
#include "base/timers.h"
#include "core/node/export.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/request/barrier.h"
#include "core/request/request.h"
#include "core/request/state.h"
#include "core/request/verify.h"
#include "core/session/notification.h"
#include "net/channel.h"

#include <stdio.h>
#include <stdlib.h>

#define MOST_UNSEEN_DEPARTURES 16

static void timer_fired(struct gw_timer *timer)
{
    gw_peer *peer = GW_CONTAINER_OF(timer, gw_peer, timer);

    /* A cause that is known already says more than the time-out. */
    if (peer->status == 0)
        gw_peer_fail_locked(peer, gw_fail(-ETIMEDOUT,
                                          "nobody there listened, or answered, by the deadline%s%s",
                                          peer->error[0] ? "; the last try: " : "", peer->error));
    else if (!gw_peer_redials_locked(peer, gw_fail(peer->status, "%s", peer->error)))
        gw_peer_fail_locked(peer, peer->status);
}

static void closing(gw_peer *peer)
{
    const int status = peer->status;

    gw_dlist_remove(&peer->name_waiter.link);
    gw_notifications_drop_undelivered(peer);
    /* Newest first, so that no fence is lifted on the way. */
    for (struct gw_dlist_node *link = peer->requests.last, *earlier; link; link = earlier) {
        earlier = link->previous;
        int lost = gw_peer_check(peer);
        gw_request_abort(GW_CONTAINER_OF(link, gw_request, peer_link),
                         status == -EIO || status == -EBADMSG ? status : lost);
    }
}

/* An owner that reads events late must learn of a death; one that never does must not grow. */
static bool is_worth_reporting(const gw_peer *peer)
{
    return peer->known || peer->notifications.first ||
           (peer->connected_event.link.list &&
            peer->node->unseen_departures <= MOST_UNSEEN_DEPARTURES);
}

static void depart_if_done(gw_peer *peer)
{
    if (peer->state != GW_PEER_CLOSED || peer->lingering)
        return;
    gw_exports_drop(peer);
    if (!is_worth_reporting(peer))
        gw_connection_discard(peer);
    else if (!peer->quiet)
        gw_peer_report(peer, &peer->gone_event, GW_EVENT_GONE);
}

static void closed(gw_peer *peer)
{
    peer->node->unseen_departures += !peer->known;
    gw_barriers_keep(peer);
    depart_if_done(peer);
}

int gw_connection_create(gw_node *node, const char *address, int64_t deadline, gw_peer **peer)
{
    if (node->closing)
        return gw_fail(-ECONNREFUSED, "the node is closing");
    if (node->peers.count >= GW_MAX_PEERS)
        return gw_fail(-EAGAIN, "the node has its limit of %d peers; free those that are gone",
                       GW_MAX_PEERS);
    gw_peer *made = calloc(1, sizeof *made);
    if (!made)
        return gw_fail_memory();
    made->barrier = gw_barrier_create();
    if (!made->barrier || gw_checks_open(made)) {
        free(made->barrier);
        free(made);
        return gw_fail_memory();
    }
    made->node = node;
    made->events = &node->events;
    made->closing = closing;
    made->closed = closed;
    made->clock_offset = GW_CLOCK_UNKNOWN;
    made->fd = -1;
    made->deadline = deadline;
    made->references = 1;
    made->open_parts = 1;
    made->timer.fire = timer_fired;
    snprintf(made->address, sizeof made->address, "%s", address);
    gw_channel_init(&made->channel);
    gw_dlist_append(&node->peers, &made->link);
    gw_timer_set(&node->timers, &made->timer, deadline);
    *peer = made;
    return 0;
}

void gw_connection_established(gw_peer *peer)
{
    gw_node *node = peer->node;

    if (peer->state != GW_PEER_CONNECTING || peer->redial == GW_REDIAL_DUE)
        return;
    peer->state = GW_PEER_CONNECTED;
    if (peer->status == 0)
        gw_timer_clear(&node->timers, &peer->timer);
    gw_log(GW_LOG_INFO, "connected to %s by %s%s%s%s", peer->address, peer->transports[0]->name,
           peer->encrypted ? ", encrypted" : "", peer->reason[0] ? "; " : "", peer->reason);
    gw_barriers_apply(peer);
    if (!peer->quiet)
        gw_peer_report(peer, &peer->connected_event, GW_EVENT_CONNECTED);
    peer->quiet = false;
    gw_announce_locked(node);
}

void gw_connection_make_known(gw_peer *peer)
{
    peer->node->unseen_departures -= !peer->known && peer->state == GW_PEER_CLOSED;
    peer->known = true;
}

void gw_connection_let_go(gw_peer *peer)
{
    peer->lingering = false;
    gw_announce_locked(peer->node);
    depart_if_done(peer);
}

void gw_connection_drop_events(gw_peer *peer)
{
    peer->quiet = true;
    gw_event_unqueue(&peer->connected_event);
    gw_event_unqueue(&peer->gone_event);
    gw_notifications_discard(peer);
}

void gw_connection_discard(gw_peer *peer)
{
    gw_connection_make_known(peer);
    gw_connection_drop_events(peer);
    gw_dlist_remove(&peer->link);
    gw_peer_release(peer);
}
