/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The IPC connection to a peer on the same host: a Unix socket over which memory is shared. Sharing
 * and unmapping may wait for a whole device, so these connections have a thread of their own.
 *
 * A mapping cannot be taken away. So the socket outlives the control connection until the peer says
 * that it has unmapped everything, or has died.
 */
#ifndef GW_TRANSPORTS_IPC_CONNECTION_H
#define GW_TRANSPORTS_IPC_CONNECTION_H

#include "core/node/node.h"
#include "core/node/wire.h"
#include "transports/ipc/process.h"

/* The lane number in the IPC socket's hello. */
#define GW_IPC_LANE 0xff

struct gw_local {
    struct gw_loop loop;
    struct gw_dlist conns; /* under the lock */
    struct gw_ipc_engines *engines;
    struct gw_dlist test_pages; /* the thread's own */
};

struct gw_local_conn {
    gw_peer *peer;
    struct gw_process process;
    struct gw_watch watch;
    struct gw_task progress;

    /* Under the lock. */
    struct gw_dlist_node link;
    bool closing;
    struct gw_dlist wanted; /* mappings to ask for, the first perhaps asked for already */
    struct gw_dlist mapped;
    struct gw_dlist unused; /* mappings whose target has been freed */
    struct gw_dlist revoked;

    /* Its thread's own. */
    bool asked;
    bool testing; /* the question was a TEST */
    struct gw_dlist tested;
    bool our_side_closed;
    bool peer_let_go;
};

int gw_local_start(gw_node *node);
/* Gives up on peers that still hold mappings. */
void gw_local_stop(gw_node *node);

/* On the control thread. Opening takes the descriptor over. */
int gw_local_conn_open(gw_peer *peer, int fd, const struct gw_lane_hello *hello);
void gw_local_disconnect(gw_peer *peer);

/* With the lock held. */
void gw_local_schedule(struct gw_local_conn *conn);

#endif
