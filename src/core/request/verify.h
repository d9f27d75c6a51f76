/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Verification is the same on every path. Once a request's bytes have moved, it is cut into slices
 * again. Each side hashes what its own memory holds, and the owner's hashes come over the control
 * connection. So it covers the device copies as well as the wire.
 */
#ifndef GW_CORE_REQUEST_VERIFY_H
#define GW_CORE_REQUEST_VERIFY_H

#include "base/codec.h"
#include "gpuwire.h"

/* Slices that one peer may be asked about at once. It is part of the protocol. */
#define GW_CHECK_SLOTS 64

/* Before a peer is used. */
int gw_checks_open(gw_peer *peer);

/* On the control thread, when no more answers can come. */
void gw_checks_abandon(gw_peer *peer);

int gw_on_checked(gw_peer *peer, struct gw_reader *message);

#endif
