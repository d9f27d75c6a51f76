/* SPDX-License-Identifier: Apache-2.0 */
/* A connection's state. session/connection.c has its life, from first contact to being freed. */
#ifndef GW_CORE_NODE_PEER_H
#define GW_CORE_NODE_PEER_H

#include "base/address.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/loop.h"
#include "base/timers.h"
#include "core/node/node.h"
#include "core/node/transport.h"
#include "core/schedule/ready.h"
#include "gpuwire.h"
#include "memory/memory.h"
#include "net/channel.h"
#include "net/nic.h"
#include "net/tls.h"

#include <stdatomic.h>
#include <stdbool.h>

#define GW_CLOCK_UNKNOWN (INT64_MIN / 2)

enum gw_peer_state { GW_PEER_CONNECTING, GW_PEER_CONNECTED, GW_PEER_CLOSING, GW_PEER_CLOSED };

/* With GW_CONNECT_RETRY, between the end of TLS and READY. */
enum gw_redial { GW_REDIAL_NO, GW_REDIAL_ALLOWED, GW_REDIAL_DUE };

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): grouped by who may touch them */
struct gw_peer {
    gw_node *node;
    char address[GW_ADDRESS_SIZE];
    _Atomic enum gw_peer_state state; /* changed under the lock */
    _Atomic enum gw_redial redial;    /* the same */
    /* Called with the lock held, as it reaches GW_PEER_CLOSING and GW_PEER_CLOSED. */
    void (*closing)(gw_peer *peer);
    void (*closed)(gw_peer *peer);
    struct gw_channel channel;
    atomic_bool jammed;           /* a message could not be queued */
    atomic_bool wake_on_post;     /* the watch on its control connection is asleep */
    _Atomic int64_t clock_offset; /* see message.h */
    _Atomic int64_t progress_at;  /* when bytes of its requests last moved */

    /* The control thread's own. */
    int fd;
    bool readable;
    struct gw_session *session;
    struct gw_watch watch;
    struct gw_task progress;
    struct gw_dial *dial;     /* until connected */
    struct gw_links *links;   /* of the side that dialled */
    struct gw_resume *resume; /* once connected, unless over loopback */
    uint64_t acknowledged;    /* bytes of its messages */
    uint8_t awaited;          /* the next message of the handshake, or 0 */
    int transports_tried;

    /* Settled by the handshake, and fixed once connected. */
    bool dialled;
    char service[GW_MAX_NAME + 1]; /* that was dialled; empty for the program */
    union gw_endpoint endpoint;    /* that was dialled */
    struct gw_nic source;          /* that it was dialled from */
    bool on_every_nic;             /* the listening socket that accepted it */
    bool several_links;            /* may lead to it */
    uint8_t secret[GW_TOKEN_SIZE];
    int64_t deadline; /* for connecting */
    uint8_t node_id[GW_NODE_ID_SIZE];
    uint64_t connection;
    uint64_t slice_bytes;
    enum gw_transport named; /* in its options */
    uint64_t features;
    const struct gw_transport_ops *transports[GW_TRANSPORTS]; /* in use, the best first */
    char absent[GW_TRANSPORTS][GW_ERROR_SIZE];                /* why each of the others is not */
    void *transport_state[GW_TRANSPORTS];
    int lane_count;
    bool encrypted; /* every payload */
    char reason[GW_ERROR_SIZE];

    /* Under the lock. */
    struct gw_dlist_node link;
    size_t references;
    struct gw_events *events; /* the node's, or a service's */
    /* What may still touch memory for it: the control connection, paths, digests, unexpired puts.
     */
    int open_parts;
    bool lingering; /* closed here, but it may still hold mappings */
    bool known;     /* the program has the handle */
    bool quiet;     /* the program wants no events about it */
    int status;
    char error[GW_ERROR_SIZE];
    struct gw_timer timer;
    struct gw_event_entry connected_event;
    struct gw_event_entry gone_event;

    struct gw_dlist requests; /* that have not ended, in the order of posting */
    size_t unrouted;          /* those of them that wait for a transport to reach the memory */
    uint64_t posts;
    size_t unseen_failures;
    bool advancing_fences;
    struct gw_barrier *barrier;
    size_t barriers_to_node; /* puts wait in `behind_barrier` while this is not 0 */
    struct gw_dlist behind_barrier;
    struct gw_ready unverified;
    struct gw_checks *checks;
    int checks_owed;

    struct gw_dlist questions; /* lookups and listings */
    uint64_t last_question;
    uint64_t name_changes;        /* that it has told us of */
    struct gw_waiter name_waiter; /* to tell it of our next */
    void *remotes;                /* a tsearch tree, by id */
    struct gw_dlist exports;
    struct gw_dlist revoking;

    struct gw_dlist notify_waiting; /* requests, for credit */
    struct gw_dlist notify_sent;
    uint64_t last_notification;
    uint64_t notify_spent;               /* credit that the peer has not given back */
    uint64_t unflushed[GW_MEMORY_KINDS]; /* a bit for each of its GPUs that it has to flush */
    struct gw_dlist notifications;
    struct gw_dlist undelivered; /* behind a write that is past its expiry */
    struct gw_waiter delivery;
    uint64_t notify_held; /* credit that we have not given back */
    uint64_t notify_read; /* the part of it that we could */
};

/* Ends the connection with gw_error's message as the cause, unless it redials. From any thread. */
void gw_peer_fail(gw_peer *peer, int status);

/* The same, but leaves the control connection a moment to deliver what was sent first. */
void gw_peer_fail_soon(gw_peer *peer, int status);

/* Called once for each of `open_parts`, when it can touch memory no more. */
void gw_peer_part_closed(gw_peer *peer);

/* Makes one of our GPUs see what the peer has written to it. */
int gw_peer_flush(const gw_peer *peer, struct gw_device device);

/* Has the control thread look at the connection. On that thread, or with the lock held. */
void gw_peer_wake(gw_peer *peer);

/* With the lock held. */

/* Whether the failure only has the peer dialled again. */
bool gw_peer_redials_locked(gw_peer *peer, int status);
/* Never redials. */
void gw_peer_fail_locked(gw_peer *peer, int status);
/* Frees what a handshake has made, once no transport uses it. */
void gw_peer_forget_handshake(gw_peer *peer);
void gw_peer_part_closed_locked(gw_peer *peer);
void gw_peer_release(gw_peer *peer);

/* Queues an event about the peer, or one of its requests. */
void gw_peer_report(gw_peer *peer, struct gw_event_entry *entry, enum gw_event_type type);

/* 0 while connected; else why nothing can be posted. */
int gw_peer_check(gw_peer *peer);

#endif
