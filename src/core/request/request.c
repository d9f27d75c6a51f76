/* SPDX-License-Identifier: Apache-2.0 */
#include "core/request/request.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"
#include "core/node/gate.h"
#include "core/node/message.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/remote.h"
#include "core/node/stream_event.h"
#include "core/plan/plan.h"
#include "core/request/prepared.h"

#include <stdlib.h>
#include <string.h>

gw_request *gw_request_create(gw_peer *peer, const void *notification, size_t length)
{
    gw_request *request = malloc(sizeof *request + length);

    if (!request)
        return NULL;
    *request =
        (gw_request){.peer = peer, .notifies = notification != NULL, .notification_length = length};
    if (notification)
        memcpy(request->notification, notification, length);
    gw_condition_init(&request->ended);
    return request;
}

void gw_request_release_stream(gw_request *request)
{
    if (request->stream_wait)
        request->wait_ops->wait_release(request->stream_wait);
    request->stream_wait = NULL;
}

void gw_request_destroy(gw_request *request)
{
    gw_request_release_stream(request);
    gw_stream_event_free(request->stream_event);
    if (request->prepared && request->prepared->layers)
        gw_plan_free(&request->plan);
    pthread_cond_destroy(&request->ended);
    free(request->error);
    for (struct gw_reason *reason = request->reason, *earlier; reason; reason = earlier) {
        earlier = reason->earlier;
        free(reason);
    }
    free(request);
}

void gw_request_release(gw_request *request)
{
    gw_peer *peer = request->peer;
    struct gw_prepared *prepared = request->prepared;

    if (--request->references)
        return;
    gw_request_destroy(request);
    if (prepared)
        gw_prepared_release(prepared);
    gw_peer_release(peer);
}

void gw_request_progressed(gw_request *request, int64_t now)
{
    atomic_store_explicit(&request->progress_at, now, memory_order_relaxed);
    atomic_store_explicit(&request->peer->progress_at, now, memory_order_relaxed);
}

int64_t gw_request_expiry(gw_request *request, int64_t lifetime)
{
    if (!gw_gate_enter(&request->gate))
        return 0;
    /* Their clock is read first, so a delay between the two readings makes the expiry earlier. */
    int64_t theirs = gw_peer_clock(request->peer);
    int64_t now = gw_now();
    int64_t left = GW_MIN(lifetime, request->deadline - now);
    gw_raise_to(&request->expires_at, now + left);
    gw_gate_leave(&request->gate);
    /* The last eighth lets a write that has just started finish, and covers NTP's slewing. */
    return GW_MAX(theirs + left - left / 8, 1);
}

static int check_pair(const struct gw_pair *pair, bool put, bool verifies)
{
    if (pair->local->why_stale)
        return gw_region_check(pair->local);
    if (pair->local->withdrawn)
        return gw_fail(-ESTALE, "the local region has been deregistered or replaced");
    if (pair->remote->stale)
        return gw_fail_revoked();
    if (!(pair->remote->access & (put ? GW_WRITE : GW_READ)))
        return gw_fail(-EACCES, "the peer's region is not exposed for %s",
                       put ? "writing" : "reading");
    if (verifies && !(pair->remote->access & GW_READ))
        return gw_fail(-EACCES,
                       "verifying reads the peer's region, which is not exposed for reading");
    if (!put && !pair->local->placement.writable)
        return gw_fail(-EACCES, "the local region is read-only");
    return 0;
}

int gw_request_check(const gw_request *request)
{
    const struct gw_plan *plan = &request->plan;
    size_t first_verified = request->verifies ? 0
                            : plan->verified_bytes
                                ? plan->parts[plan->first_verified_part].first_pair
                                : SIZE_MAX;
    int status = 0;

    for (size_t i = request->first_pair; i < request->end_pair && status == 0; i++)
        status = check_pair(&request->prepared->pairs[i], request->put, i >= first_verified);
    return status;
}
