/* SPDX-License-Identifier: Apache-2.0 */
#include "core/session/listener.h"

#include "base/address.h"
#include "base/clock.h"
#include "base/descriptors.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/numbers.h"
#include "base/own_address.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/transport.h"
#include "core/node/wire.h"
#include "core/session/control.h"
#include "core/session/handshake.h"
#include "core/session/resume.h"
#include "core/session/socket_hello.h"
#include "core/session/where.h"
#include "net/nic.h"
#include "net/socket.h"
#include "net/tls.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define UNAUTHENTICATED_LIMIT 256
#define PENDING_TIME (20 * GW_SECOND)
/* At the limit, a connection that has been silent for this long is closed for a new one. */
#define PENDING_GRACE GW_SECOND
/* Those that have shown the key, or are this user, only wait for a busy CPU, and get their time. */
#define AUTHENTICATED_LIMIT GW_MAX_PEERS
#define HANDSHAKE_TIME (60 * GW_SECOND)
/* A port has a socket, and one more for each NIC that shares a subnet with another. */
#define SOCKETS_A_PORT (1 + GW_MAX_NICS)
#define PORT_SOCKETS (GW_PORT_KINDS * SOCKETS_A_PORT)
#define MOST_SOCKETS (PORT_SOCKETS + 4)
/* Few, so that lanes that have to be refused never hold the spare descriptors. */
#define ACCEPTED_A_TURN 4
#define ACCEPT_PAUSE (20 * GW_MS)

struct listening_socket {
    int fd; /* set before it is watched, like the acceptor */
    const struct gw_acceptor *acceptor;
    struct gw_watch watch;
    bool on_every_nic;
    bool expects_none; /* from other hosts, which should come to the chosen NIC's own socket */
    bool backlog;
};

struct gw_listener {
    gw_node *node;
    struct gw_own_address addresses[GW_PORT_KINDS]; /* empty until opened, under the lock */
    struct listening_socket sockets[MOST_SOCKETS];  /* those ports first */
    /* The control thread's own; oldest first. */
    struct gw_dlist authenticated;
    int spare_fd; /* or -1; given up to accept a peer that can then be told why it is refused */
};

struct pending {
    struct gw_listener *listener;
    struct gw_dlist_node link;
    struct gw_watch watch;
    int fd;
    const struct listening_socket *socket;
    union gw_endpoint from;
    int64_t arrived;
    struct gw_session *session;
    uint8_t hello[GW_SOCKET_HELLO_SIZE];
    size_t hello_size;
};

static void release(struct pending *pending)
{
    gw_session_close(pending->session);
    if (pending->fd >= 0)
        gw_socket_close(pending->fd);
    gw_dlist_remove(&pending->link);
    free(pending);
}

static void unwatch(struct pending *pending)
{
    gw_loop_unwatch(&pending->listener->node->control, pending->fd, &pending->watch);
}

static void become_peer(struct pending *pending)
{
    gw_node *node = pending->listener->node;
    struct gw_host_port from;
    char address[GW_ADDRESS_SIZE];
    gw_peer *peer;

    gw_endpoint_describe(&pending->from, &from);
    gw_address_format(&from, address);
    gw_lock(node);
    int status = gw_control_open(node, address, gw_now() + HANDSHAKE_TIME, &peer);
    gw_unlock(node);
    if (status) {
        gw_handshake_refuse(pending->session);
        return;
    }
    peer->fd = pending->fd;
    peer->session = pending->session;
    peer->readable = true;
    peer->awaited = GW_HELLO;
    /* What comes from this host may come through a proxy, which other links would go round. */
    bool from_elsewhere = !gw_is_own_address(from.host);
    peer->on_every_nic = pending->socket->on_every_nic && from_elsewhere;
    if (pending->socket->expects_none && from_elsewhere)
        gw_log(GW_LOG_WARN,
               "%s came in by another NIC than the chosen interface, since both answer ARP for its "
               "address: set net.ipv4.conf.all.arp_ignore=1",
               address);
    pending->fd = -1;
    pending->session = NULL;
    gw_socket_limit_retries(peer->fd);
    status = gw_loop_watch(&node->control, peer->fd, &peer->watch);
    if (status)
        gw_peer_fail(peer, status);
}

static bool is_on_a_port(const struct pending *pending)
{
    return (int)(pending->socket - pending->listener->sockets) < PORT_SOCKETS;
}

static int adopt(const struct pending *pending, gw_peer *peer, struct gw_socket_id id)
{
    const struct gw_acceptor *acceptor = pending->socket->acceptor;

    if (id.index == GW_CONTROL_SOCKET && is_on_a_port(pending))
        return gw_resume_adopt(peer, id, pending->fd);
    if (!acceptor || !peer->transport_state[acceptor->transport] ||
        peer->absent[acceptor->transport][0])
        return -EPROTO;
    return acceptor->adopt(peer, id, pending->fd);
}

static void give_to_owner(struct pending *pending)
{
    struct gw_socket_hello hello;

    gw_read_socket_hello(pending->hello, &hello);
    gw_peer *peer = gw_socket_owner(pending->listener->node, &hello);
    int status = peer ? adopt(pending, peer, hello.id) : -EPROTO;
    if (status == -EPROTO)
        return;
    pending->fd = -1;
    if (status)
        gw_peer_fail(peer, status);
    gw_peer_wake(peer);
}

/* Gives 0 once the TLS handshake is done, or a whole socket hello is in. */
static int read_greeting(struct pending *pending)
{
    if (is_on_a_port(pending) && !pending->session && pending->hello_size == 0) {
        uint8_t first;
        ssize_t count = recv(pending->fd, &first, 1, MSG_PEEK);
        if (count <= 0)
            return count < 0 && errno == EAGAIN ? -EAGAIN : -ECONNRESET;
        if (first == GW_TLS_FIRST_BYTE &&
            gw_session_open(pending->listener->node->tls, pending->fd, false, &pending->session))
            return -ENOMEM;
    }
    if (pending->session)
        return gw_session_handshake(pending->session);

    while (pending->hello_size < sizeof pending->hello) {
        ssize_t count = recv(pending->fd, pending->hello + pending->hello_size,
                             sizeof pending->hello - pending->hello_size, 0);
        if (count <= 0)
            return count < 0 && errno == EAGAIN ? -EAGAIN : -ECONNRESET;
        pending->hello_size += (size_t)count;
        if (!gw_may_be_socket_hello(pending->hello, pending->hello_size))
            return -EPROTO;
    }
    return 0;
}

static bool checks_other_end(const struct listening_socket *socket)
{
    return socket->acceptor && socket->acceptor->admit;
}

static void promote_if_known(struct pending *pending)
{
    struct gw_dlist *authenticated = &pending->listener->authenticated;
    bool known = checks_other_end(pending->socket) ||
                 (pending->session && gw_session_has_shown_key(pending->session));

    if (known && pending->link.list != authenticated &&
        authenticated->count < AUTHENTICATED_LIMIT) {
        gw_dlist_remove(&pending->link);
        gw_dlist_append(authenticated, &pending->link);
    }
}

/* False if it has still to finish speaking. Otherwise it is gone. */
static bool settle(struct pending *pending)
{
    int status = read_greeting(pending);
    if (status == -EAGAIN) {
        promote_if_known(pending);
        return false;
    }
    unwatch(pending);
    if (status == 0 && pending->session)
        become_peer(pending);
    else if (status == 0)
        give_to_owner(pending);
    release(pending);
    return true;
}

static void pending_ready(struct gw_watch *watch, uint32_t events)
{
    (void)events;
    settle(GW_CONTAINER_OF(watch, struct pending, watch));
}

static void keep_a_spare(struct gw_listener *listener)
{
    if (listener->spare_fd < 0)
        listener->spare_fd = fcntl(listener->node->events.fd, F_DUPFD_CLOEXEC, 0);
}

static int accept_socket(struct gw_listener *listener, struct pending *pending)
{
    int fd = pending->socket->fd;

    keep_a_spare(listener);
    int status = gw_socket_accept(fd, &pending->fd, &pending->from);
    if (status != -EMFILE || listener->spare_fd < 0)
        return status;
    close(listener->spare_fd);
    listener->spare_fd = -1;
    status = gw_socket_accept(fd, &pending->fd, &pending->from);
    if (status)
        keep_a_spare(listener);
    return status;
}

static int accept_one(struct gw_listener *listener, const struct listening_socket *socket)
{
    struct pending *pending = malloc(sizeof *pending);
    if (!pending)
        return -ENOMEM;
    *pending = (struct pending){.listener = listener,
                                .watch.ready = pending_ready,
                                .fd = -1,
                                .socket = socket,
                                .arrived = gw_now()};
    gw_dlist_append(&listener->node->unauthenticated, &pending->link);

    int status = accept_socket(listener, pending);
    if (status == 0 && checks_other_end(socket) && socket->acceptor->admit(pending->fd)) {
        release(pending);
        return 0;
    }
    if (status == 0)
        status = gw_loop_watch(&listener->node->control, pending->fd, &pending->watch);
    if (status)
        release(pending);
    return status;
}

static bool dismiss_oldest(struct gw_dlist *waiting, int64_t age)
{
    struct pending *oldest = GW_FIRST(waiting, struct pending, link);

    if (!oldest || gw_now() - oldest->arrived < age)
        return false;
    gw_dlist_pop(waiting);
    /* It may have spoken long ago, and this thread been too busy to hear it. */
    if (settle(oldest) || (oldest->link.list && oldest->link.list != waiting))
        return true;
    unwatch(oldest);
    release(oldest);
    return true;
}

static int64_t clear_backlog(struct gw_listener *listener, struct listening_socket *socket)
{
    for (int turn = 0; socket->backlog; turn++) {
        if (turn == ACCEPTED_A_TURN)
            return 0;
        int status = listener->node->unauthenticated.count < UNAUTHENTICATED_LIMIT
                         ? accept_one(listener, socket)
                         : -EMFILE;
        if (status == -EAGAIN || status == -EINVAL /* shut down */)
            socket->backlog = false;
        else if (status && !dismiss_oldest(&listener->node->unauthenticated, PENDING_GRACE))
            return ACCEPT_PAUSE;
    }
    return GW_NEVER;
}

int64_t gw_listener_poll(struct gw_listener *listener)
{
    int64_t sleep = GW_NEVER;

    for (int i = 0; i < MOST_SOCKETS; i++) {
        int64_t pause = clear_backlog(listener, &listener->sockets[i]);
        sleep = GW_MIN(sleep, pause);
    }
    while (dismiss_oldest(&listener->node->unauthenticated, PENDING_TIME) ||
           dismiss_oldest(&listener->authenticated, PENDING_TIME))
        continue;
    return listener->node->unauthenticated.first || listener->authenticated.first
               ? GW_MIN(sleep, GW_SECOND)
               : sleep;
}

static void listening_socket_ready(struct gw_watch *watch, uint32_t events)
{
    (void)events;
    GW_CONTAINER_OF(watch, struct listening_socket, watch)->backlog = true;
}

int gw_listener_open(gw_node *node)
{
    node->listener = calloc(1, sizeof *node->listener);
    if (!node->listener)
        return gw_fail_memory();
    node->listener->node = node;
    node->listener->spare_fd = -1;
    keep_a_spare(node->listener);
    for (int i = 0; i < MOST_SOCKETS; i++)
        node->listener->sockets[i] =
            (struct listening_socket){.fd = -1, .watch.ready = listening_socket_ready};
    return 0;
}

void gw_listener_close(struct gw_listener *listener)
{
    if (!listener)
        return;
    GW_EACH (struct pending, pending, &listener->node->unauthenticated, link) {
        release(pending);
    }
    GW_EACH (struct pending, pending, &listener->authenticated, link) {
        release(pending);
    }
    for (int i = 0; i < MOST_SOCKETS; i++)
        if (listener->sockets[i].fd >= 0)
            gw_socket_close(listener->sockets[i].fd);
    if (listener->spare_fd >= 0)
        close(listener->spare_fd);
    free(listener);
}

/* Takes the descriptor over. */
static int start_socket(gw_node *node, struct listening_socket *socket, int fd)
{
    socket->fd = fd;
    int status = gw_loop_watch(&node->control, fd, &socket->watch);
    if (status) {
        gw_fd_close(fd);
        socket->fd = -1;
    }
    return status;
}

void gw_listener_share_port(gw_node *node, const struct gw_acceptor *acceptor)
{
    for (int i = 0; i < PORT_SOCKETS; i++)
        node->listener->sockets[i].acceptor = acceptor;
}

int gw_listener_add(gw_node *node, int fd, const struct gw_acceptor *acceptor)
{
    for (int i = PORT_SOCKETS; i < MOST_SOCKETS; i++) {
        struct listening_socket *socket = &node->listener->sockets[i];
        if (socket->fd < 0) {
            socket->acceptor = acceptor;
            return start_socket(node, socket, fd);
        }
    }
    gw_fd_close(fd);
    return gw_fail(-EMFILE, "the node has its limit of listening sockets");
}

static int open_socket(gw_node *node, const struct gw_host_port *wanted, int *fd,
                       union gw_endpoint *bound)
{
    struct gw_endpoints found;

    int status = gw_where_to_listen(node, wanted, &found);
    if (status)
        return status;
    if (found.count == 0)
        return gw_socket_listen(NULL, wanted->port, fd, bound);
    /* A name may stand for addresses of a family that this machine has turned off. */
    int i = 0;
    do
        status = gw_socket_listen(&found.at[i], wanted->port, fd, bound);
    while ((status == -EAFNOSUPPORT || status == -EADDRNOTAVAIL) && ++i < found.count);
    return status;
}

const struct gw_own_address *gw_listener_address(const gw_node *node)
{
    for (int kind = 0; kind < GW_PORT_KINDS; kind++)
        if (node->listener->addresses[kind].text[0])
            return &node->listener->addresses[kind];
    return NULL;
}

static struct listening_socket *sockets_of(const gw_node *node, enum gw_port_kind kind)
{
    return &node->listener->sockets[(size_t)kind * SOCKETS_A_PORT];
}

/* Gives their count. Without them, the routes would have all of those NICs answer by the first. */
static int listen_on_nics(int port_fd, const union gw_endpoint *bound, int fds[GW_MAX_NICS])
{
    struct gw_nic nics[GW_MAX_NICS];
    int sharing = gw_endpoint_is_loopback(bound) ? 0 : gw_nics_sharing_a_subnet(nics);
    int count = 0;

    for (int i = 0; i < sharing; i++)
        if (gw_endpoint_is_any(bound) || gw_same_host_address(bound, &nics[i].address))
            count += gw_socket_listen_on_nic(port_fd, &nics[i], &fds[count]) == 0;
    return count;
}

static int start_locked(gw_node *node, enum gw_port_kind kind, const int *fds, int count,
                        const struct gw_own_address *own)
{
    GW_EACH_TRANSPORT (ops, node->transports) {
        if (ops->listen && !gw_listener_address(node))
            ops->listen(node);
    }
    int status = start_socket(node, sockets_of(node, kind), fds[0]);
    for (int i = 1; i < count; i++) {
        if (status)
            gw_fd_close(fds[i]);
        else
            start_socket(node, sockets_of(node, kind) + i, fds[i]);
    }
    if (status == 0)
        node->listener->addresses[kind] = *own;
    return status;
}

/* The port that it is bound to, which need not be the one that it advertises. */
static int implied_port(const gw_node *node)
{
    const union gw_endpoint bound = gw_socket_address(sockets_of(node, GW_PORT_IMPLIED)->fd);

    return gw_endpoint_port(&bound);
}

/* The descriptors stay, since the control thread may be using them. */
static void free_implied_port(const gw_node *node)
{
    for (int i = 0; i < SOCKETS_A_PORT; i++)
        shutdown(sockets_of(node, GW_PORT_IMPLIED)[i].fd, SHUT_RDWR);
}

/* An address changes only under both mutexes, since a name may take long to resolve. */
int gw_listener_start(gw_node *node, enum gw_port_kind kind, struct gw_host_port address)
{
    struct gw_listener *listener = node->listener;
    char text[GW_ADDRESS_SIZE];
    union gw_endpoint bound;
    struct gw_own_address own;
    int fds[SOCKETS_A_PORT];
    int status;

    gw_address_format(&address, text);
    pthread_mutex_lock(&node->setup);
    const bool moves = kind == GW_PORT_ASKED_FOR && !listener->addresses[kind].text[0] &&
                       listener->addresses[GW_PORT_IMPLIED].text[0];
    if (moves && implied_port(node) == address.port)
        free_implied_port(node);
    if (listener->addresses[kind].text[0]) {
        status =
            gw_fail(-EALREADY, "the node listens on %s already; listen once, and before a join",
                    listener->addresses[kind].text);
    } else if ((status = open_socket(node, &address, fds, &bound))) {
        gw_error_set("cannot listen on %s: %s", text, gw_error());
    } else {
        gw_where_to_be_found(node, &bound, &own);
        int count = 1 + listen_on_nics(fds[0], &bound, fds + 1);
        for (int i = 0; i < count; i++)
            sockets_of(node, kind)[i].on_every_nic = gw_endpoint_is_any(&bound);
        sockets_of(node, kind)->expects_none = node->interface.count && count == 2;
        gw_lock(node);
        status = start_locked(node, kind, fds, count, &own);
        gw_unlock(node);
    }
    if (moves && status == 0)
        free_implied_port(node);
    pthread_mutex_unlock(&node->setup);
    return status;
}
