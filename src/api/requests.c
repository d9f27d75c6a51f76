/* SPDX-License-Identifier: Apache-2.0 */
/* Waiting for requests, and asking about them. */
#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/sized.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/request/request.h"
#include "core/request/state.h"

/* A thread that waits for a device copy is the one that would have to watch for its end anyway. */
#define POLLING_TIME GW_MS

static size_t first_ended(gw_request *const *requests, size_t count)
{
    size_t i = 0;
    while (i < count && !(requests[i] && requests[i]->phase == GW_REQUEST_ENDED))
        i++;
    return i;
}

/* A sleep costs more than a small transfer. */
static void spin(gw_request *const *requests, size_t count, gw_request *one, int64_t deadline)
{
    gw_node *node = one->peer->node;

    gw_lock(node);
    struct gw_caller_path *path = one->phase == GW_REQUEST_MOVING ? one->route.caller_path : NULL;
    gw_unlock(node);
    bool polls = path && path->polled;
    int64_t until = gw_now() + (polls ? POLLING_TIME : node->spin);

    if (polls)
        path->pollers++;
    do {
        if (polls)
            path->progress(path);
    } while (first_ended(requests, count) == count && gw_now() < GW_MIN(until, deadline));
    if (polls)
        path->pollers--;
}

int gw_wait(gw_request *request, int timeout_ms)
{
    if (!request)
        return gw_fail_null("request");
    if (gw_timeout_check(timeout_ms))
        return -EINVAL;
    gw_node *node = request->peer->node;
    int64_t deadline = gw_deadline(timeout_ms);
    int status = 0;

    if (request->phase != GW_REQUEST_ENDED)
        spin(&request, 1, request, deadline);
    gw_lock(node);
    while (request->phase != GW_REQUEST_ENDED &&
           gw_condition_wait(&request->ended, &node->lock, deadline))
        continue;
    if (request->phase != GW_REQUEST_ENDED)
        status = gw_fail(-EINPROGRESS, "the request is still running");
    else if (request->status)
        status = gw_fail(request->status, "%s", gw_request_describe(request).error);
    gw_unlock(node);
    return status;
}

int gw_wait_any(gw_request *const *requests, size_t count, int timeout_ms, size_t *index)
{
    gw_request *first = NULL;

    if (!requests || !index)
        return gw_fail_null(requests ? "index" : "requests");
    if (gw_timeout_check(timeout_ms))
        return -EINVAL;
    for (size_t i = 0; i < count; i++) {
        if (requests[i] && first && requests[i]->peer->node != first->peer->node)
            return gw_fail(-EINVAL, "the requests belong to different nodes");
        first = first ? first : requests[i];
    }
    if (!first)
        return gw_fail(-EINVAL, "there is no request to wait for");

    gw_node *node = first->peer->node;
    int64_t deadline = gw_deadline(timeout_ms);
    size_t found;
    if (first_ended(requests, count) == count)
        spin(requests, count, first, deadline);
    gw_lock(node);
    while ((found = first_ended(requests, count)) == count &&
           gw_condition_wait(&node->changed, &node->lock, deadline))
        continue;
    gw_unlock(node);
    if (found == count)
        return gw_fail(-EINPROGRESS, "the requests are all still running");
    *index = found;
    return 0;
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
    gw_request_cancel(request);
    gw_unlock(request->peer->node);
}

void gw_request_free(gw_request *request)
{
    if (!request)
        return;
    gw_node *node = request->peer->node;

    gw_lock(node);
    gw_request_abandon(request);
    gw_unlock(node);
}
