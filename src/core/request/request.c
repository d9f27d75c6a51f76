/* SPDX-License-Identifier: Apache-2.0 */
#include "core/request/request.h"

#include "api/counters.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/sized.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/stream_event.h"
#include "core/node/transport.h"
#include "core/request/barrier.h"
#include "core/request/notify.h"
#include "core/request/reason.h"
#include "core/request/route.h"

#include <stdlib.h>
#include <string.h>

/* How long a failed request's copies may keep a stream held. They could be stuck behind it. */
#define STREAM_WAIT_GRACE GW_SECOND

static void release_stream_wait(gw_request *request)
{
    if (request->stream_wait)
        request->wait_ops->wait_release(request->stream_wait);
    request->stream_wait = NULL;
}

static const char *what_it_waited_for(const gw_request *request)
{
    if (request->phase == GW_REQUEST_MOVING)
        return "the peer to move or acknowledge its bytes";
    if (request->phase == GW_REQUEST_VERIFYING)
        return "its bytes to be verified";
    if (request->phase == GW_REQUEST_NOTIFYING)
        return request->notification_number ? "the peer to take its notification"
                                            : "the peer's program to read earlier notifications";
    if (request->stream_event)
        return "its stream";
    if (request->queue_link.list == &request->peer->unrouted)
        return "the peer to share its memory";
    return request->queue_link.list ? "the peer to confirm that an earlier, failed put has stopped"
                                    : "the requests before its fence";
}

void gw_request_progressed(gw_request *request, int64_t now)
{
    atomic_store_explicit(&request->progress_at, now, memory_order_relaxed);
    atomic_store_explicit(&request->peer->progress_at, now, memory_order_relaxed);
}

/* Whether other requests' progress brings this one nearer to its turn. */
static bool is_queued(const gw_request *request)
{
    const gw_peer *peer = request->peer;

    if (request->phase == GW_REQUEST_NOTIFYING || request->queue_link.list == &peer->unrouted)
        return false;
    /* An earlier request may be holding the stream that this one follows. */
    if (request->stream_event)
        return peer->requests.first != &request->peer_link;
    /* A lane reports progress to each request that has a slice in it. */
    return request->phase != GW_REQUEST_MOVING || request->bytes_left ||
           request->route.carrier != GW_BY_LANES;
}

static void check_progress(gw_request *request)
{
    gw_peer *peer = request->peer;
    int limit_ms = peer->node->timeout_ms;
    int64_t own = request->progress_at;
    int64_t others = is_queued(request) ? peer->progress_at : 0;
    int64_t due = GW_MAX(own, others) + limit_ms * GW_MS;

    if (gw_now() < due)
        gw_timer_set(&peer->node->timers, &request->timer, due);
    else
        gw_request_abort(request,
                         gw_fail(-ETIMEDOUT,
                                 "a request to %s made no progress for %g s, the node's timeout, "
                                 "while it waited for %s",
                                 peer->address, limit_ms / 1000.0, what_it_waited_for(request)));
}

static void timer_fired(struct gw_timer *timer)
{
    gw_request *request = GW_CONTAINER_OF(timer, gw_request, timer);

    if (request->status)
        gw_request_advance(request);
    else if (request->needs_progress)
        check_progress(request);
    else
        gw_request_abort(request, gw_fail(-ETIMEDOUT,
                                          "the deadline passed while a request to %s waited for %s",
                                          request->peer->address, what_it_waited_for(request)));
}

static void gate_emptied(struct gw_gate *gate)
{
    gw_request *request = GW_CONTAINER_OF(gate, gw_request, gate);
    gw_node *node = request->peer->node;

    gw_lock(node);
    gw_request_advance(request);
    gw_unlock(node);
}

gw_request *gw_request_create(gw_peer *peer, const void *notification, size_t length)
{
    gw_request *request = malloc(sizeof *request + length);
    if (!request)
        return NULL;
    *request = (gw_request){.peer = peer,
                            .gate.emptied = gate_emptied,
                            .timer.fire = timer_fired,
                            .notifies = notification != NULL,
                            .notification_length = length};
    if (notification)
        memcpy(request->notification, notification, length);
    gw_condition_init(&request->ended);
    return request;
}

void gw_request_destroy(gw_request *request)
{
    release_stream_wait(request);
    gw_stream_event_free(request->stream_event);
    if (request->plan && request->plan->page_size)
        free(request->segments.at);
    pthread_cond_destroy(&request->ended);
    free(request->error);
    gw_reasons_free(request->reason);
    free(request);
}

static void mark_seen(gw_request *request)
{
    if (request->failure_unseen)
        request->peer->unseen_failures--;
    request->failure_unseen = false;
}

void gw_request_release(gw_request *request)
{
    gw_peer *peer = request->peer;
    struct gw_plan *plan = request->plan;

    if (--request->references)
        return;
    gw_request_destroy(request);
    if (plan)
        gw_plan_release(plan);
    gw_peer_release(peer);
}

static void stream_reached(void *owner, int status)
{
    gw_request *request = owner;

    request->stream_event = gw_stream_event_take_next(request->stream_event, status);
    request->progress_at = gw_now();
    if (status)
        gw_request_abort(request, status);
    else if (request->stream_event)
        gw_stream_event_watch_locked(request->peer->node, request->stream_event, request,
                                     stream_reached);
    else
        gw_request_advance(request);
}

void gw_request_start(gw_request *request, int timeout_ms, bool handle_wanted)
{
    gw_peer *peer = request->peer;
    gw_node *node = peer->node;
    int limit_ms = timeout_ms ? timeout_ms : node->timeout_ms;
    int64_t now = gw_now();
    int64_t due = limit_ms == GW_FOREVER ? GW_NEVER : now + limit_ms * GW_MS;

    request->needs_progress = timeout_ms == 0;
    request->deadline = timeout_ms ? due : GW_NEVER;
    request->progress_at = request->posted_at = now;
    request->references = 1; /* until it has ended, and its event has been read */
    node->request_count++;
    if (handle_wanted) {
        request->references++;
        gw_dlist_append(&node->requests, &request->handle_link);
    }
    peer->references++;
    if (request->plan) {
        request->plan->references++;
        for (size_t i = 0; i < request->plan->pair_count; i++)
            request->plan->pairs[i].local->requests++;
    }
    request->number = peer->posts++;
    if (peer->unseen_failures)
        request->dooms_fences_until = peer->posts;
    gw_dlist_append(&peer->requests, &request->peer_link);
    gw_timer_set(&node->timers, &request->timer, due);
    if (request->stream_event)
        gw_stream_event_watch_locked(node, request->stream_event, request, stream_reached);
    gw_request_advance(request);
}

/* Ending is done by the functions below, which a fenced request reaches again through this one. */
/* NOLINTBEGIN(misc-no-recursion): advancing_fences keeps the depth at two */
static bool may_move(gw_request *request)
{
    gw_peer *peer = request->peer;

    if (request->stream_event || request->queue_link.list ||
        (request->fenced && peer->requests.first != &request->peer_link))
        return false;
    if (request->fenced && request->number < request->dooms_fences_until) {
        gw_request_abort(request, gw_fail(-ECANCELED, "a request before the fence failed"));
        return false;
    }
    if (request->plan && !request->route.settled &&
        gw_route_choose(request, false) == -EINPROGRESS) {
        gw_dlist_append(&peer->unrouted, &request->queue_link);
        return false;
    }
    if (request->put && request->bytes && peer->barriers_to_node) {
        gw_dlist_append(&peer->behind_barrier, &request->queue_link);
        return false;
    }
    return true;
}

static void end_if_stopped(gw_request *request)
{
    gw_peer *peer = request->peer;
    int64_t now = gw_now();
    int64_t due = GW_NEVER;

    if (gw_gate_is_empty(&request->gate)) {
        due = request->slices || request->lost_slices ? request->expires_at : 0;
        if (now >= due) {
            gw_request_end(request);
            return;
        }
        peer->open_parts += !request->expiring;
        request->expiring = true;
    }
    if (now >= request->failed_at + STREAM_WAIT_GRACE)
        release_stream_wait(request);
    if (request->stream_wait)
        due = GW_MIN(due, request->failed_at + STREAM_WAIT_GRACE);
    gw_timer_set(&peer->node->timers, &request->timer, due);
}

void gw_request_advance(gw_request *request)
{
    if (request->phase == GW_REQUEST_ENDED)
        return;
    if (request->status) {
        end_if_stopped(request);
        return;
    }
    if (request->phase == GW_REQUEST_WAITING) {
        if (!may_move(request))
            return;
        request->phase = GW_REQUEST_MOVING;
        request->progress_at = gw_now();
        request->bytes_left = request->bytes;
        if (request->bytes)
            gw_carriers[request->route.carrier].offer(request);
    }
    if (request->phase == GW_REQUEST_NOTIFYING || request->bytes_left || request->slices ||
        request->checks)
        return;
    if (request->phase == GW_REQUEST_MOVING && request->verifies && request->bytes) {
        request->phase = GW_REQUEST_VERIFYING;
        gw_checks_start(request);
        return;
    }
    request->phase = GW_REQUEST_NOTIFYING;
    if (request->notifies)
        gw_notification_send(request);
    else
        gw_request_end(request);
}

static void fail(gw_request *request, int status, bool seen)
{
    gw_peer *peer = request->peer;

    if (request->phase == GW_REQUEST_ENDED || request->status)
        return;
    if (request->phase == GW_REQUEST_NOTIFYING && request->plan && !seen && status != -EIO)
        status = gw_fail(request->put ? status : -ENOMSG,
                         "every byte has arrived, but the notification was not confirmed: %s",
                         gw_error());
    request->status = status;
    request->failed_at = gw_now();
    request->error = strdup(gw_error());
    gw_log(status == -EBADMSG ? GW_LOG_WARN : GW_LOG_INFO, "a request to %s failed: %s",
           peer->address, gw_error());
    request->dooms_fences_until = peer->posts;
    request->failure_unseen = !seen;
    peer->unseen_failures += !seen;
    gw_dlist_remove(&request->queue_link);
    if (request->stream_event)
        request->stream_event->owner = NULL;
    request->stream_event = NULL;
    gw_gate_close(&request->gate);
    gw_request_advance(request);
}

void gw_request_abort(gw_request *request, int status)
{
    fail(request, status, false);
}

static void advance_fences(gw_peer *peer)
{
    if (peer->advancing_fences || peer->state != GW_PEER_CONNECTED)
        return;
    peer->advancing_fences = true;
    for (struct gw_dlist_node *first = NULL; peer->requests.first != first;) {
        first = peer->requests.first;
        gw_request *request = GW_CONTAINER_OF(first, gw_request, peer_link);
        if (request && request->fenced)
            gw_request_advance(request);
    }
    peer->advancing_fences = false;
}

static void count(const gw_request *request)
{
    struct gw_counters *counters =
        gw_counters_of(request->peer->node, request->route.transport, request->route.path);

    counters->requests++;
    if (request->status)
        counters->errors++;
    else
        counters->bytes += request->bytes;
}

void gw_request_end(gw_request *request)
{
    gw_peer *peer = request->peer;
    gw_node *node = peer->node;
    gw_request *next = GW_CONTAINER_OF(request->peer_link.next, gw_request, peer_link);

    request->ended_at = gw_now();
    request->phase = GW_REQUEST_ENDED;
    if (request->plan)
        count(request);
    request->raised_barrier =
        request->put && request->slices && gw_route_outlives_gate(&request->route);
    if (request->raised_barrier)
        gw_barrier_raise(peer);
    if (next)
        next->dooms_fences_until = GW_MAX(next->dooms_fences_until, request->dooms_fences_until);
    gw_dlist_remove(&request->peer_link);
    gw_dlist_remove(&request->queue_link);
    gw_timer_clear(&node->timers, &request->timer);
    release_stream_wait(request);
    for (size_t i = 0; request->plan && i < request->plan->pair_count; i++)
        request->plan->pairs[i].local->requests--;

    pthread_cond_broadcast(&request->ended);
    gw_announce_locked(node);
    if (request->reports)
        gw_event_queue(node, &request->event, GW_EVENT_DONE);
    advance_fences(peer);
    if (request->expiring)
        gw_peer_part_closed_locked(peer);
    if (!request->reports) {
        node->request_count--;
        gw_request_release(request);
    }
}
/* NOLINTEND(misc-no-recursion) */

void gw_request_reported(gw_request *request)
{
    mark_seen(request);
    request->peer->node->request_count--;
    gw_request_release(request);
}

struct gw_request_info gw_request_describe(gw_request *request)
{
    int64_t until = request->phase == GW_REQUEST_ENDED ? request->ended_at : gw_now();
    int64_t started = request->started_at ? request->started_at : until;
    struct gw_request_info info = {.size = sizeof info,
                                   .tag = request->tag,
                                   .bytes = request->bytes,
                                   .reason = "",
                                   .error = "",
                                   .status = -EINPROGRESS,
                                   .transport = GW_TRANSPORT_TCP,
                                   .path = GW_PATH_DIRECT,
                                   .bytes_done = request->bytes_done,
                                   .queued_ns = (uint64_t)(started - request->posted_at),
                                   .moving_ns = (uint64_t)(until - started)};
    if (request->plan) {
        info.runs = request->segments.count * request->plan->pair_count;
        info.transport = request->route.transport;
        info.path = request->route.path;
        info.reason = gw_route_reason(request);
    }
    if (request->phase == GW_REQUEST_ENDED) {
        mark_seen(request);
        info.status = request->status;
        if (request->status)
            info.error = request->error ? request->error : "out of memory";
    }
    return info;
}

int gw_request_info(gw_request *request, struct gw_request_info *info)
{
    if (!request)
        return gw_fail_null("request");
    gw_lock(request->peer->node);
    struct gw_request_info ours = gw_request_describe(request);
    gw_unlock(request->peer->node);
    return gw_sized_write(info, &ours, sizeof ours, "gw_request_info");
}

void gw_cancel(gw_request *request)
{
    if (!request)
        return;
    gw_lock(request->peer->node);
    if (request->phase != GW_REQUEST_ENDED)
        fail(request, gw_fail(-ECANCELED, "the request was cancelled"), true);
    mark_seen(request);
    gw_unlock(request->peer->node);
}

void gw_request_free(gw_request *request)
{
    if (!request)
        return;
    gw_node *node = request->peer->node;

    gw_lock(node);
    if (request->phase == GW_REQUEST_ENDED && request->failure_unseen && !request->reports) {
        request->references++;
        node->request_count++;
        gw_event_queue(node, &request->event, GW_EVENT_DONE);
    }
    request->reports = true;
    gw_dlist_remove(&request->handle_link);
    gw_request_release(request);
    gw_unlock(node);
}
