/* SPDX-License-Identifier: Apache-2.0 */
#include "core/request/route.h"

#include "base/numbers.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/remote.h"
#include "core/request/fallback.h"
#include "core/request/request.h"
#include "transports/ipc/copy_engine.h"
#include "transports/lanes/lane.h"
#include "transports/rma/choice.h"
#include "transports/rma/rkeys.h"

/* A work request costs a NIC about as long as a core takes to copy this much. */
#define PACK_BELOW 1024
/* Packing here saves work requests only where the peer's side is in long runs. */
#define PACK_GAIN 8
#define POSTER_BYTES (16 * GW_KIB)

const char *gw_transport_name(enum gw_transport transport)
{
    static const char *const names[] = {[GW_TRANSPORT_AUTO] = "auto",
                                        [GW_TRANSPORT_TCP] = "tcp",
                                        [GW_TRANSPORT_VERBS] = "verbs",
                                        [GW_TRANSPORT_LOCAL] = "local"};
    return (unsigned)transport < GW_COUNT(names) ? names[transport] : NULL;
}

static enum gw_path_class worst_path_class(const struct gw_plan *plan)
{
    enum gw_path_class worst = GW_CLASS_DIRECT;

    for (size_t i = 0; i < plan->pair_count; i++) {
        struct gw_reach ours = gw_mrs_reach(plan->pairs[i].local);
        enum gw_path_class path_class =
            gw_best_path_class(plan->peer->verbs, &ours, &plan->pairs[i].remote->rkeys->reach);
        worst = GW_MAX(worst, path_class);
    }
    return worst;
}

static bool is_worth_packing(const struct gw_segments *segments)
{
    return segments->bytes < segments->count * PACK_BELOW &&
           segments->remote_runs * PACK_GAIN <= segments->count;
}

void gw_route_prepare(struct gw_plan *plan)
{
    bool may_pack =
        plan->page_size ? plan->page_size < PACK_BELOW : is_worth_packing(&plan->segments);

    if (plan->peer->transport == GW_TRANSPORT_VERBS && may_pack)
        gw_verbs_prepare_staging(plan->peer->node->verbs);
    if (plan->peer->transport == GW_TRANSPORT_LOCAL &&
        !gw_pair_fallback_reason(plan->pairs, plan->pairs[0].local->placement.device))
        gw_ipc_prepare_list(plan);
}

static int choose_local(const gw_request *request, bool being_posted, struct gw_route *route)
{
    const struct gw_plan *plan = request->plan;
    struct gw_device device = plan->pairs[0].local->placement.device;
    const char *why;

    int status = gw_mapping_fallback_reason(plan, &why);
    route->path = status == -ENOTSUP ? GW_PATH_STAGED : GW_PATH_DIRECT;
    if (status)
        return status == -ENOTSUP ? 0 : status;
    route->attached = device.kind == GW_MEMORY_HOST;
    if (!route->attached) {
        route->carrier = GW_BY_IPC;
        route->engine = gw_ipc_engine_of(plan->peer->node, device);
    }
    route->by_poster = route->attached && being_posted && !request->stream_event &&
                       !request->fenced && !plan->peer->barriers_to_node && plan->pair_count == 1 &&
                       request->segments.count <= GW_POSTER_PIECES &&
                       request->bytes <= GW_MIN(POSTER_BYTES, plan->peer->slice_bytes);
    return 0;
}

static struct gw_route by_tcp(const struct gw_plan *plan, bool rails_down)
{
    return (struct gw_route){.transport = GW_TRANSPORT_TCP,
                             .path =
                                 gw_first_device_to_stage(plan) ? GW_PATH_STAGED : GW_PATH_DIRECT,
                             .carrier = GW_BY_LANES,
                             .settled = true,
                             .rails_down = rails_down};
}

static int choose_remote(const gw_request *request, struct gw_route *route)
{
    const struct gw_plan *plan = request->plan;
    const gw_peer *peer = plan->peer;
    enum gw_path_class path_class =
        peer->transport == GW_TRANSPORT_VERBS ? worst_path_class(plan) : GW_CLASS_NONE;
    char why[GW_ERROR_SIZE];

    if (path_class >= GW_CLASS_NONE && peer->lane_count) {
        *route = by_tcp(plan, path_class == GW_CLASS_RAILS_DOWN);
        return 0;
    }
    if (path_class == GW_CLASS_NONE)
        return gw_fail(-ENOTSUP, "verbs, the only transport allowed, cannot reach the memory: %s",
                       gw_verbs_fallback_reason(plan, why));
    route->carrier = GW_BY_VERBS;
    route->packed = path_class == GW_CLASS_DIRECT && peer->node->verbs->can_stage &&
                    is_worth_packing(&request->segments);
    route->path = path_class == GW_CLASS_STAGED || route->packed ? GW_PATH_STAGED : GW_PATH_DIRECT;
    return 0;
}

int gw_route_choose(gw_request *request, bool being_posted)
{
    struct gw_route *route = &request->route;

    *route = (struct gw_route){.transport = request->peer->transport, .carrier = GW_BY_LANES};
    int status = route->transport == GW_TRANSPORT_LOCAL ? choose_local(request, being_posted, route)
                                                        : choose_remote(request, route);
    route->settled = status == 0;
    return status;
}

void gw_route_note_staged(const struct gw_slice *slice)
{
    gw_request *request = slice->request;

    gw_lock(request->peer->node);
    if (request->route.carrier == GW_BY_VERBS && request->route.path == GW_PATH_DIRECT) {
        request->route.path = GW_PATH_STAGED;
        request->route.explained = false;
    }
    gw_unlock(request->peer->node);
}

void gw_route_divert(struct gw_slice *slice)
{
    gw_request *request = slice->request;

    gw_lock(request->peer->node);
    if (request->route.carrier == GW_BY_VERBS) {
        request->route = by_tcp(request->plan, true);
        if (request->bytes_left && !request->status) {
            gw_dlist_remove(&request->queue_link);
            gw_lanes_offer(request);
        }
    }
    gw_lanes_offer_slice(slice);
    gw_unlock(request->peer->node);
}
