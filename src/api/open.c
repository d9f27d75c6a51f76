/* SPDX-License-Identifier: Apache-2.0 */
/* Opening and closing a node. */
#include "api/events.h"
#include "api/transports.h"
#include "base/address.h"
#include "base/clock.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/numbers.h"
#include "base/sized.h"
#include "base/thread.h"
#include "base/timers.h"
#include "base/variables.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/remote.h"
#include "core/node/stream_event.h"
#include "core/node/transport.h"
#include "core/node/validity.h"
#include "core/request/barrier.h"
#include "core/request/prepared.h"
#include "core/request/request.h"
#include "core/session/connection.h"
#include "core/session/key.h"
#include "core/session/listener.h"
#include "core/staging/staging.h"
#include "core/staging/worker.h"
#include "net/tls.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_TIMEOUT_MS 60000
#define DEFAULT_MAX_REQUESTS 16384
#define DEFAULT_STAGING (128 * GW_MIB)
#define SMALLEST_STAGING (4 * GW_MIB)
#define MOST_DEFAULT_LANES 8
#define SPIN_TIME (100 * GW_US)

const char *gw_version(void)
{
    return GW_VERSION;
}

const char *gw_last_error(void)
{
    return gw_error();
}

static int check_options(const struct gw_options *options)
{
    if (!gw_transport_name(options->transport))
        return gw_fail(-EINVAL, "%d is not a transport that this gpuwire has", options->transport);
    if (options->lanes < 0 || options->lanes > GW_MAX_LANES)
        return gw_fail(options->lanes < 0 ? -EINVAL : -E2BIG, "lanes must be from 1 to %d, not %d",
                       GW_MAX_LANES, options->lanes);
    if (options->flags &
        ~(uint64_t)(GW_NO_KERNEL | GW_NO_LOCAL | GW_ENCRYPT | GW_PLAINTEXT | GW_NO_VARIABLES))
        return gw_fail(-EINVAL, "the node flags 0x%" PRIx64 " are unknown", options->flags);
    if (options->flags & GW_NO_LOCAL && options->transport == GW_TRANSPORT_LOCAL)
        return gw_fail(-EINVAL, "GW_NO_LOCAL rules out the transport that was named");
    if (options->flags & GW_ENCRYPT && options->transport != GW_TRANSPORT_AUTO &&
        options->transport != GW_TRANSPORT_TCP)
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

    bool has_no_lanes =
        options->transport == GW_TRANSPORT_VERBS || options->transport == GW_TRANSPORT_FABRIC;

    node->named = options->transport;
    node->allows_kernel = !(options->flags & GW_NO_KERNEL);
    node->allows_plaintext = options->flags & GW_PLAINTEXT;
    node->control_transport = GW_TRANSPORT_TCP;
    /* On few CPUs, a spinning thread takes the place of the one that it waits for. */
    node->spin = gw_cpu_count() >= 4 ? SPIN_TIME : 0;
    /* Without lanes, a worker only hashes. */
    node->worker_count = has_no_lanes ? 1 : options->lanes ? options->lanes : lanes;
    node->timeout_ms = options->timeout_ms ? options->timeout_ms : DEFAULT_TIMEOUT_MS;
    node->max_requests =
        options->max_requests ? (size_t)options->max_requests : DEFAULT_MAX_REQUESTS;

    int status = gw_address_parse(options->advertise ? options->advertise : "", &node->advertised);
    if (status == 0 &&
        (!strcmp(node->advertised.host, "0.0.0.0") || !strcmp(node->advertised.host, "::")))
        status = gw_fail(-EINVAL, "advertise takes an address that peers can dial, not %s",
                         node->advertised.host);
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

static int open_transport(gw_node *node, const struct gw_transport_ops *ops,
                          const struct gw_options *options)
{
    if (node->named != GW_TRANSPORT_AUTO && node->named != ops->id)
        return gw_fail(-ENOTSUP, "the transport is set to %s", gw_transport_name(node->named));
    if (options->flags & GW_ENCRYPT && !ops->can_encrypt)
        return gw_fail(-ENOTSUP, "encryption is required, and only tcp has it");
    return ops->open(node, options);
}

static int open_transports(gw_node *node, const struct gw_options *options)
{
    int count = 0;

    GW_EACH_TRANSPORT (ops, gw_all_transports) {
        int status = open_transport(node, ops, options);
        if (status == 0)
            node->transports[count++] = ops;
        else if (status == -ENOTSUP && node->named != ops->id)
            snprintf(node->absent[ops->id], GW_ERROR_SIZE, "%s", gw_error());
        else
            return status;
    }
    return 0;
}

static int64_t poll_control(struct gw_loop *loop)
{
    gw_node *node = GW_CONTAINER_OF(loop, gw_node, control);
    int64_t listener = gw_listener_poll(node->listener);
    int64_t stream_events = gw_stream_events_poll(node);
    int64_t validity = gw_validity_poll(node);

    return GW_MIN(GW_MIN(listener, stream_events), validity);
}

static int start(gw_node *node, const struct gw_options *options)
{
    uint64_t staging = options->staging_bytes ? options->staging_bytes : DEFAULT_STAGING;

    int status = gw_events_open(&node->events);
    if (status || (status = gw_log_configure()) || (status = configure(node, options)) ||
        (status = load_key(node, options->key)) || (status = open_transports(node, options)) ||
        (status = gw_staging_open(node, staging)) || (status = gw_listener_open(node)) ||
        (status = gw_stream_events_open(node)) ||
        (status = gw_timers_start(&node->timers, &node->lock)) || (status = gw_workers_start(node)))
        return status;
    GW_EACH_TRANSPORT (ops, node->transports) {
        if (ops->start && (status = ops->start(node)))
            return status;
    }
    return gw_loop_start(&node->control, "gw-control", node->spin, poll_control);
}

static int open_node(const struct gw_options *options, uint64_t overridden, gw_node **node)
{
    int status = check_options(options);
    if (status)
        return status;
    gw_node *made = calloc(1, sizeof *made);
    if (!made)
        return gw_fail_memory();
    made->overridden = overridden;
    made->all_transports = gw_all_transports;
    gw_mutex_init(&made->lock);
    pthread_mutex_init(&made->setup, NULL);
    gw_condition_init(&made->changed);
    gw_validity_init(made);
    status = start(made, options);
    if (status)
        gw_close(made);
    else
        *node = made;
    return status;
}

int gw_open(const struct gw_options *options, gw_node **node)
{
    struct gw_options wanted;
    struct gw_settings settings;

    if (!node)
        return gw_fail_null("node");
    int status = gw_sized_read(&wanted, sizeof wanted, options, "gw_options");
    if (status || (status = gw_variables_apply(&wanted, gw_transport_name, &settings)))
        return status;
    status = open_node(&wanted, settings.overridden, node);
    if (!settings.summary[0])
        return status;
    /* The program did not choose these, so its author would not think of them. */
    if (status)
        return gw_fail(status, "%s (with %s)", gw_error(), settings.summary);
    gw_log(GW_LOG_INFO, "the node was opened with %s", settings.summary);
    return 0;
}

int gw_node_timeout(gw_node *node, int *timeout_ms)
{
    if (!node || !timeout_ms)
        return gw_fail_null(node ? "timeout_ms" : "node");
    *timeout_ms = node->timeout_ms;
    return 0;
}

int gw_node_secret(gw_node *node, const char *purpose, uint8_t secret[32])
{
    if (!node)
        return gw_fail_null("node");
    if (!purpose || !secret)
        return gw_fail_null(purpose ? "secret" : "purpose");
    return gw_tls_secret(node->tls, purpose, secret);
}

static void close_peers(gw_node *node)
{
    gw_lock(node);
    node->closing = true;
    GW_EACH (gw_peer, peer, &node->peers, link) {
        gw_connection_make_known(peer);
        gw_peer_fail_locked(peer, gw_fail(-ECONNRESET, "the node was closed"));
    }
    gw_unlock(node);
    while (node->peers.first)
        gw_peer_free(GW_FIRST(&node->peers, gw_peer, link));
    GW_EACH_TRANSPORT (ops, node->transports) {
        if (ops->stop)
            ops->stop(node);
    }
}

static void free_handles(gw_node *node)
{
    while (node->requests.first)
        gw_request_free(GW_FIRST(&node->requests, gw_request, handle_link));
    while (node->prepared.first)
        gw_prepared_free(GW_FIRST(&node->prepared, struct gw_prepared, link));
    while (node->remotes.first)
        gw_remote_free(GW_FIRST(&node->remotes, gw_remote, link));
    while (node->regions.first)
        gw_deregister(GW_FIRST(&node->regions, gw_region, link), GW_FOREVER);
    gw_lock(node);
    gw_events_discard(&node->events);
    gw_barriers_discard(node);
    gw_unlock(node);
}

void gw_close(gw_node *node)
{
    if (!node)
        return;
    GW_EACH (struct gw_service, service, &node->services, link) {
        service->close(service);
    }
    close_peers(node);
    free_handles(node);
    gw_loop_stop(&node->control);
    gw_workers_stop(node);
    gw_timers_stop(&node->timers);
    gw_stream_events_close(node);
    gw_listener_close(node->listener);
    GW_EACH_TRANSPORT (ops, node->transports) {
        ops->close(node);
    }
    gw_staging_close(node->staging);
    gw_tls_close(node->tls);
    if (node->events.fd >= 0)
        close(node->events.fd);
    pthread_cond_destroy(&node->changed);
    pthread_mutex_destroy(&node->setup);
    pthread_mutex_destroy(&node->lock);
    free(node);
}
