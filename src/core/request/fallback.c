/* SPDX-License-Identifier: Apache-2.0 */
#include "core/request/fallback.h"

#include "core/node/region.h"
#include "core/node/remote.h"
#include "transports/ipc/mapping.h"
#include "transports/rma/rkeys.h"

#include <stdio.h>

const char *gw_verbs_fallback_reason(const struct gw_plan *plan, char why[GW_ERROR_SIZE])
{
    why[0] = '\0';
    for (size_t i = 0; i < plan->pair_count; i++) {
        const struct gw_pair *pair = &plan->pairs[i];
        const struct gw_rkeys *rkeys = pair->remote->rkeys;
        struct gw_reach ours = gw_mrs_reach(pair->local);
        if (gw_mrs_reason(pair->local)[0] && (!why[0] || !(ours.direct || ours.can_stage)))
            snprintf(why, GW_ERROR_SIZE, "%s", gw_mrs_reason(pair->local));
        if (rkeys->reason[0] && (!why[0] || !(rkeys->reach.direct || rkeys->reach.can_stage)))
            snprintf(why, GW_ERROR_SIZE, "the peer says: %s", rkeys->reason);
    }
    return why;
}

const struct gw_device *gw_first_device_to_stage(const struct gw_plan *plan)
{
    for (size_t i = 0; i < plan->pair_count; i++) {
        if (plan->pairs[i].local->placement.device.kind != GW_MEMORY_HOST)
            return &plan->pairs[i].local->placement.device;
        if (plan->pairs[i].remote->device.kind != GW_MEMORY_HOST)
            return &plan->pairs[i].remote->device;
    }
    return NULL;
}

const char *gw_pair_fallback_reason(const struct gw_pair *pair, struct gw_device first)
{
    const struct gw_placement *local = &pair->local->placement;

    if (local->device.kind != pair->remote->device.kind)
        return "the two ends are different kinds of memory";
    if (!gw_same_device(local->device, first))
        return "the layout's local regions are on several devices";
    return local->copies_only;
}

int gw_mapping_fallback_reason(const struct gw_plan *plan, const char **why)
{
    struct gw_device device = plan->pairs[0].local->placement.device;
    int status = 0;

    for (size_t i = 0; i < plan->pair_count; i++)
        if ((*why = gw_pair_fallback_reason(&plan->pairs[i], device)))
            return -ENOTSUP;
    for (size_t i = 0; i < plan->pair_count; i++) {
        const struct gw_mapping *mapping = gw_mapping_for(plan->pairs[i].remote, device);
        if (mapping && mapping->status == -EINPROGRESS) {
            status = -EINPROGRESS;
        } else if (!mapping || mapping->status) {
            *why = mapping && mapping->reason ? mapping->reason : "the memory could not be mapped";
            return -ENOTSUP;
        }
    }
    return status;
}
