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
#include "net/channel.h"
#include "net/nic.h"
#include "net/socket.h"
#include "net/tls.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RETRY_PAUSE (50 * GW_MS)
/* Lookups and proxies are shared by a whole cluster, so they are asked less often. */
#define SHARED_PAUSE (500 * GW_MS)
/* How long a silent address may keep the next one of the same host waiting. */
#define ATTEMPT_TIME (3 * GW_SECOND)

struct gw_dial {
    gw_peer *peer;
    struct gw_host_port address;
    bool retry;
    struct gw_resolver *resolver; /* while a lookup runs */
    int64_t next_lookup;
    struct gw_endpoints endpoints;
    int current;
    int64_t next_step;
    int64_t greeting_time; /* how long what accepts may stay silent, when retrying */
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

/* The deadline's message then tells it. */
static void keep_cause(gw_peer *peer, const char *cause)
{
    gw_lock(peer->node);
    if (peer->status == 0)
        snprintf(peer->error, sizeof peer->error, "%s", cause);
    gw_unlock(peer->node);
}

/* A name may appear or move, so it is looked up again and again. Meanwhile the last answer serves.
 */
static int resolve(struct gw_dial *dial)
{
    gw_peer *peer = dial->peer;
    int status = 0;

    if (!dial->resolver && gw_now() >= dial->next_lookup) {
        dial->next_lookup = GW_NEVER;
        if (gw_address_resolve(&dial->address, true, &dial->endpoints) == 0)
            return 0;
        status = gw_resolver_start(&dial->address, &peer->node->control, &peer->progress,
                                   &dial->resolver);
        if (status)
            return status;
    }
    if (dial->resolver)
        status = gw_resolver_result(dial->resolver, &dial->endpoints);
    if (dial->resolver && status != -EINPROGRESS) {
        gw_resolver_free(dial->resolver);
        dial->resolver = NULL;
        dial->next_lookup = gw_now() + SHARED_PAUSE;
    }
    return dial->endpoints.count ? 0 : status;
}

/* With nobody on a port of this host, the kernel may give that very port to the socket that dials.
 */
static bool has_reached_itself(const gw_peer *peer)
{
    const union gw_endpoint own = gw_socket_address(peer->fd);
    const union gw_endpoint dialled = gw_endpoint_unmapped(&peer->endpoint);

    return memcmp(&own, &dialled, gw_endpoint_size(&own)) == 0;
}

static int reach(struct gw_dial *dial)
{
    gw_peer *peer = dial->peer;
    gw_node *node = peer->node;
    int64_t now = gw_now();

    if (peer->fd < 0) {
        peer->endpoint = dial->endpoints.at[dial->current];
        int status = gw_nic_towards(&node->interface, &peer->endpoint, &peer->source);
        if (status || (status = gw_socket_connect(&peer->endpoint, &peer->source, &peer->fd)) ||
            (status = gw_loop_watch(&node->control, peer->fd, &peer->watch)))
            return status;
        int64_t left = dial->endpoints.count - dial->current;
        int64_t share = GW_MIN(ATTEMPT_TIME, (peer->deadline - now) / left);
        step_again_at(dial, left > 1 ? now + share : dial->retry ? now + ATTEMPT_TIME : GW_NEVER);
    }
    int status = gw_socket_connected(peer->fd);
    if (status == -EINPROGRESS && now >= dial->next_step)
        return gw_fail(-ETIMEDOUT, "no answer");
    if (status == -ECONNREFUSED || (status == 0 && has_reached_itself(peer)))
        return gw_fail(-ECONNREFUSED, "the connection was refused: nobody listens there");
    if (status)
        return status;
    step_again_at(dial, dial->retry ? now + dial->greeting_time : GW_NEVER);
    return gw_session_open(node->tls, peer->fd, true, &dial->session);
}

static int greet(struct gw_dial *dial)
{
    int status = gw_session_handshake(dial->session);

    if (status == -EACCES)
        return gw_fail(status, "the peer has a different key: %s", dial->peer->node->key_advice);
    if (status != -EAGAIN)
        return status;
    if (gw_now() < dial->next_step)
        return -EINPROGRESS;
    /* It may be a proxy with nothing behind it, or a peer that is busy and needs longer. */
    dial->greeting_time *= 2;
    return gw_fail(-ETIMEDOUT, "the connection was accepted, but then nothing came");
}

static void hang_up(struct gw_dial *dial)
{
    gw_peer *peer = dial->peer;

    gw_session_close(dial->session);
    dial->session = NULL;
    if (peer->fd >= 0) {
        gw_loop_unwatch(&peer->node->control, peer->fd, &peer->watch);
        gw_socket_close(peer->fd);
        peer->fd = -1;
    }
}

/* Another key or another protocol is an answer, and waiting will not change it. */
static bool is_final(int status)
{
    return status == -EACCES || status == -EPROTO || status == -EMFILE || status == -ENOMEM;
}

static int try_endpoints(struct gw_dial *dial)
{
    for (;;) {
        int status = dial->session ? 0 : reach(dial);
        if (status == 0)
            status = greet(dial);
        if (status == 0 || status == -EINPROGRESS || (dial->session && is_final(status)))
            return status;
        hang_up(dial);
        dial->current = (dial->current + 1) % dial->endpoints.count;
        if (dial->current == 0)
            return status;
    }
}

static void hand_over(struct gw_dial *dial)
{
    gw_peer *peer = dial->peer;

    peer->session = dial->session;
    peer->readable = true;
    dial->session = NULL;
    keep_cause(peer, "");
    gw_socket_limit_retries(peer->fd);
    step_again_at(dial, GW_NEVER);
    gw_lock(peer->node);
    peer->redial = dial->retry ? GW_REDIAL_ALLOWED : GW_REDIAL_NO;
    gw_unlock(peer->node);
    gw_handshake_start(peer);
}

void gw_dial_again(gw_peer *peer)
{
    gw_lock(peer->node);
    /* The transports close their parts on threads of their own. */
    const bool unused = peer->open_parts == 1 && !peer->lingering;
    if (unused) {
        gw_peer_forget_handshake(peer);
        gw_channel_destroy(&peer->channel);
        gw_channel_init(&peer->channel);
        peer->redial = GW_REDIAL_NO;
    }
    gw_unlock(peer->node);
    peer->dial->current = 0;
    step_again_at(peer->dial, gw_now() + (unused ? SHARED_PAUSE : RETRY_PAUSE));
}

int gw_dial_advance(gw_peer *peer)
{
    struct gw_dial *dial = peer->dial;

    if (peer->fd < 0 && gw_now() < dial->next_step)
        return 0;
    int status = peer->fd < 0 ? resolve(dial) : 0;
    if (status == 0)
        status = try_endpoints(dial);
    if (status == 0)
        hand_over(dial);
    if (status == 0 || status == -EINPROGRESS)
        return 0;
    if (!dial->retry || is_final(status))
        return status;
    keep_cause(peer, gw_error());
    bool shared = dial->endpoints.count == 0 || status == -ECONNRESET;
    step_again_at(dial, gw_now() + (shared ? SHARED_PAUSE : RETRY_PAUSE));
    return 0;
}

int gw_dial_start(gw_peer *peer, const struct gw_host_port *address, bool retry)
{
    peer->dialled = true;
    peer->dial = malloc(sizeof *peer->dial);
    if (!peer->dial)
        return gw_fail_memory();
    *peer->dial = (struct gw_dial){.peer = peer,
                                   .address = *address,
                                   .retry = retry,
                                   .greeting_time = ATTEMPT_TIME,
                                   .timer.fire = timer_fired};
    gw_peer_wake(peer);
    return 0;
}
