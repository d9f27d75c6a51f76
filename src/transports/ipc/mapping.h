/* SPDX-License-Identifier: Apache-2.0 */
/* A same-host peer's region, made reachable from the host or from one of our devices. */
#ifndef GW_TRANSPORTS_IPC_MAPPING_H
#define GW_TRANSPORTS_IPC_MAPPING_H

#include "base/codec.h"
#include "base/dlist.h"
#include "core/node/gate.h"
#include "core/node/remote.h"
#include "gpuwire.h"

#include <stdbool.h>

struct gw_ipc_conn;
struct gw_slice;

/* The transport's state of a target. */
struct gw_ipc_key {
    struct gw_target *target;
    uint64_t address;    /* in its owner */
    uint64_t allocation; /* the same for regions that one import serves; 0 if that is not known */
    struct gw_dlist mappings;
    struct gw_gate gate; /* of the mappings */
};

struct gw_mapping {
    struct gw_ipc_key *key; /* NULL once its target is freed */
    struct gw_dlist_node key_link;
    struct gw_dlist_node link; /* in a list of the connection */
    struct gw_device device;
    int status; /* -EINPROGRESS, 0, or a failure that `reason` explains */
    char *reason;
    struct gw_dlist waiters;
    uint64_t base; /* only good inside the key's gate */

    /* The IPC thread's own. */
    struct gw_shared_import *import;
    uint64_t exported_region; /* 0 until the peer has counted this mapping */
};

static inline struct gw_ipc_key *gw_ipc_key_of(const struct gw_target *target)
{
    return target->transport_state[GW_TRANSPORT_LOCAL];
}

/* With the lock held. */

/* Asks the peer the first time, or gives NULL. Host memory has one mapping for all devices. */
struct gw_mapping *gw_mapping_for(struct gw_target *target, struct gw_device device);

/* Operations of the transport. */
int gw_ipc_pack_key(gw_region *region, gw_peer *peer, void **bytes, size_t *size);
int gw_ipc_unpack_key(struct gw_target *target, struct gw_reader *packed);
void gw_ipc_release_key(struct gw_target *target);
int gw_ipc_revoke(gw_peer *peer, uint64_t region, struct gw_target *target);

/* On the IPC thread. */

int gw_mappings_ask(struct gw_ipc_conn *conn);
void gw_mapping_answered(struct gw_ipc_conn *conn, struct gw_reader *message, const int *fds,
                         size_t fd_count);

/* Unmaps what has to go. True once a closing connection has nothing mapped. */
bool gw_mappings_progress(struct gw_ipc_conn *conn);

/* From any thread. */

/* Enters the gates of the slice's request and of its targets, or none, and says why not. */
int gw_mappings_enter(const struct gw_slice *slice);
void gw_mappings_leave(const struct gw_slice *slice);

#endif
