/* SPDX-License-Identifier: Apache-2.0 */
/* A new zeroed buffer, registered with one connection. Calls give a negative errno. */
#ifndef GW_TOOLS_GPU_RDMA_PINNED_H
#define GW_TOOLS_GPU_RDMA_PINNED_H

#include "base/error.h"
#include "tools/common/pattern.h"
#include "tools/gpu_rdma/connection.h"

enum pinned_use {
    PINNED_SOURCE, /* of this end's writes */
    PINNED_SINK,   /* of this end's reads */
    PINNED_LENT,   /* for the peer to write and read */
};

struct pinned {
    struct buffer buffer;                 /* of 0 bytes while there is none */
    struct gw_registration *registration; /* of device memory */
    struct gw_mr keys;
};

int pinned_open(struct pinned *pinned, struct connection *connection, struct gw_device device,
                uint32_t bytes, enum pinned_use use);
void pinned_close(struct pinned *pinned);

struct record pinned_record(const struct pinned *pinned);

/* At most `most` bytes from `offset` on. */
struct ibv_sge pinned_part(const struct pinned *pinned, uint64_t offset, uint32_t most);

/* Lets the device see what the NIC has written. */
int pinned_flush(const struct pinned *pinned);

#endif
