/* SPDX-License-Identifier: Apache-2.0 */
#include "core/node/peer.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/timers.h"
#include "core/node/node.h"
#include "core/node/transport.h"
#include "net/channel.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BYE_WAIT_TIME (100 * GW_MS)

void gw_peer_forget_handshake(gw_peer *peer)
{
    for (int id = 0; id < GW_TRANSPORTS; id++) {
        free(peer->transport_state[id]);
        peer->transport_state[id] = NULL;
        peer->transports[id] = NULL;
    }
    free(peer->links);
    peer->links = NULL;
    explicit_bzero(peer->secret, sizeof peer->secret);
    peer->connection = peer->acknowledged = 0;
    peer->transports_tried = peer->lane_count = 0;
    peer->reason[0] = '\0';
    peer->clock_offset = GW_CLOCK_UNKNOWN;
}

void gw_peer_release(gw_peer *peer)
{
    if (--peer->references)
        return;
    gw_peer_forget_handshake(peer);
    free(peer->checks);
    gw_channel_destroy(&peer->channel);
    free(peer);
}

int gw_peer_check(gw_peer *peer)
{
    if (peer->state == GW_PEER_CONNECTED)
        return 0;
    if (peer->state == GW_PEER_CONNECTING)
        return gw_fail(-ENOTCONN, "%s is not connected yet", peer->address);
    return gw_fail(-ECONNRESET, "the connection to %s has ended: %s", peer->address, peer->error);
}

void gw_peer_wake(gw_peer *peer)
{
    if (peer->state < GW_PEER_CLOSING)
        gw_loop_post(&peer->node->control, &peer->progress);
}

int gw_peer_flush(const gw_peer *peer, struct gw_device device)
{
    int status = 0;

    GW_EACH_TRANSPORT (ops, peer->transports) {
        if (ops->flush && status == 0)
            status = ops->flush(peer->node, device);
    }
    return status;
}

static void record_cause(gw_peer *peer, int status)
{
    peer->status = status;
    snprintf(peer->error, sizeof peer->error, "%s", gw_error());
}

bool gw_peer_redials_locked(gw_peer *peer, int status)
{
    if (peer->state != GW_PEER_CONNECTING)
        return false;
    if (peer->redial == GW_REDIAL_ALLOWED && (status == -ECONNRESET || status == -ECONNREFUSED)) {
        peer->redial = GW_REDIAL_DUE;
        record_cause(peer, 0);
        gw_timer_set(&peer->node->timers, &peer->timer, peer->deadline);
        gw_peer_wake(peer);
    }
    return peer->redial == GW_REDIAL_DUE;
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
    peer->closing(peer);
    gw_announce_locked(node);
    gw_loop_post(&node->control, &peer->progress);
}

void gw_peer_fail(gw_peer *peer, int status)
{
    gw_node *node = peer->node;

    gw_lock(node);
    if (!gw_peer_redials_locked(peer, status))
        gw_peer_fail_locked(peer, status);
    gw_unlock(node);
}

void gw_peer_fail_soon(gw_peer *peer, int status)
{
    gw_node *node = peer->node;

    gw_lock(node);
    if (peer->status == 0 && peer->redial != GW_REDIAL_DUE) {
        record_cause(peer, status);
        gw_timer_set(&node->timers, &peer->timer, gw_now() + BYE_WAIT_TIME);
    }
    gw_unlock(node);
}

void gw_peer_part_closed_locked(gw_peer *peer)
{
    if (--peer->open_parts)
        return;
    peer->state = GW_PEER_CLOSED;
    gw_announce_locked(peer->node);
    peer->closed(peer);
}

void gw_peer_part_closed(gw_peer *peer)
{
    gw_node *node = peer->node;

    gw_lock(node);
    gw_peer_part_closed_locked(peer);
    gw_unlock(node);
}

void gw_peer_report(gw_peer *peer, struct gw_event_entry *entry, enum gw_event_type type)
{
    gw_event_queue(peer->events, entry, type);
    gw_announce_locked(peer->node);
}
