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
#include "transports/lanes/frame.h"

struct rogue {
    gw_peer *as_owner_sees_it;
    uint64_t region; /* the number of the owner's DATA */
    struct gw_session *session;
    int control, lane;
};

/* Of a connection over TCP, or on this host. */
struct gw_lane *lane_of(const gw_peer *peer, int index);

struct rogue *rogue_new(const struct side *owner);

/* Starts a control message, which lasts until the next is started. */
struct gw_writer *rogue_message(uint8_t type);

/* Each gives false once the owner has hung up. */
bool rogue_write(struct rogue *rogue, const void *bytes, size_t size);
bool rogue_say(struct rogue *rogue, const struct gw_writer *message, size_t times);

/* Sends a frame's header and one range, which by default has `header.bytes` of the owner's DATA. */
struct rogue_range {
    uint64_t region, offset;
    uint32_t length, count;
    int64_t stride;
};
bool rogue_ask(struct rogue *rogue, struct gw_frame_header header, struct rogue_range range);
/* The next frame must be an ACK. Gives its status. */
int rogue_hear_ack(struct rogue *rogue);

#endif
