/* SPDX-License-Identifier: Apache-2.0 */
#include "memory/cuda/queue.h"

#include "base/clock.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/numbers.h"
#include "memory/cuda/driver.h"
#include "memory/cuda/persistent.h"
#include "memory/vendor/queue.h"
#include "memory/vendor/stream_wait.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/*
 * Over the bus, a few copy calls beat a kernel: they use the copy engines, which need not wait for
 * another process's turn on the GPU to end.
 */
#define FEW_COPIES 8
#define SCRATCH_FROM (128 * GW_KIB)
#define SCRATCH_ALIGNMENT 256
#define FAULT_CHECK_PERIOD GW_MS
#define SMALLEST_TABLE (4096 * sizeof(struct gw_kernel_piece))

/* A slot's share of the pinned block: this, its bases, then its pieces. */
struct slot_head {
    _Alignas(64) _Atomic uint32_t finished; /* the number of its latest finished batch */
};

struct slot {
    struct slot_head *head;
    uint32_t issued;
    gw_cu_stream stream;
    bool held; /* issued while a stream was held */
    /* All but the last write to pinned memory: reading that needs none of the driver's locks. */
    enum { BY_KERNEL, BY_RING, BY_STREAM, BY_EVENT } sign;
    uint32_t ring_position;
    gw_cu_event event;
    int64_t next_fault_check;
};

/* Freeing device memory waits for the whole device, so a closed table is kept for another list. */
struct gw_table {
    struct gw_dlist_node link;
    struct gw_queue *queue;
    gw_cu_pointer pieces;
    size_t capacity; /* in bytes */
    size_t count;
    bool strided;
};

struct gw_queue {
    int index;
    struct gw_queue_shape shape;
    gw_cu_stream stream;
    const struct gw_cu_kernel *kernel; /* NULL, with a reason, if there is none */
    char no_kernel[GW_ERROR_SIZE];
    void *pinned;
    gw_cu_pointer scratch; /* or 0; the stream orders its uses */
    pthread_mutex_t lock;  /* guards spare_tables */
    struct gw_dlist spare_tables;
    struct slot slots[];
};

static int equip(struct gw_queue *queue)
{
    const struct gw_queue_shape *shape = &queue->shape;
    size_t size = sizeof(struct slot_head);

    if (!shape->kernel)
        snprintf(queue->no_kernel, sizeof queue->no_kernel, "the kernel is turned off");
    else if (gw_cu_kernel_load(queue->index, &queue->kernel))
        snprintf(queue->no_kernel, sizeof queue->no_kernel,
                 "the driver did not load the kernel (%s)", gw_error());
    if (queue->kernel)
        size += shape->bases * sizeof(struct gw_kernel_bases) +
                shape->pieces * sizeof(struct gw_kernel_piece);
    size = (size + sizeof(struct slot_head) - 1) & ~(sizeof(struct slot_head) - 1);

    int status = gw_cu_open_stream(&queue->stream);
    if (status == 0 && queue->kernel)
        status = gw_cu_persistent_prepare(queue->index, queue->kernel);
    if (status == 0)
        status = GW_CU(cuMemHostAlloc, &queue->pinned, size * (size_t)shape->slots,
                       GW_CU_HOST_DEVICEMAP);
    for (int i = 0; i < shape->slots && status == 0; i++) {
        struct slot *slot = &queue->slots[i];
        slot->head = (struct slot_head *)((char *)queue->pinned + size * (size_t)i);
        slot->head->finished = 0;
        status = GW_CU(cuEventCreate, &slot->event, GW_CU_EVENT_DISABLE_TIMING);
    }
    /* A full device only means that the kernel goes over the bus itself. */
    if (status == 0 && queue->kernel && shape->staging &&
        gw_cu.cuMemAlloc_v2(&queue->scratch, shape->staging))
        queue->scratch = 0;
    return status;
}

int gw_cu_queue_open(int index, struct gw_queue_shape shape, struct gw_queue **queue)
{
    struct gw_queue *made = calloc(1, sizeof *made + (size_t)shape.slots * sizeof *made->slots);
    if (!made)
        return gw_fail_memory();
    made->index = index;
    made->shape = shape;
    pthread_mutex_init(&made->lock, NULL);

    int status = GW_ON_DEVICE(index, equip(made));
    if (status)
        gw_cu_queue_close(made);
    else
        *queue = made;
    return status;
}

void gw_cu_queue_close(struct gw_queue *queue)
{
    bool entered = gw_vendor_insist(&gw_cu_vendor, queue->index) == 0;

    for (struct gw_table *table; (table = GW_POP(&queue->spare_tables, struct gw_table, link));) {
        if (entered)
            gw_cu.cuMemFree_v2(table->pieces);
        free(table);
    }
    if (entered) {
        for (int i = 0; i < queue->shape.slots && queue->slots[i].event; i++)
            gw_cu.cuEventDestroy_v2(queue->slots[i].event);
        if (queue->scratch)
            gw_cu.cuMemFree_v2(queue->scratch);
        if (queue->pinned)
            gw_cu.cuMemFreeHost(queue->pinned);
        if (queue->stream)
            gw_cu.cuStreamDestroy_v2(queue->stream);
        gw_cu_leave();
    }
    pthread_mutex_destroy(&queue->lock);
    free(queue);
}

const char *gw_cu_queue_no_kernel(const struct gw_queue *queue)
{
    return queue->kernel ? NULL : queue->no_kernel;
}

static struct gw_kernel_bases *bases_of(const struct slot *slot)
{
    return (struct gw_kernel_bases *)(slot->head + 1);
}

static struct gw_kernel_piece *pieces_of(const struct gw_queue *queue, const struct slot *slot)
{
    return (struct gw_kernel_piece *)(bases_of(slot) + queue->shape.bases);
}

static bool submit(const struct gw_queue *queue, struct slot *slot, struct gw_ring_job job)
{
    bool taken = slot->held && gw_cu_persistent_submit(queue->index, &job, &slot->ring_position);

    if (taken) {
        slot->sign = BY_RING;
        slot->stream = queue->kernel->shared_stream;
    }
    return taken;
}

static gw_cu_pointer staged_run(const struct gw_batch *batch)
{
    return (uintptr_t)batch->bases[0].remote + batch->pieces[0].remote;
}

/* The remote base with which a kernel reaches the staging buffer. */
static int map_staging(const struct gw_batch *batch, gw_cu_pointer *base)
{
    int status = GW_CU(cuMemHostGetDevicePointer_v2, base, (void *)staged_run(batch), 0);
    if (status == 0)
        *base -= batch->pieces[0].remote;
    return status;
}

static int sum(struct gw_queue *queue, struct slot *slot, const struct gw_batch *batch)
{
    struct gw_kernel_piece *pieces = pieces_of(queue, slot);
    gw_cu_pointer staging;

    int status = map_staging(batch, &staging);
    if (status)
        return status;
    struct gw_ring_job job =
        gw_cu_digest_job(queue->kernel, pieces, gw_cu_cut_pieces(batch, pieces),
                         (struct gw_kernel_bases){(uintptr_t)batch->bases[0].local, staging});
    return submit(queue, slot, job) ? 0 : gw_cu_kernel_launch(queue->kernel, job, slot->stream);
}

static bool uses_scratch(const struct gw_queue *queue, const struct slot *slot,
                         const struct gw_batch *batch)
{
    return batch->remote_is_staging && queue->scratch && !slot->held &&
           batch->bytes >= SCRATCH_FROM;
}

/* `staging` stands in for a remote base that is a staging buffer. */
static int launch(struct gw_queue *queue, struct slot *slot, const struct gw_batch *batch,
                  gw_cu_pointer staging)
{
    struct gw_kernel_bases *bases = bases_of(slot);
    struct gw_kernel_piece *pieces = pieces_of(queue, slot);
    struct gw_kernel_job job = {.bases_count = (uint32_t)batch->bases_count, .put = batch->put};

    for (size_t i = 0; i < batch->bases_count; i++)
        bases[i] = (struct gw_kernel_bases){
            (uintptr_t)batch->bases[i].local,
            batch->remote_is_staging ? staging : (uintptr_t)batch->bases[i].remote};
    job.only_bases = bases[0];
    job.bases = batch->bases_count > 1 ? (uintptr_t)bases : 0;
    if (batch->table) {
        job.piece_count = (uint32_t)batch->table->count;
        job.pieces = batch->table->pieces;
        job.strided = batch->table->strided;
    } else {
        job.piece_count = (uint32_t)gw_cu_cut_pieces(batch, pieces);
        job.only_piece = pieces[0];
        job.pieces = job.piece_count > 1 || batch->strided ? (uintptr_t)pieces : 0;
        job.strided = batch->strided;
    }
    struct gw_ring_job made = gw_cu_scatter_job(queue->kernel, job, batch->remote_is_staging);
    if (submit(queue, slot, made))
        return 0;
    /* A kernel of one warp reports its own end, which saves a driver call. */
    if (!job.pieces && !job.bases && !uses_scratch(queue, slot, batch)) {
        made.scatter.done_address = (uintptr_t)&slot->head->finished;
        made.scatter.done_value = slot->issued;
        slot->sign = BY_KERNEL;
    }
    return gw_cu_kernel_launch(queue->kernel, made, slot->stream);
}

/* Packing on the device takes a tenth of the time, and a copy engine then crosses the bus. */
static int launch_through_scratch(struct gw_queue *queue, struct slot *slot,
                                  const struct gw_batch *batch)
{
    gw_cu_pointer host = staged_run(batch);
    /* The run keeps its alignment, on which the width of the kernel's loads depends. */
    gw_cu_pointer scratch =
        queue->scratch + GW_MIN(host % SCRATCH_ALIGNMENT, queue->shape.staging - batch->bytes);

    int status = batch->put ? 0 : GW_CU(cuMemcpyAsync, scratch, host, batch->bytes, slot->stream);
    if (status == 0)
        status = launch(queue, slot, batch, scratch - batch->pieces[0].remote);
    if (status == 0 && batch->put)
        status = GW_CU(cuMemcpyAsync, host, scratch, batch->bytes, slot->stream);
    return status;
}

static int copy_by_kernel(struct gw_queue *queue, struct slot *slot, const struct gw_batch *batch)
{
    gw_cu_pointer staging = 0;

    if (uses_scratch(queue, slot, batch))
        return launch_through_scratch(queue, slot, batch);
    int status = batch->remote_is_staging ? map_staging(batch, &staging) : 0;
    return status ? status : launch(queue, slot, batch, staging);
}

static bool kernel_is_faster(const struct gw_batch *batch)
{
    size_t copies = batch->count * batch->bases_count;
    if (batch->strided)
        return true;
    if (batch->remote_is_staging)
        return copies > FEW_COPIES;
    return copies > 1 || batch->bytes <= GW_KERNEL_PIECE;
}

static int signal_end(struct slot *slot)
{
    slot->next_fault_check = gw_now() + FAULT_CHECK_PERIOD;
    if (slot->sign == BY_KERNEL || slot->sign == BY_RING)
        return 0;
    if (gw_cu.cuStreamWriteValue32_v2 &&
        !gw_cu.cuStreamWriteValue32_v2(slot->stream, (uintptr_t)&slot->head->finished, slot->issued,
                                       0))
        return 0;
    slot->sign = BY_EVENT;
    return GW_CU(cuEventRecord, slot->event, slot->stream);
}

static int issue(struct gw_queue *queue, struct slot *slot, const struct gw_batch *batch)
{
    bool kernel = queue->kernel && !batch->copies_only;
    bool held = gw_stream_waits_freeze((struct gw_device){GW_MEMORY_CUDA, queue->index}) && kernel;
    int status;

    slot->issued++;
    slot->held = held;
    slot->sign = BY_STREAM;
    slot->stream = held && !gw_cu_persistent_exists(queue->index) ? queue->kernel->shared_stream
                                                                  : queue->stream;
    if (batch->sums)
        status = sum(queue, slot, batch);
    else if (held || batch->table || (kernel && kernel_is_faster(batch)))
        status = copy_by_kernel(queue, slot, batch);
    else
        status = gw_batch_copy(&gw_cu_vendor, batch, slot->stream);
    if (status == 0)
        status = signal_end(slot);
    gw_stream_waits_thaw();
    if (status)
        gw_cu.cuStreamSynchronize(slot->stream);
    return status;
}

int gw_cu_queue_copy(struct gw_queue *queue, int slot, const struct gw_batch *batch)
{
    return GW_ON_DEVICE(queue->index, issue(queue, &queue->slots[slot], batch));
}

static int ask_driver(struct slot *slot)
{
    int status = gw_cu_progress(slot->sign == BY_EVENT ? gw_cu.cuEventQuery(slot->event)
                                                       : gw_cu.cuStreamQuery(slot->stream));
    /* Whatever went wrong, nothing may be left running. A fault has ended the ring's kernel. */
    if (status && status != -EINPROGRESS && slot->sign != BY_RING)
        gw_cu.cuStreamSynchronize(slot->stream);
    return status;
}

int gw_cu_queue_test(struct gw_queue *queue, int slot)
{
    struct slot *tested = &queue->slots[slot];

    if (tested->sign != BY_EVENT) {
        if (tested->sign == BY_RING ? gw_cu_persistent_is_done(queue->index, tested->ring_position)
                                    : tested->head->finished == tested->issued)
            return 0;
        /* After a fault the number is never written. */
        int64_t now = gw_now();
        if (now < tested->next_fault_check)
            return -EINPROGRESS;
        tested->next_fault_check = now + FAULT_CHECK_PERIOD;
    }
    return GW_ON_DEVICE(queue->index, ask_driver(tested));
}

static struct gw_table *find_spare(struct gw_queue *queue, size_t capacity)
{
    struct gw_table *found = NULL;

    pthread_mutex_lock(&queue->lock);
    GW_EACH (struct gw_table, table, &queue->spare_tables, link) {
        if (table->capacity == capacity) {
            gw_dlist_remove(&table->link);
            found = table;
            break;
        }
    }
    pthread_mutex_unlock(&queue->lock);
    return found;
}

static int obtain_table(struct gw_queue *queue, size_t size, struct gw_table **table)
{
    size_t capacity = SMALLEST_TABLE;

    while (capacity < size)
        capacity *= 2;
    *table = find_spare(queue, capacity);
    if (*table)
        return 0;
    struct gw_table *made = malloc(sizeof *made);
    if (!made)
        return gw_fail_memory();
    *made = (struct gw_table){.queue = queue, .capacity = capacity};
    int status = GW_CU(cuMemAlloc_v2, &made->pieces, capacity);
    if (status)
        free(made);
    else
        *table = made;
    return status;
}

static int upload(struct gw_queue *queue, const void *rows, size_t size, struct gw_table **table)
{
    struct gw_table *made;

    int status = obtain_table(queue, size, &made);
    if (status)
        return status;
    status = gw_vendor_fill(&gw_cu_vendor, (void *)made->pieces, rows, size);
    if (status)
        gw_cu_table_close(made);
    else
        *table = made;
    return status;
}

int gw_cu_table_open(struct gw_queue *queue, const struct gw_batch *batch, struct gw_table **table)
{
    size_t count = gw_cu_cut_pieces(batch, NULL);
    size_t size = count * gw_cu_row_size(batch);
    void *rows = malloc(size);
    if (!rows)
        return gw_fail_memory();
    gw_cu_cut_pieces(batch, rows);
    int status = GW_ON_DEVICE(queue->index, upload(queue, rows, size, table));
    free(rows);
    if (status == 0) {
        (*table)->count = count;
        (*table)->strided = batch->strided;
    }
    return status;
}

void gw_cu_table_close(struct gw_table *table)
{
    struct gw_queue *queue = table->queue;

    pthread_mutex_lock(&queue->lock);
    gw_dlist_append(&queue->spare_tables, &table->link);
    pthread_mutex_unlock(&queue->lock);
}
