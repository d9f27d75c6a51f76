/* SPDX-License-Identifier: Apache-2.0 */
#include "core/session/control.h"

#include "base/numbers.h"
#include "core/node/export.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/remote.h"
#include "core/node/transport.h"
#include "core/request/barrier.h"
#include "core/request/notify.h"
#include "core/request/verify_target.h"
#include "core/session/dial.h"
#include "core/session/handshake.h"
#include "net/socket.h"
#include "transports/lanes/messages.h"
#include "transports/rma/bounce_target.h"
#include "transports/rma/move.h"

#define MESSAGES_A_TURN 256

struct gw_writer *gw_message_start(struct gw_message *message, enum gw_message_type type)
{
    message->writer = gw_writer(message->bytes, sizeof message->bytes);
    gw_write_u8(&message->writer, type);
    return &message->writer;
}

struct gw_writer *gw_answer_start(struct gw_message *message, enum gw_message_type type,
                                  uint8_t slot, int status)
{
    struct gw_writer *writer = gw_message_start(message, type);
    gw_write_u8(writer, slot);
    gw_write_status(writer, gw_target_op_status(status));
    return writer;
}

static int queue(gw_peer *peer, const struct gw_message *message, const void *tail, size_t size)
{
    return gw_channel_queue(&peer->channel, message->bytes, gw_message_size(message), tail, size);
}

void gw_send_with(gw_peer *peer, const struct gw_message *message, const void *tail, size_t size)
{
    if (peer->state >= GW_PEER_CLOSING)
        return;
    if (message->writer.failed || queue(peer, message, tail, size))
        peer->jammed = true;
    gw_loop_post(&peer->node->control, &peer->progress);
}

void gw_send(gw_peer *peer, const struct gw_message *message)
{
    gw_send_with(peer, message, NULL, 0);
}

void gw_send_number(gw_peer *peer, enum gw_message_type type, uint64_t number)
{
    struct gw_message message;
    gw_write_u64(gw_message_start(&message, type), number);
    gw_send(peer, &message);
}

static int on_bye(gw_peer *peer, struct gw_reader *message)
{
    int status = gw_read_status(message);
    if (status == 0 || status == -EINPROGRESS)
        return gw_fail_protocol("a farewell with no cause");
    return peer->state == GW_PEER_CONNECTING ? status : -ECONNRESET;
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
    [GW_BOUNCE_REQUEST] = gw_on_bounce_request,
    [GW_BOUNCE_READY] = gw_on_bounce_ready,
    [GW_BOUNCE_RELEASE] = gw_on_bounce_release,
    [GW_BOUNCE_DONE] = gw_on_bounce_done,
    [GW_UNMAPPED] = gw_on_unmapped,
    [GW_RAIL] = gw_on_rail,
    [GW_CHECK] = gw_on_check,
    [GW_CHECKED] = gw_on_checked,
    [GW_LANE] = gw_on_lane,
};

static int dispatch(gw_peer *peer, struct gw_reader *message)
{
    uint8_t type = gw_read_u8(message);
    bool in_turn = type > GW_BYE ? peer->state != GW_PEER_CONNECTING : type == peer->awaited;
    bool at_any_time = type == GW_BYE || type == GW_RAIL;

    if (type >= GW_COUNT(handlers) || !handlers[type] || !(in_turn || at_any_time))
        return gw_fail(-EPROTO, "the peer broke the protocol: an unexpected message (%u)", type);
    if (type >= GW_BOUNCE_REQUEST && type <= GW_BOUNCE_DONE && !peer->verbs)
        return gw_fail_protocol("a verbs message with no rail");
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
    if (queue(peer, &message, NULL, 0) == 0)
        gw_channel_flush(&peer->channel, peer->session);
}

static void tear_down(gw_peer *peer)
{
    struct gw_loop *loop = &peer->node->control;

    if (peer->session) {
        send_bye(peer);
        gw_session_close(peer->session);
    }
    if (peer->fd >= 0) {
        gw_loop_unwatch(loop, peer->fd, &peer->watch);
        gw_socket_close(peer->fd);
    }
    gw_dial_free(peer);
    for (int carrier = 0; carrier < GW_CARRIERS; carrier++)
        gw_carriers[carrier].disconnect(peer);
    gw_checks_abandon(peer);

    /* Whoever failed the peer posts this task before unlocking, and nobody does afterwards. */
    gw_lock(peer->node);
    gw_loop_cancel(loop, &peer->progress);
    gw_unlock(peer->node);
    gw_peer_part_closed(peer);
}

static int exchange(gw_peer *peer)
{
    int status = peer->session ? 0 : gw_dial_advance(peer);
    if (status || !peer->session)
        return status;
    status = receive(peer);
    if (status == 0 && peer->jammed)
        status = gw_fail(-ENOBUFS, "the peer has stopped reading its messages");
    return status ? status : gw_channel_flush(&peer->channel, peer->session);
}

static void progress(struct gw_task *task)
{
    gw_peer *peer = GW_CONTAINER_OF(task, gw_peer, progress);

    int status = peer->state < GW_PEER_CLOSING ? exchange(peer) : 0;
    if (status)
        gw_peer_fail(peer, status);
    if (peer->state >= GW_PEER_CLOSING)
        tear_down(peer);
}

static void socket_ready(struct gw_watch *watch, uint32_t events)
{
    gw_peer *peer = GW_CONTAINER_OF(watch, gw_peer, watch);
    peer->readable |= events != EPOLLOUT;
    progress(&peer->progress);
}

void gw_control_init(gw_peer *peer)
{
    gw_channel_init(&peer->channel);
    peer->progress.run = progress;
    peer->watch.ready = socket_ready;
}
