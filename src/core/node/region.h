/* SPDX-License-Identifier: Apache-2.0 */
/* This node's registered memory, and the names under which peers find it. */
#ifndef GW_CORE_NODE_REGION_H
#define GW_CORE_NODE_REGION_H

#include "base/dlist.h"
#include "base/timers.h"
#include "core/node/gate.h"
#include "core/node/transport.h"
#include "gpuwire.h"
#include "memory/memory.h"

#include <stdbool.h>

struct gw_region {
    gw_node *node;
    char *base;
    uint64_t length;
    struct gw_placement placement;
    uint64_t id;         /* never reused, so a stale handle finds nothing */
    struct gw_gate gate; /* for peers' transfers; ours use their request's */
    void *transport_state[GW_TRANSPORTS];

    /* Under the lock. */
    struct gw_dlist_node link;
    size_t references;
    size_t requests; /* ours that have not ended */
    bool exposing;
    char *name;
    unsigned access; /* 0 unless it is exposed, and not withdrawn */
    struct gw_stream_event *stream_event;
    int ready_status; /* -EINPROGRESS until the owner's stream reaches the event */
    bool withdrawn;
    const char *why_stale; /* set if it was withdrawn because its memory has gone */

    /* Peers that reach the memory with no thread of ours involved, and so must be told to stop. */
    struct gw_dlist exports;
    struct gw_timer revoke_timer;
    struct gw_dlist_node watch_link;

    /* What the memory was when it was registered; see validity.h. */
    uint64_t end_ids;    /* the buffer ids of its first and last mappings, mixed */
    uint64_t allocation; /* those of all its mappings; 0 on the host */
    size_t guard_count;
    struct gw_guard guards[];
};

static inline bool gw_region_can_go_stale(const gw_region *region)
{
    return region->guard_count || region->placement.device.kind != GW_MEMORY_HOST;
}

int gw_name_check(const char *name);

/* Turns the -ECANCELED of a region's closed gate into what a peer should hear. */
int gw_region_status(int status);

/* With the lock held. */

/* These two also find a stale region, so that a peer can be told why. */
gw_region *gw_region_named(gw_node *node, const char *name);
gw_region *gw_region_numbered(gw_node *node, uint64_t id);

/* A region that had the name loses it. Nothing changes on failure. */
int gw_region_take_name(gw_region *region, const char *name);
void gw_region_forget_name(gw_region *region);

void gw_region_release(gw_region *region);

/* -ESTALE, with the cause, if it has been withdrawn or is NULL. */
int gw_region_check(const gw_region *region);

#endif
