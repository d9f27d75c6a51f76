/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The target's part in stopping a put that has failed; request.h has the initiator's.
 *
 * Each slice carries an expiry in the target's clock, and the target starts no write past it. A
 * write that has started cannot be taken back; once it is past its expiry, later writes to the same
 * memory and the initiator's notifications wait for it.
 */
#ifndef GW_CORE_NODE_INBOUND_H
#define GW_CORE_NODE_INBOUND_H

#include "base/dlist.h"
#include "gpuwire.h"

#include <stdbool.h>

struct gw_waiter;

/* The writes of one slice. */
struct gw_inbound {
    struct gw_dlist_node link; /* in the node's list while any is under way */
    const gw_peer *peer;
    uintptr_t start; /* of its lowest region */
    uintptr_t end;   /* of its highest */
    int64_t expiry;
    int writes;
};

/* Gives -ETIME past the expiry, or -EAGAIN behind a write that is past its own. */
int gw_inbound_begin(struct gw_inbound *inbound, int64_t expiry, struct gw_waiter *waiter);
void gw_inbound_end(struct gw_inbound *inbound);

/* With the lock held. If a write from the peer's node is past its expiry, this waits for it. */
bool gw_inbound_wait_for_node(const gw_peer *peer, struct gw_waiter *waiter);

#endif
