/* SPDX-License-Identifier: Apache-2.0 */
/* The control connection of a peer: sends messages, hands received ones out, and tears down. */
#ifndef GW_CORE_SESSION_CONTROL_H
#define GW_CORE_SESSION_CONTROL_H

#include "core/node/wire.h"

struct gw_message {
    struct gw_writer writer;
    uint8_t bytes[8192];
};

void gw_control_init(gw_peer *peer);

struct gw_writer *gw_message_start(struct gw_message *message, enum gw_message_type type);

/* Starts the answer to what a peer asked of a region, under one of its slots. */
struct gw_writer *gw_answer_start(struct gw_message *message, enum gw_message_type type,
                                  uint8_t slot, int status);

static inline size_t gw_message_size(const struct gw_message *message)
{
    return (size_t)(message->writer.at - message->bytes);
}

/* On the control thread, or with the lock held. A failure ends the connection. */
void gw_send(gw_peer *peer, const struct gw_message *message);
void gw_send_with(gw_peer *peer, const struct gw_message *message, const void *tail, size_t size);
void gw_send_number(gw_peer *peer, enum gw_message_type type, uint64_t number);

#define gw_fail_protocol(what) gw_fail(-EPROTO, "the peer broke the protocol: " what)

#endif
