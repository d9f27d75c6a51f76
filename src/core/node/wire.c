/* SPDX-License-Identifier: Apache-2.0 */
#include "core/node/wire.h"

#include "base/error.h"
#include "base/numbers.h"

#include <string.h>

#define LANE_MAGIC "GWL2"
#define MAGIC_SIZE (sizeof LANE_MAGIC - 1)
#define FAULT_CODE 1

/* The index is the code: only append. */
static const int statuses[] = {
    0,          -EIO,         -ESTALE,     -ERANGE,          -EACCES,       -ENOENT,
    -ECANCELED, -EINPROGRESS, -ECONNRESET, -EPROTONOSUPPORT, -EHOSTUNREACH, -ECONNREFUSED,
    -EFAULT,    -EMFILE,      -ETIME,
};

uint8_t gw_wire_code(int status)
{
    for (size_t code = 0; code < GW_COUNT(statuses); code++)
        if (statuses[code] == status)
            return (uint8_t)code;
    return FAULT_CODE;
}

int gw_wire_status(uint8_t code)
{
    return statuses[code < GW_COUNT(statuses) ? code : FAULT_CODE];
}

void gw_write_status(struct gw_writer *writer, int status)
{
    gw_write_u8(writer, gw_wire_code(status));
    if (status)
        gw_write_text(writer, gw_error());
}

int gw_read_status(struct gw_reader *reader)
{
    char text[GW_ERROR_SIZE];

    int status = gw_wire_status(gw_read_u8(reader));
    if (status == 0)
        return 0;
    gw_read_text(reader, text, sizeof text);
    return gw_fail(status, "the peer says: %s", text);
}

void gw_write_ranges(struct gw_writer *writer, const struct gw_ranges *ranges)
{
    for (uint32_t i = 0; i < ranges->count; i++) {
        gw_write_u64(writer, ranges->at[i].offset);
        gw_write_u32(writer, (uint32_t)ranges->at[i].length);
    }
}

void gw_write_iov(struct gw_writer *writer, uint64_t region, uint64_t bytes,
                  const struct gw_ranges *ranges)
{
    gw_write_u64(writer, region);
    gw_write_u32(writer, (uint32_t)bytes);
    gw_write_u16(writer, (uint16_t)ranges->count);
    gw_write_ranges(writer, ranges);
}

uint64_t gw_read_ranges(struct gw_reader *reader, struct gw_ranges *ranges)
{
    uint64_t total = 0;
    for (uint32_t i = 0; i < ranges->count; i++) {
        ranges->at[i].offset = gw_read_u64(reader);
        ranges->at[i].length = gw_read_u32(reader);
        total += ranges->at[i].length;
    }
    return total;
}

void gw_write_share(struct gw_writer *writer, uint64_t address, const struct gw_share *share)
{
    gw_write_u64(writer, address);
    gw_write_u64(writer, share->lead);
    gw_write_u64(writer, share->whole);
    gw_write_bytes(writer, share->handle, sizeof share->handle);
    gw_write_u8(writer, (uint8_t)share->parts);
    for (uint32_t i = 0; i < share->parts; i++)
        gw_write_u64(writer, share->sizes[i]);
}

uint64_t gw_read_share(struct gw_reader *reader, struct gw_share *share)
{
    uint64_t address = gw_read_u64(reader);

    share->lead = gw_read_u64(reader);
    share->whole = gw_read_u64(reader);
    gw_read_bytes(reader, share->handle, sizeof share->handle);
    share->parts = gw_read_u8(reader);
    reader->failed |= share->parts > GW_SHARE_PARTS;
    for (uint32_t i = 0; i < share->parts && !reader->failed; i++)
        share->sizes[i] = gw_read_u64(reader);
    return address;
}

void gw_write_lane_hello(struct gw_writer *writer, const struct gw_lane_hello *hello)
{
    gw_write_bytes(writer, LANE_MAGIC, MAGIC_SIZE);
    gw_write_u64(writer, hello->connection);
    gw_write_u8(writer, hello->lane);
    gw_write_bytes(writer, hello->token, sizeof hello->token);
}

bool gw_may_be_lane_hello(const void *bytes, size_t size)
{
    return memcmp(bytes, LANE_MAGIC, GW_MIN(size, MAGIC_SIZE)) == 0;
}

void gw_read_lane_hello(const void *bytes, struct gw_lane_hello *hello)
{
    struct gw_reader reader =
        gw_reader((const char *)bytes + MAGIC_SIZE, GW_LANE_HELLO_SIZE - MAGIC_SIZE);

    hello->connection = gw_read_u64(&reader);
    hello->lane = gw_read_u8(&reader);
    gw_read_bytes(&reader, hello->token, sizeof hello->token);
}

void gw_write_frame_header(struct gw_writer *writer, const struct gw_frame_header *header)
{
    gw_write_u8(writer, header->type);
    gw_write_u8(writer, header->slot);
    gw_write_u16(writer, header->details_size);
    gw_write_u32(writer, header->bytes);
    gw_write_u64(writer, header->region);
    gw_write_u64(writer, (uint64_t)header->expiry);
}

bool gw_read_frame_header(const void *bytes, struct gw_frame_header *header)
{
    struct gw_reader reader = gw_reader(bytes, GW_FRAME_HEADER_SIZE);

    header->type = gw_read_u8(&reader);
    header->slot = gw_read_u8(&reader);
    header->details_size = gw_read_u16(&reader);
    header->bytes = gw_read_u32(&reader);
    header->region = gw_read_u64(&reader);
    header->expiry = (int64_t)gw_read_u64(&reader);
    return header->type >= GW_FRAME_PUT && header->type <= GW_FRAME_ACK &&
           header->slot < GW_FRAME_SLOTS && header->details_size <= GW_FRAME_DETAILS_LIMIT;
}
