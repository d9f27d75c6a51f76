/* SPDX-License-Identifier: Apache-2.0 */
#include "core/session/control.h"

#include "base/codec.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/loop.h"
#include "base/numbers.h"
#include "core/node/export.h"
#include "core/node/message.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/remote.h"
#include "core/node/transport.h"
#include "core/node/wire.h"
#include "core/request/barrier.h"
#include "core/request/notify.h"
#include "core/request/verify.h"
#include "core/request/verify_target.h"
#include "core/session/connection.h"
#include "core/session/dial.h"
#include "core/session/handshake.h"
#include "core/session/lookup.h"
#include "core/session/notification.h"
#include "core/session/resume.h"
#include "net/channel.h"
#include "net/socket.h"
#include "net/tls.h"

#define MESSAGES_A_TURN 256
/* The peer keeps its messages until they are acknowledged. */
#define ACKNOWLEDGED_AT_ONCE (16 * GW_KIB)

static int on_bye(gw_peer *peer, struct gw_reader *message)
{
    int status = gw_read_status(message);
    if (status == 0 || status == -EINPROGRESS)
        return gw_fail_protocol("a farewell with no cause");
    return peer->state == GW_PEER_CONNECTING ? status : -ECONNRESET;
}

static int on_received(gw_peer *peer, struct gw_reader *message)
{
    return gw_channel_acknowledge(&peer->channel, gw_read_u64(message));
}

static int pass_to_transport(gw_peer *peer, struct gw_reader *message)
{
    const struct gw_transport_ops *ops = gw_node_transport(peer->node, gw_read_u8(message));

    if (!ops || !peer->transport_state[ops->id])
        return gw_fail_protocol("a message for a transport that was not on offer");
    /* A transport may still have been under trial when the handshake gave it up. */
    return peer->absent[ops->id][0] ? 0 : ops->message(peer, message);
}

/* A handler runs on the control thread without the lock. Its failure ends the connection. */
static int (*const handlers[])(gw_peer *peer, struct gw_reader *message) = {
    [GW_HELLO] = gw_on_hello,
    [GW_WELCOME] = gw_on_welcome,
    [GW_ESTABLISH] = gw_on_establish,
    [GW_READY] = gw_on_ready,
    [GW_BYE] = on_bye,
    [GW_LOOKUP] = gw_on_lookup,
    [GW_FOUND] = gw_on_found,
    [GW_NOTIFY] = gw_on_notify,
    [GW_NOTIFIED] = gw_on_notified,
    [GW_CREDIT] = gw_on_credit,
    [GW_REVOKE] = gw_on_revoke,
    [GW_REVOKED] = gw_on_revoked,
    [GW_RETIRE] = gw_on_retire,
    [GW_RETIRED] = gw_on_retired,
    [GW_TO_TRANSPORT] = pass_to_transport,
    [GW_CHECK] = gw_on_check,
    [GW_CHECKED] = gw_on_checked,
    [GW_LIST] = gw_on_list,
    [GW_NAMES] = gw_on_names,
    [GW_NAMES_CHANGED] = gw_on_names_changed,
    [GW_UNEXPORT] = gw_on_unexport,
    [GW_RECEIVED] = on_received,
};

static int dispatch(gw_peer *peer, struct gw_reader *message)
{
    uint8_t type = gw_read_u8(message);
    bool in_turn = type > GW_BYE ? peer->state != GW_PEER_CONNECTING : type == peer->awaited;
    bool at_any_time = type == GW_BYE || type == GW_TO_TRANSPORT;

    if (type >= GW_COUNT(handlers) || !handlers[type] || !(in_turn || at_any_time))
        return gw_fail(-EPROTO, "the peer broke the protocol: an unexpected message (%u)", type);
    int status = handlers[type](peer, message);
    return message->failed ? gw_fail_protocol("a message is cut short") : status;
}

static int receive(gw_peer *peer)
{
    for (int turn = 0; peer->readable && peer->state < GW_PEER_CLOSING; turn++) {
        struct gw_reader message;
        if (turn == MESSAGES_A_TURN) {
            gw_loop_post(&peer->node->control, &peer->progress);
            break;
        }
        int status = gw_channel_receive(&peer->channel, peer->session, &message);
        if (status == -EAGAIN)
            peer->readable = false;
        else if (status || (status = dispatch(peer, &message)))
            return status;
    }
    return 0;
}

static void send_bye(gw_peer *peer)
{
    struct gw_message message;

    gw_error_set("%s", peer->error);
    gw_write_status(gw_message_start(&message, GW_BYE), peer->status);
    if (gw_channel_queue(&peer->channel, message.bytes, gw_message_size(&message), NULL, 0) == 0)
        gw_channel_flush(&peer->channel, peer->session);
}

static void disconnect(gw_peer *peer)
{
    gw_session_close(peer->session);
    peer->session = NULL;
    if (peer->fd >= 0) {
        gw_loop_unwatch(&peer->node->control, peer->fd, &peer->watch);
        gw_socket_close(peer->fd);
        peer->fd = -1;
    }
    gw_resume_close(peer);
    GW_EACH_TRANSPORT (ops, peer->node->transports) {
        if (peer->transport_state[ops->id])
            ops->disconnect(peer);
    }
}

static void tear_down(gw_peer *peer)
{
    if (peer->session)
        send_bye(peer);
    disconnect(peer);
    gw_dial_free(peer);
    gw_checks_abandon(peer);

    /* Whoever failed the peer posts this task before unlocking, and nobody does afterwards. */
    gw_lock(peer->node);
    gw_loop_cancel(&peer->node->control, &peer->progress);
    gw_unlock(peer->node);
    gw_peer_part_closed(peer);
}

static int exchange(gw_peer *peer)
{
    if (peer->redial == GW_REDIAL_DUE) {
        disconnect(peer);
        gw_dial_again(peer);
        return 0;
    }
    int status = peer->dial && !peer->session ? gw_dial_advance(peer) : gw_resume_advance(peer);
    if (status || !peer->session)
        return status;
    status = receive(peer);
    if (status == 0)
        status = gw_handshake_advance(peer);
    if (status == 0 && peer->state == GW_PEER_CONNECTED &&
        peer->channel.taken - peer->acknowledged >= ACKNOWLEDGED_AT_ONCE)
        gw_acknowledge_messages(peer);
    if (status == 0 && peer->jammed)
        status = gw_fail(-ENOBUFS, "the peer has stopped reading its messages");
    return status ? status : gw_channel_flush(&peer->channel, peer->session);
}

static void progress(struct gw_task *task)
{
    gw_peer *peer = GW_CONTAINER_OF(task, gw_peer, progress);

    int status = peer->state < GW_PEER_CLOSING ? gw_resume_watch(peer, exchange(peer)) : 0;
    if (status)
        gw_peer_fail(peer, status);
    if (peer->state == GW_PEER_CONNECTED)
        gw_dial_free(peer);
    if (peer->state >= GW_PEER_CLOSING)
        tear_down(peer);
}

static void socket_ready(struct gw_watch *watch, uint32_t events)
{
    gw_peer *peer = GW_CONTAINER_OF(watch, gw_peer, watch);
    peer->readable |= events != EPOLLOUT;
    progress(&peer->progress);
}

int gw_control_open(gw_node *node, const char *address, int64_t deadline, gw_peer **peer)
{
    int status = gw_connection_create(node, address, deadline, peer);

    if (status == 0) {
        (*peer)->progress.run = progress;
        (*peer)->watch.ready = socket_ready;
    }
    return status;
}
