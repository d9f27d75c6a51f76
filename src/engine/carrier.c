/* SPDX-License-Identifier: Apache-2.0 */
#include "engine/carrier.h"

#include "engine/lanes/lane.h"
#include "engine/local/connection.h"
#include "engine/local/ipc_engine.h"
#include "engine/verbs/connection.h"

const struct gw_carrier_ops gw_carriers[GW_CARRIERS] = {
    [GW_BY_LANES] = {gw_lanes_offer, gw_lanes_disconnect},
    [GW_BY_VERBS] = {gw_verbs_offer, gw_verbs_disconnect},
    [GW_BY_IPC] = {gw_ipc_offer, gw_local_disconnect},
};
