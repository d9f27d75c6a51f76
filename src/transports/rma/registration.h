/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Registers memory of any kind with one RDMA port: device memory by dmabuf, else as peer memory.
 * It takes several chunks where the port, or a dmabuf, cannot cover it all at once.
 */
#ifndef GW_TRANSPORTS_RMA_REGISTRATION_H
#define GW_TRANSPORTS_RMA_REGISTRATION_H

#include "gpuwire.h"
#include "memory/memory.h"
#include "transports/rma/verbs/port.h"

#define GW_MAX_CHUNKS 4096

/* From where the one before ends. */
struct gw_chunk {
    uint64_t end; /* counted from the start of the memory */
    struct gw_mr mr;
};

struct gw_chunks {
    struct gw_chunk *at;
    uint32_t count;
};

struct gw_registration {
    struct gw_chunks chunks;
    const char *method; /* "host memory", "dmabuf" or "peer memory" */
};

enum gw_method { GW_BY_DMABUF, GW_AS_PEER_MEMORY, GW_METHODS };

/* Runs after device memory has been registered, and may reject that method. */
struct gw_mr_self_test {
    int (*approve)(struct gw_mr_self_test *self_test, enum gw_method method);
};

/* The NIC knows each byte by its address in this process. A failure names every way tried. */
int gw_registration_open(struct gw_port *port, const struct gw_placement *placement, void *memory,
                         uint64_t length, unsigned rights, struct gw_registration **registration);
int gw_registration_open_tested(struct gw_port *port, const struct gw_placement *placement,
                                void *memory, uint64_t length, unsigned rights,
                                struct gw_mr_self_test *self_test,
                                struct gw_registration **registration);
/* Device memory, in one way only. */
int gw_registration_open_by(struct gw_port *port, struct gw_device device, void *memory,
                            uint64_t length, unsigned rights, enum gw_method method,
                            struct gw_registration **registration);
void gw_registration_close(struct gw_registration *registration);

/* The chunk that holds an offset within the memory. */
const struct gw_chunk *gw_chunk_at(const struct gw_chunks *chunks, uint64_t offset);

#endif
