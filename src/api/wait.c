/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Waiting for requests: a brief spin, since a sleep costs more than a small transfer, then sleep.
 */
#include "base/clock.h"
#include "base/numbers.h"
#include "core/node/peer.h"
#include "core/request/request.h"
#include "transports/ipc/copy_engine.h"

/* A thread that waits for a device copy is the one that would have to watch for its end anyway. */
#define IPC_SPIN_TIME GW_MS

static size_t first_ended(gw_request *const *requests, size_t count)
{
    size_t i = 0;
    while (i < count && !(requests[i] && requests[i]->phase == GW_REQUEST_ENDED))
        i++;
    return i;
}

static void spin(gw_request *const *requests, size_t count, gw_request *one, int64_t deadline)
{
    gw_node *node = one->peer->node;

    gw_lock(node);
    struct gw_ipc_engine *engine = one->phase == GW_REQUEST_MOVING ? one->route.engine : NULL;
    gw_unlock(node);

    int64_t until = gw_now() + (engine ? IPC_SPIN_TIME : node->spin);
    if (engine)
        gw_ipc_join(engine);
    do {
        if (engine)
            gw_ipc_progress(engine);
    } while (first_ended(requests, count) == count && gw_now() < GW_MIN(until, deadline));
    if (engine)
        gw_ipc_leave(engine);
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
