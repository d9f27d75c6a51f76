/* SPDX-License-Identifier: Apache-2.0 */
/* The program's side of a node's events. */
#ifndef GW_API_EVENTS_H
#define GW_API_EVENTS_H

#include "gpuwire.h"

/* With the lock held. */
void gw_events_discard(gw_node *node);

#endif
