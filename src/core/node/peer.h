/* SPDX-License-Identifier: Apache-2.0 */
/* A connection: its state, and its life from first contact to being freed. */
#ifndef GW_CORE_NODE_PEER_H
#define GW_CORE_NODE_PEER_H

#include "api/events.h"
#include "core/node/inbound.h"
#include "core/node/node.h"
#include "core/request/verify.h"
#include "core/schedule/ready.h"
#include "net/channel.h"

enum gw_peer_state { GW_PEER_CONNECTING, GW_PEER_CONNECTED, GW_PEER_CLOSING, GW_PEER_CLOSED };

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): grouped by who may touch them */
struct gw_peer {
    gw_node *node;
    char address[GW_ADDRESS_SIZE];
    _Atomic enum gw_peer_state state; /* changed under the lock */
    struct gw_channel channel;
    atomic_bool jammed;           /* a message could not be queued */
    _Atomic int64_t clock_offset; /* see expiry.c */
    _Atomic int64_t progress_at;  /* when bytes of its requests last moved */

    /* The control thread's own. */
    int fd;
    bool readable;
    struct gw_session *session;
    struct gw_watch watch;
    struct gw_task progress;
    struct gw_dial *dial; /* NULL for a peer that came in */
    uint8_t awaited;      /* the next message of the handshake, or 0 */

    /* Settled by the handshake, and fixed once connected. */
    uint8_t node_id[GW_NODE_ID_SIZE];
    uint64_t connection;
    uint64_t slice_bytes;
    int lane_count;
    enum gw_transport named; /* in its options */
    uint64_t features;
    bool encrypted;              /* every payload */
    enum gw_transport transport; /* the best */
    bool same_process;
    char no_local[GW_ERROR_SIZE];
    char no_verbs[GW_ERROR_SIZE];
    char reason[GW_ERROR_SIZE];
    struct gw_lane *lanes[GW_MAX_LANES];

    /* Changed by the control thread, under the lock. */
    struct gw_verbs_conn *verbs;
    char rail_fault[GW_ERROR_SIZE]; /* the latest */

    /* Under the lock. */
    struct gw_dlist_node link;
    size_t references;
    struct gw_local_conn *local;
    int open_parts; /* the control connection, each lane, the IPC socket, each digest, each put that
                       has yet to expire */
    bool lingering; /* closed here, but it may still hold mappings */
    bool known;     /* the program has the handle */
    bool quiet;     /* the program wants no events about it */
    int status;
    char error[GW_ERROR_SIZE];
    struct gw_timer timer;
    struct gw_event_entry connected_event;
    struct gw_event_entry gone_event;

    struct gw_dlist requests; /* that have not ended, in the order of posting */
    struct gw_dlist unrouted; /* waiting for a mapping */
    struct gw_ready for_lanes;
    struct gw_ready for_verbs;
    struct gw_checks checks;
    uint64_t posts;
    size_t unseen_failures;
    bool advancing_fences;

    struct gw_barrier *barrier;
    size_t barriers_to_node; /* puts wait in `behind_barrier` while this is not 0 */
    struct gw_dlist behind_barrier;

    struct gw_dlist lookups;
    uint64_t last_lookup;
    void *remotes; /* a tsearch tree, by id */
    struct gw_dlist exports;
    struct gw_dlist revoking;

    struct gw_dlist notify_waiting; /* requests, for credit */
    struct gw_dlist notify_sent;
    uint64_t last_notification;
    uint64_t notify_spent; /* credit that the peer has not given back */
    struct gw_dlist notifications;
    struct gw_dlist undelivered; /* behind a write that is past its expiry */
    struct gw_inbound_waiter delivery;
    uint64_t unflushed[GW_MEMORY_KINDS]; /* a bit for each of its GPUs that we wrote to by RDMA */
    uint64_t notify_held;                /* credit that we have not given back */
    uint64_t notify_read;                /* the part of it that we could */
};

/* Ends the connection with gw_error's message as the cause. From any thread. */
void gw_peer_fail(gw_peer *peer, int status);

/* The same, but leaves the control connection a moment to deliver what was sent first. */
void gw_peer_fail_soon(gw_peer *peer, int status);

/* Called once for each of `open_parts`, when it can touch memory no more. */
void gw_peer_part_closed(gw_peer *peer);

/* With the lock held. */
int gw_peer_create(gw_node *node, const char *address, int64_t deadline, gw_peer **peer);
void gw_peer_fail_locked(gw_peer *peer, int status);
void gw_peer_part_closed_locked(gw_peer *peer);
void gw_peer_connected(gw_peer *peer);
/* A lingering peer has unmapped, or died. */
void gw_peer_let_go(gw_peer *peer);
void gw_peer_release(gw_peer *peer);
/* 0 while connected; else why nothing can be posted. */
int gw_peer_check(gw_peer *peer);

#endif
