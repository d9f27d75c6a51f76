/* SPDX-License-Identifier: Apache-2.0 */
/* The public calls of a subscriber, and its events. */
#include "base/log.h"
#include "base/sized.h"
#include "sync/pull.h"

#include <inttypes.h>
#include <stdlib.h>

static gw_subscriber *subscriber_of(struct gw_agent *agent)
{
    return GW_CONTAINER_OF(agent, gw_subscriber, paths.subscription.agent);
}

static void handle_root(gw_subscriber *subscriber, const struct gw_event *event)
{
    struct gw_subscription *subscription = &subscriber->paths.subscription;
    struct gw_reader message = gw_reader(event->data ? event->data : "", event->length);
    const enum gw_sync_type type = gw_read_u8(&message);

    if (event->type == GW_EVENT_CONNECTED)
        gw_subscription_connected(subscription);
    else if (event->type == GW_EVENT_GONE)
        gw_subscription_lost(subscription, event);
    else if (type == GW_SYNC_SOURCE && subscriber->pass)
        gw_pass_hear_source(subscriber->pass, &message);
    else if (type != GW_SYNC_SOURCE &&
             (!gw_subscription_hear(subscription, type, &message) || message.failed))
        gw_disconnect(event->peer, 0);
}

static void handle(struct gw_agent *agent, const struct gw_event *event)
{
    gw_subscriber *subscriber = subscriber_of(agent);
    struct gw_paths *paths = &subscriber->paths;

    if (event->type == GW_EVENT_DONE) {
        if (event->request->tag)
            gw_fetch_ended(&subscriber->pass->fetches, event);
    } else if (event->peer == paths->subscription.root) {
        handle_root(subscriber, event);
    } else if (event->peer == paths->upstream.peer) {
        gw_upstream_handle(&paths->upstream, event);
    } else if (!gw_origin_owns(&paths->origin, event->peer)) {
        gw_ring_serve(&paths->ring, event);
    }
}

static int64_t review(struct gw_agent *agent)
{
    gw_subscriber *subscriber = subscriber_of(agent);
    struct gw_paths *paths = &subscriber->paths;
    struct gw_subscription *subscription = &paths->subscription;
    const int64_t watch =
        gw_upstream_watch(&paths->upstream, subscriber->pass && subscriber->pass->fetches.running);
    const bool awaits_in_vain =
        subscription->root_has_gone ||
        (paths->upstream.broken && subscription->awaited == paths->upstream.peer);

    if (subscriber->pass)
        gw_pass_refill(subscriber->pass);
    if (subscription->awaited && awaits_in_vain)
        gw_disconnect(subscription->awaited, 0);
    /* What is mapped here of a process that has gone would keep its GPU memory allocated. */
    if (!subscription->attempting && subscription->root_has_gone)
        gw_origin_disconnect(&paths->origin);
    if (!subscription->attempting && paths->upstream.broken)
        gw_upstream_close(&paths->upstream);
    const int64_t own = gw_subscription_review(subscription);
    const int64_t followers = gw_ring_review(&paths->ring);
    return GW_MIN(GW_MIN(own, followers), watch);
}

void gw_subscriber_close(gw_subscriber *subscriber)
{
    if (!subscriber)
        return;
    struct gw_paths *paths = &subscriber->paths;
    struct gw_agent *agent = &paths->subscription.agent;

    gw_agent_lock(agent);
    gw_origin_close(&paths->origin);
    gw_upstream_close(&paths->upstream);
    gw_agent_unlock(agent);
    gw_agent_stop(agent);
    gw_ring_close(&paths->ring);
    gw_agent_free(agent);
    gw_tiles_close(&subscriber->tiles);
    free(subscriber->held.at);
    free(subscriber);
}

static void close_service(struct gw_service *service)
{
    gw_subscriber_close(subscriber_of(GW_CONTAINER_OF(service, struct gw_agent, service)));
}

static int configure(struct gw_subscription *subscription, const char *address, const char *name,
                     const struct gw_subscribe_options *options)
{
    struct gw_subscribe_options wanted;
    struct gw_host_port *parsed = &subscription->address;

    int status = gw_sized_read(&wanted, sizeof wanted, options, "gw_subscribe_options");
    if (status || (status = gw_dial_address_parse(address, parsed)) ||
        (status = gw_publisher_service(name, subscription->publisher)) ||
        (status = gw_sync_id(&subscription->id)))
        return status;
    if (wanted.flags & ~(uint64_t)GW_NO_RELAY)
        return gw_fail(-EINVAL, "the subscribe flags 0x%" PRIx64 " are unknown", wanted.flags);
    if (wanted.buffer_bytes && wanted.buffer_bytes < GW_MIB)
        return gw_fail(-EINVAL, "buffer_bytes must be at least 1 MiB, not %" PRIu64,
                       wanted.buffer_bytes);
    subscription->buffer_bytes = wanted.buffer_bytes;
    subscription->relays = !(wanted.flags & GW_NO_RELAY);
    gw_subscription_init(subscription);
    gw_relay_service(subscription->id, subscription->agent.service.name);
    gw_node *node = subscription->agent.node;
    if (subscription->relays && !gw_address(node) && gw_service_listen(node, 0))
        gw_log(GW_LOG_WARN, "this worker cannot relay: %s", gw_error());
    return 0;
}

int gw_subscribe(gw_node *node, const char *address, const char *name,
                 const struct gw_subscribe_options *options, gw_subscriber **subscriber)
{
    if (!node || !address || !subscriber)
        return gw_fail_null(!node ? "node" : !address ? "address" : "subscriber");
    gw_subscriber *made = calloc(1, sizeof *made);
    if (!made)
        return gw_fail_memory();
    struct gw_subscription *subscription = &made->paths.subscription;

    subscription->agent =
        (struct gw_agent){{.close = close_service}, node, handle, review, .wake_fd = -1};
    int status = configure(subscription, address, name, options);
    made->paths.origin.subscription = subscription;
    made->paths.ring.agent = &subscription->agent;
    made->paths.ring.id = subscription->id;
    if (status || (status = gw_agent_start(&subscription->agent)))
        free(made);
    else
        *subscriber = made;
    return status;
}

/* ---- Pulling ---- */

static int enter(struct gw_subscription *subscription, const struct gw_pull_options *options)
{
    const int node_ms = subscription->agent.node->timeout_ms;

    if (options->flags & ~(unsigned)GW_PULL_NO_WAIT)
        return gw_fail(-EINVAL, "the pull flags 0x%x are unknown", options->flags);
    if (gw_timeout_check(options->timeout_ms))
        return -EINVAL;
    gw_agent_lock(&subscription->agent);
    const bool busy = subscription->deadline != 0;
    if (!busy) {
        subscription->cancelled = false;
        subscription->deadline = options->timeout_ms ? gw_deadline(options->timeout_ms) : GW_NEVER;
        subscription->patience = options->timeout_ms || node_ms < 0 ? GW_NEVER : node_ms * GW_MS;
    }
    gw_agent_unlock(&subscription->agent);
    gw_agent_wake(&subscription->agent);
    return busy ? gw_fail(-EBUSY, "another pull of this subscriber is under way") : 0;
}

static void leave(struct gw_subscription *subscription)
{
    gw_agent_lock(&subscription->agent);
    subscription->deadline = 0;
    gw_agent_unlock(&subscription->agent);
}

int gw_published_tensors(gw_subscriber *subscriber, int timeout_ms,
                         const struct gw_tensors **tensors)
{
    if (!subscriber || !tensors)
        return gw_fail_null(subscriber ? "tensors" : "subscriber");
    int status =
        enter(&subscriber->paths.subscription, &(struct gw_pull_options){.timeout_ms = timeout_ms});
    if (status)
        return status;
    if ((status = gw_pull_catalog(subscriber)) == 0)
        status = gw_catalog_list(&subscriber->paths.origin.catalog, tensors);
    leave(&subscriber->paths.subscription);
    return status;
}

int gw_pull(gw_subscriber *subscriber, const struct gw_tensor *tensors, size_t count,
            const struct gw_pull_options *options, struct gw_update *update)
{
    struct gw_pull_options wanted;
    struct gw_update done = {0};
    struct gw_parts parts;
    struct gw_streams streams;

    if (!subscriber || !update)
        return gw_fail_null(subscriber ? "update" : "subscriber");
    struct gw_subscription *subscription = &subscriber->paths.subscription;
    int status = gw_sized_read(&wanted, sizeof wanted, options, "gw_pull_options");
    if (status == 0 && update->size < sizeof *update)
        status = gw_fail(-EINVAL, "set the size of struct gw_update");
    if (status || (status = enter(subscription, &wanted)))
        return status;
    gw_stores_reap(&subscription->agent, 0);
    if ((status = gw_parts_check(tensors, count, &parts)) == 0 &&
        (status = gw_parts_locate(&parts, true)) == 0 &&
        (status = gw_streams_read(wanted.after, wanted.after_count, &parts, &streams)) == 0)
        status = gw_pull_parts(subscriber, &parts, &streams, &wanted, &done);
    free(parts.at);
    leave(subscription);
    return status ? status : gw_sized_write(update, &done, sizeof done, "gw_update");
}

void gw_pull_cancel(gw_subscriber *subscriber)
{
    if (!subscriber)
        return;
    struct gw_subscription *subscription = &subscriber->paths.subscription;

    gw_agent_lock(&subscription->agent);
    subscription->cancelled = true;
    if (subscription->awaited)
        gw_disconnect(subscription->awaited, 0);
    pthread_cond_broadcast(&subscription->agent.changed);
    gw_agent_unlock(&subscription->agent);
}

int gw_subscriber_info(gw_subscriber *subscriber, struct gw_subscriber_info *info)
{
    if (!subscriber)
        return gw_fail_null("subscriber");
    struct gw_subscription *subscription = &subscriber->paths.subscription;

    gw_agent_lock(&subscription->agent);
    const struct gw_worker_status *held = &subscription->status;
    const struct gw_news *news = &subscription->news;
    const struct gw_subscriber_info ours = {
        .version = held->held,
        .latest = news->versions.latest,
        .outdated = news->versions.latest > (held->epoch == news->epoch ? held->held : 0)};
    gw_agent_unlock(&subscription->agent);
    return gw_sized_write(info, &ours, sizeof ours, "gw_subscriber_info");
}
