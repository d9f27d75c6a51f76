/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/tcp/tcp.h"

#include "base/codec.h"
#include "base/error.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/remote.h"
#include "core/node/transport.h"
#include "core/node/wire.h"
#include "core/request/prepared.h"
#include "core/request/request.h"
#include "core/request/route.h"
#include "core/session/listener.h"
#include "memory/memory.h"
#include "net/socket.h"
#include "transports/lanes/lanes.h"
#include "transports/lanes/records.h"

#include <stdio.h>
#include <stdlib.h>

/* A node's state is a pool of record buffers for each worker. */
static int open_node(gw_node *node, const struct gw_options *options)
{
    (void)options;
    node->transport_state[GW_TRANSPORT_TCP] =
        calloc((size_t)node->worker_count, sizeof(struct gw_record_pool));
    return node->transport_state[GW_TRANSPORT_TCP] ? 0 : gw_fail_memory();
}

static void close_node(gw_node *node)
{
    struct gw_record_pool *pools = node->transport_state[GW_TRANSPORT_TCP];

    for (int i = 0; i < node->worker_count; i++)
        gw_record_pool_empty(&pools[i]);
    free(pools);
}

static int add_lane(gw_peer *peer, uint8_t index, int fd)
{
    bool plaintext = peer->features & GW_FEATURE_PLAINTEXT;

    return gw_lanes_add(gw_tcp_lanes(peer), index, fd,
                        plaintext ? NULL : peer->node->transport_state[GW_TRANSPORT_TCP]);
}

static void listen_for_lanes(gw_node *node)
{
    static const struct gw_acceptor acceptor = {GW_TRANSPORT_TCP, .adopt = add_lane};

    gw_listener_share_port(node, &acceptor);
}

static int read_offer(gw_peer *peer, struct gw_reader *offer)
{
    struct gw_lanes *lanes = calloc(1, sizeof *lanes);

    peer->transport_state[GW_TRANSPORT_TCP] = lanes;
    return lanes ? gw_lanes_read_offer(lanes, peer, GW_TRANSPORT_TCP, offer) : gw_fail_memory();
}

static int connect_lanes(gw_peer *peer)
{
    int status = 0;

    for (int i = 0, fd; i < gw_tcp_lanes(peer)->count && status == 0; i++)
        if ((status = gw_socket_connect(&peer->endpoint, &peer->node->interface, &fd)) == 0)
            status = add_lane(peer, (uint8_t)i, fd);
    return status;
}

static int missing_lanes(const gw_peer *peer)
{
    return gw_lanes_missing(gw_tcp_lanes(peer));
}

static int accept_lanes(gw_peer *peer)
{
    return missing_lanes(peer) ? -EINPROGRESS : 0;
}

static int on_message(gw_peer *peer, struct gw_reader *message)
{
    return gw_lanes_message(gw_tcp_lanes(peer), message);
}

static void disconnect(gw_peer *peer)
{
    gw_lanes_disconnect(gw_tcp_lanes(peer));
}

/* The GPU at either end, or else the host. */
static struct gw_device device_to_stage(const struct gw_route *route)
{
    struct gw_device ours = route->pairs->local->placement.device;

    return ours.kind == GW_MEMORY_HOST ? route->pairs->remote->device : ours;
}

static int route_pairs(const gw_request *request, struct gw_route *route)
{
    gw_lanes_route(gw_tcp_lanes(request->peer), route);
    if (device_to_stage(route).kind != GW_MEMORY_HOST)
        route->path = GW_PATH_STAGED;
    return 0;
}

static void explain(const gw_request *request, const struct gw_route *route,
                    struct gw_reason_text *text)
{
    char why[GW_ERROR_SIZE];

    (void)request;
    snprintf(why, sizeof why, "sockets cannot reach %s memory",
             GW_DEVICE_TEXT(device_to_stage(route)));
    if (route->path == GW_PATH_STAGED)
        gw_reason_add(text, "staged", why);
}

const struct gw_transport_ops gw_tcp_transport = {
    .id = GW_TRANSPORT_TCP,
    .name = "tcp",
    .absence = "no tcp",
    .can_encrypt = true,
    .open = open_node,
    .listen = listen_for_lanes,
    .close = close_node,
    .write_offer = gw_lanes_write_offer,
    .read_offer = read_offer,
    .connect = connect_lanes,
    .accept = accept_lanes,
    .descriptors = missing_lanes,
    .message = on_message,
    .disconnect = disconnect,
    .route = route_pairs,
    .explain = explain,
};
