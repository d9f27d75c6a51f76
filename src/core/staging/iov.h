/* SPDX-License-Identifier: Apache-2.0 */
/* Ranges of one region, seen as one run of bytes: what a path reads or writes. */
#ifndef GW_CORE_STAGING_IOV_H
#define GW_CORE_STAGING_IOV_H

#include "core/node/gate.h"
#include "memory/memory.h"

#include <sys/uio.h>

#define GW_IOV_RANGES 512

struct gw_range {
    uint64_t offset;
    uint64_t length;
};

struct gw_ranges {
    struct gw_range *at;
    uint32_t count;
};

struct gw_iov {
    char *base;
    struct gw_placement placement;
    struct gw_gate *gate;
    struct gw_ranges ranges;
    uint64_t bytes;
};

/* Lengthens the last range where the new one follows on from it. */
void gw_ranges_append(struct gw_ranges *ranges, uint64_t offset, uint64_t length);

/* Lists the memory behind bytes [from, to) of the iov, in at most GW_IOV_RANGES parts. */
int gw_iov_parts(const struct gw_iov *iov, uint64_t from, uint64_t to, struct iovec *parts);

static inline bool gw_iov_on_host(const struct gw_iov *iov)
{
    return iov->placement.device.kind == GW_MEMORY_HOST;
}

#endif
