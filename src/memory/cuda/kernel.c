/* SPDX-License-Identifier: Apache-2.0 */
#include "memory/cuda/kernel.h"

#include "base/numbers.h"

#include <pthread.h>

/* These many fill a PCIe link. */
#define BLOCKS_FOR_THE_BUS 8

_Static_assert(GW_KERNEL_PIECE == GW_BATCH_GRAIN, "callers size their batches by the grain");
_Static_assert(sizeof(struct gw_piece) == 2 * sizeof(struct gw_kernel_piece),
               "and count a strided row as two");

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
        status = GW_CU(cuModuleGetFunction, &kernel->strided, kernel->module, GW_STRIDED_NAME);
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
    for (; nothing.strided <= 1 && status == 0; nothing.strided++)
        status = gw_cu_kernel_launch(kernel, gw_cu_scatter_job(kernel, nothing, false),
                                     kernel->shared_stream);
    return status;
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

static size_t cut_plain(const struct gw_batch *batch, struct gw_kernel_piece *table)
{
    size_t rows = 0;

    for (size_t i = 0; i < batch->count; i++) {
        const struct gw_segment run =
            batch->segments ? batch->segments[i]
                            : (struct gw_segment){batch->pieces[i].local, batch->pieces[i].remote,
                                                  batch->pieces[i].length};
        for (uint64_t at = 0; at < run.length; at += GW_KERNEL_PIECE, rows++)
            if (table)
                table[rows] =
                    (struct gw_kernel_piece){run.local_offset + at, run.remote_offset + at,
                                             GW_MIN(run.length - at, GW_KERNEL_PIECE)};
    }
    return rows;
}

/* As many whole runs as a warp may take, or a part of a run that is longer than that. */
static struct gw_piece row_at(const struct gw_piece *piece, uint64_t run, uint64_t most_runs,
                              uint64_t at)
{
    struct gw_piece row = *piece;

    row.local += run * (uint64_t)piece->local_stride + at;
    row.remote += run * (uint64_t)piece->remote_stride + at;
    row.length = GW_MIN(piece->length - at, GW_KERNEL_PIECE);
    row.count = GW_MIN(piece->count - run, most_runs);
    /* The kernel copies a row with no gaps in wide units at any alignment. */
    if (row.count == 1)
        row.local_stride = row.remote_stride = (int64_t)row.length;
    return row;
}

static size_t cut_strided(const struct gw_batch *batch, struct gw_piece *table)
{
    size_t rows = 0;

    for (size_t i = 0; i < batch->count; i++) {
        const struct gw_piece *piece = &batch->pieces[i];
        const uint64_t most_runs = GW_MAX(GW_KERNEL_PIECE / piece->length, 1);
        for (uint64_t run = 0; run < piece->count; run += most_runs)
            for (uint64_t at = 0; at < piece->length; at += GW_KERNEL_PIECE, rows++)
                if (table)
                    table[rows] = row_at(piece, run, most_runs, at);
    }
    return rows;
}

size_t gw_cu_cut_pieces(const struct gw_batch *batch, void *table)
{
    return batch->strided ? cut_strided(batch, table) : cut_plain(batch, table);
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
        return GW_CU(cuLaunchKernel, job.scatter.strided ? kernel->strided : kernel->function,
                     job.blocks, 1, 1, GW_KERNEL_BLOCK, 1, 1, 0, stream, arguments, NULL);
    uint64_t blocks = job.digest.piece_count * GW_DIGEST_THREADS_A_PIECE / GW_DIGEST_BLOCK + 1;
    return GW_CU(cuLaunchKernel, kernel->digest, (unsigned)blocks, 1, 1, GW_DIGEST_BLOCK, 1, 1, 0,
                 stream, arguments, NULL);
}
