/* SPDX-License-Identifier: Apache-2.0 */
/* The verbs side of one connection: a rail for each pair of ports, and the slices on their way. */
#ifndef GW_TRANSPORTS_RMA_CONNECTION_H
#define GW_TRANSPORTS_RMA_CONNECTION_H

#include "core/request/slice.h"
#include "transports/rma/rail.h"

/* Staged slices in flight to one peer, and so our bounce buffers that a peer may hold. */
#define GW_BOUNCE_SLOTS 8

struct gw_far_port {
    char device[64];
    uint8_t number;
    struct gw_gid gid;
    uint32_t megabits;
};

/* The control thread's own, but for what says otherwise. */
struct gw_verbs_conn {
    gw_peer *peer;
    struct gw_verbs *verbs;
    struct gw_dlist_node verbs_link;
    int far_count;
    struct gw_far_port far_ports[GW_MAX_RDMA_PORTS];

    /* The side that dialled starts every probe, so two never cross. */
    bool leads;
    struct gw_task probe_task;
    struct gw_timer probe_timer;
    int64_t widen_at; /* during the handshake: when to try every pair at once */
    int64_t result_at;

    struct gw_intake intake;
    struct gw_task progress;
    struct gw_dlist moves;   /* all of them */
    struct gw_dlist waiting; /* for a rail */
    int64_t railless_since;  /* 0 if the latest of them found one */
    int staged_moves;
    struct gw_move *bouncing[GW_BOUNCE_SLOTS];
    struct gw_target_bounce *target_bounces[GW_BOUNCE_SLOTS];

    struct gw_dlist connected_rails; /* under the lock: rails that have worked, in that order */
    int rail_count;
    struct gw_rail rails[]; /* by our port, then by the peer's */
};

/* Our ports, for the handshake, and the peer's. Reading makes the connection if both sides have
 * some. */
void gw_verbs_write_ports(struct gw_writer *writer, const struct gw_verbs *verbs);
int gw_verbs_conn_open(gw_peer *peer, struct gw_reader *ports);

void gw_verbs_offer(gw_request *request);
void gw_verbs_disconnect(gw_peer *peer);

/* Schedules progress on the probes, and then on the slices: now, or by a time. */
void gw_verbs_schedule(struct gw_verbs_conn *conn);
void gw_verbs_schedule_by(struct gw_verbs_conn *conn, int64_t when);

static inline struct gw_rail *gw_verbs_rail(struct gw_verbs_conn *conn, int port, int far_port)
{
    return &conn->rails[port * conn->far_count + far_port];
}

#endif
