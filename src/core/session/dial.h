/* SPDX-License-Identifier: Apache-2.0 */
/* The start of an outgoing connection, from a name to a TLS session. */
#ifndef GW_CORE_SESSION_DIAL_H
#define GW_CORE_SESSION_DIAL_H

#include "base/address.h"
#include "gpuwire.h"

#include <stdint.h>

/* These run on the control thread. Advancing sets the peer's session once there is one. */
int gw_dial_advance(gw_peer *peer);
void gw_dial_free(gw_peer *peer);

/* Where the control connection went, and so where the lanes go. */
const union gw_endpoint *gw_dial_endpoint(const gw_peer *peer);
int64_t gw_dial_deadline(const gw_peer *peer);

#endif
