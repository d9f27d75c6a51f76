/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Little-endian records. A cursor that runs past its end stays failed, so check once, at the end.
 */
#ifndef GW_BASE_CODEC_H
#define GW_BASE_CODEC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct gw_writer {
    uint8_t *at;
    uint8_t *end;
    bool failed;
};

struct gw_reader {
    const uint8_t *at;
    const uint8_t *end;
    bool failed;
};

static inline struct gw_writer gw_writer(void *bytes, size_t size)
{
    return (struct gw_writer){.at = bytes, .end = (uint8_t *)bytes + size};
}

static inline struct gw_reader gw_reader(const void *bytes, size_t size)
{
    return (struct gw_reader){.at = bytes, .end = (const uint8_t *)bytes + size};
}

void gw_write_bytes(struct gw_writer *writer, const void *bytes, size_t length);
void gw_write_u8(struct gw_writer *writer, uint8_t value);
void gw_write_u16(struct gw_writer *writer, uint16_t value);
void gw_write_u32(struct gw_writer *writer, uint32_t value);
void gw_write_u64(struct gw_writer *writer, uint64_t value);
/* A 32-bit length, then the bytes. */
void gw_write_blob(struct gw_writer *writer, const void *bytes, size_t length);
void gw_write_text(struct gw_writer *writer, const char *text);

/* A failed read gives zeros. */
void gw_read_bytes(struct gw_reader *reader, void *bytes, size_t length);
uint8_t gw_read_u8(struct gw_reader *reader);
uint16_t gw_read_u16(struct gw_reader *reader);
uint32_t gw_read_u32(struct gw_reader *reader);
uint64_t gw_read_u64(struct gw_reader *reader);
/* Points into the record. */
const void *gw_read_blob(struct gw_reader *reader, size_t *length);
/* The same, as a record of its own, whose end its reader need not reach. */
struct gw_reader gw_read_record(struct gw_reader *reader);

/* Escaped and cut to fit, so it is safe to show. */
void gw_read_text(struct gw_reader *reader, char *text, size_t size);

#endif
