/* SPDX-License-Identifier: Apache-2.0 */
#include "engine/grant.h"

#include "base/clock.h"
#include "engine/control.h"
#include "engine/peer.h"
#include "engine/region.h"

#include <stdlib.h>

#define PATIENCE (3 * GW_SECOND)

struct grant {
    gw_region *region;
    gw_peer *peer;
    uint64_t count;
    struct gw_link region_link;
    struct gw_link peer_link; /* in `grants`, then in `revoking` */
};

static struct grant *find(gw_region *region, const gw_peer *peer)
{
    GW_EACH (struct grant, grant, &region->grants, region_link) {
        if (grant->peer == peer)
            return grant;
    }
    return NULL;
}

int gw_grant_add(gw_region *region, gw_peer *peer)
{
    struct grant *earlier = find(region, peer);
    if (earlier) {
        earlier->count++;
        return 0;
    }
    struct grant *made = calloc(1, sizeof *made);
    if (!made)
        return gw_fail_memory();
    made->region = region;
    made->peer = peer;
    made->count = 1;
    if (!region->grants.first)
        gw_validity_watch(region);
    gw_chain_append(&region->grants, &made->region_link);
    gw_chain_append(&peer->grants, &made->peer_link);
    return 0;
}

static void drop(struct grant *grant)
{
    gw_region *region = grant->region;

    gw_unlink(&grant->region_link);
    gw_unlink(&grant->peer_link);
    free(grant);
    if (!region->grants.first) {
        gw_unlink(&region->watch_link);
        gw_timer_clear(&region->node->timers, &region->revoke_timer);
        gw_announce_locked(region->node);
    }
}

void gw_grant_undo(gw_region *region, gw_peer *peer)
{
    struct grant *grant = find(region, peer);
    if (grant && --grant->count == 0)
        drop(grant);
}

static void patience_ended(struct gw_timer *timer)
{
    gw_region *region = GW_OWNER(timer, gw_region, revoke_timer);
    GW_EACH (struct grant, grant, &region->grants, region_link) {
        if (grant->peer->transport == GW_TRANSPORT_VERBS)
            gw_peer_fail_locked(
                grant->peer,
                gw_fail(-ECONNRESET, "cut off for not letting go of a deregistered region"));
    }
}

void gw_grants_revoke(gw_region *region)
{
    if (!region->grants.first)
        return;
    GW_EACH (struct grant, grant, &region->grants, region_link) {
        gw_unlink(&grant->peer_link);
        gw_chain_append(&grant->peer->revoking, &grant->peer_link);
        gw_send_number(grant->peer, GW_REVOKE, region->id);
    }
    region->revoke_timer.fire = patience_ended;
    gw_timer_set(&region->node->timers, &region->revoke_timer, gw_now() + PATIENCE);
}

void gw_grants_drop(gw_peer *peer)
{
    for (struct grant *grant; (grant = GW_POP(&peer->grants, struct grant, peer_link)) ||
                              (grant = GW_POP(&peer->revoking, struct grant, peer_link));)
        drop(grant);
}

int gw_on_revoked(gw_peer *peer, struct gw_reader *message)
{
    uint64_t id = gw_read_u64(message);

    gw_lock(peer->node);
    GW_EACH (struct grant, grant, &peer->revoking, peer_link) {
        if (grant->region->id == id) {
            drop(grant);
            break;
        }
    }
    gw_unlock(peer->node);
    return 0;
}

int gw_on_unmapped(gw_peer *peer, struct gw_reader *message)
{
    uint64_t id = gw_read_u64(message);

    gw_lock(peer->node);
    /* For a region withdrawn meanwhile, the answer to the revocation is on its way. */
    gw_region *region = gw_region_numbered(peer->node, id);
    if (region && !region->withdrawn)
        gw_grant_undo(region, peer);
    gw_unlock(peer->node);
    return 0;
}
