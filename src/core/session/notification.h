/* SPDX-License-Identifier: Apache-2.0 */
/* Notifications that come in, and the answers to ours. request/notify.h sends them. */
#ifndef GW_CORE_SESSION_NOTIFICATION_H
#define GW_CORE_SESSION_NOTIFICATION_H

#include "base/codec.h"
#include "base/dlist.h"
#include "core/node/node.h"
#include "gpuwire.h"

struct gw_notification {
    struct gw_event_entry event;
    struct gw_dlist_node peer_link;
    gw_peer *peer;
    uint64_t number;
    size_t length;
    char bytes[];
};

/* With the lock held. */
void gw_notification_consume(struct gw_notification *note);
void gw_notifications_discard(gw_peer *peer);
void gw_notifications_drop_undelivered(gw_peer *peer);

int gw_on_notify(gw_peer *peer, struct gw_reader *message);
int gw_on_notified(gw_peer *peer, struct gw_reader *message);

#endif
