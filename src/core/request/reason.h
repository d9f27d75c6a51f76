/* SPDX-License-Identifier: Apache-2.0 */
/* Says why a request's path is no better. */
#ifndef GW_CORE_REQUEST_REASON_H
#define GW_CORE_REQUEST_REASON_H

#include "gpuwire.h"

/* With the lock held. The text lasts as long as the request. */
const char *gw_route_reason(gw_request *request);

struct gw_reason;
void gw_reasons_free(struct gw_reason *latest);

#endif
