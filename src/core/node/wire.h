/* SPDX-License-Identifier: Apache-2.0 */
/* What peers say to each other. docs/protocol.md lists the fields. */
#ifndef GW_CORE_NODE_WIRE_H
#define GW_CORE_NODE_WIRE_H

#include "base/codec.h"
#include "core/staging/iov.h"
#include "net/tls.h"

#define GW_WIRE_VERSION 2

/*
 * A connection has the features that both nodes offer. Bits that a node does not know are ignored.
 */
#define GW_FEATURE_PLAINTEXT UINT64_C(1)

enum gw_message_type {
    GW_HELLO = 1,
    GW_WELCOME = 2,
    GW_ESTABLISH = 3,
    GW_READY = 4,
    GW_BYE = 5,
    GW_LOOKUP = 6,
    GW_FOUND = 7,
    GW_NOTIFY = 8,
    GW_NOTIFIED = 9,
    GW_CREDIT = 10,
    GW_REVOKE = 11,
    GW_REVOKED = 12,
    GW_RETIRE = 13,
    GW_RETIRED = 14,
    GW_BOUNCE_REQUEST = 15,
    GW_BOUNCE_READY = 16,
    GW_BOUNCE_RELEASE = 17,
    GW_BOUNCE_DONE = 18,
    GW_UNMAPPED = 19,
    /* On the Unix socket of a same-host peer. */
    GW_MAP = 20,
    GW_SHARE = 21,
    GW_ALL_UNMAPPED = 22,
    /* On the control connection again. */
    GW_RAIL = 23,
    GW_CHECK = 24,
    GW_CHECKED = 25,
    GW_LANE = 26,
    /* On the Unix socket again; SHARE answers it. */
    GW_TEST = 27,
};

/* Errno values differ between machines, so a status travels as a code. */
uint8_t gw_wire_code(int status);
int gw_wire_status(uint8_t code);

/* A code, then gw_error's message unless the status is 0. Reading sets the message. */
void gw_write_status(struct gw_writer *writer, int status);
int gw_read_status(struct gw_reader *reader);

#define GW_WIRE_RANGE_SIZE 12
void gw_write_ranges(struct gw_writer *writer, const struct gw_ranges *ranges);
/* Ranges of a region, with all that a control message needs to say about them. */
void gw_write_iov(struct gw_writer *writer, uint64_t region, uint64_t bytes,
                  const struct gw_ranges *ranges);
/* Reads `ranges->count` of them, and gives their total length. */
uint64_t gw_read_ranges(struct gw_reader *reader, struct gw_ranges *ranges);

/* The descriptors travel beside the message. `address` is the region's in its owner. */
void gw_write_share(struct gw_writer *writer, uint64_t address, const struct gw_share *share);
uint64_t gw_read_share(struct gw_reader *reader, struct gw_share *share);

/* The first bytes on a lane. */
struct gw_lane_hello {
    uint64_t connection;
    uint8_t lane;
    uint8_t token[GW_TOKEN_SIZE];
};

#define GW_LANE_HELLO_SIZE (4 + 8 + 1 + GW_TOKEN_SIZE)
void gw_write_lane_hello(struct gw_writer *writer, const struct gw_lane_hello *hello);
bool gw_may_be_lane_hello(const void *bytes, size_t size);
void gw_read_lane_hello(const void *bytes, struct gw_lane_hello *hello);

/* PUT and GET carry ranges, and ACK a status, as their details. PUT and DATA have a payload. */
enum gw_frame_type { GW_FRAME_PUT = 1, GW_FRAME_GET = 2, GW_FRAME_DATA = 3, GW_FRAME_ACK = 4 };

struct gw_frame_header {
    enum gw_frame_type type;
    uint8_t slot; /* the initiator's, echoed by the answer */
    uint16_t details_size;
    uint32_t bytes;
    uint64_t region;
    int64_t expiry; /* of a PUT */
};

#define GW_FRAME_HEADER_SIZE 24
#define GW_FRAME_SLOTS 64
#define GW_FRAME_DETAILS_LIMIT (GW_IOV_RANGES * GW_WIRE_RANGE_SIZE)
void gw_write_frame_header(struct gw_writer *writer, const struct gw_frame_header *header);
bool gw_read_frame_header(const void *bytes, struct gw_frame_header *header);

#endif
