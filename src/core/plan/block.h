/* SPDX-License-Identifier: Apache-2.0 */
/* The arithmetic of one block. Nothing here looks at its regions. */
#ifndef GW_CORE_PLAN_BLOCK_H
#define GW_CORE_PLAN_BLOCK_H

#include "gpuwire.h"

#include <stdbool.h>

/* The bytes from the start of each region to the end of the block's last run there. */
struct gw_block_ends {
    uint64_t local;
    uint64_t remote;
};

bool gw_block_is_empty(const struct gw_block *block);

/*
 * Checks that the block lies within regions of these lengths, and is not past GW_MAX_TRANSFER. The
 * error message leaves it to the caller to say which block it was.
 */
int gw_block_check(const struct gw_block *block, struct gw_block_ends limits,
                   struct gw_block_ends *ends);

/*
 * Rewrites a checked block that is not empty, so that it moves the same bytes in the fewest runs.
 * Its first dimension then is the one that a piece spans.
 */
void gw_block_simplify(struct gw_block *block);

bool gw_same_dimensions(const struct gw_block *a, const struct gw_block *b);

#endif
