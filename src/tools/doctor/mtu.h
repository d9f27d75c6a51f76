/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Finds a way to a peer that loses large packets in silence, as a switch with a smaller MTU does.
 */
#ifndef GW_TOOLS_DOCTOR_MTU_H
#define GW_TOOLS_DOCTOR_MTU_H

#include "base/address.h"

/* True if it does, and then that has been reported. It opens a few TCP connections to the peer. */
bool mtu_explain(const union gw_endpoint *peer, int timeout_ms);

#endif
