/* SPDX-License-Identifier: Apache-2.0 */
#include "core/node/transport.h"

#include "transports/ipc/connection.h"
#include "transports/ipc/copy_engine.h"
#include "transports/lanes/lane.h"
#include "transports/rma/connection.h"

const struct gw_carrier_ops gw_carriers[GW_CARRIERS] = {
    [GW_BY_LANES] = {gw_lanes_offer, gw_lanes_disconnect},
    [GW_BY_VERBS] = {gw_verbs_offer, gw_verbs_disconnect},
    [GW_BY_IPC] = {gw_ipc_offer, gw_local_disconnect},
};
