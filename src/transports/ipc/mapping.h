/* SPDX-License-Identifier: Apache-2.0 */
/* A same-host peer's region, made reachable from the host or from one of our devices. */
#ifndef GW_TRANSPORTS_IPC_MAPPING_H
#define GW_TRANSPORTS_IPC_MAPPING_H

#include "core/request/slice.h"
#include "transports/ipc/connection.h"

struct gw_mapping {
    struct gw_target *target; /* NULL once that is freed */
    struct gw_dlist_node target_link;
    struct gw_dlist_node link; /* in a list of the peer's IPC connection */
    struct gw_device device;
    int status; /* -EINPROGRESS, 0, or a failure that `reason` explains */
    char *reason;
    /* Only good inside the target's gate. */
    char *base;
    const struct gw_process *process;

    /* The IPC thread's own. */
    struct gw_import *import;
    uint64_t done;
    uint64_t exported_region; /* 0 until the peer has counted this mapping */
};

/* With the lock held. Asks the peer the first time. NULL if that cannot be done. */
struct gw_mapping *gw_mapping_for(struct gw_target *target, struct gw_device device);
void gw_mappings_abandon(struct gw_target *target);
/* Confirms to the peer once the region is unmapped. `target` is NULL if none is left. */
int gw_mappings_revoke(gw_peer *peer, uint64_t region, struct gw_target *target);

/* On the IPC thread. */
int gw_mappings_ask(struct gw_local_conn *conn);
void gw_mapping_answered(struct gw_local_conn *conn, struct gw_reader *message, const int *fds,
                         size_t fd_count);
/* Unmaps what has to go. True once a closing connection has nothing mapped. */
bool gw_mappings_progress(struct gw_local_conn *conn);

/* From any thread: moves a slice of host memory by cross-memory attach, and finishes it. */
void gw_mapping_move(struct gw_slice *slice);

/* Enters the target's gate, or says why not. */
int gw_target_enter(struct gw_target *target);

#endif
