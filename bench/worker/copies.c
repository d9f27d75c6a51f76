/* SPDX-License-Identifier: Apache-2.0 */
#include "worker/copies.h"

#include "base/library.h"
#include "memory/cuda/driver.h"
#include "pair.h"
#include "tools/common/system.h"
#include "worker/tensors.h"

#include <errno.h>
#include <stdlib.h>

#define SOURCE_IN_STREAM_ORDER 1

/* CUmemcpyAttributes. */
struct copy_attributes {
    int source_order;
    int location_hints[4];
    unsigned flags;
};

/* From CUDA 13. */
static int (*copy_batch)(gw_cu_pointer *to, gw_cu_pointer *from, size_t *lengths, size_t count,
                         struct copy_attributes *attributes, size_t *first_uses,
                         size_t attribute_count, gw_cu_stream stream);

static struct gw_device device;
static gw_cu_stream stream;
static gw_cu_event events[MAX_IN_FLIGHT];

/* The job under way. */
static struct {
    const struct job *job;
    struct tensors source;
    struct tensors destination;
    struct pages pages;
    size_t count;
    gw_cu_pointer *to;
    gw_cu_pointer *from;
    size_t *lengths;
} work;

void copies_open(void)
{
    const struct gw_symbol batch = {"cuMemcpyBatchAsync_v2", &copy_batch, true};

    check(gw_device_find("cuda", &device));
    check(gw_library_bind("libcuda.so.1", &batch, 1));
    check(gw_cu_enter(device.index));
    check(gw_cu_open_stream(&stream));
    for (int i = 0; i < MAX_IN_FLIGHT; i++)
        check(GW_CU(cuEventCreate, &events[i], GW_CU_EVENT_DISABLE_TIMING));
}

static void work_out_addresses(void)
{
    size_t length = work.job->page_bytes;
    size_t i = 0;

    for (int t = 0; t < work.job->tensors; t++)
        for (int k = 0; k < work.job->count; k++, i++) {
            work.to[i] = (uintptr_t)(work.destination.memory[t] + work.pages.to[k] * length);
            work.from[i] = (uintptr_t)(work.source.memory[t] + work.pages.from[k] * length);
            work.lengths[i] = length;
        }
}

static void post(int slot)
{
    if (work.job->batch) {
        struct copy_attributes attributes = {.source_order = SOURCE_IN_STREAM_ORDER};
        size_t first = 0;
        int result = copy_batch(work.to, work.from, work.lengths, work.count, &attributes, &first,
                                1, stream);
        check(gw_cu_check(result, "cuMemcpyBatchAsync"));
    } else {
        for (size_t i = 0; i < work.count; i++)
            check(GW_CU(cuMemcpyAsync, work.to[i], work.from[i], work.lengths[i], stream));
    }
    if (work.job->depth > 1)
        check(GW_CU(cuEventRecord, events[slot], stream));
}

static void finish(int slot)
{
    int status;

    if (work.job->depth == 1)
        status = GW_CU(cuStreamSynchronize, stream);
    else
        while ((status = gw_cu_progress(gw_cu.cuEventQuery(events[slot]))) == -EINPROGRESS)
            continue;
    check(status);
}

static void clear(void)
{
    tensors_clear(&work.destination);
}

json_t *copies_measure(const struct job *job)
{
    static const struct mover mover = {work_out_addresses, post, finish, clear, gw_cpu_time};

    if (job->batch && !copy_batch)
        return json_pack("{ss}", "absent", "the driver is older than CUDA 13");
    work.job = job;
    work.count = (size_t)job->tensors * (size_t)job->count;
    work.to = allocate_zeroed(work.count, sizeof *work.to);
    work.from = allocate_zeroed(work.count, sizeof *work.from);
    work.lengths = allocate_zeroed(work.count, sizeof *work.lengths);
    tensors_make(&work.source, job, device, true, NULL);
    tensors_make(&work.destination, job, device, false, NULL);
    pages_make(&work.pages, job);

    json_t *result = job_time(job, &work.pages, &mover);
    tensors_check(&work.destination, work.pages.origins);

    pages_free(&work.pages);
    tensors_free(&work.source);
    tensors_free(&work.destination);
    free(work.to);
    free(work.from);
    free(work.lengths);
    return result;
}
