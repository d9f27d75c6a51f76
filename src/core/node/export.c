/* SPDX-License-Identifier: Apache-2.0 */
#include "core/node/export.h"

#include "base/clock.h"
#include "base/codec.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/loop.h"
#include "base/timers.h"
#include "core/node/gate.h"
#include "core/node/message.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/wire.h"

#include <stdlib.h>

#define PATIENCE (3 * GW_SECOND)

struct export
{
    gw_region *region;
    gw_peer *peer;
    uint64_t count;
    struct gw_dlist_node region_link;
    struct gw_dlist_node peer_link; /* in `exports`, then in `revoking` */
};

static struct export *find(gw_region *region, const gw_peer *peer)
{
    GW_EACH (struct export, export, &region->exports, region_link) {
        if (export->peer == peer)
            return export;
    }
    return NULL;
}

/* The peer reaches the memory unseen, so validity.c looks at it from time to time. */
static void watch(gw_region *region)
{
    gw_node *node = region->node;

    if (!gw_region_can_go_stale(region))
        return;
    gw_dlist_append(&node->watched, &region->watch_link);
    if (node->watched.count == 1)
        gw_loop_post(&node->control, &node->start_watching);
}

int gw_export_add(gw_region *region, gw_peer *peer)
{
    struct export *earlier = find(region, peer);
    if (earlier) {
        earlier->count++;
        return 0;
    }
    struct export *made = calloc(1, sizeof *made);
    if (!made)
        return gw_fail_memory();
    made->region = region;
    made->peer = peer;
    made->count = 1;
    if (!region->exports.first)
        watch(region);
    gw_dlist_append(&region->exports, &made->region_link);
    gw_dlist_append(&peer->exports, &made->peer_link);
    return 0;
}

static void drop(struct export *export)
{
    gw_region *region = export->region;

    gw_dlist_remove(&export->region_link);
    gw_dlist_remove(&export->peer_link);
    free(export);
    if (!region->exports.first) {
        gw_dlist_remove(&region->watch_link);
        gw_timer_clear(&region->node->timers, &region->revoke_timer);
        gw_announce_locked(region->node);
    }
}

void gw_export_undo(gw_region *region, gw_peer *peer)
{
    struct export *export = find(region, peer);
    if (export && --export->count == 0)
        drop(export);
}

static void patience_ended(struct gw_timer *timer)
{
    gw_region *region = GW_CONTAINER_OF(timer, gw_region, revoke_timer);
    GW_EACH (struct export, export, &region->exports, region_link) {
        if (export->peer->transports[0]->can_cut_off)
            gw_peer_fail_locked(
                export->peer,
                gw_fail(-ECONNRESET, "cut off for not letting go of a deregistered region"));
    }
}

void gw_region_withdraw(gw_region *region)
{
    if (region->withdrawn)
        return;
    region->withdrawn = true;
    region->access = 0;
    gw_gate_close(&region->gate);
    if (!region->exports.first)
        return;
    GW_EACH (struct export, export, &region->exports, region_link) {
        gw_dlist_remove(&export->peer_link);
        gw_dlist_append(&export->peer->revoking, &export->peer_link);
        gw_send_number(export->peer, GW_REVOKE, region->id);
    }
    region->revoke_timer.fire = patience_ended;
    gw_timer_set(&region->node->timers, &region->revoke_timer, gw_now() + PATIENCE);
}

void gw_exports_drop(gw_peer *peer)
{
    for (struct export *export; (export = GW_POP(&peer->exports, struct export, peer_link)) ||
                                (export = GW_POP(&peer->revoking, struct export, peer_link));)
        drop(export);
}

int gw_on_revoked(gw_peer *peer, struct gw_reader *message)
{
    uint64_t id = gw_read_u64(message);

    gw_lock(peer->node);
    GW_EACH (struct export, export, &peer->revoking, peer_link) {
        if (export->region->id == id) {
            drop(export);
            break;
        }
    }
    gw_unlock(peer->node);
    return 0;
}

int gw_on_unexport(gw_peer *peer, struct gw_reader *message)
{
    uint64_t id = gw_read_u64(message);

    gw_lock(peer->node);
    /* For a region withdrawn meanwhile, the answer to the revocation is on its way. */
    gw_region *region = gw_region_numbered(peer->node, id);
    if (region && !region->withdrawn)
        gw_export_undo(region, peer);
    gw_unlock(peer->node);
    return 0;
}
