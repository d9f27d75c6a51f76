/* SPDX-License-Identifier: Apache-2.0 */
/* Opening and closing a node. */
#include "core/node/node.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/sized.h"
#include "base/thread.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/remote.h"
#include "core/node/stream_event.h"
#include "core/node/validity.h"
#include "core/request/barrier.h"
#include "core/request/request.h"
#include "core/session/key.h"
#include "core/session/listener.h"
#include "core/staging/worker.h"
#include "net/tls.h"
#include "transports/ipc/connection.h"
#include "transports/ipc/copy_engine.h"
#include "transports/rma/ports.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define DEFAULT_TIMEOUT_MS 60000
#define DEFAULT_MAX_REQUESTS 16384
#define DEFAULT_STAGING (128 * GW_MIB)
#define SMALLEST_STAGING (4 * GW_MIB)
#define MOST_DEFAULT_LANES 8
#define SPIN_TIME (100 * GW_US)
#define CLOSE_PATIENCE (3 * GW_SECOND)
#define LARGEST_BUFFER (2 * GW_MIB)
/* One on the wire and one at the device, in each direction. */
#define BUFFERS_A_WORKER 4

const char *gw_version(void)
{
    return GW_VERSION;
}

const char *gw_last_error(void)
{
    return gw_error();
}

int64_t gw_node_deadline(const gw_node *node, int timeout_ms)
{
    return gw_deadline(timeout_ms ? timeout_ms : node->timeout_ms);
}

/* A time that has gone negative by mistake must not turn into no deadline at all. */
int gw_timeout_check(int timeout_ms)
{
    if (timeout_ms >= GW_FOREVER)
        return 0;
    return gw_fail(-EINVAL, "a timeout of %d ms is negative, and not GW_FOREVER", timeout_ms);
}

static int check_options(const struct gw_options *options)
{
    if (!gw_transport_name(options->transport))
        return gw_fail(-EINVAL, "%d is not a transport that this gpuwire has", options->transport);
    if (options->lanes < 0 || options->lanes > GW_MAX_LANES)
        return gw_fail(options->lanes < 0 ? -EINVAL : -E2BIG, "lanes must be from 1 to %d, not %d",
                       GW_MAX_LANES, options->lanes);
    if (options->flags & ~(uint64_t)(GW_NO_KERNEL | GW_NO_LOCAL | GW_ENCRYPT | GW_PLAINTEXT))
        return gw_fail(-EINVAL, "the node flags 0x%" PRIx64 " are unknown", options->flags);
    if (options->flags & GW_NO_LOCAL && options->transport == GW_TRANSPORT_LOCAL)
        return gw_fail(-EINVAL, "GW_NO_LOCAL rules out the transport that was named");
    if (options->flags & GW_ENCRYPT && !gw_transport_allows(options->transport, GW_TRANSPORT_TCP))
        return gw_fail(-EINVAL, "the %s transport cannot encrypt; only tcp can",
                       gw_transport_name(options->transport));
    if (options->flags & GW_ENCRYPT && options->flags & GW_PLAINTEXT)
        return gw_fail(-EINVAL, "a node cannot both require encryption and ask for plaintext");
    if (options->max_requests < 0)
        return gw_fail(-EINVAL, "max_requests cannot be %d", options->max_requests);
    if (options->staging_bytes && options->staging_bytes < SMALLEST_STAGING)
        return gw_fail(-EINVAL, "staging_bytes must be at least 4 MiB, not %" PRIu64,
                       options->staging_bytes);
    return gw_timeout_check(options->timeout_ms);
}

static int configure(gw_node *node, const struct gw_options *options)
{
    /* Half, since on one host the other end needs as many. A single lane leaves both idling. */
    int lanes = GW_MIN(GW_MAX(gw_cpu_count() / 2, 2), MOST_DEFAULT_LANES);

    node->transport = options->transport;
    /* On few CPUs, a spinning thread takes the place of the one that it waits for. */
    node->spin = gw_cpu_count() >= 4 ? SPIN_TIME : 0;
    if (options->transport != GW_TRANSPORT_VERBS)
        node->lanes = options->lanes ? options->lanes : lanes;
    node->worker_count = GW_MAX(node->lanes, 1);
    node->encrypts = options->flags & GW_ENCRYPT;
    node->timeout_ms = options->timeout_ms ? options->timeout_ms : DEFAULT_TIMEOUT_MS;
    node->max_requests =
        options->max_requests ? (size_t)options->max_requests : DEFAULT_MAX_REQUESTS;

    int status = gw_address_parse(options->advertise ? options->advertise : "", &node->advertised);
    if (status == 0 && options->interface)
        status = gw_interface_endpoints(options->interface, &node->interface);
    return status ? status : gw_random(node->id, sizeof node->id);
}

static int load_key(gw_node *node, const char *given)
{
    char key[GW_KEY_SIZE];

    int status = gw_key_find(given, key, node->key_advice);
    if (status == 0)
        status = gw_tls_open(key, &node->tls);
    explicit_bzero(key, sizeof key);
    return status;
}

/* Gives true, and the reason, if the node's options leave no room for the transport. */
static bool rules_out(const gw_node *node, enum gw_transport transport, char why[GW_ERROR_SIZE])
{
    if (!gw_transport_allows(node->transport, transport))
        snprintf(why, GW_ERROR_SIZE, "the transport is set to %s",
                 gw_transport_name(node->transport));
    else if (node->encrypts)
        snprintf(why, GW_ERROR_SIZE, "encryption is required, and only tcp has it");
    return why[0];
}

static int open_verbs(gw_node *node, const struct gw_options *options)
{
    if (rules_out(node, GW_TRANSPORT_VERBS, node->no_verbs))
        return 0;
    int status = gw_verbs_open(node, options);
    bool asked_for =
        node->transport == GW_TRANSPORT_VERBS || options->rdma_devices || options->rdma_gid;
    if (status && (asked_for || status == -EINVAL))
        return gw_fail(status, "cannot use verbs: %s", gw_error());
    if (status)
        snprintf(node->no_verbs, sizeof node->no_verbs, "%s", gw_error());
    return 0;
}

static int open_local(gw_node *node, uint64_t flags)
{
    if (!rules_out(node, GW_TRANSPORT_LOCAL, node->no_local) && flags & GW_NO_LOCAL)
        snprintf(node->no_local, sizeof node->no_local, "GW_NO_LOCAL is set");
    return node->no_local[0] ? 0 : gw_local_start(node);
}

/* Leaves `on` alone if the variable is unset or empty. */
static int read_switch(const char *variable, bool *on)
{
    static const char *const words[] = {"0", "1", "off", "on", "false", "true", "no", "yes"};
    const char *setting = getenv(variable);

    if (!setting || !setting[0])
        return 0;
    for (size_t i = 0; i < GW_COUNT(words); i++) {
        if (strcasecmp(setting, words[i]) == 0) {
            *on = i % 2;
            return 0;
        }
    }
    return gw_fail(-EINVAL, "%s is \"%s\"; write on, off, 1 or 0", variable, GW_SHOWN(setting));
}

static int read_switches(gw_node *node, uint64_t flags)
{
    bool kernel = true;
    bool plaintext = false;

    int status = read_switch("GPUWIRE_KERNEL", &kernel);
    if (status == 0)
        status = read_switch("GPUWIRE_PLAINTEXT", &plaintext);
    node->staging.kernel = kernel && !(flags & GW_NO_KERNEL);
    node->allows_plaintext = (plaintext || flags & GW_PLAINTEXT) && !node->encrypts;
    return status;
}

/* The lane workers' bounce pools come first, then the two of verbs. Each transport gets half. */
static int open_staging(gw_node *node, uint64_t budget)
{
    uint64_t share = node->verbs ? budget / 2 : budget;
    uint64_t fewest = (uint64_t)GW_MAX(node->lanes, 2) * BUFFERS_A_WORKER;
    uint64_t buffer_size = GW_MIN(LARGEST_BUFFER, share / fewest & ~UINT64_C(4095));
    int counts[GW_MAX_LANES + GW_VERBS_POOLS];
    int pools = 0;

    while (pools < node->worker_count)
        counts[pools++] = BUFFERS_A_WORKER;
    for (int i = 0; node->verbs && i < GW_VERBS_POOLS; i++)
        counts[pools++] = (int)GW_MIN(share / GW_VERBS_POOLS / buffer_size, GW_POOL_BUFFERS);
    return gw_staging_open(&node->staging, buffer_size, counts, pools);
}

static int64_t poll_control(struct gw_loop *loop)
{
    gw_node *node = GW_CONTAINER_OF(loop, gw_node, control);
    int64_t listener = gw_listener_poll(node->listener);
    int64_t stream_events = gw_stream_events_poll(node);
    int64_t verbs = node->verbs ? gw_verbs_poll(node->verbs) : GW_NEVER;
    int64_t engines = node->local ? gw_ipc_engines_poll(node->local->engines) : GW_NEVER;
    int64_t validity = gw_validity_poll(node);
    return GW_MIN(GW_MIN(GW_MIN(listener, stream_events), GW_MIN(verbs, engines)), validity);
}

static int start(gw_node *node, const struct gw_options *options)
{
    node->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (node->event_fd < 0)
        return gw_fail_system("cannot make the event descriptor");

    int status = gw_log_configure();
    if (status == 0)
        status = configure(node, options);
    if (status == 0)
        status = load_key(node, options->key);
    if (status == 0)
        status = open_verbs(node, options);
    if (status == 0)
        status =
            open_staging(node, options->staging_bytes ? options->staging_bytes : DEFAULT_STAGING);
    if (status == 0)
        status = read_switches(node, options->flags);
    if (status == 0)
        status = open_local(node, options->flags);
    if (status == 0)
        status = gw_listener_open(node);
    if (status == 0)
        status = gw_stream_events_open(node);
    if (status == 0)
        status = gw_timers_start(&node->timers, &node->lock);
    if (status == 0)
        status = gw_workers_start(node);
    if (status == 0)
        status = gw_loop_start(&node->control, "gw-control", node->spin, poll_control);
    if (status == 0 && node->verbs)
        status = gw_verbs_watch(node->verbs);
    return status;
}

int gw_open(const struct gw_options *options, gw_node **node)
{
    struct gw_options wanted;

    if (!node)
        return gw_fail_null("node");
    int status = gw_sized_read(&wanted, sizeof wanted, options, "gw_options");
    if (status || (status = check_options(&wanted)))
        return status;
    gw_node *made = calloc(1, sizeof *made);
    if (!made)
        return gw_fail_memory();
    gw_mutex_init(&made->lock);
    gw_condition_init(&made->changed);
    gw_validity_init(made);

    status = start(made, &wanted);
    if (status)
        gw_close(made);
    else
        *node = made;
    return status;
}

static void close_peers(gw_node *node)
{
    gw_lock(node);
    node->closing = true;
    GW_EACH (gw_peer, peer, &node->peers, link) {
        peer->known = true;
        gw_peer_fail_locked(peer, gw_fail(-ECONNRESET, "the node was closed"));
    }
    gw_unlock(node);
    while (node->peers.first)
        gw_peer_free(GW_FIRST(&node->peers, gw_peer, link));

    int64_t deadline = gw_now() + CLOSE_PATIENCE;
    gw_lock(node);
    while (node->local && node->local->conns.first &&
           gw_condition_wait(&node->changed, &node->lock, deadline))
        continue;
    gw_unlock(node);
    gw_local_stop(node);
}

static void free_handles(gw_node *node)
{
    while (node->requests.first)
        gw_request_free(GW_FIRST(&node->requests, gw_request, handle_link));
    while (node->plans.first)
        gw_plan_free(GW_FIRST(&node->plans, struct gw_plan, link));
    while (node->remotes.first)
        gw_remote_free(GW_FIRST(&node->remotes, gw_remote, link));
    while (node->regions.first)
        gw_deregister(GW_FIRST(&node->regions, gw_region, link), GW_FOREVER);
    gw_lock(node);
    gw_events_discard(node);
    gw_barriers_discard(node);
    gw_unlock(node);
}

void gw_close(gw_node *node)
{
    if (!node)
        return;
    close_peers(node);
    free_handles(node);
    gw_loop_stop(&node->control);
    gw_workers_stop(node);
    gw_timers_stop(&node->timers);
    gw_stream_events_close(node);
    gw_listener_close(node->listener);
    gw_verbs_close(node->verbs);
    if (node->local)
        gw_ipc_engines_close(node->local->engines);
    free(node->local);
    gw_staging_close(&node->staging);
    gw_tls_close(node->tls);
    if (node->event_fd >= 0)
        close(node->event_fd);
    pthread_cond_destroy(&node->changed);
    pthread_mutex_destroy(&node->lock);
    free(node);
}
