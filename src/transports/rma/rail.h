/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A rail is a port of ours and one of the peer's, with a queue pair between them while it works.
 *
 *   to try it:   OFFER ->, <- ANSWER, a READ over it, UP ->
 *   on a fault:  each side closes its queue pair and says DOWN
 *
 * Once both have said DOWN, nothing that was sent over it can land. All on the control thread.
 */
#ifndef GW_TRANSPORTS_RMA_RAIL_H
#define GW_TRANSPORTS_RMA_RAIL_H

#include "core/schedule/rate.h"
#include "transports/rma/ports.h"
#include "transports/rma/verbs/queue_pair.h"

enum gw_rail_state {
    GW_RAIL_IDLE,
    GW_RAIL_OFFERED,    /* the leader waits for an answer */
    GW_RAIL_CONNECTING, /* a connector has the queue pair */
    GW_RAIL_READING,    /* the leader's READ is out */
    GW_RAIL_UP,
    GW_RAIL_CLOSING, /* we have said DOWN, and the peer has not */
};

struct gw_rail {
    struct gw_verbs_conn *conn;
    int port;
    int far_port;
    int affinity; /* of the two addresses; -1 if they cannot reach each other */
    _Atomic enum gw_rail_state state;
    struct gw_dlist_node connected_link;
    _Atomic uint64_t bytes_moved;
    _Atomic uint64_t failures;

    struct gw_qp *qp;
    struct gw_qp_address address;
    struct gw_connector *connector;
    struct gw_task connected;
    bool tried; /* with both ports up */
    bool wanted;
    int64_t due;   /* during a probe its deadline; when idle, the earliest time for the next */
    int64_t pause; /* before trying again one that has worked */

    struct gw_dlist_node busy_link; /* while work is posted */
    struct gw_dlist postable;
    struct gw_dlist posted;
    struct gw_dlist fenced;
    uint32_t moves;
    struct gw_rate rate;
};

static inline bool gw_rail_is_probing(const struct gw_rail *rail)
{
    enum gw_rail_state state = rail->state;
    return state > GW_RAIL_IDLE && state < GW_RAIL_UP;
}

void gw_rail_init(struct gw_verbs_conn *conn, int port, int far_port);

/* For the leader, on an idle rail. */
void gw_rail_try(struct gw_rail *rail);
/* For either side: it would serve a transfer better than those that are up. */
void gw_rail_want(struct gw_rail *rail);

/* The cause is gw_error's message. */
void gw_rail_fail(struct gw_rail *rail);
void gw_rails_fail_on_port(struct gw_verbs *verbs, int port);
/* With no message to the peer, when the connection ends. */
void gw_rail_close(struct gw_rail *rail);

/* After posting: its completions are looked for from now on. */
void gw_rail_watch(struct gw_rail *rail);
int64_t gw_rails_poll(struct gw_verbs *verbs);

int gw_on_rail(gw_peer *peer, struct gw_reader *message);

#endif
