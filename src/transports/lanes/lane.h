/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Lanes are stream sockets: TCP, or Unix on the same host. A node has a fixed set of worker
 * threads, and each lane belongs to one. A worker never waits for a socket, and a stalled lane
 * gives its staging buffers up on request, so one stopped peer holds up nobody else.
 */
#ifndef GW_TRANSPORTS_LANES_LANE_H
#define GW_TRANSPORTS_LANES_LANE_H

#include "core/node/inbound.h"
#include "core/node/wire.h"
#include "core/request/slice.h"
#include "core/staging/worker.h"
#include "transports/lanes/stream.h"

/* A slice of ours that the peer has yet to answer. */
struct gw_slot {
    struct gw_slice *slice;
    bool expires;    /* a put that has begun to go */
    bool answerable; /* wholly sent, and no answer is coming in */
};

/* The initiator's latest answer about the puts that are coming in. */
struct gw_renewal {
    uint64_t last_frame;              /* that it covers */
    int64_t expiries[GW_FRAME_SLOTS]; /* 0 for a put that has failed */
    int64_t asked_at;                 /* 0 unless an answer is awaited */
    int64_t round_trip;
};

/* Its worker's own, but for `intake.hungry`, `inbox` and `write_waiter`, which the lock guards. */
struct gw_lane {
    gw_peer *peer;
    int index;
    struct gw_worker *worker;
    struct gw_intake intake;
    struct gw_watch watch;
    struct gw_task progress;
    struct gw_task close;
    bool broken;
    struct gw_dlist inbox;
    struct gw_task read_inbox;

    struct gw_dlist_node busy_link; /* in the worker's list, while slices are out */
    uint64_t bytes_seen;

    struct gw_slot slots[GW_FRAME_SLOTS];
    int window_used;

    struct gw_dlist outgoing; /* frames */
    int own_frames;
    int answers_owed;
    struct gw_buffer_waiter send_waiter;
    uint64_t frames_sent; /* those with a payload that have begun */
    bool truncating;
    int64_t lifetime;

    struct gw_arrival *arrival; /* the payload coming in */
    struct gw_buffer_waiter receive_waiter;
    uint64_t frames_received;
    struct {
        uint64_t frame;
        uint64_t bytes;
    } truncation;
    struct gw_renewal renewal;
    struct gw_inbound_waiter write_waiter;

    struct gw_tcp_stream stream;
};

/* On the control thread. Takes the descriptor over. The side that dialled gives a hello to send. */
int gw_lane_open(gw_peer *peer, int index, int fd, bool is_tcp, const struct gw_lane_hello *hello);

/* With the lock held. The second is for a slice that another carrier has given up. */
void gw_lanes_offer(gw_request *request);
void gw_lanes_offer_slice(struct gw_slice *slice);

void gw_lanes_disconnect(gw_peer *peer);

/* The rest runs on the lane's worker. */
/* Reports progress to requests, and finds dead lanes. Gives how long the thread may sleep. */
int64_t gw_lanes_poll(struct gw_worker *worker);
void gw_lane_schedule(struct gw_lane *lane);
void gw_lane_break(struct gw_lane *lane, int status);
void gw_lane_finish_slot(struct gw_lane *lane, int slot, int status);

#endif
