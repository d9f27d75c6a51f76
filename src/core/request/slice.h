/* SPDX-License-Identifier: Apache-2.0 */
/* Paths take slices of requests whenever they have room, and give them back. */
#ifndef GW_CORE_REQUEST_SLICE_H
#define GW_CORE_REQUEST_SLICE_H

#include "base/dlist.h"
#include "core/plan/cursor.h"
#include "core/schedule/ready.h"
#include "core/staging/iov.h"
#include "gpuwire.h"

#include <stdbool.h>

struct gw_transport_ops;

/* A stretch of a plan, within one section. Until it is given back, it keeps its regions alive. */
struct gw_slice {
    gw_request *request;
    struct gw_ready *ready;
    struct gw_dlist_node link;
    bool put;
    bool packed; /* as the request's route */
    size_t number;
    int failures; /* of the paths that have had it */
    int64_t lifetime;
    struct gw_stretch stretch;
    uint64_t bytes;
    const struct gw_pair *pairs; /* that the stretch touches */
    size_t pair_count;
    /* Its two sides, unless its limits had `repeats`: such a path goes through the stretch itself.
     */
    struct gw_iov local;
    struct gw_iov remote;
    struct gw_gate *gate; /* the request's */
    struct gw_range ranges[];
};

/* What a path takes slices with. */
struct gw_intake {
    struct gw_ready_path path;
    struct gw_ready *ready;
    /* Lowers or raises what an iov can hold. False leaves the request for another path. */
    bool (*limit)(struct gw_intake *intake, const gw_request *request, struct gw_limits *limits);
};

/* With the lock held. */

void gw_intake_open(struct gw_intake *intake, struct gw_ready *ready);

/* NULL if there is none. The path is then woken when there is. */
struct gw_slice *gw_slice_take(struct gw_intake *intake, unsigned directions);

/* Without the lock: checks that its local regions are not stale. See `validated_by_slice`. */
int gw_slice_validate(const struct gw_slice *slice);

/* The peer has answered for the slice, or never heard of it. A failure takes gw_error's message. */
void gw_slice_finish_locked(struct gw_slice *slice, int status);

/* Gives back what waits to be tried again, once the connection has failed. */
void gw_slices_drop(struct gw_ready *ready);

/* The rest take the lock. */

void gw_slice_finish(struct gw_slice *slice, int status);

/* Fails the slice's request now, though the slice stays out. */
void gw_slice_fail(struct gw_slice *slice, int status);

/* The connection is closing with the slice unanswered. */
void gw_slice_lose(struct gw_slice *slice);

/* None of its bytes can land any more, so it goes again, first. `failed` counts a path's fault. */
void gw_slice_retry(struct gw_slice *slice, struct gw_counters *failed);

/* The same, but it and the rest of its section go by the next transport. False if there is none. */
bool gw_slice_fail_over(struct gw_slice *slice, const struct gw_transport_ops *failed);

/* It goes through a bounce buffer, though its route is direct. */
void gw_slice_note_staged(const struct gw_slice *slice, const struct gw_transport_ops *transport);

#endif
