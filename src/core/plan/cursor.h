/* SPDX-License-Identifier: Apache-2.0 */
/* The one way through a plan: cut a stretch off it, and go through the stretch piece by piece. */
#ifndef GW_CORE_PLAN_CURSOR_H
#define GW_CORE_PLAN_CURSOR_H

#include "base/numbers.h"
#include "base/piece.h"

#include <stdbool.h>
#include <stdint.h>

struct gw_plan;

/* The next byte of a plan. */
struct gw_cursor {
    size_t part;
    size_t pair; /* SIZE_MAX past the end */
    size_t segment;
    uint64_t run;    /* counted along the part's dimensions, the first fastest */
    uint64_t offset; /* into that run */
};

/* The most that one stretch may hold. */
struct gw_limits {
    uint64_t bytes;
    uint64_t runs;
    uint64_t entries;     /* a piece counts as one; strides, and a new pair, as one more each */
    uint64_t piece_bytes; /* 0 for no limit */
    size_t end_pair;
    /*
     * The taker can repeat pieces over many pairs. A plan of one part is then cut across all of its
     * pairs at once, and only `bytes` counts the repeats.
     */
    bool repeats;
};

struct gw_stretch {
    const struct gw_plan *plan;
    struct gw_cursor start;
    size_t end_pair;
    uint64_t bytes; /* these three leave the repeats out */
    uint64_t runs;
    size_t pieces;
    size_t repeats; /* 0, or the number of pairs that each piece stands for */
    uint64_t piece_bytes;
};

struct gw_cursor gw_cursor_at(const struct gw_plan *plan, size_t part);

/* Moves the cursor, which must be before `end_pair`, over at least one byte. */
struct gw_stretch gw_cursor_cut(struct gw_cursor *cursor, const struct gw_plan *plan,
                                struct gw_limits limits);

static inline uint64_t gw_stretch_total(const struct gw_stretch *stretch)
{
    return stretch->bytes * GW_MAX(stretch->repeats, 1);
}

/* Takes the first piece off a stretch that has bytes left. Its pair was `rest->start.pair`. */
struct gw_piece gw_stretch_next(struct gw_stretch *rest);

/*
 * The same for all the pieces that the stretch has in that pair, and much faster. Adds the two
 * bases to their offsets, and gives their number.
 */
size_t gw_stretch_list(struct gw_stretch *rest, uint64_t local_base, uint64_t remote_base,
                       struct gw_piece *pieces);

#endif
