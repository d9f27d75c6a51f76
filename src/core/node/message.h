/* SPDX-License-Identifier: Apache-2.0 */
/* Sending messages over a peer's control connection. */
#ifndef GW_CORE_NODE_MESSAGE_H
#define GW_CORE_NODE_MESSAGE_H

#include "base/codec.h"
#include "core/node/wire.h"
#include "gpuwire.h"

struct gw_message {
    struct gw_writer writer;
    uint8_t bytes[8192];
};

struct gw_writer *gw_message_start(struct gw_message *message, enum gw_message_type type);

/* For the `message` operation of the same transport at the peer. */
struct gw_writer *gw_transport_message_start(struct gw_message *message, enum gw_transport id);

static inline size_t gw_message_size(const struct gw_message *message)
{
    return (size_t)(message->writer.at - message->bytes);
}

/* On the control thread, or with the lock held. A failure ends the connection. */
void gw_send(gw_peer *peer, const struct gw_message *message);
void gw_send_with(gw_peer *peer, const struct gw_message *message, const void *tail, size_t size);
void gw_send_number(gw_peer *peer, enum gw_message_type type, uint64_t number);

/* On any other thread. It takes the lock. */
void gw_send_from_path(gw_peer *peer, const struct gw_message *message);

/* A target sends its clock, and the initiator keeps a lower bound on it. */
void gw_write_clock(struct gw_writer *writer);
void gw_read_clock(struct gw_reader *reader, gw_peer *peer);
int64_t gw_peer_clock(const gw_peer *peer);

#endif
