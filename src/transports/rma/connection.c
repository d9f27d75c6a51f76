/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/rma/connection.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/sized.h"
#include "core/node/peer.h"
#include "core/request/request.h"
#include "core/session/control.h"
#include "transports/rma/bounce_target.h"
#include "transports/rma/move.h"
#include "transports/rma/probe.h"

#include <stdio.h>
#include <stdlib.h>

void gw_verbs_write_ports(struct gw_writer *writer, const struct gw_verbs *verbs)
{
    gw_write_u8(writer, verbs ? (uint8_t)verbs->port_count : 0);
    for (int i = 0; verbs && i < verbs->port_count; i++) {
        const struct gw_port *port = &verbs->ports[i];
        gw_write_text(writer, port->device);
        gw_write_u8(writer, port->number);
        gw_write_bytes(writer, port->gid.raw, sizeof port->gid.raw);
        gw_write_u8(writer, port->gid.fabric);
        gw_write_u32(writer, port->megabits);
    }
}

static void read_port(struct gw_reader *reader, struct gw_far_port *port)
{
    gw_read_text(reader, port->device, sizeof port->device);
    port->number = gw_read_u8(reader);
    gw_read_bytes(reader, port->gid.raw, sizeof port->gid.raw);
    port->gid.fabric = gw_read_u8(reader);
    port->megabits = gw_read_u32(reader);
}

static void progress(struct gw_task *task)
{
    gw_moves_advance(GW_CONTAINER_OF(task, struct gw_verbs_conn, progress));
}

static void probe_task(struct gw_task *task)
{
    struct gw_verbs_conn *conn = GW_CONTAINER_OF(task, struct gw_verbs_conn, probe_task);

    gw_loop_post(&conn->peer->node->control, &conn->progress);
    if (conn->leads)
        gw_probes_progress(conn);
}

void gw_verbs_schedule(struct gw_verbs_conn *conn)
{
    gw_loop_post(&conn->peer->node->control, &conn->probe_task);
}

static void timer_fired(struct gw_timer *timer)
{
    gw_verbs_schedule(GW_CONTAINER_OF(timer, struct gw_verbs_conn, probe_timer));
}

void gw_verbs_schedule_by(struct gw_verbs_conn *conn, int64_t when)
{
    gw_node *node = conn->peer->node;

    gw_lock(node);
    if (!conn->probe_timer.armed || when < conn->probe_timer.when)
        gw_timer_set(&node->timers, &conn->probe_timer, when);
    gw_unlock(node);
}

int gw_verbs_conn_open(gw_peer *peer, struct gw_reader *ports)
{
    struct gw_verbs *verbs = peer->node->verbs;
    int far_count = gw_read_u8(ports);

    if (far_count > GW_MAX_RDMA_PORTS)
        return gw_fail_protocol("more RDMA ports than a node can have");
    if (!verbs || far_count == 0)
        return 0;
    int rail_count = verbs->port_count * far_count;
    struct gw_verbs_conn *conn = malloc(sizeof *conn + (size_t)rail_count * sizeof *conn->rails);
    if (!conn)
        return gw_fail_memory();
    *conn = (struct gw_verbs_conn){
        .peer = peer,
        .verbs = verbs,
        .far_count = far_count,
        .leads = peer->dial != NULL,
        .probe_task.run = probe_task,
        .probe_timer.fire = timer_fired,
        .intake = {peer, &peer->for_verbs, GW_IOV_RANGES, UINT32_MAX, false},
        .progress.run = progress,
        .rail_count = rail_count,
    };
    for (int far_port = 0; far_port < far_count; far_port++) {
        read_port(ports, &conn->far_ports[far_port]);
        for (int port = 0; port < verbs->port_count; port++)
            gw_rail_init(conn, port, far_port);
    }
    gw_dlist_append(&verbs->conns, &conn->verbs_link);
    gw_lock(peer->node);
    peer->verbs = conn;
    gw_unlock(peer->node);
    return 0;
}

void gw_verbs_offer(gw_request *request)
{
    gw_peer *peer = request->peer;

    request->offered_at = gw_now();
    gw_ready_add(&peer->for_verbs, request);
    gw_loop_post(&peer->node->control, &peer->verbs->progress);
}

void gw_verbs_disconnect(gw_peer *peer)
{
    struct gw_verbs_conn *conn = peer->verbs;
    gw_node *node = peer->node;

    if (!conn)
        return;
    gw_dlist_remove(&conn->verbs_link);
    for (int i = 0; i < conn->rail_count; i++)
        gw_rail_close(&conn->rails[i]);
    for (int which = 0; conn->verbs->can_stage && which < GW_VERBS_POOLS; which++)
        gw_bounce_pool_drain(gw_verbs_pool(conn->verbs, which));
    gw_target_bounces_discard(conn);
    gw_moves_discard(conn);

    gw_lock(node);
    gw_timer_clear(&node->timers, &conn->probe_timer);
    peer->verbs = NULL;
    gw_unlock(node);
    gw_loop_cancel(&node->control, &conn->probe_task);
    gw_loop_cancel(&node->control, &conn->progress);
    free(conn);
}

static struct gw_rail_info describe(const struct gw_rail *rail)
{
    const struct gw_port *port = &rail->conn->verbs->ports[rail->port];
    const struct gw_far_port *far_port = &rail->conn->far_ports[rail->far_port];
    struct gw_rail_info info = {.port = port->number,
                                .remote_port = far_port->number,
                                .up = rail->state == GW_RAIL_UP,
                                .bytes = rail->bytes_moved,
                                .failures = rail->failures};

    snprintf(info.device, sizeof info.device, "%s", port->device);
    snprintf(info.remote_device, sizeof info.remote_device, "%s", far_port->device);
    return info;
}

int gw_rail_info(gw_peer *peer, int index, struct gw_rail_info *info)
{
    struct gw_rail_info ours = {0};
    int count = 0;

    if (!peer)
        return gw_fail_null("peer");
    gw_lock(peer->node);
    if (peer->state == GW_PEER_CONNECTED && peer->verbs) {
        GW_EACH (struct gw_rail, rail, &peer->verbs->connected_rails, connected_link) {
            if (count++ == index)
                ours = describe(rail);
        }
    }
    gw_unlock(peer->node);
    if (index < 0 || index >= count)
        return gw_fail(-ENODEV, "there is no rail %d: the connection has %d", index, count);
    return gw_sized_write(info, &ours, sizeof ours, "gw_rail_info");
}
