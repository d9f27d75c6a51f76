/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Finds regions whose memory has been freed, remapped or moved, and withdraws them. Device memory
 * is known by its buffer ids, and any memory by the guards that it was registered with.
 */
#ifndef GW_CORE_NODE_VALIDITY_H
#define GW_CORE_NODE_VALIDITY_H

#include "core/node/node.h"

/* What the memory was when it was registered. */
struct gw_identity {
    uint64_t ends;  /* the buffer ids of its first and last mappings, mixed */
    uint64_t whole; /* those of all its mappings */
    size_t guard_count;
    struct gw_guard guards[GW_MAX_GUARDS];
};

void gw_validity_init(gw_node *node);

/* None of these may hold the lock, since they call the driver. */
int gw_identity_take(gw_region *region, const struct gw_region_options *options);

/* The caller holds a reference. Looking at every mapping costs a driver call for each. */
enum gw_mappings { GW_END_MAPPINGS, GW_EVERY_MAPPING };
void gw_region_validate(gw_region *region, enum gw_mappings which);

/* The same for each region that a peer reaches directly, and so without this node seeing it. */
int gw_exported_regions_validate(gw_node *node, enum gw_mappings which);

/* On the control thread: does that from time to time. Gives how long the thread may sleep. */
int64_t gw_validity_poll(gw_node *node);

/* With the lock held, when a region gets its first export. */
void gw_validity_watch(gw_region *region);

#endif
