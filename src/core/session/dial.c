/* SPDX-License-Identifier: Apache-2.0 */
#include "core/session/dial.h"

#include "base/address.h"
#include "base/clock.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/loop.h"
#include "base/numbers.h"
#include "base/resolver.h"
#include "base/timers.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/session/handshake.h"
#include "net/socket.h"
#include "net/tls.h"

#include <stdlib.h>

#define RETRY_PAUSE (50 * GW_MS)
/* How long a silent address may keep the next one of the same host waiting. */
#define ATTEMPT_TIME (3 * GW_SECOND)

struct gw_dial {
    gw_peer *peer;
    struct gw_host_port address;
    bool retry;
    struct gw_resolver *resolver;
    struct gw_endpoints endpoints;
    int current;
    int64_t next_step;
    struct gw_timer timer;
    struct gw_session *session; /* until its handshake is done */
};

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
        peer->endpoint = dial->endpoints.at[dial->current];
        int status = gw_socket_connect(&peer->endpoint, &node->interface, &peer->fd);
        if (status || (status = gw_loop_watch(&node->control, peer->fd, &peer->watch)))
            return status;
        int64_t left = dial->endpoints.count - dial->current;
        int64_t share = GW_MIN(ATTEMPT_TIME, (peer->deadline - now) / left);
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
    gw_dial_free(peer);
    gw_handshake_start(peer);
    return 0;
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

int gw_dial_start(gw_peer *peer, const struct gw_host_port *address, bool retry)
{
    peer->dialled = true;
    peer->dial = malloc(sizeof *peer->dial);
    if (!peer->dial)
        return gw_fail_memory();
    *peer->dial = (struct gw_dial){
        .peer = peer, .address = *address, .retry = retry, .timer.fire = timer_fired};
    gw_peer_wake(peer);
    return 0;
}
