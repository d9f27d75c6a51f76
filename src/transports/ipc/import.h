/* SPDX-License-Identifier: Apache-2.0 */
/* A peer's allocation is mapped once for each of our devices, however many regions lie in it. */
#ifndef GW_TRANSPORTS_IPC_IMPORT_H
#define GW_TRANSPORTS_IPC_IMPORT_H

#include "gpuwire.h"
#include "memory/memory.h"

#include <stdbool.h>

struct gw_ipc_conn;

struct gw_shared_import {
    struct gw_device device;
    uint64_t allocation; /* 0 unless it is in the connection's tree */
    size_t users;
    struct gw_import *import;
    uint64_t done; /* bytes of it that have been mapped */
    bool whole;
    uint64_t owners_start;
    uint64_t length;
    uint64_t our_start;
};

/* All on the IPC thread. */

/* Gives a reference: to a whole import that holds these bytes of the owner's, or to a new one. */
struct gw_shared_import *gw_import_for(struct gw_ipc_conn *conn, struct gw_device device,
                                       uint64_t allocation, uint64_t address, uint64_t length);

/* Adds what the owner has shared for a region. -EINPROGRESS if more is to be asked for. */
int gw_import_add(struct gw_ipc_conn *conn, struct gw_shared_import *import,
                  const struct gw_share *share, uint64_t allocation, uint64_t address,
                  uint64_t length);

/* NULL is allowed. */
void gw_import_release(struct gw_ipc_conn *conn, struct gw_shared_import *import);

#endif
