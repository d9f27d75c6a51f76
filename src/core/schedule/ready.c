/* SPDX-License-Identifier: Apache-2.0 */
#include "core/schedule/ready.h"

#include "base/numbers.h"
#include "core/request/request.h"

#define SMALL_REQUEST (64 * GW_KIB)

void gw_ready_add(struct gw_ready *ready, gw_request *request)
{
    gw_dlist_append(request->bytes <= SMALL_REQUEST ? &ready->small : &ready->large,
                    &request->queue_link);
}

gw_request *gw_ready_next(struct gw_ready *ready)
{
    bool large = ready->large.first && (ready->large_next || !ready->small.first);
    ready->large_next = !large;
    return GW_FIRST(large ? &ready->large : &ready->small, gw_request, queue_link);
}
