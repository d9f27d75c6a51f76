/* SPDX-License-Identifier: Apache-2.0 */
#include "core/request/route.h"

#include "base/dlist.h"
#include "base/numbers.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/transport.h"
#include "core/request/prepared.h"
#include "core/request/request.h"
#include "core/staging/staging.h"
#include "memory/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int gw_route_section(const gw_request *request, size_t pair, const struct gw_transport_ops *failed,
                     struct gw_route *route)
{
    const struct gw_pair *first = &request->prepared->pairs[pair];
    bool failed_over = failed != NULL;
    int status = -ENOTSUP;

    GW_EACH_TRANSPORT (ops, request->peer->transports) {
        if (!failed && status == -ENOTSUP) {
            *route = (struct gw_route){.pairs = first,
                                       .pair_count =
                                           GW_MIN(first->section_end, request->end_pair) - pair,
                                       .transport = ops,
                                       .failed_over = failed_over,
                                       .path = GW_PATH_DIRECT};
            status = ops->route(request, route);
            failed_over = route->failed_over;
        }
        if (ops == failed)
            failed = NULL;
    }
    return status;
}

static int rank(const gw_peer *peer, const struct gw_route *route)
{
    int place = 0;

    while (peer->transports[place] != route->transport)
        place++;
    return place * GW_PATHS + (int)route->path;
}

void gw_route_note(gw_request *request, const struct gw_route *route)
{
    request->outlives_gate |= route->outlives_gate;
    if (request->slowest.pairs &&
        rank(request->peer, route) <= rank(request->peer, &request->slowest))
        return;
    request->slowest = *route;
    request->explained = false;
}

int gw_route_request(gw_request *request, struct gw_dlist **waiters)
{
    struct gw_route route;
    int result = 0;

    for (size_t pair = request->first_pair; pair < request->end_pair; pair += route.pair_count) {
        int status = gw_route_section(request, pair, NULL, &route);
        if (status && status != -EINPROGRESS)
            return status;
        if (status) {
            *waiters = route.waiters;
            result = status;
            continue;
        }
        if (pair == request->first_pair)
            request->route = route;
        gw_route_note(request, &route);
    }
    request->routed = result == 0;
    return result;
}

void gw_reason_add(struct gw_reason_text *text, const char *label, const char *why)
{
    size_t used = strlen(text->text);

    snprintf(text->text + used, sizeof text->text - used, "%s%s: %s", used ? "; " : "", label, why);
}

/* Only where it would have been used: on device memory of ours, for more than one copy. */
static void explain_kernel(const gw_request *request, struct gw_reason_text *text)
{
    const struct gw_placement *local = &request->slowest.pairs->local->placement;

    if (local->device.kind == GW_MEMORY_HOST || !request->slowest.copies || request->plan.runs < 2)
        return;
    const char *why = gw_staging_no_kernel(request->peer->node->staging, local->device);
    if (why || local->copies_only)
        gw_reason_add(text, "a copy call a segment", why ? why : local->copies_only);
}

const char *gw_route_reason(gw_request *request)
{
    struct gw_reason_text text;

    if (!request->routed)
        return "";
    if (request->explained)
        return request->reason->text;
    snprintf(text.text, sizeof text.text, "%s", request->peer->reason);
    GW_EACH_TRANSPORT (ops, request->peer->transports) {
        ops->explain(request, &request->slowest, &text);
        if (ops == request->slowest.transport)
            break;
    }
    explain_kernel(request, &text);

    size_t size = strlen(text.text) + 1;
    struct gw_reason *made = malloc(sizeof *made + size);
    if (!made)
        return "out of memory";
    made->earlier = request->reason;
    memcpy(made->text, text.text, size);
    request->reason = made;
    request->explained = true;
    return made->text;
}
