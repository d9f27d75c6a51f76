/* SPDX-License-Identifier: Apache-2.0 */
/* Lanes over TCP, to the port of the control connection. They reach any memory. */
#ifndef GW_TRANSPORTS_TCP_TCP_H
#define GW_TRANSPORTS_TCP_TCP_H

#include "core/node/peer.h"
#include "core/node/transport.h"
#include "gpuwire.h"

extern const struct gw_transport_ops gw_tcp_transport;

static inline struct gw_lanes *gw_tcp_lanes(const gw_peer *peer)
{
    return peer->transport_state[GW_TRANSPORT_TCP];
}

#endif
