/* SPDX-License-Identifier: Apache-2.0 */
#include "engine/listener.h"

#include "base/clock.h"
#include "base/descriptors.h"
#include "base/numbers.h"
#include "engine/handshake.h"
#include "engine/peer.h"
#include "engine/wire.h"
#include "transport/local/unix.h"
#include "transport/tcp/socket.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define STRANGER_LIMIT 256
#define STRANGER_TIME (20 * GW_SECOND)
/* At the limit, one that has been silent for this long makes way for a newcomer. */
#define STRANGER_GRACE GW_SECOND
/* Those that have shown the key, or are this user, only wait for a busy CPU, and get their time. */
#define GUEST_LIMIT GW_MAX_PEERS
#define HANDSHAKE_TIME (60 * GW_SECOND)
#define ACCEPT_PAUSE (20 * GW_MS)

struct door {
    int fd; /* or -1; set before it is watched */
    struct gw_watch watch;
    bool backlog;
};

struct gw_listener {
    gw_node *node;
    char address[GW_ADDRESS_SIZE]; /* empty until gw_listen, under the lock */
    struct door doors[GW_DOORS];
    /* The control thread's own; oldest first. */
    struct gw_chain strangers;
    struct gw_chain guests;
    int spare_fd; /* or -1; given up to accept a peer that can then be told why it is refused */
};

struct stranger {
    struct gw_listener *listener;
    struct gw_link link;
    struct gw_watch watch;
    int fd;
    enum gw_door door;
    union gw_endpoint from;
    int64_t arrived;
    struct gw_session *session;
    uint8_t hello[GW_LANE_HELLO_SIZE];
    size_t hello_size;
};

static void release(struct stranger *stranger)
{
    gw_session_close(stranger->session);
    if (stranger->fd >= 0)
        gw_socket_close(stranger->fd);
    gw_unlink(&stranger->link);
    free(stranger);
}

static void unwatch(struct stranger *stranger)
{
    gw_loop_unwatch(&stranger->listener->node->control, stranger->fd, &stranger->watch);
}

static void become_peer(struct stranger *stranger)
{
    gw_node *node = stranger->listener->node;
    struct gw_host_port from;
    char address[GW_ADDRESS_SIZE];
    gw_peer *peer;

    gw_endpoint_describe(&stranger->from, &from);
    gw_address_format(&from, address);
    gw_lock(node);
    int status = gw_peer_create(node, address, gw_now() + HANDSHAKE_TIME, &peer);
    gw_unlock(node);
    if (status) {
        gw_handshake_refuse(stranger->session);
        return;
    }
    peer->fd = stranger->fd;
    peer->session = stranger->session;
    peer->readable = true;
    peer->awaited = GW_HELLO;
    stranger->fd = -1;
    stranger->session = NULL;
    gw_socket_limit_retries(peer->fd);
    status = gw_loop_watch(&node->control, peer->fd, &peer->watch);
    if (status)
        gw_peer_fail(peer, status);
}

static void become_lane(struct stranger *stranger)
{
    struct gw_lane_hello hello;
    gw_read_lane_hello(stranger->hello, &hello);
    if (gw_handshake_adopt_lane(stranger->listener->node, &hello, stranger->door, stranger->fd))
        stranger->fd = -1;
}

/* Gives 0 once the TLS handshake is done, or a whole lane hello is in. */
static int hear_out(struct stranger *stranger)
{
    if (stranger->door == GW_DOOR_TCP && !stranger->session && stranger->hello_size == 0) {
        uint8_t first;
        ssize_t count = recv(stranger->fd, &first, 1, MSG_PEEK);
        if (count <= 0)
            return count < 0 && errno == EAGAIN ? -EAGAIN : -ECONNRESET;
        if (first == GW_TLS_FIRST_BYTE &&
            gw_session_open(stranger->listener->node->tls, stranger->fd, false, &stranger->session))
            return -ENOMEM;
    }
    if (stranger->session)
        return gw_session_handshake(stranger->session);

    while (stranger->hello_size < sizeof stranger->hello) {
        ssize_t count = recv(stranger->fd, stranger->hello + stranger->hello_size,
                             sizeof stranger->hello - stranger->hello_size, 0);
        if (count <= 0)
            return count < 0 && errno == EAGAIN ? -EAGAIN : -ECONNRESET;
        stranger->hello_size += (size_t)count;
        if (!gw_may_be_lane_hello(stranger->hello, stranger->hello_size))
            return -EPROTO;
    }
    return 0;
}

static void promote_if_known(struct stranger *stranger)
{
    struct gw_chain *guests = &stranger->listener->guests;
    bool known = stranger->door != GW_DOOR_TCP ||
                 (stranger->session && gw_session_has_shown_key(stranger->session));

    if (known && stranger->link.chain != guests && guests->count < GUEST_LIMIT) {
        gw_unlink(&stranger->link);
        gw_chain_append(guests, &stranger->link);
    }
}

/* False if it has still to finish speaking. Otherwise it is gone. */
static bool settle(struct stranger *stranger)
{
    int status = hear_out(stranger);
    if (status == -EAGAIN) {
        promote_if_known(stranger);
        return false;
    }
    unwatch(stranger);
    if (status == 0 && stranger->session)
        become_peer(stranger);
    else if (status == 0)
        become_lane(stranger);
    release(stranger);
    return true;
}

static void stranger_ready(struct gw_watch *watch, uint32_t events)
{
    (void)events;
    settle(GW_OWNER(watch, struct stranger, watch));
}

static void keep_a_spare(struct gw_listener *listener)
{
    if (listener->spare_fd < 0)
        listener->spare_fd = fcntl(listener->node->event_fd, F_DUPFD_CLOEXEC, 0);
}

static int accept_socket(struct gw_listener *listener, struct stranger *stranger)
{
    int fd = listener->doors[stranger->door].fd;

    keep_a_spare(listener);
    int status = gw_socket_accept(fd, &stranger->fd, &stranger->from);
    if (status != -EMFILE || listener->spare_fd < 0)
        return status;
    close(listener->spare_fd);
    listener->spare_fd = -1;
    status = gw_socket_accept(fd, &stranger->fd, &stranger->from);
    if (status)
        keep_a_spare(listener);
    return status;
}

static int accept_one(struct gw_listener *listener, enum gw_door door)
{
    struct stranger *stranger = malloc(sizeof *stranger);
    if (!stranger)
        return -ENOMEM;
    *stranger = (struct stranger){.listener = listener,
                                  .watch.ready = stranger_ready,
                                  .fd = -1,
                                  .door = door,
                                  .arrived = gw_now()};
    gw_chain_append(&listener->strangers, &stranger->link);

    int status = accept_socket(listener, stranger);
    if (status == 0 && door != GW_DOOR_TCP && gw_unix_admit(stranger->fd)) {
        release(stranger);
        return 0;
    }
    if (status == 0)
        status = gw_loop_watch(&listener->node->control, stranger->fd, &stranger->watch);
    if (status)
        release(stranger);
    return status;
}

static bool dismiss_oldest(struct gw_chain *waiting, int64_t age)
{
    struct stranger *oldest = GW_FIRST(waiting, struct stranger, link);

    if (!oldest || gw_now() - oldest->arrived < age)
        return false;
    gw_chain_pop(waiting);
    /* It may have spoken long ago, and this thread been too busy to hear it. */
    if (settle(oldest) || (oldest->link.chain && oldest->link.chain != waiting))
        return true;
    unwatch(oldest);
    release(oldest);
    return true;
}

static int64_t clear_backlog(struct gw_listener *listener, enum gw_door door)
{
    for (int turn = 0; listener->doors[door].backlog; turn++) {
        if (turn == STRANGER_LIMIT)
            return 0;
        int status =
            listener->strangers.count < STRANGER_LIMIT ? accept_one(listener, door) : -EMFILE;
        if (status == -EAGAIN)
            listener->doors[door].backlog = false;
        else if (status && !dismiss_oldest(&listener->strangers, STRANGER_GRACE))
            return ACCEPT_PAUSE;
    }
    return GW_NEVER;
}

int64_t gw_listener_poll(struct gw_listener *listener)
{
    int64_t sleep = GW_NEVER;

    for (int door = 0; door < GW_DOORS; door++) {
        int64_t pause = clear_backlog(listener, door);
        sleep = GW_MIN(sleep, pause);
    }
    while (dismiss_oldest(&listener->strangers, STRANGER_TIME) ||
           dismiss_oldest(&listener->guests, STRANGER_TIME))
        continue;
    return listener->strangers.first || listener->guests.first ? GW_MIN(sleep, GW_SECOND) : sleep;
}

int gw_listener_strangers(const struct gw_listener *listener)
{
    return (int)listener->strangers.count;
}

static void door_ready(struct gw_watch *watch, uint32_t events)
{
    (void)events;
    GW_OWNER(watch, struct door, watch)->backlog = true;
}

int gw_listener_open(gw_node *node)
{
    node->listener = calloc(1, sizeof *node->listener);
    if (!node->listener)
        return gw_fail_memory();
    node->listener->node = node;
    node->listener->spare_fd = -1;
    keep_a_spare(node->listener);
    for (int door = 0; door < GW_DOORS; door++)
        node->listener->doors[door] = (struct door){.fd = -1, .watch.ready = door_ready};
    return 0;
}

void gw_listener_close(struct gw_listener *listener)
{
    if (!listener)
        return;
    GW_EACH (struct stranger, stranger, &listener->strangers, link) {
        release(stranger);
    }
    GW_EACH (struct stranger, guest, &listener->guests, link) {
        release(guest);
    }
    for (int door = 0; door < GW_DOORS; door++)
        if (listener->doors[door].fd >= 0)
            gw_socket_close(listener->doors[door].fd);
    if (listener->spare_fd >= 0)
        close(listener->spare_fd);
    free(listener);
}

static int open_door(gw_node *node, enum gw_door door, int fd)
{
    struct door *opened = &node->listener->doors[door];

    opened->fd = fd;
    int status = gw_loop_watch(&node->control, fd, &opened->watch);
    if (status) {
        gw_fd_close(fd);
        opened->fd = -1;
    }
    return status;
}

/* Where this fails, as in some sandboxes, the peer's probe does too and says so. */
static void open_unix_doors(gw_node *node)
{
    int fd;

    if (node->local && gw_unix_listen(node->id, GW_UNIX_LANE, &fd) == 0 &&
        open_door(node, GW_DOOR_LANE, fd) == 0 && gw_unix_listen(node->id, GW_UNIX_LINK, &fd) == 0)
        open_door(node, GW_DOOR_LINK, fd);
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
    } else if ((status = open_door(node, GW_DOOR_TCP, fd)) == 0) {
        open_unix_doors(node);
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
