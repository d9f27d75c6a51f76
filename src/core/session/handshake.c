/* SPDX-License-Identifier: Apache-2.0 */
#include "core/session/handshake.h"

#include "base/codec.h"
#include "base/descriptors.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/numbers.h"
#include "core/node/links.h"
#include "core/node/message.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/transport.h"
#include "core/node/wire.h"
#include "core/request/route.h"
#include "core/session/connection.h"
#include "core/session/resume.h"
#include "core/session/where.h"
#include "net/channel.h"
#include "net/tls.h"

#include <stdio.h>
#include <string.h>

#define SMALLEST_SLICE 4096
#define LONGEST_OFFER 4096

/* ---- Terms ---- */

static uint64_t features_of(const gw_node *node)
{
    return node->allows_plaintext ? GW_FEATURE_PLAINTEXT : 0;
}

static void write_terms(struct gw_writer *writer, const gw_node *node)
{
    gw_write_bytes(writer, node->id, sizeof node->id);
    gw_write_u32(writer, (uint32_t)node->slice_bytes);
    gw_write_u8(writer, node->named);
    gw_write_u64(writer, features_of(node));
    gw_write_clock(writer);
    GW_EACH_TRANSPORT (ops, node->all_transports) {
        uint8_t bytes[LONGEST_OFFER];
        struct gw_writer offer = gw_writer(bytes, sizeof bytes);
        if (!node->absent[ops->id][0])
            ops->write_offer(node, &offer);
        gw_write_u8(writer, ops->id);
        gw_write_text(writer, node->absent[ops->id]);
        gw_write_blob(writer, bytes, (size_t)(offer.at - bytes));
    }
    gw_write_u8(writer, 0);
}

static void rule_out(gw_peer *peer, const struct gw_transport_ops *ops, const char *speaker,
                     const char *why)
{
    if (!peer->absent[ops->id][0])
        snprintf(peer->absent[ops->id], GW_ERROR_SIZE, "%s%s", speaker, why);
}

/* Offers of transports that this gpuwire lacks are passed over. */
static int read_offers(gw_peer *peer, struct gw_reader *message)
{
    const gw_node *node = peer->node;
    char why[GW_ERROR_SIZE];
    int status = 0;

    memcpy(peer->absent, node->absent, sizeof peer->absent);
    for (uint8_t id; status == 0 && (id = gw_read_u8(message));) {
        const struct gw_transport_ops *ops = gw_node_transport(node, id);
        gw_read_text(message, why, sizeof why);
        struct gw_reader offer = gw_read_record(message);
        if (!ops || peer->absent[id][0] || peer->transport_state[id])
            continue;
        if (why[0])
            rule_out(peer, ops, "the peer says: ", why);
        else if ((status = ops->read_offer(peer, &offer)) == 0 && offer.failed)
            status = gw_fail_protocol("an offer is cut short");
    }
    GW_EACH_TRANSPORT (ops, node->all_transports) {
        if (!peer->transport_state[ops->id])
            rule_out(peer, ops, "", "the peer's gpuwire does not have it");
    }
    return status;
}

/* Each side takes the lesser of the two nodes' terms. */
static int read_terms(gw_peer *peer, struct gw_reader *message)
{
    gw_read_bytes(message, peer->node_id, sizeof peer->node_id);
    uint64_t slice_bytes = gw_read_u32(message);
    peer->slice_bytes = GW_MIN(slice_bytes, peer->node->slice_bytes);
    peer->named = gw_read_u8(message);
    peer->features = gw_read_u64(message) & features_of(peer->node);
    gw_read_clock(message, peer);
    if (slice_bytes < SMALLEST_SLICE)
        return gw_fail_protocol("its terms make no sense");
    int status = gw_session_secret(peer->session, peer->secret);
    return status ? status : read_offers(peer, message);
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

/* ---- The choice ---- */

/* Why each better transport is not in use. If they all have one reason, it is given once. */
static void explain(gw_peer *peer)
{
    const struct gw_transport_ops *const *all = peer->node->all_transports;
    struct gw_reason_text text = {""};
    bool alike = true;
    int count = 0;

    for (; all[count] != peer->transports[0]; count++) {
        gw_reason_add(&text, all[count]->absence, peer->absent[all[count]->id]);
        alike &= strcmp(peer->absent[all[count]->id], peer->absent[all[0]->id]) == 0;
    }
    bool named = all[count] && peer->node->named == all[count]->id;
    if (count > 1 && alike)
        snprintf(peer->reason, sizeof peer->reason, "%s", peer->absent[all[0]->id]);
    else if (!named)
        snprintf(peer->reason, sizeof peer->reason, "%s", text.text);
}

static const char *name_of(const gw_node *node, enum gw_transport id)
{
    const struct gw_transport_ops *ops = gw_node_transport(node, id);

    return ops ? ops->name : id == GW_TRANSPORT_AUTO ? "auto" : "a newer one";
}

static int settle_transports(gw_peer *peer)
{
    const gw_node *node = peer->node;
    int count = 0;

    GW_EACH_TRANSPORT (ops, node->transports) {
        if (!peer->absent[ops->id][0])
            peer->transports[count++] = ops;
        else if (peer->transport_state[ops->id])
            ops->disconnect(peer);
    }
    explain(peer);
    if (count == 0)
        return gw_fail(-EPROTONOSUPPORT,
                       "no transport in common: ours is set to %s and the peer's to %s (%s)",
                       name_of(node, node->named), name_of(node, peer->named), peer->reason);
    peer->encrypted = peer->transports[0]->can_encrypt && !(peer->features & GW_FEATURE_PLAINTEXT);
    return 0;
}

/* ---- The side that dialled ---- */

void gw_handshake_start(gw_peer *peer)
{
    struct gw_message hello;
    struct gw_writer *writer = gw_message_start(&hello, GW_HELLO);

    gw_write_u16(writer, GW_WIRE_VERSION); /* the oldest spoken */
    gw_write_u16(writer, GW_WIRE_VERSION); /* the newest */
    gw_write_text(writer, peer->service);
    gw_write_source(writer, peer);
    write_terms(writer, peer->node);
    gw_send(peer, &hello);
    peer->awaited = GW_WELCOME;
}

int gw_on_welcome(gw_peer *peer, struct gw_reader *message)
{
    unsigned version = gw_read_u16(message);

    peer->connection = gw_read_u64(message);
    peer->awaited = 0;
    int status = check_version(version, version);
    if (status)
        return status;
    status = gw_links_read_offer(message, peer->fd, &peer->source, &peer->endpoint, &peer->links);
    if (status)
        return status;
    peer->several_links = peer->links->count > 1;
    return read_terms(peer, message);
}

static int try_transports(gw_peer *peer)
{
    const struct gw_transport_ops *const *transports = peer->node->transports;

    for (const struct gw_transport_ops *ops; (ops = transports[peer->transports_tried]);
         peer->transports_tried++) {
        if (peer->absent[ops->id][0])
            continue;
        int status = ops->connect(peer);
        if (status == -ENOTSUP)
            rule_out(peer, ops, "", gw_error());
        else if (status)
            return status;
        if (status || !ops->suffices)
            continue;
        GW_EACH_TRANSPORT (worse, &transports[peer->transports_tried + 1]) {
            rule_out(peer, worse, "", "it is not needed");
        }
    }
    return 0;
}

static int establish(gw_peer *peer)
{
    struct gw_message message;
    struct gw_writer *writer = gw_message_start(&message, GW_ESTABLISH);

    int status = try_transports(peer);
    if (status || (status = settle_transports(peer)))
        return status;
    GW_EACH_TRANSPORT (ops, peer->node->all_transports) {
        gw_write_u8(writer, ops->id);
        gw_write_text(writer, peer->absent[ops->id]);
    }
    gw_write_u8(writer, 0);
    gw_write_u8(writer, peer->several_links);
    gw_send(peer, &message);
    peer->awaited = GW_READY;
    return 0;
}

int gw_on_ready(gw_peer *peer, struct gw_reader *message)
{
    (void)message;
    peer->awaited = 0;
    int status = gw_resume_open(peer);
    if (status)
        return status;
    gw_lock(peer->node);
    gw_connection_established(peer);
    gw_unlock(peer->node);
    return 0;
}

/* ---- The side that listens ---- */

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

/* Of the transports that take descriptors, a connection uses one. */
static int descriptors_to_come(const gw_peer *peer)
{
    int most = 0;

    GW_EACH_TRANSPORT (ops, peer->node->transports) {
        if (ops->descriptors && peer->transport_state[ops->id] && !peer->absent[ops->id][0])
            most = GW_MAX(most, ops->descriptors(peer));
    }
    return most;
}

/* A socket that cannot be accepted would wait in silence, so its peer is refused beforehand. */
static int check_descriptors(gw_node *node)
{
    int wanted = GW_SPARE_DESCRIPTORS - (int)node->unauthenticated.count;

    gw_lock(node);
    GW_EACH (gw_peer, peer, &node->peers, link) {
        if (peer->state == GW_PEER_CONNECTING && !peer->dialled)
            wanted += descriptors_to_come(peer);
    }
    gw_unlock(node);
    return gw_fds_available(wanted) ? 0 : gw_fail_no_descriptors();
}

/* Names another service of the same kind, which is the first word, in case the name is mistyped. */
static int refuse_service(const gw_node *node, const char *name)
{
    GW_EACH (struct gw_service, other, &node->services, link) {
        if (strncmp(other->name, name, strcspn(name, " ")) == 0)
            return gw_fail(-ENOENT, "it has no %s, but has a %s", GW_SHOWN(name),
                           GW_SHOWN(other->name));
    }
    return gw_fail(-ENOENT, "it has no %s", GW_SHOWN(name));
}

static int find_service(gw_peer *peer, struct gw_reader *message)
{
    char name[GW_MAX_NAME + 1] = "";
    size_t length;
    const char *bytes = gw_read_blob(message, &length);

    if (length == 0)
        return 0;
    memcpy(name, bytes, GW_MIN(length, GW_MAX_NAME));
    gw_lock(peer->node);
    struct gw_service *service = gw_service_named(peer->node, name);
    int status = service ? 0 : refuse_service(peer->node, name);
    if (service)
        peer->events = &service->events;
    gw_unlock(peer->node);
    return status;
}

int gw_on_hello(gw_peer *peer, struct gw_reader *message)
{
    unsigned oldest = gw_read_u16(message);
    struct gw_message welcome;
    struct gw_writer *writer = gw_message_start(&welcome, GW_WELCOME);

    int status = check_version(oldest, gw_read_u16(message));
    if (status || (status = find_service(peer, message)))
        return status;
    gw_read_source(message, peer);
    if ((status = gw_random(&peer->connection, sizeof peer->connection)) ||
        (status = read_terms(peer, message)) || (status = check_descriptors(peer->node)))
        return status;
    gw_write_u16(writer, GW_WIRE_VERSION);
    gw_write_u64(writer, peer->connection);
    gw_links_write_offer(writer, peer->fd, peer->on_every_nic);
    write_terms(writer, peer->node);
    gw_send(peer, &welcome);
    peer->awaited = GW_ESTABLISH;
    return 0;
}

int gw_on_establish(gw_peer *peer, struct gw_reader *message)
{
    char why[GW_ERROR_SIZE];

    for (uint8_t id; (id = gw_read_u8(message));) {
        const struct gw_transport_ops *ops = gw_node_transport(peer->node, id);
        gw_read_text(message, why, sizeof why);
        if (!why[0] && (!ops || peer->absent[id][0]))
            return gw_fail_protocol("it chose a transport that was not on offer");
        if (ops)
            rule_out(peer, ops, "", why);
    }
    peer->several_links = gw_read_u8(message);
    peer->awaited = 0;
    return settle_transports(peer);
}

static int accept_transports(gw_peer *peer)
{
    struct gw_message ready;

    GW_EACH_TRANSPORT (ops, peer->transports) {
        int status = ops->accept(peer);
        if (status)
            return status;
    }
    gw_message_start(&ready, GW_READY);
    gw_send(peer, &ready);
    return gw_on_ready(peer, NULL);
}

int gw_handshake_advance(gw_peer *peer)
{
    if (peer->state != GW_PEER_CONNECTING || peer->awaited)
        return 0;
    int status = peer->dialled ? establish(peer) : accept_transports(peer);
    return status == -EINPROGRESS ? 0 : status;
}
