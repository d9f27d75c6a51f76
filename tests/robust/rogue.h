/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A peer that has the key and breaks the protocol. A real node connects; then its threads are put
 * to sleep, and the test writes to its sockets. Nothing reads them unless the test does.
 */
#ifndef TESTS_ROGUE_H
#define TESTS_ROGUE_H

#include "base/codec.h"
#include "core/node/wire.h"
#include "support.h"

struct rogue {
    gw_peer *as_owner_sees_it;
    uint64_t region; /* the number of the owner's DATA */
    struct gw_session *session;
    int control, lane;
};

struct rogue *rogue_new(const struct side *owner);

/* Starts a control message, which lasts until the next is started. */
struct gw_writer *rogue_message(uint8_t type);

/* Each gives false once the owner has hung up. */
bool rogue_write(struct rogue *rogue, const void *bytes, size_t size);
bool rogue_say(struct rogue *rogue, const struct gw_writer *message, size_t times);

/* Sends a frame's header and one range, of `header.bytes` at this offset. */
bool rogue_ask(struct rogue *rogue, struct gw_frame_header header, uint64_t offset);
/* The next frame must be an ACK. Gives its status. */
int rogue_hear_ack(struct rogue *rogue);

#endif
