/* SPDX-License-Identifier: Apache-2.0 */
/* The start of an outgoing connection, from a name to a TLS session. */
#ifndef GW_CORE_SESSION_DIAL_H
#define GW_CORE_SESSION_DIAL_H

#include "base/address.h"
#include "gpuwire.h"

#include <stdbool.h>

/* With the lock held. */
int gw_dial_start(gw_peer *peer, const struct gw_host_port *address, bool retry);

/* These run on the control thread. Advancing sets the peer's session once there is one. */
int gw_dial_advance(gw_peer *peer);
/* For GW_REDIAL_DUE, once the transports are disconnecting. To be repeated while that lasts. */
void gw_dial_again(gw_peer *peer);
void gw_dial_free(gw_peer *peer);

#endif
