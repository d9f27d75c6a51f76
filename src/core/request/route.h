/* SPDX-License-Identifier: Apache-2.0 */
/* Picks the best path that a request's regions allow. */
#ifndef GW_CORE_REQUEST_ROUTE_H
#define GW_CORE_REQUEST_ROUTE_H

#include "core/node/transport.h"
#include "core/plan/plan.h"

#define GW_POSTER_PIECES 16

struct gw_route {
    enum gw_transport transport;
    enum gw_path path;
    enum gw_carrier carrier;
    bool settled;
    bool explained;
    bool rails_down; /* and so it goes by TCP */
    bool packed;     /* verbs: registered pages, but too small to post one by one */
    bool attached;   /* lanes: their workers use cross-memory attach, and not the sockets */
    bool by_poster;  /* attached, small and free to start, so no worker is needed */
    struct gw_ipc_engine *engine;
};

/* A direct copy on this host is over when it leaves the gate; bytes sent to a peer are not. */
static inline bool gw_route_outlives_gate(const struct gw_route *route)
{
    return route->carrier != GW_BY_IPC && !route->attached;
}

/* Does for a list or layout what would block a post. */
void gw_route_prepare(struct gw_plan *plan);

/* With the lock held. -EINPROGRESS: ask again when the peer has answered for a mapping. */
int gw_route_choose(gw_request *request, bool being_posted);

/* For verbs, without the lock: the slice is staged after all; or it, and the rest, go by TCP. */
struct gw_slice;
void gw_route_note_staged(const struct gw_slice *slice);
void gw_route_divert(struct gw_slice *slice);

#endif
