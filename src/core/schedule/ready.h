/* SPDX-License-Identifier: Apache-2.0 */
/* Requests with bytes left to hand out, oldest first. Small ones take turns with large ones. */
#ifndef GW_CORE_SCHEDULE_READY_H
#define GW_CORE_SCHEDULE_READY_H

#include "base/dlist.h"
#include "gpuwire.h"

struct gw_ready {
    struct gw_dlist small;
    struct gw_dlist large;
    bool large_next;
    struct gw_dlist slices; /* cut already, by another carrier; these go first */
};

/* With the lock held. A request leaves by itself, when it has no bytes left or fails. */
void gw_ready_add(struct gw_ready *ready, gw_request *request);
gw_request *gw_ready_next(struct gw_ready *ready);

#endif
