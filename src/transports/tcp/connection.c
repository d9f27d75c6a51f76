/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/tcp/connection.h"

#include "base/clock.h"
#include "base/descriptors.h"
#include "core/node/message.h"
#include "core/node/node.h"
#include "core/session/handshake.h"
#include "net/socket.h"
#include "transports/lanes/lane.h"
#include "transports/lanes/lanes.h"

#define AMPLE_DESCRIPTORS (3 * GW_SPARE_DESCRIPTORS)
#define PEERS_RELEASED_AT_ONCE 2

struct gw_writer *gw_tcp_message_start(struct gw_message *message, enum gw_tcp_message type)
{
    gw_write_u8(gw_transport_message_start(message, GW_TRANSPORT_TCP), type);
    return &message->writer;
}

int gw_tcp_add_lane(struct gw_tcp_conn *conn, struct gw_socket_id id, int fd)
{
    const gw_peer *peer = conn->lanes.peer;
    bool plaintext = peer->features & GW_FEATURE_PLAINTEXT;

    return gw_lanes_add(&conn->lanes, id, fd, plaintext ? NULL : gw_tcp_of(peer->node)->pools);
}

bool gw_tcp_lane_is_up(const struct gw_tcp_conn *conn, int index)
{
    return conn->lanes.at[index] && !conn->lanes.at[index]->condemned;
}

int gw_tcp_lanes_up(const struct gw_tcp_conn *conn, int first, int count)
{
    int up = 0;

    for (int i = first; i < first + count; i++)
        up += gw_tcp_lane_is_up(conn, i);
    return up;
}

void gw_tcp_stop_lanes(struct gw_tcp_conn *conn, int first, int count)
{
    for (int i = first; i < first + count; i++) {
        if (gw_tcp_lane_is_up(conn, i)) {
            conn->lanes.at[i]->condemned = true;
            gw_lanes_stop(&conn->lanes, i);
        }
    }
}

/* A slice that was on its way all the same goes again, and so has a lane opened. */
void gw_tcp_release_lanes(struct gw_tcp_conn *conn)
{
    gw_node *node = conn->lanes.peer->node;

    gw_tcp_stop_lanes(conn, 0, GW_CONNECTION_LANES);
    conn->wanted_by_listener = 0;
    gw_lock(node);
    conn->wanted = 0;
    gw_lanes_review_locked(&conn->lanes);
    gw_unlock(node);
}

static bool is_idle_locked(const struct gw_tcp_conn *conn, int64_t now)
{
    const struct gw_ready *ready = &conn->lanes.ready;

    return ready->paths.first && gw_ready_is_empty(ready) && !ready->rates[0].bytes_out &&
           !ready->rates[1].bytes_out && now - conn->lanes.used_at > 2 * GW_SOCKET_CHECK_PERIOD &&
           gw_tcp_lanes_up(conn, 0, GW_CONNECTION_LANES) > 0;
}

static struct gw_tcp_conn *longest_idle(const struct gw_tcp_conn *except)
{
    gw_node *node = except->lanes.peer->node;
    struct gw_tcp_conn *found = NULL;
    int64_t now = gw_now();

    gw_lock(node);
    GW_EACH (gw_peer, peer, &node->peers, link) {
        struct gw_tcp_conn *conn = peer->state == GW_PEER_CONNECTED ? gw_tcp_conn_of(peer) : NULL;
        if (conn && conn != except && is_idle_locked(conn, now) &&
            (!found || conn->lanes.used_at < found->lanes.used_at))
            found = conn;
    }
    gw_unlock(node);
    return found;
}

static void stop_a_second_lane(gw_node *node)
{
    gw_lock(node);
    GW_EACH (gw_peer, peer, &node->peers, link) {
        struct gw_tcp_conn *conn = peer->state == GW_PEER_CONNECTED ? gw_tcp_conn_of(peer) : NULL;
        if (conn && conn->lanes.ready.paths.count > 1 &&
            gw_tcp_lanes_up(conn, 0, GW_CONNECTION_LANES) > 1) {
            int last = GW_CONNECTION_LANES - 1;
            while (!gw_tcp_lane_is_up(conn, last))
                last--;
            gw_tcp_stop_lanes(conn, last, 1);
            break;
        }
    }
    gw_unlock(node);
}

int gw_tcp_make_room(const struct gw_tcp_conn *conn)
{
    gw_node *node = conn->lanes.peer->node;
    struct gw_tcp_conn *idle;
    int released = 0;

    if (gw_fds_available(AMPLE_DESCRIPTORS))
        return 0;
    for (; released < PEERS_RELEASED_AT_ONCE && (idle = longest_idle(conn)); released++) {
        struct gw_message message;
        gw_tcp_message_start(&message, GW_TCP_RELEASE);
        gw_send(idle->lanes.peer, &message);
        gw_tcp_release_lanes(idle);
    }
    bool has_lane = gw_tcp_lanes_up(conn, 0, GW_CONNECTION_LANES) > 0 || conn->attempts.first;
    if (!has_lane && !released)
        stop_a_second_lane(node);
    /*
     * A first lane may take some of the spare ones, since its peer can do nothing without it. The
     * listener closes sockets that have not shown the key when it needs their descriptors.
     */
    int spare = has_lane ? 2 * GW_SPARE_DESCRIPTORS
                         : GW_SPARE_DESCRIPTORS * 3 / 4 - (int)node->unauthenticated.count;
    return gw_fds_available(spare) ? 0 : gw_fail_no_descriptors();
}
