/* SPDX-License-Identifier: Apache-2.0 */
#include "core/request/barrier.h"

#include "base/codec.h"
#include "base/dlist.h"
#include "base/error.h"
#include "core/node/message.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/wire.h"

#include <stdlib.h>
#include <string.h>

/* Barriers of dead nodes are never cleared, so past this many the oldest is dropped. */
#define BARRIER_LIMIT ((size_t)2 * GW_MAX_PEERS)

struct gw_barrier {
    struct gw_dlist_node link; /* in the node's list while it is raised */
    uint8_t node_id[GW_NODE_ID_SIZE];
    uint64_t connection;
    size_t puts;
    bool lost;
    bool orphan; /* its peer has closed, so another must ask the target to close its end too */
};

struct gw_barrier *gw_barrier_create(void)
{
    return calloc(1, sizeof(struct gw_barrier));
}

static bool leads_to(const gw_peer *peer, const uint8_t *node_id)
{
    return memcmp(peer->node_id, node_id, GW_NODE_ID_SIZE) == 0;
}

static bool applies_to(const gw_peer *peer, const struct gw_barrier *barrier)
{
    return peer->state == GW_PEER_CONNECTED && leads_to(peer, barrier->node_id);
}

static void raise_barrier(gw_peer *source)
{
    struct gw_barrier *barrier = source->barrier;

    if (barrier->link.list)
        return;
    memcpy(barrier->node_id, source->node_id, sizeof barrier->node_id);
    barrier->connection = source->connection;
    gw_dlist_append(&source->node->barriers, &barrier->link);
    GW_EACH (gw_peer, peer, &source->node->peers, link) {
        if (applies_to(peer, barrier))
            peer->barriers_to_node++;
    }
}

static void clear_barrier(gw_node *node, struct gw_barrier *barrier)
{
    gw_dlist_remove(&barrier->link);
    GW_EACH (gw_peer, peer, &node->peers, link) {
        if (applies_to(peer, barrier) && --peer->barriers_to_node == 0)
            gw_waiters_resume(&peer->behind_barrier);
    }
    if (barrier->orphan)
        free(barrier);
}

void gw_barrier_raise(gw_peer *peer)
{
    peer->barrier->puts++;
    raise_barrier(peer);
}

void gw_barrier_clear(gw_peer *peer)
{
    if (--peer->barrier->puts == 0 && !peer->barrier->lost)
        clear_barrier(peer->node, peer->barrier);
}

void gw_barrier_raise_for_lost_slice(gw_peer *peer)
{
    peer->barrier->lost = true;
    raise_barrier(peer);
}

void gw_barriers_apply(gw_peer *peer)
{
    GW_EACH (struct gw_barrier, barrier, &peer->node->barriers, link) {
        if (!applies_to(peer, barrier))
            continue;
        peer->barriers_to_node++;
        if (barrier->orphan)
            gw_send_number(peer, GW_RETIRE, barrier->connection);
    }
}

static void drop_oldest(gw_node *node)
{
    GW_EACH (struct gw_barrier, barrier, &node->barriers, link) {
        if (barrier->orphan) {
            clear_barrier(node, barrier);
            return;
        }
    }
}

void gw_barriers_keep(gw_peer *closed)
{
    gw_node *node = closed->node;
    struct gw_barrier *barrier = closed->barrier;

    closed->barrier = NULL;
    if (!barrier->link.list) {
        free(barrier);
        return;
    }
    barrier->orphan = true;
    GW_EACH (gw_peer, peer, &node->peers, link) {
        if (applies_to(peer, barrier))
            gw_send_number(peer, GW_RETIRE, barrier->connection);
    }
    if (node->barriers.count > BARRIER_LIMIT)
        drop_oldest(node);
}

void gw_barriers_discard(gw_node *node)
{
    while (node->barriers.first)
        free(GW_POP(&node->barriers, struct gw_barrier, link));
}

int gw_on_retire(gw_peer *initiator, struct gw_reader *message)
{
    uint64_t connection = gw_read_u64(message);
    bool closed = true;
    struct gw_message answer;

    gw_lock(initiator->node);
    GW_EACH (gw_peer, peer, &initiator->node->peers, link) {
        if (peer->connection == connection && leads_to(peer, initiator->node_id) &&
            peer->state != GW_PEER_CLOSED) {
            gw_peer_fail_locked(peer, gw_fail(-ECONNRESET, "the peer gave this connection up"));
            closed = false;
        }
    }
    gw_unlock(initiator->node);

    struct gw_writer *writer = gw_message_start(&answer, GW_RETIRED);
    gw_write_u64(writer, connection);
    gw_write_u8(writer, closed);
    gw_send(initiator, &answer);
    return 0;
}

int gw_on_retired(gw_peer *peer, struct gw_reader *message)
{
    uint64_t connection = gw_read_u64(message);

    /* Closing takes only as long as a copy, so just ask again. */
    if (!gw_read_u8(message)) {
        gw_send_number(peer, GW_RETIRE, connection);
        return 0;
    }
    gw_lock(peer->node);
    GW_EACH (struct gw_barrier, barrier, &peer->node->barriers, link) {
        if (barrier->orphan && barrier->connection == connection &&
            leads_to(peer, barrier->node_id))
            clear_barrier(peer->node, barrier);
    }
    gw_unlock(peer->node);
    return 0;
}
