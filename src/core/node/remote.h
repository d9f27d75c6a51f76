/* SPDX-License-Identifier: Apache-2.0 */
/* What is known of a peer's region. */
#ifndef GW_CORE_NODE_REMOTE_H
#define GW_CORE_NODE_REMOTE_H

#include "base/codec.h"
#include "base/dlist.h"
#include "base/error.h"
#include "core/node/transport.h"
#include "gpuwire.h"

#include <stdatomic.h>

/* Shared by every handle to the region. Fixed once made, up to `references`. */
struct gw_target {
    gw_peer *peer;
    uint64_t id;
    uint64_t length;
    unsigned access;
    struct gw_device device;
    void *transport_state[GW_TRANSPORTS];

    size_t references;
    atomic_bool stale; /* the owner has revoked it */
};

struct gw_remote {
    struct gw_dlist_node link;
    struct gw_target *target;
};

#define gw_fail_revoked()                                                                      \
    gw_fail(-ESTALE, "the peer has deregistered the region, or its memory there was freed or " \
                     "moved")

/* With the lock held. */

/* Describes a region to the peer that has looked it up. The caller frees the bytes. */
int gw_target_pack(gw_region *region, gw_peer *peer, void **bytes, size_t *size);

/* Reads that, and gives a reference. */
int gw_target_unpack(gw_peer *peer, struct gw_reader *description, struct gw_target **target);

/* Starts what a first transfer would wait for. True while that is under way. */
bool gw_target_warm_up(struct gw_target *target);

void gw_target_release(struct gw_target *target);

int gw_on_revoke(gw_peer *peer, struct gw_reader *message);

#endif
