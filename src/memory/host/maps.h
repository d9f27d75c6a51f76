/* SPDX-License-Identifier: Apache-2.0 */
/* What the kernel says of this process's mappings. */
#ifndef GW_MEMORY_HOST_MAPS_H
#define GW_MEMORY_HOST_MAPS_H

#include <stdbool.h>
#include <stdint.h>

/*
 * How many of the bytes from `start` on are readable, and whether all of those are writable. Before
 * Linux 6.11, a process with many mappings may be told of rights that it has only just given up.
 */
uint64_t gw_maps_extent(uintptr_t start, uint64_t length, bool *writable);

#endif
