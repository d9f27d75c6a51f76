/* SPDX-License-Identifier: Apache-2.0 */
/* Looking regions up: asking, answering, and what is known of a peer's region. */
#ifndef GW_CORE_NODE_REMOTE_H
#define GW_CORE_NODE_REMOTE_H

#include "base/codec.h"
#include "core/node/node.h"

/* Shared by every handle to the region. Fixed once made, up to `references`. */
struct gw_target {
    gw_peer *peer;
    uint64_t id;
    uint64_t length;
    unsigned access;
    struct gw_device device;
    struct gw_rkeys *rkeys; /* NULL unless the connection has verbs */
    size_t references;
    bool stale; /* the owner has revoked it; set on the control thread */
    struct gw_dlist mappings;
    struct gw_gate gate; /* of the mappings */
    size_t posted;       /* moves that a NIC has; the control thread's own */
};

struct gw_remote {
    struct gw_dlist_node link;
    struct gw_target *target;
};

#define gw_fail_revoked()                                                                      \
    gw_fail(-ESTALE, "the peer has deregistered the region, or its memory there was freed or " \
                     "moved")

/* With the lock held. */
void gw_target_release(struct gw_target *target);

/* On the control thread: a NIC has finished with one move. */
void gw_target_unposted(struct gw_target *target);

int gw_on_lookup(gw_peer *peer, struct gw_reader *message);
int gw_on_found(gw_peer *peer, struct gw_reader *message);
int gw_on_revoke(gw_peer *peer, struct gw_reader *message);

#endif
