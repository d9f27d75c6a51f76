/* SPDX-License-Identifier: Apache-2.0 */
#include "core/request/notify.h"

#include "base/clock.h"
#include "base/codec.h"
#include "base/dlist.h"
#include "base/numbers.h"
#include "core/node/message.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/wire.h"
#include "core/request/request.h"
#include "memory/memory.h"

void gw_notify_unflushed(gw_peer *peer, struct gw_device device)
{
    if (device.kind > GW_MEMORY_HOST && device.kind < GW_MEMORY_KINDS &&
        device.index < GW_MAX_DEVICES)
        peer->unflushed[device.kind] |= UINT64_C(1) << device.index;
}

static void write_unflushed(struct gw_writer *writer, gw_peer *peer)
{
    for (int kind = 0; kind < GW_MEMORY_KINDS; kind++) {
        if (peer->unflushed[kind]) {
            gw_write_u8(writer, (uint8_t)kind);
            gw_write_u64(writer, peer->unflushed[kind]);
        }
        peer->unflushed[kind] = 0;
    }
    gw_write_u8(writer, GW_MEMORY_AUTO);
}

static void send_waiting(gw_peer *peer)
{
    GW_EACH (gw_request, request, &peer->notify_waiting, waiter.link) {
        uint64_t cost = GW_NOTIFICATION_COST(request->notification_length);
        struct gw_message message;

        if (peer->notify_spent + cost > GW_NOTIFICATION_CREDIT)
            return;
        request->notification_number = ++peer->last_notification;
        peer->notify_spent += cost;
        struct gw_writer *writer = gw_message_start(&message, GW_NOTIFY);
        gw_write_u64(writer, request->notification_number);
        write_unflushed(writer, peer);
        gw_write_u32(writer, (uint32_t)request->notification_length);
        gw_send_with(peer, &message, request->notification, request->notification_length);
        gw_dlist_remove(&request->waiter.link);
        gw_dlist_append(&peer->notify_sent, &request->waiter.link);
    }
}

void gw_notify_send(gw_request *request)
{
    request->progress_at = gw_now();
    gw_dlist_append(&request->peer->notify_waiting, &request->waiter.link);
    send_waiting(request->peer);
}

/* It is the first, unless it was refused. */
gw_request *gw_notify_find(gw_peer *peer, uint64_t number)
{
    GW_EACH (gw_request, request, &peer->notify_sent, waiter.link) {
        if (request->notification_number >= number)
            return request->notification_number == number ? request : NULL;
    }
    return NULL;
}

int gw_on_credit(gw_peer *peer, struct gw_reader *message)
{
    uint64_t amount = gw_read_u64(message);

    gw_lock(peer->node);
    peer->notify_spent -= GW_MIN(amount, peer->notify_spent);
    int64_t now = gw_now();
    GW_EACH (gw_request, request, &peer->notify_waiting, waiter.link) {
        gw_request_progressed(request, now);
    }
    send_waiting(peer);
    gw_unlock(peer->node);
    return 0;
}
