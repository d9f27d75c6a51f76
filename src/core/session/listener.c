/* SPDX-License-Identifier: Apache-2.0 */
#include "core/session/listener.h"

#include "base/clock.h"
#include "base/descriptors.h"
#include "base/numbers.h"
#include "core/node/peer.h"
#include "core/node/wire.h"
#include "core/session/handshake.h"
#include "net/socket.h"
#include "transports/ipc/unix.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define UNAUTHENTICATED_LIMIT 256
#define PENDING_TIME (20 * GW_SECOND)
/* At the limit, a connection that has been silent for this long is closed for a new one. */
#define PENDING_GRACE GW_SECOND
/* Those that have shown the key, or are this user, only wait for a busy CPU, and get their time. */
#define AUTHENTICATED_LIMIT GW_MAX_PEERS
#define HANDSHAKE_TIME (60 * GW_SECOND)
#define ACCEPT_PAUSE (20 * GW_MS)

struct listening_socket {
    int fd; /* or -1; set before it is watched */
    struct gw_watch watch;
    bool backlog;
};

struct gw_listener {
    gw_node *node;
    char address[GW_ADDRESS_SIZE]; /* empty until gw_listen, under the lock */
    struct listening_socket sockets[GW_SOCKET_KINDS];
    /* The control thread's own; oldest first. */
    struct gw_dlist unauthenticated;
    struct gw_dlist authenticated;
    int spare_fd; /* or -1; given up to accept a peer that can then be told why it is refused */
};

struct pending {
    struct gw_listener *listener;
    struct gw_dlist_node link;
    struct gw_watch watch;
    int fd;
    enum gw_socket_kind kind;
    union gw_endpoint from;
    int64_t arrived;
    struct gw_session *session;
    uint8_t hello[GW_LANE_HELLO_SIZE];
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
    int status = gw_peer_create(node, address, gw_now() + HANDSHAKE_TIME, &peer);
    gw_unlock(node);
    if (status) {
        gw_handshake_refuse(pending->session);
        return;
    }
    peer->fd = pending->fd;
    peer->session = pending->session;
    peer->readable = true;
    peer->awaited = GW_HELLO;
    pending->fd = -1;
    pending->session = NULL;
    gw_socket_limit_retries(peer->fd);
    status = gw_loop_watch(&node->control, peer->fd, &peer->watch);
    if (status)
        gw_peer_fail(peer, status);
}

static void become_lane(struct pending *pending)
{
    struct gw_lane_hello hello;
    gw_read_lane_hello(pending->hello, &hello);
    if (gw_handshake_adopt_lane(pending->listener->node, &hello, pending->kind, pending->fd))
        pending->fd = -1;
}

/* Gives 0 once the TLS handshake is done, or a whole lane hello is in. */
static int hear_out(struct pending *pending)
{
    if (pending->kind == GW_SOCKET_TCP && !pending->session && pending->hello_size == 0) {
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
        if (!gw_may_be_lane_hello(pending->hello, pending->hello_size))
            return -EPROTO;
    }
    return 0;
}

static void promote_if_known(struct pending *pending)
{
    struct gw_dlist *authenticated = &pending->listener->authenticated;
    bool known = pending->kind != GW_SOCKET_TCP ||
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
    int status = hear_out(pending);
    if (status == -EAGAIN) {
        promote_if_known(pending);
        return false;
    }
    unwatch(pending);
    if (status == 0 && pending->session)
        become_peer(pending);
    else if (status == 0)
        become_lane(pending);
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
        listener->spare_fd = fcntl(listener->node->event_fd, F_DUPFD_CLOEXEC, 0);
}

static int accept_socket(struct gw_listener *listener, struct pending *pending)
{
    int fd = listener->sockets[pending->kind].fd;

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

static int accept_one(struct gw_listener *listener, enum gw_socket_kind kind)
{
    struct pending *pending = malloc(sizeof *pending);
    if (!pending)
        return -ENOMEM;
    *pending = (struct pending){.listener = listener,
                                .watch.ready = pending_ready,
                                .fd = -1,
                                .kind = kind,
                                .arrived = gw_now()};
    gw_dlist_append(&listener->unauthenticated, &pending->link);

    int status = accept_socket(listener, pending);
    if (status == 0 && kind != GW_SOCKET_TCP && gw_unix_admit(pending->fd)) {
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

static int64_t clear_backlog(struct gw_listener *listener, enum gw_socket_kind kind)
{
    for (int turn = 0; listener->sockets[kind].backlog; turn++) {
        if (turn == UNAUTHENTICATED_LIMIT)
            return 0;
        int status = listener->unauthenticated.count < UNAUTHENTICATED_LIMIT
                         ? accept_one(listener, kind)
                         : -EMFILE;
        if (status == -EAGAIN)
            listener->sockets[kind].backlog = false;
        else if (status && !dismiss_oldest(&listener->unauthenticated, PENDING_GRACE))
            return ACCEPT_PAUSE;
    }
    return GW_NEVER;
}

int64_t gw_listener_poll(struct gw_listener *listener)
{
    int64_t sleep = GW_NEVER;

    for (int kind = 0; kind < GW_SOCKET_KINDS; kind++) {
        int64_t pause = clear_backlog(listener, kind);
        sleep = GW_MIN(sleep, pause);
    }
    while (dismiss_oldest(&listener->unauthenticated, PENDING_TIME) ||
           dismiss_oldest(&listener->authenticated, PENDING_TIME))
        continue;
    return listener->unauthenticated.first || listener->authenticated.first
               ? GW_MIN(sleep, GW_SECOND)
               : sleep;
}

int gw_listener_unauthenticated(const struct gw_listener *listener)
{
    return (int)listener->unauthenticated.count;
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
    for (int kind = 0; kind < GW_SOCKET_KINDS; kind++)
        node->listener->sockets[kind] =
            (struct listening_socket){.fd = -1, .watch.ready = listening_socket_ready};
    return 0;
}

void gw_listener_close(struct gw_listener *listener)
{
    if (!listener)
        return;
    GW_EACH (struct pending, pending, &listener->unauthenticated, link) {
        release(pending);
    }
    GW_EACH (struct pending, pending, &listener->authenticated, link) {
        release(pending);
    }
    for (int kind = 0; kind < GW_SOCKET_KINDS; kind++)
        if (listener->sockets[kind].fd >= 0)
            gw_socket_close(listener->sockets[kind].fd);
    if (listener->spare_fd >= 0)
        close(listener->spare_fd);
    free(listener);
}

static int watch_listening_socket(gw_node *node, enum gw_socket_kind kind, int fd)
{
    struct listening_socket *opened = &node->listener->sockets[kind];

    opened->fd = fd;
    int status = gw_loop_watch(&node->control, fd, &opened->watch);
    if (status) {
        gw_fd_close(fd);
        opened->fd = -1;
    }
    return status;
}

/* Where this fails, as in some sandboxes, the peer's probe does too and says so. */
static void listen_on_unix_sockets(gw_node *node)
{
    int fd;

    if (node->local && gw_unix_listen(node->id, GW_UNIX_LANE, &fd) == 0 &&
        watch_listening_socket(node, GW_SOCKET_UNIX_LANE, fd) == 0 &&
        gw_unix_listen(node->id, GW_UNIX_IPC, &fd) == 0)
        watch_listening_socket(node, GW_SOCKET_IPC, fd);
}

static int open_socket(gw_node *node, const struct gw_host_port *wanted, int *fd,
                       union gw_endpoint *bound)
{
    struct gw_endpoints found = node->interface;

    int status = wanted->host[0] ? gw_address_resolve(wanted, false, &found) : 0;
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

static void choose_address(const gw_node *node, const union gw_endpoint *bound, char *text)
{
    struct gw_host_port address;

    gw_endpoint_describe(bound, &address);
    if (node->advertised.host[0])
        snprintf(address.host, sizeof address.host, "%s", node->advertised.host);
    else if (strcmp(address.host, "::") == 0 || strcmp(address.host, "0.0.0.0") == 0)
        gethostname(address.host, sizeof address.host - 1);
    if (node->advertised.port > 0)
        address.port = node->advertised.port;
    gw_address_format(&address, text);
}

static int refuse_second(gw_node *node)
{
    return gw_fail(-EALREADY, "the node listens on %s already", node->listener->address);
}

int gw_listen(gw_node *node, const char *address)
{
    struct gw_host_port wanted;
    union gw_endpoint bound;
    int fd;

    if (!node)
        return gw_fail_null("node");
    if (gw_address(node))
        return refuse_second(node);
    int status = gw_address_parse(address ? address : "", &wanted);
    if (status)
        return status;
    if (wanted.port < 0)
        wanted.port = GW_DEFAULT_PORT;
    status = open_socket(node, &wanted, &fd, &bound);
    if (status) {
        char text[GW_ADDRESS_SIZE];
        gw_address_format(&wanted, text);
        return gw_fail(status, "cannot listen on %s: %s", text, gw_error());
    }

    gw_lock(node);
    if (node->listener->address[0]) {
        status = refuse_second(node);
        gw_fd_close(fd);
    } else if ((status = watch_listening_socket(node, GW_SOCKET_TCP, fd)) == 0) {
        listen_on_unix_sockets(node);
        choose_address(node, &bound, node->listener->address);
    }
    gw_unlock(node);
    return status;
}

const char *gw_address(gw_node *node)
{
    if (!node)
        return NULL;
    gw_lock(node);
    const char *address = node->listener->address[0] ? node->listener->address : NULL;
    gw_unlock(node);
    return address;
}
