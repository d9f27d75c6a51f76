/* SPDX-License-Identifier: Apache-2.0 */
#include "core/node/message.h"

#include "base/clock.h"
#include "base/codec.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/wire.h"
#include "net/channel.h"

/* Two hosts' oscillators differ by far less than one part in this many. */
#define DRIFT 1000

struct gw_writer *gw_message_start(struct gw_message *message, enum gw_message_type type)
{
    message->writer = gw_writer(message->bytes, sizeof message->bytes);
    gw_write_u8(&message->writer, type);
    return &message->writer;
}

struct gw_writer *gw_transport_message_start(struct gw_message *message, enum gw_transport id)
{
    gw_write_u8(gw_message_start(message, GW_TO_TRANSPORT), id);
    return &message->writer;
}

void gw_send_with(gw_peer *peer, const struct gw_message *message, const void *tail, size_t size)
{
    if (peer->state >= GW_PEER_CLOSING)
        return;
    if (message->writer.failed ||
        gw_channel_queue(&peer->channel, message->bytes, gw_message_size(message), tail, size))
        peer->jammed = true;
    gw_peer_wake(peer);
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

void gw_send_from_path(gw_peer *peer, const struct gw_message *message)
{
    gw_lock(peer->node);
    gw_send(peer, message);
    gw_unlock(peer->node);
}

/* No peer's clock runs slower than this. */
static int64_t slow_clock(void)
{
    int64_t now = gw_raw_now();
    return now - now / DRIFT;
}

void gw_write_clock(struct gw_writer *writer)
{
    gw_write_u64(writer, (uint64_t)gw_raw_now());
}

void gw_read_clock(struct gw_reader *reader, gw_peer *peer)
{
    uint64_t theirs = gw_read_u64(reader);

    reader->failed |= theirs > INT64_MAX / 2;
    if (!reader->failed)
        gw_raise_to(&peer->clock_offset, (int64_t)theirs - slow_clock());
}

int64_t gw_peer_clock(const gw_peer *peer)
{
    return peer->clock_offset + slow_clock();
}
