/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Mappings of the virtual memory calls, shared between processes by descriptor. All in a context.
 */
#ifndef GW_MEMORY_CUDA_SHARE_H
#define GW_MEMORY_CUDA_SHARE_H

#include "memory/memory.h"

/* Whether it was mapped by the virtual memory calls; false before CUDA 11. */
bool gw_cu_is_mapping(uint64_t address);

int gw_cu_share_parts(char *base, char *end, uint64_t done, struct gw_share *share);
int gw_cu_map_parts(int index, const struct gw_share *share, uint64_t length,
                    struct gw_import **import, uint64_t *done, void **memory);

#endif
