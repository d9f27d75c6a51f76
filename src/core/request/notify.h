/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Notifications go over the control connection once their request's bytes have been acknowledged,
 * so they cannot overtake them. A sender spends credit that comes back as the receiver's program
 * reads; without credit, requests wait.
 */
#ifndef GW_CORE_REQUEST_NOTIFY_H
#define GW_CORE_REQUEST_NOTIFY_H

#include "api/events.h"
#include "base/codec.h"

struct gw_notification {
    struct gw_event_entry event;
    struct gw_dlist_node peer_link;
    gw_peer *peer;
    uint64_t number;
    size_t length;
    char bytes[];
};

/* With the lock held. */
void gw_notification_send(gw_request *request);
void gw_notification_consume(struct gw_notification *note);
void gw_notifications_discard(gw_peer *peer);
void gw_notifications_drop_undelivered(gw_peer *peer);

int gw_on_notify(gw_peer *peer, struct gw_reader *message);
int gw_on_notified(gw_peer *peer, struct gw_reader *message);
int gw_on_credit(gw_peer *peer, struct gw_reader *message);

#endif
