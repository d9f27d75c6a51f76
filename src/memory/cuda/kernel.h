/* SPDX-License-Identifier: Apache-2.0 */
/* Loads and launches the kernels. All of these run in the device's primary context. */
#ifndef GW_MEMORY_CUDA_KERNEL_H
#define GW_MEMORY_CUDA_KERNEL_H

#include "memory/cuda/driver.h"
#include "memory/cuda/kernel/job.h"
#include "memory/memory.h"

/* One a device, for the life of the process. */
struct gw_cu_kernel {
    gw_cu_module module;
    gw_cu_function function;
    gw_cu_function strided;
    gw_cu_function digest;
    gw_cu_function persistent;
    struct gw_hash_keys keys;
    unsigned blocks;
    gw_cu_stream shared_stream; /* see wait_limit in calls.c */
};

int gw_cu_kernel_load(int index, const struct gw_cu_kernel **kernel);

/* Cuts a batch into rows of a kernel's table, and gives their number. A NULL table only counts. */
size_t gw_cu_cut_pieces(const struct gw_batch *batch, void *table);

static inline size_t gw_cu_row_size(const struct gw_batch *batch)
{
    return batch->strided ? sizeof(struct gw_piece) : sizeof(struct gw_kernel_piece);
}

/* These make a job, which is then launched, or submitted to the persistent kernel. */
struct gw_ring_job gw_cu_scatter_job(const struct gw_cu_kernel *kernel, struct gw_kernel_job job,
                                     bool crosses_bus);
struct gw_ring_job gw_cu_digest_job(const struct gw_cu_kernel *kernel,
                                    const struct gw_kernel_piece *pieces, size_t count,
                                    struct gw_kernel_bases bases);
int gw_cu_kernel_launch(const struct gw_cu_kernel *kernel, struct gw_ring_job job,
                        gw_cu_stream stream);

#endif
