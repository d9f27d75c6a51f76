/* SPDX-License-Identifier: Apache-2.0 */
#include "core/node/inbound.h"

#include "base/numbers.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/request/request.h"

#include <string.h>

/* Two hosts' oscillators differ by far less than one part in this many. */
#define DRIFT 1000

static void raise_to(_Atomic int64_t *value, int64_t least)
{
    int64_t found = *value;
    while (found < least && !atomic_compare_exchange_weak(value, &found, least))
        continue;
}

/* No peer's clock runs slower than this. */
static int64_t slow_clock(void)
{
    int64_t now = gw_raw_now();
    return now - now / DRIFT;
}

void gw_write_clock(struct gw_writer *writer)
{
    gw_write_u64(writer, (uint64_t)gw_raw_now());
}

void gw_read_clock(struct gw_reader *reader, gw_peer *peer)
{
    uint64_t theirs = gw_read_u64(reader);

    reader->failed |= theirs > INT64_MAX / 2;
    if (!reader->failed)
        raise_to(&peer->clock_offset, (int64_t)theirs - slow_clock());
}

void gw_expiry_extend(gw_request *request, int64_t until)
{
    raise_to(&request->expires_at, until);
}

int64_t gw_expiry_for(gw_request *request, int64_t lifetime)
{
    if (!gw_gate_enter(&request->gate))
        return 0;
    /* Their clock is read first, so a delay between the two readings makes the expiry earlier. */
    int64_t theirs = request->peer->clock_offset + slow_clock();
    int64_t now = gw_now();
    int64_t left = GW_MIN(lifetime, request->deadline - now);

    gw_expiry_extend(request, now + left);
    gw_gate_leave(&request->gate);
    /* The last eighth lets a write that has just started finish, and covers NTP's slewing. */
    return GW_MAX(theirs + left - left / 8, 1);
}

static bool share_memory(const gw_region *a, const gw_region *b)
{
    uintptr_t first = (uintptr_t)a->base;
    uintptr_t second = (uintptr_t)b->base;
    return first < second + b->length && second < first + a->length;
}

static void join_waiters(gw_node *node, struct gw_inbound_waiter *waiter)
{
    if (waiter && !waiter->link.list)
        gw_dlist_append(&node->inbound_waiters, &waiter->link);
}

static int begin_locked(struct gw_inbound *inbound, int64_t expiry,
                        struct gw_inbound_waiter *waiter)
{
    gw_node *node = inbound->region->node;
    int64_t now = gw_raw_now();

    if (now >= expiry)
        return gw_fail(-ETIME, "the slice expired before it could be written");
    GW_EACH (struct gw_inbound, other, &node->inbound, link) {
        if (now >= other->expiry && share_memory(other->region, inbound->region)) {
            join_waiters(node, waiter);
            return gw_fail(-EAGAIN, "an expired write to the region is still under way");
        }
    }
    if (inbound->writes++ == 0) {
        inbound->expiry = expiry;
        gw_dlist_append(&node->inbound, &inbound->link);
    }
    return 0;
}

int gw_inbound_begin(struct gw_inbound *inbound, int64_t expiry, struct gw_inbound_waiter *waiter)
{
    gw_node *node = inbound->region->node;

    gw_lock(node);
    int status = begin_locked(inbound, expiry, waiter);
    gw_unlock(node);
    return status;
}

void gw_inbound_end(struct gw_inbound *inbound)
{
    gw_node *node = inbound->region->node;

    gw_lock(node);
    if (--inbound->writes == 0) {
        gw_dlist_remove(&inbound->link);
        for (size_t left = node->inbound_waiters.count; left; left--) {
            struct gw_inbound_waiter *waiter =
                GW_POP(&node->inbound_waiters, struct gw_inbound_waiter, link);
            waiter->resume(waiter);
        }
    }
    gw_unlock(node);
}

bool gw_inbound_wait_for_node(const gw_peer *peer, struct gw_inbound_waiter *waiter)
{
    GW_EACH (struct gw_inbound, inbound, &peer->node->inbound, link) {
        if (memcmp(inbound->peer->node_id, peer->node_id, GW_NODE_ID_SIZE) == 0 &&
            gw_raw_now() >= inbound->expiry) {
            join_waiters(peer->node, waiter);
            return true;
        }
    }
    return false;
}
