/* SPDX-License-Identifier: Apache-2.0 */
#include "core/plan/block.h"

#include "base/error.h"
#include "base/numbers.h"

#include <inttypes.h>
#include <string.h>

/* A piece of this size keeps a warp, or a 2-D copy, busy for longer than it takes to start. */
#define GOOD_PIECE 4096

bool gw_block_is_empty(const struct gw_block *block)
{
    bool empty = block->length == 0;

    for (unsigned i = 0; i < block->dimension_count; i++)
        empty |= block->dimensions[i].count == 0;
    return empty;
}

static int check_side(const struct gw_block *block, bool local, uint64_t limit, uint64_t *end)
{
    const uint64_t offset = local ? block->local_offset : block->remote_offset;
    const char *side = local ? "local" : "remote";
    uint64_t before = 0;
    uint64_t after = block->length;

    for (unsigned i = 0; i < block->dimension_count; i++) {
        const struct gw_dimension *dimension = &block->dimensions[i];
        int64_t stride = local ? dimension->local_stride : dimension->remote_stride;
        uint64_t *reach = stride < 0 ? &before : &after;
        uint64_t span;
        if (__builtin_mul_overflow(dimension->count - 1, gw_magnitude(stride), &span) ||
            __builtin_add_overflow(*reach, span, reach))
            return gw_fail(-ERANGE, "the %s stride of dimension %u overflows", side, i);
    }
    if (before > offset)
        return gw_fail(-ERANGE,
                       "from %s offset %" PRIu64 " it reaches %" PRIu64
                       " bytes back, outside that region",
                       side, offset, before);
    if (!gw_within(offset, after, limit))
        return gw_fail(-ERANGE,
                       "from %s offset %" PRIu64 " it spans %" PRIu64
                       " bytes, and lies outside that region's %" PRIu64,
                       side, offset, after, limit);
    *end = offset + after;
    return 0;
}

int gw_block_check(const struct gw_block *block, struct gw_block_ends limits,
                   struct gw_block_ends *ends)
{
    uint64_t bytes = block->length;

    if (block->dimension_count > GW_MAX_DIMENSIONS)
        return gw_fail(-E2BIG, "%u dimensions are more than the limit of %d",
                       block->dimension_count, GW_MAX_DIMENSIONS);
    *ends = (struct gw_block_ends){0};
    if (gw_block_is_empty(block))
        return 0;
    int status = check_side(block, true, limits.local, &ends->local);
    if (status || (status = check_side(block, false, limits.remote, &ends->remote)))
        return status;
    for (unsigned i = 0; i < block->dimension_count; i++)
        if (__builtin_mul_overflow(bytes, block->dimensions[i].count, &bytes))
            bytes = UINT64_MAX;
    return bytes > GW_MAX_TRANSFER ? gw_fail(-E2BIG, "it has more bytes than the limit of 2^52")
                                   : 0;
}

static void remove_dimension(struct gw_block *block, unsigned index)
{
    block->dimensions[index] = block->dimensions[--block->dimension_count];
}

static void swap_dimensions(struct gw_block *block, unsigned a, unsigned b)
{
    struct gw_dimension first = block->dimensions[a];

    block->dimensions[a] = block->dimensions[b];
    block->dimensions[b] = first;
}

static void reverse(struct gw_block *block, struct gw_dimension *dimension)
{
    block->local_offset += (dimension->count - 1) * (uint64_t)dimension->local_stride;
    block->remote_offset += (dimension->count - 1) * (uint64_t)dimension->remote_stride;
    dimension->local_stride = -dimension->local_stride;
    dimension->remote_stride = -dimension->remote_stride;
}

static bool steps_by(const struct gw_dimension *dimension, uint64_t local, uint64_t remote)
{
    return (uint64_t)dimension->local_stride == local &&
           (uint64_t)dimension->remote_stride == remote;
}

/* Whether the dimension only continues the run, or another dimension, which then takes it over. */
static bool merge(struct gw_block *block, const struct gw_dimension *outer)
{
    if (steps_by(outer, block->length, block->length)) {
        block->length *= outer->count;
        return true;
    }
    for (unsigned i = 0; i < block->dimension_count; i++) {
        struct gw_dimension *inner = &block->dimensions[i];
        if (inner != outer && steps_by(outer, inner->count * (uint64_t)inner->local_stride,
                                       inner->count * (uint64_t)inner->remote_stride)) {
            inner->count *= outer->count;
            return true;
        }
    }
    return false;
}

/* In the remote's order, the runs of a dense remote go on the wire as one range. */
static void order_dimensions(struct gw_block *block)
{
    const struct gw_dimension *dimensions = block->dimensions;

    for (unsigned i = 1; i < block->dimension_count; i++)
        for (unsigned j = i; j && dimensions[j].remote_stride < dimensions[j - 1].remote_stride;
             j--)
            swap_dimensions(block, j, j - 1);
    for (unsigned i = 1; i < block->dimension_count; i++)
        if (dimensions[0].count * block->length < GOOD_PIECE &&
            dimensions[i].count > 2 * dimensions[0].count)
            swap_dimensions(block, 0, i);
}

void gw_block_simplify(struct gw_block *block)
{
    for (unsigned i = block->dimension_count; i-- > 0;) {
        if (block->dimensions[i].count == 1)
            remove_dimension(block, i);
        else if (block->dimensions[i].remote_stride < 0)
            reverse(block, &block->dimensions[i]);
    }
    for (unsigned i = 0; i < block->dimension_count;) {
        if (merge(block, &block->dimensions[i])) {
            remove_dimension(block, i);
            i = 0;
        } else {
            i++;
        }
    }
    order_dimensions(block);
}

bool gw_same_dimensions(const struct gw_block *a, const struct gw_block *b)
{
    return a->dimension_count == b->dimension_count &&
           memcmp(a->dimensions, b->dimensions, a->dimension_count * sizeof *a->dimensions) == 0;
}
