/* SPDX-License-Identifier: Apache-2.0 */
#include "core/session/handshake.h"

#include "base/descriptors.h"
#include "base/numbers.h"
#include "core/node/peer.h"
#include "core/session/control.h"
#include "core/session/dial.h"
#include "core/session/listener.h"
#include "net/socket.h"
#include "transports/ipc/connection.h"
#include "transports/ipc/unix.h"
#include "transports/lanes/lane.h"
#include "transports/rma/probe.h"

#include <stdio.h>
#include <string.h>

#define SMALLEST_SLICE 4096
/* Peers never take the last descriptors, which the program itself may need. */
#define SPARE_DESCRIPTORS 32

static bool allows_tcp(const gw_peer *peer)
{
    return gw_transport_allows(peer->named, GW_TRANSPORT_TCP) &&
           gw_transport_allows(peer->node->transport, GW_TRANSPORT_TCP);
}

static uint64_t features_of(const gw_node *node)
{
    return node->allows_plaintext ? GW_FEATURE_PLAINTEXT : 0;
}

static void write_terms(struct gw_writer *writer, const gw_node *node)
{
    gw_write_bytes(writer, node->id, sizeof node->id);
    gw_write_u8(writer, (uint8_t)node->lanes);
    gw_write_u32(writer, (uint32_t)node->staging.buffer_size);
    gw_write_u8(writer, node->transport);
    gw_write_u64(writer, features_of(node));
    gw_write_clock(writer);
    gw_write_text(writer, node->no_local);
    gw_write_text(writer, node->no_verbs);
    gw_verbs_write_ports(writer, node->verbs);
}

/* Why a transport is ruled out: our reason, else the peer's, else "". */
static void read_fallback_reason(struct gw_reader *message, const char *ours, char *fallback_reason)
{
    char theirs[GW_ERROR_SIZE];

    gw_read_text(message, theirs, sizeof theirs);
    if (ours[0] || theirs[0])
        snprintf(fallback_reason, GW_ERROR_SIZE, "%s%s",
                 ours[0] ? "" : "the peer says: ", ours[0] ? ours : theirs);
}

/* Each side takes the lesser of the two nodes' terms. */
static int read_terms(gw_peer *peer, struct gw_reader *message)
{
    const gw_node *node = peer->node;

    gw_read_bytes(message, peer->node_id, sizeof peer->node_id);
    int lanes = gw_read_u8(message);
    uint64_t slice_bytes = gw_read_u32(message);
    peer->named = gw_read_u8(message);
    peer->features = gw_read_u64(message) & features_of(node);
    gw_read_clock(message, peer);
    read_fallback_reason(message, node->no_local, peer->no_local);
    read_fallback_reason(message, node->no_verbs, peer->no_verbs);
    peer->lane_count = GW_MIN(lanes, node->lanes);
    peer->slice_bytes = GW_MIN(slice_bytes, node->staging.buffer_size);
    if (slice_bytes < SMALLEST_SLICE ||
        (!peer->lane_count && (allows_tcp(peer) || !peer->no_local[0])))
        return gw_fail_protocol("its terms make no sense");
    return peer->no_verbs[0] ? 0 : gw_verbs_conn_open(peer, message);
}

/* A node that names its transport has no need to hear about the others. */
static void explain(gw_peer *peer)
{
    bool named = peer->node->transport == peer->transport;

    if (peer->transport == GW_TRANSPORT_VERBS && !named)
        snprintf(peer->reason, sizeof peer->reason, "not local: %s", peer->no_local);
    else if (peer->transport != GW_TRANSPORT_TCP)
        return;
    else if (named || strcmp(peer->no_local, peer->no_verbs) == 0)
        snprintf(peer->reason, sizeof peer->reason, "%s", peer->no_local);
    else
        snprintf(peer->reason, sizeof peer->reason, "not local: %s; no verbs: %s", peer->no_local,
                 peer->no_verbs);
}

static int settle_transport(gw_peer *peer, bool local, bool verbs)
{
    if (!verbs)
        gw_verbs_disconnect(peer);
    peer->transport = local ? GW_TRANSPORT_LOCAL : verbs ? GW_TRANSPORT_VERBS : GW_TRANSPORT_TCP;
    peer->encrypted = !local && !verbs && !(peer->features & GW_FEATURE_PLAINTEXT);
    explain(peer);
    if (local || allows_tcp(peer))
        return 0;
    peer->lane_count = 0;
    if (verbs)
        return 0;
    const char *theirs = gw_transport_name(peer->named);
    return gw_fail(-EPROTONOSUPPORT,
                   "no transport in common: ours is set to %s and the peer's to %s (not local: %s; "
                   "no verbs: %s)",
                   gw_transport_name(peer->node->transport), theirs ? theirs : "a newer one",
                   peer->no_local, peer->no_verbs);
}

int gw_handshake_start(gw_peer *peer)
{
    struct gw_message hello;
    struct gw_writer *writer = gw_message_start(&hello, GW_HELLO);

    gw_write_u16(writer, GW_WIRE_VERSION); /* the oldest spoken */
    gw_write_u16(writer, GW_WIRE_VERSION); /* the newest */
    write_terms(writer, peer->node);
    gw_send(peer, &hello);
    peer->awaited = GW_WELCOME;
    return 0;
}

void gw_handshake_refuse(struct gw_session *session)
{
    struct gw_message bye;
    struct gw_channel channel;

    gw_write_status(gw_message_start(&bye, GW_BYE), -ECONNREFUSED);
    gw_channel_init(&channel);
    if (gw_channel_queue(&channel, bye.bytes, gw_message_size(&bye), NULL, 0) == 0)
        gw_channel_flush(&channel, session);
    gw_channel_destroy(&channel);
}

static int check_version(unsigned oldest, unsigned newest)
{
    if (oldest <= GW_WIRE_VERSION && GW_WIRE_VERSION <= newest)
        return 0;
    return gw_fail(-EPROTONOSUPPORT,
                   "one side speaks wire version %d and the other version %u: upgrade "
                   "the older gpuwire",
                   GW_WIRE_VERSION, oldest > GW_WIRE_VERSION ? oldest : newest);
}

/* Its lanes, and a same-host peer's socket and process descriptor. */
static int descriptors_to_come(const gw_peer *peer)
{
    int count = peer->no_local[0] || peer->local ? 0 : 2;

    for (int i = 0; i < peer->lane_count; i++)
        count += !peer->lanes[i];
    return count;
}

/* A lane that cannot be accepted would wait in silence, so its peer is refused beforehand. */
static int check_descriptors(gw_node *node)
{
    int wanted = SPARE_DESCRIPTORS - gw_listener_unauthenticated(node->listener);

    gw_lock(node);
    GW_EACH (gw_peer, peer, &node->peers, link) {
        if (peer->state == GW_PEER_CONNECTING && !peer->dial)
            wanted += descriptors_to_come(peer);
    }
    gw_unlock(node);
    return gw_fds_available(wanted) ? 0 : gw_fail_no_descriptors();
}

int gw_on_hello(gw_peer *peer, struct gw_reader *message)
{
    unsigned oldest = gw_read_u16(message);
    int status = check_version(oldest, gw_read_u16(message));
    if (status == 0)
        status = read_terms(peer, message);
    if (status == 0)
        status = check_descriptors(peer->node);
    if (status == 0)
        status = gw_random(&peer->connection, sizeof peer->connection);
    if (status)
        return status;

    struct gw_message welcome;
    struct gw_writer *writer = gw_message_start(&welcome, GW_WELCOME);
    gw_write_u16(writer, GW_WIRE_VERSION);
    gw_write_u64(writer, peer->connection);
    write_terms(writer, peer->node);
    gw_send(peer, &welcome);
    peer->awaited = GW_ESTABLISH;
    return 0;
}

static int dial_socket(gw_peer *peer, uint8_t lane, int *fd)
{
    if (lane == GW_IPC_LANE)
        return gw_unix_connect(peer->node_id, GW_UNIX_IPC, fd);
    if (peer->local)
        return gw_unix_connect(peer->node_id, GW_UNIX_LANE, fd);
    return gw_socket_connect(gw_dial_endpoint(peer), &peer->node->interface, fd);
}

static int adopt(gw_peer *peer, uint8_t lane, int fd, bool is_tcp,
                 const struct gw_lane_hello *hello)
{
    return lane == GW_IPC_LANE ? gw_local_conn_open(peer, fd, hello)
                               : gw_lane_open(peer, lane, fd, is_tcp, hello);
}

static int open_lane(gw_peer *peer, uint8_t lane)
{
    struct gw_lane_hello hello = {.connection = peer->connection, .lane = lane};
    int fd;

    int status = gw_session_token(peer->session, lane, hello.token);
    if (status == 0)
        status = dial_socket(peer, lane, &fd);
    return status ? status : adopt(peer, lane, fd, !peer->local, &hello);
}

/* The peer is on this host if its socket, named by its random id, can be reached. */
static int probe_local(gw_peer *peer)
{
    int status = peer->no_local[0] ? 0 : open_lane(peer, GW_IPC_LANE);
    if (status == 0 || status == -EMFILE || peer->local)
        return status;
    snprintf(peer->no_local, sizeof peer->no_local, "%s",
             status == -ECONNREFUSED
                 ? "the peer is on another host, or in another network namespace"
                 : gw_error());
    return 0;
}

static int establish(gw_peer *peer, bool verbs)
{
    struct gw_message message;
    struct gw_writer *writer = gw_message_start(&message, GW_ESTABLISH);

    int status = settle_transport(peer, peer->local != NULL, verbs);
    if (status)
        return status;
    gw_write_u8(writer, peer->local != NULL);
    gw_write_u8(writer, verbs);
    gw_write_text(writer, peer->no_local);
    gw_write_text(writer, peer->no_verbs);
    gw_send(peer, &message);
    peer->awaited = GW_READY;
    return 0;
}

int gw_on_welcome(gw_peer *peer, struct gw_reader *message)
{
    unsigned version = gw_read_u16(message);
    peer->connection = gw_read_u64(message);
    peer->awaited = 0;

    int status = check_version(version, version);
    if (status == 0)
        status = read_terms(peer, message);
    if (status == 0)
        status = probe_local(peer);
    for (int i = 0; i < peer->lane_count && (peer->local || allows_tcp(peer)) && status == 0; i++)
        status = open_lane(peer, (uint8_t)i);
    if (status || peer->local || !peer->verbs)
        return status ? status : establish(peer, false);
    gw_probes_start(peer->verbs, gw_dial_deadline(peer));
    return 0;
}

void gw_handshake_rails_tried(gw_peer *peer, bool some_work)
{
    if (!some_work)
        snprintf(peer->no_verbs, sizeof peer->no_verbs, "%s", gw_error());
    int status = establish(peer, some_work);
    if (status)
        gw_peer_fail(peer, status);
}

int gw_on_ready(gw_peer *peer, struct gw_reader *message)
{
    (void)message;
    peer->awaited = 0;
    gw_lock(peer->node);
    gw_peer_connected(peer);
    gw_unlock(peer->node);
    return 0;
}

static void finish_if_whole(gw_peer *peer)
{
    struct gw_message ready;

    for (int i = 0; i < peer->lane_count; i++)
        if (!peer->lanes[i])
            return;
    if (peer->awaited || (peer->transport == GW_TRANSPORT_LOCAL && !peer->local))
        return;
    gw_message_start(&ready, GW_READY);
    gw_send(peer, &ready);
    gw_on_ready(peer, NULL);
}

int gw_on_establish(gw_peer *peer, struct gw_reader *message)
{
    bool local = gw_read_u8(message);
    bool verbs = gw_read_u8(message);
    char finding[GW_ERROR_SIZE];

    if ((local ? peer->no_local[0] || verbs : peer->local != NULL) ||
        (verbs && !(peer->verbs && peer->verbs->connected_rails.first)))
        return gw_fail_protocol("it chose a transport that was not on offer");
    gw_read_text(message, peer->no_local[0] ? finding : peer->no_local, GW_ERROR_SIZE);
    gw_read_text(message, peer->no_verbs[0] ? finding : peer->no_verbs, GW_ERROR_SIZE);
    int status = settle_transport(peer, local, verbs);
    if (status)
        return status;
    peer->awaited = 0;
    finish_if_whole(peer);
    return 0;
}

static gw_peer *find_arriving(gw_node *node, uint64_t connection)
{
    gw_peer *found = NULL;

    gw_lock(node);
    for (struct gw_dlist_node *link = node->peers.last; link && !found; link = link->previous) {
        gw_peer *peer = GW_CONTAINER_OF(link, gw_peer, link);
        if (peer->state == GW_PEER_CONNECTING && !peer->dial && peer->connection == connection)
            found = peer;
    }
    gw_unlock(node);
    return found;
}

static bool is_expected(const gw_peer *peer, uint8_t lane, enum gw_socket_kind kind)
{
    if (kind == GW_SOCKET_TCP ? !allows_tcp(peer) : peer->no_local[0])
        return false;
    if (kind == GW_SOCKET_IPC)
        return lane == GW_IPC_LANE && !peer->local;
    return lane < peer->lane_count && !peer->lanes[lane];
}

bool gw_handshake_adopt_lane(gw_node *node, const struct gw_lane_hello *hello,
                             enum gw_socket_kind kind, int fd)
{
    gw_peer *peer = find_arriving(node, hello->connection);

    if (!peer || !is_expected(peer, hello->lane, kind) ||
        !gw_session_token_matches(peer->session, hello->lane, hello->token))
        return false;
    int status = adopt(peer, hello->lane, fd, kind == GW_SOCKET_TCP, NULL);
    if (status)
        gw_peer_fail(peer, status);
    else
        finish_if_whole(peer);
    return true;
}
