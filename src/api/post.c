/* SPDX-License-Identifier: Apache-2.0 */
/* The calls that post a request. Whatever can be seen to be wrong is refused here. */
#include "base/clock.h"
#include "base/numbers.h"
#include "base/sized.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/stream_event.h"
#include "core/node/validity.h"
#include "core/request/fallback.h"
#include "core/request/request.h"
#include "transports/ipc/copy_engine.h"
#include "transports/ipc/mapping.h"

#include <stdlib.h>

#define MAPPING_PATIENCE GW_SECOND

struct work {
    gw_peer *peer;
    struct gw_plan *plan;
    struct gw_segments segments;
    bool put;
};

static int check_options(const struct gw_transfer_options *options)
{
    if (options->flags & ~(unsigned)(GW_FENCE | GW_REPORT | GW_VERIFY))
        return gw_fail(-EINVAL, "the transfer flags 0x%x are unknown", options->flags);
    if (options->notification_length > GW_MAX_NOTIFICATION)
        return gw_fail(-E2BIG, "a notification of %zu bytes is past the limit of %d",
                       options->notification_length, GW_MAX_NOTIFICATION);
    if (options->notification_length && !options->notification)
        return gw_fail(-EINVAL, "the notification has a length, but its bytes are NULL");
    if (options->after_count > GW_MAX_AFTER)
        return gw_fail(-E2BIG, "%zu streams to follow are more than the limit of %d",
                       options->after_count, GW_MAX_AFTER);
    return gw_timeout_check(options->timeout_ms);
}

/* Revocations of stale regions are queued before the notification, so they reach the peer first. */
static int validate_memory(const gw_request *request)
{
    for (size_t i = 0; request->plan && i < request->plan->pair_count; i++)
        gw_region_validate(request->plan->pairs[i].local, GW_END_MAPPINGS);
    return request->notifies ? gw_exported_regions_validate(request->peer->node, GW_END_MAPPINGS)
                             : 0;
}

/* Once a stream is held, the driver may block the calls that map a peer's memory. */
static void wait_for_mappings(const gw_request *request)
{
    gw_peer *peer = request->peer;
    int64_t deadline = gw_now() + MAPPING_PATIENCE;
    const char *why;

    gw_lock(peer->node);
    while (peer->state == GW_PEER_CONNECTED && peer->transport == GW_TRANSPORT_LOCAL &&
           (peer->unrouted.first ||
            (request->plan && gw_mapping_fallback_reason(request->plan, &why) == -EINPROGRESS)) &&
           gw_condition_wait(&peer->node->changed, &peer->node->lock, deadline))
        continue;
    gw_unlock(peer->node);
}

/* The event is recorded first: the two streams may be one, and it must not sit behind the wait. */
static int order_with_streams(gw_request *request, const struct gw_transfer_options *options)
{
    const struct gw_device *nearby =
        request->plan ? &request->plan->pairs[0].local->placement.device : NULL;
    struct gw_device device;
    int status = 0;

    for (size_t i = 0; options->after && i < GW_MAX(options->after_count, 1) && status == 0; i++)
        status = gw_stream_event_record(&options->after[i], nearby, &request->stream_event);
    if (status || !options->before)
        return status;
    status = gw_stream_device(options->before, nearby, &device);
    if (status)
        return status;
    wait_for_mappings(request);
    request->wait_ops = gw_memory_ops(device.kind);
    return request->wait_ops->stream_wait(device.index, options->before->handle,
                                          &request->stream_wait);
}

static int admit_locked(gw_request *request)
{
    const gw_node *node = request->peer->node;

    int status = gw_peer_check(request->peer);
    if (status == 0 && request->plan)
        status = gw_plan_check(request->plan, request->put, request->verifies);
    if (status == 0 && node->request_count >= node->max_requests)
        status =
            gw_fail(-EAGAIN, "the queue is full: %zu requests are running or have an unread event",
                    node->request_count);
    if (status == 0 && request->plan)
        status = gw_route_choose(request, true);
    return status == -EINPROGRESS ? 0 : status;
}

static int start(gw_request *request, const struct gw_transfer_options *options, bool handle_wanted)
{
    gw_node *node = request->peer->node;

    int status = validate_memory(request);
    if (status || (status = order_with_streams(request, options)))
        return status;
    gw_lock(node);
    status = admit_locked(request);
    if (status == 0)
        gw_request_start(request, options->timeout_ms, handle_wanted);
    struct gw_ipc_engine *engine = status ? NULL : request->route.engine;
    struct gw_slice *slice = status ? NULL : gw_slice_for_poster(request);
    gw_unlock(node);

    /* What is quick is started here and now, since waking another thread takes longer. */
    if (engine)
        gw_ipc_progress(engine);
    if (slice)
        gw_mapping_move(slice);
    return status;
}

/* Takes over a layout's segments, whatever the result. */
static int post(struct work work, const struct gw_transfer_options *options, gw_request **handle)
{
    gw_request *request = NULL;

    int status = check_options(options);
    if (status == 0)
        request = gw_request_create(work.peer, options->notification, options->notification_length);
    if (!request) {
        if (work.plan && work.plan->page_size)
            free(work.segments.at);
        return status ? status : gw_fail_memory();
    }
    request->plan = work.plan;
    request->segments = work.segments;
    request->bytes = work.plan ? work.segments.bytes * work.plan->pair_count : 0;
    request->put = work.put;
    request->fenced = options->flags & GW_FENCE;
    request->verifies = options->flags & GW_VERIFY;
    request->reports = !handle || options->flags & GW_REPORT;
    request->tag = options->tag;

    status = start(request, options, handle != NULL);
    if (status)
        gw_request_destroy(request);
    else if (handle)
        *handle = request;
    return status;
}

static int read_options(const struct gw_transfer_options *given, struct gw_transfer_options *ours)
{
    return gw_sized_read(ours, sizeof *ours, given, "gw_transfer_options");
}

static int post_list(struct gw_plan *plan, bool put, const struct gw_transfer_options *options,
                     gw_request **request)
{
    struct gw_transfer_options wanted;

    if (!plan)
        return gw_fail(-EINVAL, "the list is NULL");
    int status = read_options(options, &wanted);
    return status ? status
                  : post((struct work){plan->peer, plan, plan->segments, put}, &wanted, request);
}

int gw_put_list(gw_list *list, const struct gw_transfer_options *options, gw_request **request)
{
    return post_list((struct gw_plan *)list, true, options, request);
}

int gw_get_list(gw_list *list, const struct gw_transfer_options *options, gw_request **request)
{
    return post_list((struct gw_plan *)list, false, options, request);
}

static int post_segments(gw_region *local, gw_remote *remote, const struct gw_segment *segments,
                         size_t count, bool put, const struct gw_transfer_options *options,
                         gw_request **request)
{
    struct gw_plan *plan;

    int status = gw_plan_list(local, remote, segments, count, &plan);
    if (status)
        return status;
    status = post_list(plan, put, options, request);
    gw_plan_free(plan);
    return status;
}

int gw_put(gw_region *local, gw_remote *remote, const struct gw_segment *segments, size_t count,
           const struct gw_transfer_options *options, gw_request **request)
{
    return post_segments(local, remote, segments, count, true, options, request);
}

int gw_get(gw_region *local, gw_remote *remote, const struct gw_segment *segments, size_t count,
           const struct gw_transfer_options *options, gw_request **request)
{
    return post_segments(local, remote, segments, count, false, options, request);
}

static int post_pages(struct gw_plan *plan, const uint32_t *local_pages,
                      const uint32_t *remote_pages, size_t count, bool put,
                      const struct gw_transfer_options *options, gw_request **request)
{
    struct gw_transfer_options wanted;

    if (!plan)
        return gw_fail(-EINVAL, "the layout is NULL");
    struct work work = {.peer = plan->peer, .plan = plan, .put = put};
    int status = read_options(options, &wanted);
    if (status == 0)
        status = gw_plan_pages(plan, local_pages, remote_pages, count, &work.segments);
    return status ? status : post(work, &wanted, request);
}

int gw_put_pages(gw_layout *layout, const uint32_t *local_pages, const uint32_t *remote_pages,
                 size_t count, const struct gw_transfer_options *options, gw_request **request)
{
    return post_pages((struct gw_plan *)layout, local_pages, remote_pages, count, true, options,
                      request);
}

int gw_get_pages(gw_layout *layout, const uint32_t *local_pages, const uint32_t *remote_pages,
                 size_t count, const struct gw_transfer_options *options, gw_request **request)
{
    return post_pages((struct gw_plan *)layout, local_pages, remote_pages, count, false, options,
                      request);
}

int gw_notify(gw_peer *peer, const void *bytes, size_t length,
              const struct gw_transfer_options *options, gw_request **request)
{
    struct gw_transfer_options wanted;

    if (!peer)
        return gw_fail_null("peer");
    int status = read_options(options, &wanted);
    if (status)
        return status;
    if (wanted.notification || wanted.notification_length)
        return gw_fail(-EINVAL, "gw_notify takes its bytes as arguments, not in the options");
    wanted.notification = bytes || length ? bytes : "";
    wanted.notification_length = length;
    return post((struct work){.peer = peer}, &wanted, request);
}
