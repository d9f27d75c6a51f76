/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Notifications go over the control connection once their request's bytes have been acknowledged,
 * so they cannot overtake them. A sender spends credit that comes back as the receiver's program
 * reads; without credit, requests wait. session/notification.h has the receiver's part.
 */
#ifndef GW_CORE_REQUEST_NOTIFY_H
#define GW_CORE_REQUEST_NOTIFY_H

#include "base/codec.h"
#include "base/numbers.h"
#include "gpuwire.h"

/* Both are part of the protocol. */
#define GW_NOTIFICATION_CREDIT (4 * GW_MIB)
#define GW_NOTIFICATION_COST(length) ((length) + 256)

/* With the lock held. */

void gw_notify_send(gw_request *request);

/* The next notification asks the peer to flush this GPU, which we have written to directly. */
void gw_notify_unflushed(gw_peer *peer, struct gw_device device);

/* NULL if that request has ended meanwhile. */
gw_request *gw_notify_find(gw_peer *peer, uint64_t number);

int gw_on_credit(gw_peer *peer, struct gw_reader *message);

#endif
