/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Verification is the same on every path. Once a request's bytes have moved, each side hashes what
 * its own memory holds, an iov at a time, and the owner's hashes come over the control
 * connection. So it covers the device copies as well as the wire.
 */
#ifndef GW_CORE_REQUEST_VERIFY_H
#define GW_CORE_REQUEST_VERIFY_H

#include "base/codec.h"
#include "base/dlist.h"
#include "gpuwire.h"

/* Iovs that one peer may be asked about at once. It is part of the protocol. */
#define GW_CHECK_SLOTS 64

/* A connection's, under the lock. */
struct gw_checks {
    struct gw_dlist waiting; /* requests with stretches yet to ask about */
    struct gw_check *slots[GW_CHECK_SLOTS];
    int answers_owed;
};

/* With the lock held. The request is advanced again when its last check has ended. */
void gw_checks_start(gw_request *request);

/* On the control thread, when no more answers can come. */
void gw_checks_abandon(gw_peer *peer);

int gw_on_checked(gw_peer *peer, struct gw_reader *message);

#endif
