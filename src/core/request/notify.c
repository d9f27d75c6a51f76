/* SPDX-License-Identifier: Apache-2.0 */
#include "core/request/notify.h"

#include "base/numbers.h"
#include "core/node/peer.h"
#include "core/request/request.h"
#include "core/session/control.h"
#include "transports/rma/flush.h"

#include <stdlib.h>
#include <string.h>

/* Both are part of the protocol. */
#define CREDIT (4 * GW_MIB)
#define COST(length) ((length) + 256)

static void send_waiting(gw_peer *peer)
{
    gw_request *request;

    while ((request = GW_FIRST(&peer->notify_waiting, gw_request, queue_link)) &&
           peer->notify_spent + COST(request->notification_length) <= CREDIT) {
        struct gw_message message;
        struct gw_writer *writer = gw_message_start(&message, GW_NOTIFY);

        request->notification_number = ++peer->last_notification;
        peer->notify_spent += COST(request->notification_length);
        gw_write_u64(writer, request->notification_number);
        gw_write_unflushed(writer, peer);
        gw_write_u32(writer, (uint32_t)request->notification_length);
        gw_send_with(peer, &message, request->notification, request->notification_length);
        gw_dlist_remove(&request->queue_link);
        gw_dlist_append(&peer->notify_sent, &request->queue_link);
    }
}

void gw_notification_send(gw_request *request)
{
    request->progress_at = gw_now();
    gw_dlist_append(&request->peer->notify_waiting, &request->queue_link);
    send_waiting(request->peer);
}

static void answer(gw_peer *peer, uint64_t number, int status)
{
    struct gw_message message;
    struct gw_writer *writer = gw_message_start(&message, GW_NOTIFIED);

    gw_write_u64(writer, number);
    gw_write_status(writer, status);
    gw_send(peer, &message);
}

static void deliver(struct gw_inbound_waiter *waiter)
{
    gw_peer *peer = GW_CONTAINER_OF(waiter, gw_peer, delivery);

    while (peer->undelivered.first && !gw_inbound_wait_for_node(peer, waiter)) {
        struct gw_notification *note =
            GW_POP(&peer->undelivered, struct gw_notification, peer_link);
        answer(peer, note->number, 0);
        gw_dlist_append(&peer->notifications, &note->peer_link);
        gw_event_queue(peer->node, &note->event, GW_EVENT_NOTIFICATION);
    }
}

static int accept_locked(struct gw_notification *note, int flushed)
{
    gw_peer *peer = note->peer;

    peer->notify_held += COST(note->length);
    if (peer->notify_held > CREDIT) {
        free(note);
        return gw_fail_protocol("notifications past its credit");
    }
    if (flushed || peer->state != GW_PEER_CONNECTED) {
        answer(peer, note->number, flushed);
        gw_notification_consume(note);
        return 0;
    }
    gw_dlist_append(&peer->undelivered, &note->peer_link);
    peer->delivery.resume = deliver;
    deliver(&peer->delivery);
    return 0;
}

int gw_on_notify(gw_peer *peer, struct gw_reader *message)
{
    uint64_t number = gw_read_u64(message);
    int flushed = gw_flush_unflushed(message, peer);
    size_t length;
    const void *bytes = gw_read_blob(message, &length);

    if (message->failed || length > GW_MAX_NOTIFICATION)
        return gw_fail_protocol("a notification is too long");
    struct gw_notification *note = malloc(sizeof *note + length);
    if (!note)
        return gw_fail_memory();
    *note = (struct gw_notification){.peer = peer, .number = number, .length = length};
    memcpy(note->bytes, bytes, length);

    gw_lock(peer->node);
    int status = accept_locked(note, flushed);
    gw_unlock(peer->node);
    return status;
}

int gw_on_notified(gw_peer *peer, struct gw_reader *message)
{
    uint64_t number = gw_read_u64(message);
    int status = gw_read_status(message);

    if (message->failed)
        return gw_fail_protocol("a message is cut short");
    gw_lock(peer->node);
    /* It is the first, unless it was refused. If it is missing, it has ended meanwhile. */
    GW_EACH (gw_request, request, &peer->notify_sent, queue_link) {
        if (request->notification_number < number)
            continue;
        if (request->notification_number == number && status)
            gw_request_abort(request, -EIO);
        else if (request->notification_number == number)
            gw_request_end(request);
        break;
    }
    gw_unlock(peer->node);
    return 0;
}

int gw_on_credit(gw_peer *peer, struct gw_reader *message)
{
    uint64_t amount = gw_read_u64(message);

    gw_lock(peer->node);
    peer->notify_spent -= GW_MIN(amount, peer->notify_spent);
    int64_t now = gw_now();
    GW_EACH (gw_request, request, &peer->notify_waiting, queue_link) {
        gw_request_progressed(request, now);
    }
    send_waiting(peer);
    gw_unlock(peer->node);
    return 0;
}

void gw_notification_consume(struct gw_notification *note)
{
    gw_peer *peer = note->peer;

    peer->notify_read += COST(note->length);
    if (peer->notify_read >= CREDIT / 4) {
        gw_send_number(peer, GW_CREDIT, peer->notify_read);
        peer->notify_held -= peer->notify_read;
        peer->notify_read = 0;
    }
    gw_event_unqueue(peer->node, &note->event);
    gw_dlist_remove(&note->peer_link);
    free(note);
}

void gw_notifications_discard(gw_peer *peer)
{
    while (peer->notifications.first)
        gw_notification_consume(GW_POP(&peer->notifications, struct gw_notification, peer_link));
}

void gw_notifications_drop_undelivered(gw_peer *peer)
{
    gw_dlist_remove(&peer->delivery.link);
    while (peer->undelivered.first)
        free(GW_POP(&peer->undelivered, struct gw_notification, peer_link));
}
