/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Write barriers. A failed put ends when its slices expire, but a stopped target may still finish a
 * write that it had started. The target orders staged writes behind that one, and cannot order
 * direct ones. So until it has acknowledged the slices, new puts to it wait, on every connection.
 */
#ifndef GW_CORE_REQUEST_BARRIER_H
#define GW_CORE_REQUEST_BARRIER_H

#include "base/codec.h"
#include "gpuwire.h"

/* Each peer has one from the start, so that raising a barrier cannot fail. */
struct gw_barrier *gw_barrier_create(void);

/* With the lock held. */
void gw_barrier_raise(gw_peer *peer);                /* a put ended with slices out */
void gw_barrier_clear(gw_peer *peer);                /* its last slice is back */
void gw_barrier_raise_for_lost_slice(gw_peer *peer); /* a slice of a put will never be answered */
void gw_barriers_apply(gw_peer *peer);               /* on connecting */
void gw_barriers_keep(gw_peer *closed);              /* on closing */
void gw_barriers_discard(gw_node *node);

int gw_on_retire(gw_peer *initiator, struct gw_reader *message);
int gw_on_retired(gw_peer *peer, struct gw_reader *message);

#endif
