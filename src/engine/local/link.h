/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The link to a peer on the same host: a Unix socket over which memory is shared. Sharing and
 * unmapping may wait for a whole device, so links have a thread of their own.
 *
 * A mapping cannot be taken away. So a link outlives its connection until the peer says that it
 * has unmapped everything, or has died.
 */
#ifndef GW_ENGINE_LOCAL_LINK_H
#define GW_ENGINE_LOCAL_LINK_H

#include "engine/node.h"
#include "engine/wire.h"
#include "transport/local/process.h"

/* The lane number in a link's hello. */
#define GW_LINK_LANE 0xff

struct gw_local {
    struct gw_loop loop;
    struct gw_chain links; /* under the lock */
    struct gw_movers *movers;
    struct gw_chain test_pages; /* the thread's own */
};

struct gw_local_link {
    gw_peer *peer;
    struct gw_process process;
    struct gw_watch watch;
    struct gw_task attend;

    /* Under the lock. */
    struct gw_link link;
    bool closing;
    struct gw_chain wanted; /* mappings to ask for, the first perhaps asked for already */
    struct gw_chain mapped;
    struct gw_chain unused; /* mappings whose target has been freed */
    struct gw_chain revoked;

    /* Its thread's own. */
    bool asked;
    bool testing; /* the question was a TEST */
    struct gw_chain tested;
    bool our_side_closed;
    bool peer_let_go;
};

int gw_local_start(gw_node *node);
/* Gives up on peers that still hold mappings. */
void gw_local_stop(gw_node *node);

/* On the control thread. Opening takes the descriptor over. */
int gw_local_link_open(gw_peer *peer, int fd, const struct gw_lane_hello *hello);
void gw_local_disconnect(gw_peer *peer);

/* With the lock held. */
void gw_local_schedule(struct gw_local_link *link);

#endif
