/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The TCP side of one connection. It starts with no lane. The side that dialled opens them as
 * either side's traffic needs them, and again when they break. The control connection carries:
 *
 *   <- WANT      the other side has work for so many lanes
 *   <- UP        it has accepted a lane's hello, which shows that the link leads to it
 *   RELEASE <->  a side is short of descriptors, and closes the idle lanes
 *   <- FULL      it has refused a lane for lack of descriptors, which is worth waiting for
 */
#ifndef GW_TRANSPORTS_TCP_CONNECTION_H
#define GW_TRANSPORTS_TCP_CONNECTION_H

#include "base/dlist.h"
#include "base/timers.h"
#include "core/node/peer.h"
#include "core/node/wire.h"
#include "gpuwire.h"
#include "transports/lanes/group.h"
#include "transports/lanes/records.h"
#include "transports/lanes/set.h"

#include <stdbool.h>

struct gw_message;

/* On the wire these stand in the place of a lane's index. */
enum gw_tcp_message { GW_TCP_WANT = 128, GW_TCP_UP = 129, GW_TCP_RELEASE = 130, GW_TCP_FULL = 131 };

struct gw_tcp {
    struct gw_patience patience;
    struct gw_record_pool pools[]; /* one for each worker */
};

/* The control thread's own, but for what says otherwise. */
struct gw_tcp_conn {
    struct gw_lanes lanes;
    struct gw_lane_group groups[GW_LANE_GROUPS];
    int wanted; /* lanes that our requests have had work for; under the lock */
    int wanted_by_listener;
    uint64_t refused; /* lanes, for lack of descriptors */

    /* The side that listens. */
    uint32_t generations[GW_CONNECTION_LANES];

    /* The side that dialled. */
    uint32_t generation;
    struct gw_link *links[GW_LANE_GROUPS]; /* of each group */
    struct gw_dlist attempts;
    struct gw_timer timer; /* under the lock */
    int64_t laneless_since;
    int64_t failing_since;
};

static inline struct gw_tcp *gw_tcp_of(const gw_node *node)
{
    return node->transport_state[GW_TRANSPORT_TCP];
}

static inline struct gw_tcp_conn *gw_tcp_conn_of(const gw_peer *peer)
{
    return peer->transport_state[GW_TRANSPORT_TCP];
}

struct gw_writer *gw_tcp_message_start(struct gw_message *message, enum gw_tcp_message type);

/* As gw_lanes_add. */
int gw_tcp_add_lane(struct gw_tcp_conn *conn, struct gw_socket_id id, int fd);

/* Whether there is a lane at the index that is not going down. */
bool gw_tcp_lane_is_up(const struct gw_tcp_conn *conn, int index);
int gw_tcp_lanes_up(const struct gw_tcp_conn *conn, int first, int count);
void gw_tcp_stop_lanes(struct gw_tcp_conn *conn, int first, int count);

/* For RELEASE, on both sides. */
void gw_tcp_release_lanes(struct gw_tcp_conn *conn);

/*
 * When descriptors run short, releases the lanes of the node's other peers that have been idle the
 * longest; for a first lane, else a busy peer's second. Fails if so few are left that the program
 * itself may need them.
 */
int gw_tcp_make_room(const struct gw_tcp_conn *conn);

#endif
