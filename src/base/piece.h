/* SPDX-License-Identifier: Apache-2.0 */
/* The unit that plans are cut into, and that GPUs copy: one 2-D copy. */
#ifndef GW_BASE_PIECE_H
#define GW_BASE_PIECE_H

#include <stdint.h>

/*
 * `count` runs of `length` bytes, a stride apart on each side; neither number is 0. The offsets are
 * those of the first run. The strides may be negative or 0, and mean nothing if `count` is 1.
 */
struct gw_piece {
    uint64_t local;
    uint64_t remote;
    uint64_t length;
    uint64_t count;
    int64_t local_stride;
    int64_t remote_stride;
};

#endif
