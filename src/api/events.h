/* SPDX-License-Identifier: Apache-2.0 */
/* The node's events. An entry lives in the thing it reports, so queueing one cannot fail. */
#ifndef GW_API_EVENTS_H
#define GW_API_EVENTS_H

#include "core/node/node.h"

struct gw_event_entry {
    struct gw_dlist_node link;
    enum gw_event_type type;
};

/* With the lock held. */
void gw_event_queue(gw_node *node, struct gw_event_entry *entry, enum gw_event_type type);
void gw_event_unqueue(gw_node *node, struct gw_event_entry *entry);
void gw_events_discard(gw_node *node);

#endif
