/* SPDX-License-Identifier: Apache-2.0 */
/* This node's registered memory, and what peers may do with it. */
#ifndef GW_CORE_NODE_REGION_H
#define GW_CORE_NODE_REGION_H

#include "base/codec.h"
#include "core/node/inbound.h"
#include "core/node/node.h"
#include "core/node/validity.h"

struct gw_region {
    gw_node *node;
    char *base;
    uint64_t length;
    struct gw_placement placement;
    struct gw_identity identity;
    uint64_t id;         /* never reused, so a stale handle finds nothing */
    struct gw_gate gate; /* for peers' transfers; ours use their request's */

    struct gw_dlist_node link;
    size_t references;
    size_t requests; /* ours that have not ended */
    char *name;      /* set from the start of gw_expose */
    unsigned access; /* set at its end */
    struct gw_stream_event *stream_event;
    int ready_status; /* -EINPROGRESS until the owner's stream reaches the event */
    bool withdrawn;
    const char *why_stale; /* set if it was withdrawn because its memory has gone */
    struct gw_mrs *mrs;

    /* Peers that reach the memory with no thread of ours involved, and so must be told to stop. */
    struct gw_dlist exports;
    struct gw_timer revoke_timer;
    struct gw_dlist_node watch_link;
};

/* Ranges of a region that a peer has asked for, checked. Holds a reference to the region. */
struct gw_target_op {
    struct gw_iov iov;
    gw_region *region;
    struct gw_inbound inbound;
    struct gw_range ranges[];
};

/* Reads `count` ranges from the peer. A status other than -EPROTO is the answer to give it. */
int gw_target_op_open(gw_peer *peer, uint64_t region, enum gw_access access,
                      struct gw_reader *ranges, uint32_t count, uint64_t bytes,
                      struct gw_target_op **op);
/* The same for what gw_write_iov wrote. */
int gw_target_op_read(gw_peer *peer, enum gw_access access, struct gw_reader *wire_iov,
                      struct gw_target_op **op);
void gw_target_op_close(struct gw_target_op *op);

/* Turns the -ECANCELED of a region's closed gate into what the peer should hear. */
int gw_target_op_status(int status);

int gw_name_check(const char *name);

/* With the lock held. These two also find a stale region, so that a peer can be told why. */
gw_region *gw_region_named(gw_node *node, const char *name);
gw_region *gw_region_numbered(gw_node *node, uint64_t id);
void gw_region_release(gw_region *region);
void gw_region_invalidate(gw_region *region, const char *why);
/*
 * Drops the lock to validate the region. Gives it back, or NULL if it was deregistered meanwhile.
 */
gw_region *gw_region_validate_locked(gw_region *region);
/* -ESTALE, with the cause, if it has been withdrawn or is NULL. */
int gw_region_check(const gw_region *region);

#endif
