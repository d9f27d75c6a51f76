/* SPDX-License-Identifier: Apache-2.0 */
#include "core/node/inbound.h"

#include "base/clock.h"
#include "base/dlist.h"
#include "base/error.h"
#include "core/node/node.h"
#include "core/node/peer.h"

#include <string.h>

static int begin_locked(struct gw_inbound *inbound, int64_t expiry, struct gw_waiter *waiter)
{
    gw_node *node = inbound->peer->node;
    int64_t now = gw_raw_now();

    if (now >= expiry)
        return gw_fail(-ETIME, "the slice expired before it could be written");
    GW_EACH (struct gw_inbound, other, &node->inbound, link) {
        if (now >= other->expiry && other->start < inbound->end && inbound->start < other->end) {
            if (waiter)
                gw_waiters_join(&node->inbound_waiters, waiter);
            return gw_fail(-EAGAIN, "an expired write to the region is still under way");
        }
    }
    if (inbound->writes++ == 0) {
        inbound->expiry = expiry;
        gw_dlist_append(&node->inbound, &inbound->link);
    }
    return 0;
}

int gw_inbound_begin(struct gw_inbound *inbound, int64_t expiry, struct gw_waiter *waiter)
{
    gw_node *node = inbound->peer->node;

    gw_lock(node);
    int status = begin_locked(inbound, expiry, waiter);
    gw_unlock(node);
    return status;
}

void gw_inbound_end(struct gw_inbound *inbound)
{
    gw_node *node = inbound->peer->node;

    gw_lock(node);
    if (--inbound->writes == 0) {
        gw_dlist_remove(&inbound->link);
        gw_waiters_resume(&node->inbound_waiters);
    }
    gw_unlock(node);
}

bool gw_inbound_wait_for_node(const gw_peer *peer, struct gw_waiter *waiter)
{
    GW_EACH (struct gw_inbound, inbound, &peer->node->inbound, link) {
        if (memcmp(inbound->peer->node_id, peer->node_id, GW_NODE_ID_SIZE) == 0 &&
            gw_raw_now() >= inbound->expiry) {
            gw_waiters_join(&peer->node->inbound_waiters, waiter);
            return true;
        }
    }
    return false;
}
