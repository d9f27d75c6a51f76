/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/lanes/frame.h"

#include "base/codec.h"

void gw_write_frame_header(struct gw_writer *writer, const struct gw_frame_header *header)
{
    gw_write_u8(writer, header->type);
    gw_write_u8(writer, header->slot);
    gw_write_u16(writer, header->details_size);
    gw_write_u32(writer, header->bytes);
    gw_write_u64(writer, (uint64_t)header->expiry);
}

bool gw_read_frame_header(const void *bytes, struct gw_frame_header *header)
{
    struct gw_reader reader = gw_reader(bytes, GW_FRAME_HEADER_SIZE);

    header->type = gw_read_u8(&reader);
    header->slot = gw_read_u8(&reader);
    header->details_size = gw_read_u16(&reader);
    header->bytes = gw_read_u32(&reader);
    header->expiry = (int64_t)gw_read_u64(&reader);
    return header->type >= GW_FRAME_PUT && header->type <= GW_FRAME_ACK &&
           header->slot < GW_FRAME_SLOTS && header->details_size <= GW_FRAME_DETAILS_LIMIT;
}
