/* SPDX-License-Identifier: Apache-2.0 */
/* What a lookup tells a peer about reaching a region over verbs. */
#ifndef GW_TRANSPORTS_RMA_RKEYS_H
#define GW_TRANSPORTS_RMA_RKEYS_H

#include "base/error.h"
#include "transports/rma/mrs.h"
#include "transports/rma/verbs/queue_pair.h"

struct gw_rkeys {
    struct gw_reach reach;
    uint64_t address;
    struct gw_port_rkeys {
        struct gw_chunks chunks;
        struct gw_spot flush; /* on the region's device; address 0 for host memory */
    } ports[GW_MAX_RDMA_PORTS];
    char reason[GW_ERROR_SIZE]; /* why some port has none */
};

/* With the lock held. The caller frees the bytes. `direct` says whether they hold any key. */
int gw_rkeys_write(const gw_region *region, void **bytes, size_t *size, bool *direct);

/* For a region of this length. */
int gw_rkeys_read(struct gw_reader *reader, uint64_t length, struct gw_rkeys **rkeys);
void gw_rkeys_free(struct gw_rkeys *rkeys);

#endif
