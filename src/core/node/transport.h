/* SPDX-License-Identifier: Apache-2.0 */
/* A carrier is a part of the engine that moves requests' bytes with a transport. */
#ifndef GW_CORE_NODE_TRANSPORT_H
#define GW_CORE_NODE_TRANSPORT_H

#include "gpuwire.h"

enum gw_carrier { GW_BY_LANES, GW_BY_VERBS, GW_BY_IPC, GW_CARRIERS };

struct gw_carrier_ops {
    /* With the lock held: the request may move. */
    void (*offer)(gw_request *request);
    /* On the control thread: stop, and give back all that is out for this peer. */
    void (*disconnect)(gw_peer *peer);
};

extern const struct gw_carrier_ops gw_carriers[GW_CARRIERS];

#endif
