/* SPDX-License-Identifier: Apache-2.0 */
/*
 * An export is a key to a region, or a mapping of it. A peer that has one needs no thread of ours,
 * so it must confirm that it has stopped before the region goes. One that does not is cut off if
 * its transport can do that. A mapping can only be waited for.
 */
#ifndef GW_CORE_NODE_EXPORT_H
#define GW_CORE_NODE_EXPORT_H

#include "base/codec.h"
#include "gpuwire.h"

/* With the lock held. */

int gw_export_add(gw_region *region, gw_peer *peer);

/* Takes one gw_export_add back. The peer does the same by GW_UNEXPORT. */
void gw_export_undo(gw_region *region, gw_peer *peer);

/* Closes the region to peers, and revokes its exports. */
void gw_region_withdraw(gw_region *region);

void gw_exports_drop(gw_peer *peer);

int gw_on_revoked(gw_peer *peer, struct gw_reader *message);
int gw_on_unexport(gw_peer *peer, struct gw_reader *message);

#endif
