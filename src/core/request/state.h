/* SPDX-License-Identifier: Apache-2.0 */
/* A request's life: what it waits for, how it ends, and who hears of it. All with the lock held. */
#ifndef GW_CORE_REQUEST_STATE_H
#define GW_CORE_REQUEST_STATE_H

#include "gpuwire.h"

#include <stdbool.h>

struct gw_route;

void gw_request_start(gw_request *request, int timeout_ms, bool handle_wanted);

/* Takes it as far as it can go now. */
void gw_request_advance(gw_request *request);

/* Puts a moving request in the ready queue of this route, for the section at its cursor. */
void gw_request_offer(gw_request *request, const struct gw_route *route);

/* Fails it with gw_error's message. It ends once its memory is left alone and it has stopped. */
void gw_request_abort(gw_request *request, int status);

/* The same at the program's wish, so that no later fence fails for it. */
void gw_request_cancel(gw_request *request);

void gw_request_end(gw_request *request);

/* The program has read its event, or has let go of its handle. */
void gw_request_reported(gw_request *request);
void gw_request_abandon(gw_request *request);

struct gw_request_info gw_request_describe(gw_request *request);

#endif
