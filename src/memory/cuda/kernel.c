/* SPDX-License-Identifier: Apache-2.0 */
#include "memory/cuda/kernel.h"

#include "base/numbers.h"

#include <pthread.h>

/* These many fill a PCIe link. */
#define BLOCKS_FOR_THE_BUS 8

_Static_assert(GW_KERNEL_PIECE == GW_BATCH_GRAIN, "callers size their batches by the grain");

/* The text of kernel/scatter.ptx, put into a string by the build. */
extern const char gw_scatter_ptx[];

static int load(int index, struct gw_cu_kernel *kernel)
{
    struct gw_kernel_job nothing = {0};
    int device;
    int multiprocessors = 0;

    int status = GW_CU(cuDeviceGet, &device, index);
    if (status == 0)
        status = GW_CU(cuDeviceGetAttribute, &multiprocessors, GW_CU_MULTIPROCESSOR_COUNT, device);
    if (status == 0 && !kernel->module)
        status = GW_CU(cuModuleLoadData, &kernel->module, gw_scatter_ptx);
    if (status == 0)
        status = GW_CU(cuModuleGetFunction, &kernel->function, kernel->module, GW_KERNEL_NAME);
    if (status == 0)
        status = GW_CU(cuModuleGetFunction, &kernel->digest, kernel->module, GW_DIGEST_NAME);
    if (status == 0)
        status =
            GW_CU(cuModuleGetFunction, &kernel->persistent, kernel->module, GW_PERSISTENT_NAME);
    gw_hash_get_keys(&kernel->keys);
    if (status == 0 && !kernel->shared_stream)
        status = gw_cu_open_stream(&kernel->shared_stream);
    /* Half of them can fill the memory system, and the application keeps the rest. */
    kernel->blocks = (unsigned)GW_MIN(GW_MAX(multiprocessors / 2, 1), GW_RING_BLOCKS);
    /* The first launch finishes the loading, which may wait for the whole device. */
    if (status == 0)
        status = gw_cu_kernel_launch(kernel, gw_cu_digest_job(kernel, NULL, 0, nothing.only_bases),
                                     kernel->shared_stream);
    return status ? status
                  : gw_cu_kernel_launch(kernel, gw_cu_scatter_job(kernel, nothing, false),
                                        kernel->shared_stream);
}

int gw_cu_kernel_load(int index, const struct gw_cu_kernel **kernel)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct gw_cu_kernel kernels[GW_MAX_DEVICES];
    static bool loaded[GW_MAX_DEVICES];

    pthread_mutex_lock(&lock);
    int status = loaded[index] ? 0 : load(index, &kernels[index]);
    loaded[index] = status == 0;
    pthread_mutex_unlock(&lock);
    if (status == 0)
        *kernel = &kernels[index];
    return status;
}

size_t gw_cu_cut_pieces(const struct gw_batch *batch, struct gw_kernel_piece *table)
{
    const struct gw_segment *segment = batch->segments;
    uint64_t at = batch->skip;
    size_t count = 0;

    for (uint64_t left = batch->bytes; left; count++) {
        uint64_t length = GW_MIN(GW_MIN(segment->length - at, left), GW_KERNEL_PIECE);
        if (table)
            table[count] = (struct gw_kernel_piece){segment->local_offset + at,
                                                    segment->remote_offset + at, length};
        left -= length;
        at += length;
        if (at == segment->length) {
            segment++;
            at = 0;
        }
    }
    return count;
}

struct gw_ring_job gw_cu_scatter_job(const struct gw_cu_kernel *kernel, struct gw_kernel_job job,
                                     bool crosses_bus)
{
    unsigned most = crosses_bus ? GW_MIN(kernel->blocks, BLOCKS_FOR_THE_BUS) : kernel->blocks;
    unsigned blocks = GW_MIN(GW_MAX(job.piece_count * job.bases_count, 1), most);

    return (struct gw_ring_job){.blocks = blocks, .scatter = job};
}

struct gw_ring_job gw_cu_digest_job(const struct gw_cu_kernel *kernel,
                                    const struct gw_kernel_piece *pieces, size_t count,
                                    struct gw_kernel_bases bases)
{
    return (struct gw_ring_job){.is_digest = true,
                                .blocks = kernel->blocks,
                                .digest = {(uintptr_t)pieces, bases, count, kernel->keys}};
}

int gw_cu_kernel_launch(const struct gw_cu_kernel *kernel, struct gw_ring_job job,
                        gw_cu_stream stream)
{
    void *arguments[] = {&job.scatter};

    if (!job.is_digest)
        return GW_CU(cuLaunchKernel, kernel->function, job.blocks, 1, 1, GW_KERNEL_BLOCK, 1, 1, 0,
                     stream, arguments, NULL);
    uint64_t blocks = job.digest.piece_count * GW_DIGEST_THREADS_A_PIECE / GW_DIGEST_BLOCK + 1;
    return GW_CU(cuLaunchKernel, kernel->digest, (unsigned)blocks, 1, 1, GW_DIGEST_BLOCK, 1, 1, 0,
                 stream, arguments, NULL);
}
