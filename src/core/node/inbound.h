/* SPDX-License-Identifier: Apache-2.0 */
/*
 * How a put that has failed is stopped, even if its target cannot be heard from.
 *
 * Each slice carries an expiry in the target's clock, and the target starts no write past it. So a
 * failed put may end once its slices have been acknowledged, or have expired. A write that has
 * started cannot be taken back; once it is past its expiry, later writes to the same memory and the
 * initiator's notifications wait for it.
 */
#ifndef GW_CORE_NODE_INBOUND_H
#define GW_CORE_NODE_INBOUND_H

#include "base/clock.h"
#include "base/codec.h"
#include "core/node/node.h"

/* The longest that a failed put waits for a target on a short link. */
#define GW_SLICE_LIFETIME (250 * GW_MS)
#define GW_LONGEST_LIFETIME (30 * GW_SECOND)

/* ---- The initiator ---- */

/* A target sends its clock, and the initiator keeps a lower bound on it. */
void gw_write_clock(struct gw_writer *writer);
void gw_read_clock(struct gw_reader *reader, gw_peer *peer);

/* The expiry for a slice that is sent or renewed now; 0 if the request has failed. No lock held. */
int64_t gw_expiry_for(gw_request *request, int64_t lifetime);

/* Inside the request's gate: its bytes may land until then, in this node's clock. */
void gw_expiry_extend(gw_request *request, int64_t until);

/* ---- The target ---- */

/* The writes of one slice into a region. */
struct gw_inbound {
    struct gw_dlist_node link; /* in the node's list while any is under way */
    const gw_region *region;
    const gw_peer *peer;
    int64_t expiry;
    int writes;
};

/* `resume` runs with the lock held, when it is worth trying again. Remove it from its list to stop
 * waiting. */
struct gw_inbound_waiter {
    struct gw_dlist_node link;
    void (*resume)(struct gw_inbound_waiter *waiter);
};

/* Gives -ETIME past the expiry, or -EAGAIN behind a write that is past its own. */
int gw_inbound_begin(struct gw_inbound *inbound, int64_t expiry, struct gw_inbound_waiter *waiter);
void gw_inbound_end(struct gw_inbound *inbound);

/* With the lock held. If a write from the peer's node is past its expiry, this waits for it. */
bool gw_inbound_wait_for_node(const gw_peer *peer, struct gw_inbound_waiter *waiter);

#endif
