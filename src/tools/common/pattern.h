/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Random test data that is a function of its position, so that a transfer of any size is checked
 * without a second copy of it; and the scattering of a transfer into segments.
 */
#ifndef GW_TOOLS_COMMON_PATTERN_H
#define GW_TOOLS_COMMON_PATTERN_H

#include <gpuwire.h>
#include <stdbool.h>

/* Memory of this process, on any device. */
struct buffer {
    struct gw_device device;
    void *memory;
    uint64_t bytes;
    gw_region *region;
};

/* Segments that tile both sides exactly, in another order on each and in the list. */
struct scatter {
    struct gw_segment *segments;
    size_t count;
    uint32_t *local_order; /* indices of the segments, by rising offset */
    uint32_t *remote_order;
};

/* Lengths differ by at most one byte. `count` is from 1 to `bytes`. */
int scatter_make(struct scatter *scatter, uint64_t bytes, size_t count, uint64_t seed);
void scatter_free(struct scatter *scatter);

/* A buffer's contents: the source data, or with a scatter what its destination holds afterwards. */
struct image {
    uint64_t seed;
    const char *text; /* if not NULL, the source data; as long as the buffer */
    const struct scatter *scatter;
    bool get; /* the destination is the scatter's local side */
};

int image_write(const struct image *image, const struct buffer *buffer);

/* Writes the image's complement, so that any byte that a transfer misses fails the check. */
int image_poison(const struct image *image, const struct buffer *buffer);

int image_check(const struct image *image, const struct buffer *buffer);

#endif
