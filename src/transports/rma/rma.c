/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/rma/rma.h"

#include "base/codec.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/loop.h"
#include "base/numbers.h"
#include "base/timers.h"
#include "base/variables.h"
#include "core/node/inbox.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/remote.h"
#include "core/node/transport.h"
#include "core/node/wire.h"
#include "core/request/prepared.h"
#include "core/request/request.h"
#include "core/request/route.h"
#include "core/staging/iov.h"
#include "core/staging/staging.h"
#include "transports/rma/bounce_target.h"
#include "transports/rma/choice.h"
#include "transports/rma/connection.h"
#include "transports/rma/fabric/fabric.h"
#include "transports/rma/flush.h"
#include "transports/rma/moves.h"
#include "transports/rma/mrs.h"
#include "transports/rma/packing.h"
#include "transports/rma/ports.h"
#include "transports/rma/probe.h"
#include "transports/rma/progress.h"
#include "transports/rma/provider/provider.h"
#include "transports/rma/queue.h"
#include "transports/rma/rail.h"
#include "transports/rma/rkeys.h"
#include "transports/rma/setup.h"
#include "transports/rma/verbs/port.h"

#include <stdio.h>
#include <stdlib.h>

/* Each rail may have a few messages on their way, and so may each bounce buffer. */
#define MOST_IN_INBOX 4096

/* ---- A node ---- */

static int open_with(gw_node *node, const struct gw_provider *provider,
                     const struct gw_options *options, bool asked_for)
{
    int status = gw_rma_open(node, provider, options);

    if (status && (asked_for || node->named == provider->transport || status == -EINVAL))
        return gw_fail(status == -ENOTSUP ? -ENODEV : status, "cannot use %s: %s",
                       gw_node_transport(node, provider->transport)->name, gw_error());
    return status ? -ENOTSUP : 0;
}

static bool has_ports(const struct gw_provider *provider)
{
    struct gw_port ports[GW_MAX_RDMA_PORTS];
    int count;

    if (provider->open_ports(NULL, ports, &count))
        return false;
    provider->close_ports(ports, count);
    return true;
}

/* One set of variables may serve a whole cluster, of which some hosts have no such ports. */
static bool asks_for(const gw_node *node, const struct gw_provider *provider, uint64_t given)
{
    return given & ~node->overridden || (given && has_ports(provider));
}

#define GIVEN(options, field) \
    ((options)->field ? GW_OPTION_BIT(offsetof(struct gw_options, field)) : 0)

/* On a machine with EFA or Slingshot, rdma_devices may name those. */
static int open_verbs(gw_node *node, const struct gw_options *options)
{
    const struct gw_provider *verbs = &gw_verbs_provider;
    uint64_t given = GIVEN(options, rdma_gid) | GIVEN(options, rdma_pkey);

    if (options->rdma_devices && !gw_fabric_is_expected())
        given |= GIVEN(options, rdma_devices);
    return open_with(node, verbs, options, asks_for(node, verbs, given));
}

static int open_fabric(gw_node *node, const struct gw_options *options)
{
    if (gw_rma_of(node))
        return gw_fail(-ENOTSUP, "the node uses verbs");
    return open_with(node, &gw_fabric_provider, options,
                     asks_for(node, &gw_fabric_provider, GIVEN(options, rdma_devices)));
}

static int start_node(gw_node *node)
{
    return gw_progress_start(gw_rma_of(node));
}

static void close_node(gw_node *node)
{
    struct gw_rma *rma = gw_rma_of(node);

    gw_setups_drain(rma);
    gw_progress_stop(rma);
    gw_flush_buffers_close(rma);
    gw_rma_close(rma);
}

/* ---- A connection, on the RDMA thread ---- */

static void enlist(struct gw_rma_conn *conn)
{
    if (!conn->rma_link.list)
        gw_dlist_append(&conn->rma->conns, &conn->rma_link);
}

static int dispatch(struct gw_inbox *inbox, struct gw_reader *message)
{
    static int (*const bounce_handlers[])(struct gw_rma_conn *, struct gw_reader *) = {
        gw_on_bounce_request, gw_on_bounce_ready, gw_on_bounce_release,
        gw_on_bounce_done,    gw_on_staging_want, gw_on_staging_ready};
    struct gw_rma_conn *conn = GW_CONTAINER_OF(inbox, struct gw_rma_conn, inbox);
    uint8_t type = gw_read_u8(message);

    enlist(conn);
    if (type < GW_BOUNCE_REQUEST || type == GW_RAIL_LEASE) {
        gw_rails_lock(conn->rma);
        int status = gw_on_rail(conn, type, message);
        gw_rails_unlock(conn->rma);
        return status;
    }
    if (type > GW_STAGING_READY || conn->peer->state == GW_PEER_CONNECTING)
        return gw_fail_protocol("an unexpected message about RDMA");
    return bounce_handlers[type - GW_BOUNCE_REQUEST](conn, message);
}

static void start_probes(struct gw_task *task)
{
    struct gw_rma_conn *conn = GW_CONTAINER_OF(task, struct gw_rma_conn, start);

    enlist(conn);
    gw_rails_lock(conn->rma);
    gw_probes_start(conn);
    gw_rails_unlock(conn->rma);
}

static void advance_probes(struct gw_task *task)
{
    struct gw_rma_conn *conn = GW_CONTAINER_OF(task, struct gw_rma_conn, probe_task);

    gw_rails_lock(conn->rma);
    for (int i = 0; i < conn->rail_count; i++)
        if (conn->rails[i].state == GW_RAIL_FAILED)
            gw_rail_fail(&conn->rails[i]);
    if (conn->peer->dialled)
        gw_probes_progress(conn);
    gw_rma_place_soon(conn);
    gw_rails_unlock(conn->rma);
}

static void timer_fired(struct gw_timer *timer)
{
    gw_rma_schedule(GW_CONTAINER_OF(timer, struct gw_rma_conn, probe_timer));
}

static void close_conn(struct gw_task *task)
{
    struct gw_rma_conn *conn = GW_CONTAINER_OF(task, struct gw_rma_conn, close);
    struct gw_rma *rma = conn->rma;
    gw_node *node = conn->peer->node;

    gw_inbox_close(&conn->inbox);
    gw_dlist_remove(&conn->rma_link);
    gw_packing_close(conn);
    gw_rails_lock(rma);
    for (int i = 0; i < conn->rail_count; i++)
        gw_rail_close(&conn->rails[i]);
    gw_rails_unlock(rma);
    for (int which = 0; rma->can_stage && which < GW_RMA_POOLS; which++)
        gw_bounce_pool_drain(gw_rma_pool(rma, which));
    gw_target_bounces_discard(conn);

    gw_rails_lock(rma);
    gw_moves_discard(conn);
    gw_dlist_remove(&conn->place_link);
    gw_lock(node);
    gw_queues_close(conn);
    gw_timer_clear(&node->timers, &conn->probe_timer);
    gw_loop_cancel(&rma->loop, &conn->probe_task);
    gw_peer_part_closed_locked(conn->peer);
    gw_unlock(node);
    gw_rails_unlock(rma);
}

/* ---- A connection, on the control thread ---- */

static void write_ports(const gw_node *node, struct gw_writer *offer)
{
    const struct gw_rma *rma = gw_rma_of(node);

    gw_write_u32(offer, (uint32_t)gw_rma_buffer_bytes(rma));
    gw_write_u8(offer, (uint8_t)rma->port_count);
    for (const struct gw_port *port = rma->ports; port < rma->ports + rma->port_count; port++) {
        gw_write_text(offer, port->device);
        gw_write_u8(offer, port->number);
        gw_write_bytes(offer, port->gid.raw, sizeof port->gid.raw);
        gw_write_u8(offer, port->gid.fabric);
        gw_write_u32(offer, port->megabits);
    }
}

static void read_port(struct gw_reader *offer, struct gw_far_port *port)
{
    gw_read_text(offer, port->device, sizeof port->device);
    port->number = gw_read_u8(offer);
    gw_read_bytes(offer, port->gid.raw, sizeof port->gid.raw);
    port->gid.fabric = gw_read_u8(offer);
    port->megabits = gw_read_u32(offer);
}

static int read_ports(gw_peer *peer, struct gw_reader *offer)
{
    struct gw_rma *rma = gw_rma_of(peer->node);
    uint64_t far_buffer_bytes = gw_read_u32(offer);
    int far_count = gw_read_u8(offer);
    int rail_count = rma->port_count * far_count;

    if (far_count == 0 || far_count > GW_MAX_RDMA_PORTS)
        return gw_fail_protocol("no RDMA port, or more than a node can have");
    if (far_buffer_bytes < 4 * GW_KIB)
        return gw_fail_protocol("staging buffers of less than a page");
    struct gw_rma_conn *conn = malloc(sizeof *conn + (size_t)rail_count * sizeof *conn->rails);
    if (!conn)
        return gw_fail_memory();
    *conn = (struct gw_rma_conn){
        .peer = peer,
        .rma = rma,
        .far_count = far_count,
        .inbox = {peer, &rma->loop, MOST_IN_INBOX, .handle = dispatch},
        .start.run = start_probes,
        .close.run = close_conn,
        .probe_task.run = advance_probes,
        .max_runs = GW_IOV_RANGES,
        .max_bytes = GW_MIN(gw_rma_buffer_bytes(rma), far_buffer_bytes),
        .probe_timer.fire = timer_fired,
        .rail_count = rail_count,
    };
    for (int far_port = 0; far_port < far_count; far_port++) {
        read_port(offer, &conn->far_ports[far_port]);
        for (int port = 0; port < rma->port_count; port++)
            gw_rail_init(conn, port, far_port);
    }
    gw_packing_init(conn);
    gw_lock(peer->node);
    peer->transport_state[rma->provider->transport] = conn;
    peer->open_parts++;
    gw_unlock(peer->node);
    return 0;
}

static int connect_rails(gw_peer *peer)
{
    struct gw_rma_conn *conn = gw_rma_conn_of(peer);
    int status = -EINPROGRESS;

    if (!conn->started)
        gw_loop_post(&conn->rma->loop, &conn->start);
    conn->started = true;
    gw_lock(peer->node);
    if (conn->probed)
        status = conn->connected_rails.first
                     ? 0
                     : gw_fail(-ENOTSUP, "no RDMA port reaches the peer (%s)", conn->fault);
    gw_unlock(peer->node);
    return status;
}

/* The messages that bring rails up came before the choice, but are handled on another thread. */
static int accept_rails(gw_peer *peer)
{
    const struct gw_rma_conn *conn = gw_rma_conn_of(peer);
    int status = 0;

    gw_lock(peer->node);
    if (conn->inbox.messages.first)
        status = -EINPROGRESS;
    else if (!conn->connected_rails.first)
        status = gw_fail_protocol("it chose RDMA, but no rail works");
    gw_unlock(peer->node);
    return status;
}

static int on_message(gw_peer *peer, struct gw_reader *message)
{
    return gw_inbox_post(&gw_rma_conn_of(peer)->inbox, message);
}

static void disconnect(gw_peer *peer)
{
    struct gw_rma_conn *conn = gw_rma_conn_of(peer);

    if (!conn->closing)
        gw_loop_post(&conn->rma->loop, &conn->close);
    conn->closing = true;
}

/* ---- Transfers ---- */

static const struct gw_transport_ops *ops_of(const gw_request *request)
{
    return gw_node_transport(request->peer->node, gw_rma_id(request->peer->node));
}

/* Why a port refused some region; one that cannot be staged either comes first. */
static const char *refusal(const struct gw_route *route, char why[GW_ERROR_SIZE])
{
    why[0] = '\0';
    for (const struct gw_pair *pair = route->pairs; pair < route->pairs + route->pair_count;
         pair++) {
        const struct gw_rkeys *rkeys = gw_rkeys_of(pair->remote);
        struct gw_reach ours = gw_mrs_reach(pair->local);
        if (gw_mrs_reason(pair->local)[0] && (!why[0] || !(ours.direct || ours.can_stage)))
            snprintf(why, GW_ERROR_SIZE, "%s", gw_mrs_reason(pair->local));
        if (rkeys->reason[0] && (!why[0] || !(rkeys->reach.direct || rkeys->reach.can_stage)))
            snprintf(why, GW_ERROR_SIZE, "the peer says: %s", rkeys->reason);
    }
    return why;
}

static int route_pairs(const gw_request *request, struct gw_route *route)
{
    struct gw_rma_conn *conn = gw_rma_conn_of(request->peer);
    struct gw_ends ends = gw_ends_of(route->pairs, route->pair_count);
    enum gw_path_class path_class = gw_best_path_class(conn, &ends);
    char why[GW_ERROR_SIZE];

    bool packs;
    int status = gw_packing_decide(request, route, &packs);
    if (status)
        return status;
    /* With no other transport, a request waits a while for a rail. */
    if (path_class == GW_CLASS_RAILS_DOWN && request->peer->transports[1]) {
        route->failed_over = true;
        return -ENOTSUP;
    }
    if (path_class == GW_CLASS_NONE)
        return gw_fail(-ENOTSUP, "%s, the only transport allowed, cannot reach the memory: %s",
                       ops_of(request)->name, refusal(route, why));
    struct gw_rma_queue *queue = gw_queue_for(conn, route->pairs);
    if (!queue)
        return gw_fail_memory();
    route->outlives_gate = true;
    route->packed = packs;
    route->copies = path_class == GW_CLASS_STAGED || route->packed;
    route->path = route->copies ? GW_PATH_STAGED : GW_PATH_DIRECT;
    gw_queue_route(queue, request, route);
    return 0;
}

static void explain(const gw_request *request, const struct gw_route *route,
                    struct gw_reason_text *text)
{
    char why[GW_ERROR_SIZE];

    if (route->transport != ops_of(request) && route->failed_over)
        gw_reason_add(text, "no rail is up", gw_rma_conn_of(request->peer)->fault);
    else if (route->transport != ops_of(request))
        gw_reason_add(text, ops_of(request)->absence, refusal(route, why));
    else if (route->path == GW_PATH_STAGED && route->packed)
        gw_reason_add(text, "staged", "segments this small are packed");
    else if (route->path == GW_PATH_STAGED && refusal(route, why)[0])
        gw_reason_add(text, "staged", why);
    else if (route->path == GW_PATH_STAGED)
        gw_reason_add(text, "staged", "the rail has a NIC and its GPU on different processors");
}

#define SHARED_OPERATIONS                                                                        \
    .can_cut_off = true, .bounce_pools = GW_RMA_POOLS, .start = start_node, .close = close_node, \
    .write_offer = write_ports, .read_offer = read_ports, .connect = connect_rails,              \
    .accept = accept_rails, .message = on_message, .disconnect = disconnect,                     \
    .register_region = gw_mrs_open, .expose_region = gw_mrs_expose,                              \
    .deregister_region = gw_mrs_close, .pack_key = gw_rkeys_pack, .unpack_key = gw_rkeys_unpack, \
    .release_key = gw_rkeys_release, .revoke = gw_rkeys_revoke, .flush = gw_flush_device,        \
    .prepare = gw_packing_prepare, .route = route_pairs, .explain = explain

const struct gw_transport_ops gw_verbs_transport = {
    .id = GW_TRANSPORT_VERBS,
    .name = "verbs",
    .absence = "no verbs",
    .open = open_verbs,
    SHARED_OPERATIONS,
};

const struct gw_transport_ops gw_fabric_transport = {
    .id = GW_TRANSPORT_FABRIC,
    .name = "fabric",
    .absence = "no fabric",
    .open = open_fabric,
    SHARED_OPERATIONS,
};
