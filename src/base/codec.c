/* SPDX-License-Identifier: Apache-2.0 */
#include "base/codec.h"

#include "base/error.h"

#include <endian.h>
#include <string.h>

void gw_write_bytes(struct gw_writer *writer, const void *bytes, size_t length)
{
    writer->failed |= length > (size_t)(writer->end - writer->at);
    if (writer->failed || length == 0)
        return;
    memcpy(writer->at, bytes, length);
    writer->at += length;
}

static const void *take(struct gw_reader *reader, size_t length)
{
    reader->failed |= length > (size_t)(reader->end - reader->at);
    if (reader->failed)
        return NULL;
    reader->at += length;
    return reader->at - length;
}

void gw_read_bytes(struct gw_reader *reader, void *bytes, size_t length)
{
    const void *from = take(reader, length);
    if (from)
        memcpy(bytes, from, length);
    else
        memset(bytes, 0, length);
}

#define INTEGER(bits)                                                     \
    void gw_write_u##bits(struct gw_writer *writer, uint##bits##_t value) \
    {                                                                     \
        uint64_t wire = htole64(value);                                   \
        gw_write_bytes(writer, &wire, sizeof value);                      \
    }                                                                     \
    uint##bits##_t gw_read_u##bits(struct gw_reader *reader)              \
    {                                                                     \
        uint64_t wire = 0;                                                \
        gw_read_bytes(reader, &wire, sizeof(uint##bits##_t));             \
        return (uint##bits##_t)le64toh(wire);                             \
    }

INTEGER(8)
INTEGER(16)
INTEGER(32)
INTEGER(64)

void gw_write_blob(struct gw_writer *writer, const void *bytes, size_t length)
{
    gw_write_u32(writer, (uint32_t)length);
    gw_write_bytes(writer, bytes, length);
}

void gw_write_text(struct gw_writer *writer, const char *text)
{
    gw_write_blob(writer, text, strlen(text));
}

const void *gw_read_blob(struct gw_reader *reader, size_t *length)
{
    size_t stated = gw_read_u32(reader);
    const void *bytes = take(reader, stated);
    *length = bytes ? stated : 0;
    return bytes ? bytes : "";
}

struct gw_reader gw_read_record(struct gw_reader *reader)
{
    size_t length;
    const void *bytes = gw_read_blob(reader, &length);

    return gw_reader(bytes, length);
}

void gw_read_text(struct gw_reader *reader, char *text, size_t size)
{
    size_t length;
    const void *bytes = gw_read_blob(reader, &length);
    gw_escape(text, size, bytes, length);
}
