/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Finds regions whose memory has been freed, remapped or moved, and withdraws them. Device memory
 * is known by its buffer ids, and any memory by the guards that it was registered with.
 */
#ifndef GW_CORE_NODE_VALIDITY_H
#define GW_CORE_NODE_VALIDITY_H

#include "gpuwire.h"

void gw_validity_init(gw_node *node);

/* None of these may hold the lock, since they call the driver. */

/* Notes the buffer ids of a new region. */
int gw_region_identify(gw_region *region);

/* The caller holds a reference. Looking at every mapping costs a driver call for each. */
enum gw_mappings { GW_END_MAPPINGS, GW_EVERY_MAPPING };
void gw_region_validate(gw_region *region, enum gw_mappings which);

/*
 * The same in a row of regions, where most need no driver call of their own, since a model's
 * tensors lie side by side. `valid` starts as NULL, and is the latest that was found valid.
 */
void gw_region_validate_next(gw_region *region, enum gw_mappings which, const gw_region **valid);

/* The same for a region that a running request holds. Gives -ESTALE, or 0. */
int gw_region_validate_in_use(gw_region *region, const gw_region **valid);

/* The same for each region that a peer reaches directly, and so without this node seeing it. */
int gw_exported_regions_validate(gw_node *node, enum gw_mappings which);

/* On the control thread: does that from time to time. Gives how long the thread may sleep. */
int64_t gw_validity_poll(gw_node *node);

/* Drops the lock meanwhile, so find the region again afterwards. NULL is allowed. */
void gw_region_validate_locked(gw_region *region);

#endif
