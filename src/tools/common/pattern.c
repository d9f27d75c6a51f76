/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/common/pattern.h"

#include "tools/common/report.h"

#include <stdlib.h>
#include <string.h>

#define WINDOW ((size_t)1 << 20)

/* The index-th output of SplitMix64. */
static uint64_t random_word(uint64_t seed, uint64_t index)
{
    uint64_t word = seed + (index + 1) * UINT64_C(0x9e3779b97f4a7c15);
    word = (word ^ word >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    word = (word ^ word >> 27) * UINT64_C(0x94d049bb133111eb);
    return word ^ word >> 31;
}

/* ---- Scattering ---- */

/* Sattolo's shuffle: no entry stays where it was, so even two segments change places. */
static void displace(uint32_t *order, size_t count, uint64_t seed)
{
    for (size_t i = count - 1; i > 0; i--) {
        size_t other = random_word(seed, i) % i;
        uint32_t moved = order[i];
        order[i] = order[other];
        order[other] = moved;
    }
}

int scatter_make(struct scatter *scatter, uint64_t bytes, size_t count, uint64_t seed)
{
    *scatter = (struct scatter){
        .segments = calloc(count, sizeof *scatter->segments),
        .count = count,
        .local_order = calloc(count, sizeof *scatter->local_order),
        .remote_order = calloc(count, sizeof *scatter->remote_order),
    };
    if (!scatter->segments || !scatter->local_order || !scatter->remote_order) {
        scatter_free(scatter);
        return FAIL("out of memory for %zu segments", count);
    }
    for (size_t i = 0; i < count; i++) {
        scatter->segments[i].length = bytes / count + (i < bytes % count);
        scatter->local_order[i] = (uint32_t)i;
    }
    displace(scatter->local_order, count, seed);
    memcpy(scatter->remote_order, scatter->local_order, count * sizeof *scatter->remote_order);
    displace(scatter->remote_order, count, ~seed);

    uint64_t local_offset = 0;
    uint64_t remote_offset = 0;
    for (size_t i = 0; i < count; i++) {
        struct gw_segment *local = &scatter->segments[scatter->local_order[i]];
        struct gw_segment *remote = &scatter->segments[scatter->remote_order[i]];
        local->local_offset = local_offset;
        remote->remote_offset = remote_offset;
        local_offset += local->length;
        remote_offset += remote->length;
    }
    return STATUS_OK;
}

void scatter_free(struct scatter *scatter)
{
    free(scatter->segments);
    free(scatter->local_order);
    free(scatter->remote_order);
    *scatter = (struct scatter){0};
}

/* ---- Images ---- */

static void read_source(const struct image *image, uint64_t offset, unsigned char *to,
                        size_t length)
{
    if (image->text) {
        memcpy(to, image->text + offset, length);
        return;
    }
    for (size_t done = 0; done < length;) {
        uint64_t word = random_word(image->seed, (offset + done) / 8);
        size_t skip = (offset + done) % 8;
        if (skip == 0 && length - done >= 8) {
            memcpy(to + done, &word, 8);
            done += 8;
        } else {
            to[done++] = ((unsigned char *)&word)[skip];
        }
    }
}

/* Where a front-to-back reading of an image stands. */
struct cursor {
    size_t segment;  /* in the destination's order */
    uint64_t offset; /* within it; with no scatter, within the image */
};

static void read_image(const struct image *image, struct cursor *at, unsigned char *to,
                       size_t length)
{
    const struct scatter *scatter = image->scatter;

    if (!scatter) {
        read_source(image, at->offset, to, length);
        at->offset += length;
        return;
    }
    const uint32_t *order = image->get ? scatter->local_order : scatter->remote_order;
    for (size_t done = 0; done < length;) {
        const struct gw_segment *segment = &scatter->segments[order[at->segment]];
        uint64_t source = image->get ? segment->remote_offset : segment->local_offset;
        uint64_t left = segment->length - at->offset;
        size_t part = left < length - done ? left : length - done;
        read_source(image, source + at->offset, to + done, part);
        done += part;
        at->offset += part;
        if (part == left)
            *at = (struct cursor){.segment = at->segment + 1};
    }
}

enum action { WRITE, POISON, CHECK };

/* In blocks of a constant length, which the compiler turns into vectors. */
static void invert(unsigned char window[static WINDOW], size_t length)
{
    for (size_t block = 0; block < length; block += 64)
        for (size_t i = 0; i < 64; i++)
            window[block + i] ^= 0xff;
}

static int compare(const unsigned char *found, const unsigned char *expected, size_t length,
                   uint64_t offset)
{
    if (memcmp(found, expected, length) == 0)
        return STATUS_OK;
    size_t i = 0;
    while (found[i] == expected[i])
        i++;
    return FAIL("the data arrived wrong: byte %ju is 0x%02x, not 0x%02x", (uintmax_t)(offset + i),
                found[i], expected[i]);
}

static int walk(const struct image *image, const struct buffer *buffer, enum action action)
{
    static unsigned char expected[WINDOW];
    static unsigned char found[WINDOW];
    struct cursor at = {0};

    for (uint64_t offset = 0; offset < buffer->bytes; offset += WINDOW) {
        size_t length = buffer->bytes - offset < WINDOW ? buffer->bytes - offset : WINDOW;
        char *memory = (char *)buffer->memory + offset;

        report_progress("%s the data: %d%%", action == CHECK ? "checking" : "preparing",
                        (int)(100.0 * (double)offset / (double)buffer->bytes));
        read_image(image, &at, expected, length);
        if (action == POISON)
            invert(expected, length);
        int result = action == CHECK ? gw_copy(buffer->device, found, memory, length)
                                     : gw_copy(buffer->device, memory, expected, length);
        if (result < 0)
            return FAIL("%s", gw_last_error());
        if (action == CHECK && compare(found, expected, length, offset))
            return STATUS_FAILED;
    }
    return STATUS_OK;
}

int image_write(const struct image *image, const struct buffer *buffer)
{
    return walk(image, buffer, WRITE);
}

int image_poison(const struct image *image, const struct buffer *buffer)
{
    return walk(image, buffer, POISON);
}

int image_check(const struct image *image, const struct buffer *buffer)
{
    return walk(image, buffer, CHECK);
}
