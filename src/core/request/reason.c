/* SPDX-License-Identifier: Apache-2.0 */
#include "core/request/reason.h"

#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/request/fallback.h"
#include "core/request/request.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void add_clause(char *text, size_t size, const char *label, const char *why)
{
    size_t used = strlen(text);
    snprintf(text + used, size - used, "%s%s: %s", used ? "; " : "", label, why);
}

static void explain_local(const gw_request *request, char *text, size_t size)
{
    const char *why = NULL;

    if (request->route.path == GW_PATH_STAGED && gw_mapping_fallback_reason(request->plan, &why) &&
        why)
        add_clause(text, size, "staged", why);
}

static void explain_remote(const gw_request *request, char *text, size_t size)
{
    const struct gw_plan *plan = request->plan;
    const struct gw_device *accelerator = gw_first_device_to_stage(plan);
    char why[GW_ERROR_SIZE];

    if (request->route.transport == GW_TRANSPORT_VERBS) {
        if (request->route.path == GW_PATH_STAGED)
            add_clause(text, size, "staged",
                       request->route.packed ? "segments this small are packed"
                                             : gw_verbs_fallback_reason(plan, why));
        return;
    }
    if (request->route.rails_down)
        add_clause(text, size, "no rail is up", plan->peer->rail_fault);
    else if (plan->peer->transport == GW_TRANSPORT_VERBS)
        add_clause(text, size, "no verbs", gw_verbs_fallback_reason(plan, why));
    if (accelerator) {
        snprintf(why, sizeof why, "sockets cannot reach %s memory", GW_DEVICE_TEXT(*accelerator));
        add_clause(text, size, "staged", why);
    }
}

/* Only where it would have been used: on device memory of ours, for more than a few copies. */
static void explain_kernel(const gw_request *request, char *text, size_t size)
{
    const struct gw_placement *local = &request->plan->pairs[0].local->placement;
    const struct gw_staging *staging = &request->peer->node->staging;

    if (local->device.kind == GW_MEMORY_HOST ||
        (request->route.carrier == GW_BY_VERBS && request->route.path == GW_PATH_DIRECT) ||
        request->segments.count * request->plan->pair_count < 2)
        return;
    const char *why = gw_staging_no_kernel(staging, local->device);
    if (why || local->copies_only)
        add_clause(text, size, "a copy call a segment", why ? why : local->copies_only);
}

struct gw_reason {
    struct gw_reason *earlier;
    char text[];
};

const char *gw_route_reason(gw_request *request)
{
    char text[3 * GW_ERROR_SIZE];

    if (!request->route.settled)
        return "";
    if (request->route.explained)
        return request->reason->text;
    snprintf(text, sizeof text, "%s", request->peer->reason);
    if (request->route.transport == GW_TRANSPORT_LOCAL)
        explain_local(request, text, sizeof text);
    else
        explain_remote(request, text, sizeof text);
    explain_kernel(request, text, sizeof text);

    struct gw_reason *made = malloc(sizeof *made + strlen(text) + 1);
    if (!made)
        return "out of memory";
    made->earlier = request->reason;
    memcpy(made->text, text, strlen(text) + 1);
    request->reason = made;
    request->route.explained = true;
    return made->text;
}

void gw_reasons_free(struct gw_reason *latest)
{
    for (struct gw_reason *earlier; latest; latest = earlier) {
        earlier = latest->earlier;
        free(latest);
    }
}
