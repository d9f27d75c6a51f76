/* SPDX-License-Identifier: Apache-2.0 */
#include "core/session/dial.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/resolver.h"
#include "base/sized.h"
#include "core/node/peer.h"
#include "core/session/handshake.h"
#include "net/socket.h"

#include <stdlib.h>

#define RETRY_PAUSE (50 * GW_MS)
/* How long a silent address may keep the next one of the same host waiting. */
#define ATTEMPT_TIME (3 * GW_SECOND)

struct gw_dial {
    gw_peer *peer;
    struct gw_host_port address;
    bool retry;
    int64_t deadline;
    struct gw_resolver *resolver;
    struct gw_endpoints endpoints;
    int current;
    int64_t next_step;
    struct gw_timer timer;
    struct gw_session *session; /* until its handshake is done */
};

const union gw_endpoint *gw_dial_endpoint(const gw_peer *peer)
{
    return &peer->dial->endpoints.at[peer->dial->current];
}

int64_t gw_dial_deadline(const gw_peer *peer)
{
    return peer->dial->deadline;
}

static void timer_fired(struct gw_timer *timer)
{
    gw_peer *peer = GW_CONTAINER_OF(timer, struct gw_dial, timer)->peer;
    gw_loop_post(&peer->node->control, &peer->progress);
}

static void step_again_at(struct gw_dial *dial, int64_t when)
{
    gw_node *node = dial->peer->node;

    dial->next_step = when;
    gw_lock(node);
    gw_timer_set(&node->timers, &dial->timer, when);
    gw_unlock(node);
}

void gw_dial_free(gw_peer *peer)
{
    struct gw_dial *dial = peer->dial;

    if (!dial)
        return;
    step_again_at(dial, GW_NEVER);
    if (dial->resolver)
        gw_resolver_free(dial->resolver);
    gw_session_close(dial->session);
    free(dial);
    peer->dial = NULL;
}

static int resolve(struct gw_dial *dial)
{
    gw_peer *peer = dial->peer;

    if (dial->resolver)
        return gw_resolver_result(dial->resolver, &dial->endpoints);
    if (gw_address_resolve(&dial->address, true, &dial->endpoints) == 0)
        return 0;
    int status =
        gw_resolver_start(&dial->address, &peer->node->control, &peer->progress, &dial->resolver);
    return status ? status : -EINPROGRESS;
}

static int try_endpoint(struct gw_dial *dial)
{
    gw_peer *peer = dial->peer;
    gw_node *node = peer->node;
    int64_t now = gw_now();

    if (peer->fd < 0) {
        int status = gw_socket_connect(gw_dial_endpoint(peer), &node->interface, &peer->fd);
        if (status || (status = gw_loop_watch(&node->control, peer->fd, &peer->watch)))
            return status;
        int64_t left = dial->endpoints.count - dial->current;
        int64_t share = GW_MIN(ATTEMPT_TIME, (dial->deadline - now) / left);
        step_again_at(dial, left > 1 ? now + share : GW_NEVER);
    }
    int status = gw_socket_connected(peer->fd);
    if (status == -EINPROGRESS && now >= dial->next_step)
        return gw_fail(-ETIMEDOUT, "no answer");
    return status;
}

static int reach(struct gw_dial *dial)
{
    gw_peer *peer = dial->peer;

    if (peer->fd < 0 && gw_now() < dial->next_step)
        return -EINPROGRESS;
    for (;;) {
        int status = try_endpoint(dial);
        if (status == 0 || status == -EINPROGRESS)
            return status;
        if (peer->fd >= 0) {
            gw_loop_unwatch(&peer->node->control, peer->fd, &peer->watch);
            gw_socket_close(peer->fd);
            peer->fd = -1;
        }
        if (++dial->current < dial->endpoints.count)
            continue;

        dial->current = 0;
        if (!dial->retry || status == -EMFILE)
            return status == -ECONNREFUSED
                       ? gw_fail(status, "the connection was refused: nobody listens there")
                       : status;
        step_again_at(dial, gw_now() + RETRY_PAUSE);
        return -EINPROGRESS;
    }
}

static int secure(struct gw_dial *dial)
{
    gw_peer *peer = dial->peer;

    int status = gw_session_handshake(dial->session);
    if (status == -EACCES)
        return gw_fail(status, "the peer has a different key: %s", peer->node->key_advice);
    if (status)
        return status == -EAGAIN ? -EINPROGRESS : status;
    peer->session = dial->session;
    peer->readable = true;
    dial->session = NULL;
    gw_socket_limit_retries(peer->fd);
    return gw_handshake_start(peer);
}

int gw_dial_advance(gw_peer *peer)
{
    struct gw_dial *dial = peer->dial;

    int status = dial->endpoints.count ? 0 : resolve(dial);
    if (status == 0 && !dial->session) {
        status = reach(dial);
        if (status == 0)
            status = gw_session_open(peer->node->tls, peer->fd, true, &dial->session);
    }
    if (status == 0)
        status = secure(dial);
    return status == -EINPROGRESS ? 0 : status;
}

static int read_request(gw_node *node, const char *address,
                        const struct gw_connect_options *options, struct gw_dial *dial)
{
    if (options->flags & ~(unsigned)(GW_CONNECT_NONBLOCK | GW_CONNECT_RETRY))
        return gw_fail(-EINVAL, "the connect flags 0x%x are unknown", options->flags);
    *dial = (struct gw_dial){.retry = options->flags & GW_CONNECT_RETRY,
                             .deadline = gw_node_deadline(node, options->timeout_ms),
                             .timer.fire = timer_fired};
    int status = gw_timeout_check(options->timeout_ms);
    if (status || (status = gw_address_parse(address, &dial->address)))
        return status;
    if (!dial->address.host[0] || dial->address.port == 0)
        return gw_fail(-EINVAL, "the address \"%s\" has no host, or port 0; write HOST:PORT",
                       GW_SHOWN(address));
    if (dial->address.port < 0)
        dial->address.port = GW_DEFAULT_PORT;
    return 0;
}

static int start_locked(gw_node *node, struct gw_dial *dial, bool blocking, gw_peer **peer)
{
    char address[GW_ADDRESS_SIZE];

    gw_address_format(&dial->address, address);
    int status = gw_peer_create(node, address, dial->deadline, peer);
    if (status) {
        free(dial);
        return status;
    }
    dial->peer = *peer;
    (*peer)->dial = dial;
    (*peer)->known = true;
    (*peer)->quiet = blocking;
    gw_loop_post(&node->control, &(*peer)->progress);
    return 0;
}

int gw_connect(gw_node *node, const char *address, const struct gw_connect_options *options,
               gw_peer **peer)
{
    struct gw_connect_options wanted;
    struct gw_dial request;
    gw_peer *made = NULL;

    if (!node || !address || !peer)
        return gw_fail_null(!node ? "node" : !address ? "address" : "peer");
    int status = gw_sized_read(&wanted, sizeof wanted, options, "gw_connect_options");
    if (status || (status = read_request(node, address, &wanted, &request)))
        return status;
    struct gw_dial *dial = malloc(sizeof *dial);
    if (!dial)
        return gw_fail_memory();
    *dial = request;

    bool blocking = !(wanted.flags & GW_CONNECT_NONBLOCK);
    gw_lock(node);
    status = start_locked(node, dial, blocking, &made);
    while (status == 0 && blocking && made->state == GW_PEER_CONNECTING)
        gw_condition_wait(&node->changed, &node->lock, GW_NEVER);
    /* It stops being quiet when it connects, even if it has gone again since. */
    bool failed = status == 0 && made->quiet;
    if (failed)
        status = gw_fail(made->status, "%s", made->error);
    gw_unlock(node);

    if (failed)
        gw_peer_free(made);
    if (status == 0)
        *peer = made;
    return status;
}
