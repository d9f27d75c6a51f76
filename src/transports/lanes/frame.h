/* SPDX-License-Identifier: Apache-2.0 */
/* What goes over a lane. PUT and GET have an iov as their details, and ACK a status. */
#ifndef GW_TRANSPORTS_LANES_FRAME_H
#define GW_TRANSPORTS_LANES_FRAME_H

#include "base/codec.h"
#include "core/staging/iov.h"

#include <stdbool.h>
#include <stdint.h>

/* PUT and DATA have a payload. */
enum gw_frame_type { GW_FRAME_PUT = 1, GW_FRAME_GET = 2, GW_FRAME_DATA = 3, GW_FRAME_ACK = 4 };

struct gw_frame_header {
    enum gw_frame_type type;
    uint8_t slot; /* the initiator's, echoed by the answer */
    uint16_t details_size;
    uint32_t bytes;
    int64_t expiry; /* of a PUT */
};

#define GW_FRAME_HEADER_SIZE 16
#define GW_FRAME_SLOTS 64
#define GW_FRAME_DETAILS_LIMIT GW_WIRE_IOV_LIMIT

void gw_write_frame_header(struct gw_writer *writer, const struct gw_frame_header *header);
bool gw_read_frame_header(const void *bytes, struct gw_frame_header *header);

#endif
