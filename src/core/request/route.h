/* SPDX-License-Identifier: Apache-2.0 */
/* Gives each section of a request to the best transport that reaches its memory, and says why. */
#ifndef GW_CORE_REQUEST_ROUTE_H
#define GW_CORE_REQUEST_ROUTE_H

#include "base/dlist.h"
#include "base/error.h"
#include "gpuwire.h"

struct gw_route;
struct gw_transport_ops;

struct gw_reason_text {
    char text[3 * GW_ERROR_SIZE];
};

void gw_reason_add(struct gw_reason_text *text, const char *label, const char *why);

/* With the lock held. */

/*
 * Finds that every section has a route, and takes the first. After -EINPROGRESS, ask again once
 * `waiters` are resumed.
 */
int gw_route_request(gw_request *request, struct gw_dlist **waiters);

/* The route of the section from this pair on, by a transport worse than `failed` if that is set. */
int gw_route_section(const gw_request *request, size_t pair, const struct gw_transport_ops *failed,
                     struct gw_route *route);

/* Some of the request goes this way, which is reported if it is the slowest so far. */
void gw_route_note(gw_request *request, const struct gw_route *route);

/* Why the request's path is no better. The text lasts as long as the request. */
const char *gw_route_reason(gw_request *request);

#endif
