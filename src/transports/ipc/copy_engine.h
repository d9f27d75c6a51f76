/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Copies between our device memory and a same-host peer's mapped memory. No thread owns an engine:
 * the one that posts starts the copy, the one that waits sees it end, and the engines' own thread
 * does whatever is left.
 */
#ifndef GW_TRANSPORTS_IPC_COPY_ENGINE_H
#define GW_TRANSPORTS_IPC_COPY_ENGINE_H

#include "gpuwire.h"

struct gw_copy_engines;
struct gw_prepared;
struct gw_route;

int gw_copy_engines_open(gw_node *node);

/* Once every list is freed. */
void gw_copy_engines_close(struct gw_copy_engines *engines);

/* Operations of the transport. Registering opens the engine of the region's device. */
int gw_copy_engine_register(gw_region *region);
void gw_copy_engine_prepare(struct gw_prepared *prepared);
void gw_copy_engine_unprepare(struct gw_prepared *prepared);

/* With the lock held. */
void gw_copy_engine_route(const gw_node *node, struct gw_route *route);

#endif
