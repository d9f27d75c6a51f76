/* SPDX-License-Identifier: Apache-2.0 */
/* The buffers, and an accelerator whose memory is some of them. Its copies end late. */
#include "memory/memory.h"
#include "transports/ipc/process.h"
#include "world.h"

#include <sys/eventfd.h>

#define MOST_BUFFERS 16
#define MOST_SLOTS 256

static struct buffer {
    char *bytes;
    int card;
} buffers[MOST_BUFFERS];
static size_t buffer_count;

struct gw_queue {
    bool looked_at[MOST_SLOTS];
};

void *buffer_new(int card)
{
    must(buffer_count < MOST_BUFFERS);
    buffers[buffer_count] = (struct buffer){calloc(1, BUFFER_BYTES), card};
    return buffers[buffer_count++].bytes;
}

void buffers_free(void)
{
    while (buffer_count)
        free(buffers[--buffer_count].bytes);
}

static const struct buffer *buffer_around(const void *memory, uint64_t length)
{
    for (const struct buffer *buffer = buffers; buffer < buffers + buffer_count; buffer++)
        if (gw_within((uintptr_t)memory - (uintptr_t)buffer->bytes, length, BUFFER_BYTES))
            return buffer;
    return NULL;
}

/* A peer on this host is trusted to say where its memory is. A false address harms only itself. */
static int check_wild(const void *memory, uint64_t length, bool write)
{
    const struct buffer *buffer = buffer_around(memory, length);

    if (buffer && !(write && buffer->card == ON_HOST_NOT_TO_BE_WRITTEN))
        return 0;
    return gw_fail(-EFAULT, "the peer's memory is not where it said");
}

INSTEAD_OF(int, gw_process_copy,
           (const struct gw_process *process, bool write, const struct iovec *ours, int our_count,
            const struct iovec *theirs, int their_count, uint64_t bytes))
{
    for (int i = 0; i < their_count; i++)
        if (check_wild(theirs[i].iov_base, theirs[i].iov_len, write))
            return -EFAULT;
    return __real_gw_process_copy(process, write, ours, our_count, theirs, their_count, bytes);
}

static int describe(int index, struct gw_device_info *info)
{
    (void)index, (void)info;
    return gw_fail(-ENODEV, "this card is on no bus");
}

static int pin(int index, void *memory, uint64_t length)
{
    (void)index, (void)memory, (void)length;
    return 0;
}

static void unpin(int index, void *memory)
{
    (void)index, (void)memory;
}

static int queue_open(int index, struct gw_queue_shape shape, struct gw_queue **queue)
{
    (void)index;
    must(shape.slots <= MOST_SLOTS && (*queue = calloc(1, sizeof **queue)));
    return 0;
}

static void queue_close(struct gw_queue *queue)
{
    free(queue);
}

static const char *queue_no_kernel(const struct gw_queue *queue)
{
    (void)queue;
    return "this card runs no kernel";
}

static int copy_within(const struct gw_batch *batch, const struct gw_bases *bases)
{
    for (size_t i = 0; i < batch->count; i++) {
        const struct gw_piece *piece = &batch->pieces[i];
        for (uint64_t run = 0; run < piece->count; run++) {
            char *local = (char *)((uintptr_t)bases->local + piece->local +
                                   run * (uint64_t)piece->local_stride);
            char *remote = (char *)((uintptr_t)bases->remote + piece->remote +
                                    run * (uint64_t)piece->remote_stride);
            if (!batch->remote_is_staging && check_wild(remote, piece->length, batch->put))
                return -EFAULT;
            memmove(batch->put ? remote : local, batch->put ? local : remote, piece->length);
        }
    }
    return 0;
}

static int queue_copy(struct gw_queue *queue, int slot, const struct gw_batch *batch)
{
    int status = 0;

    queue->looked_at[slot] = false;
    for (size_t i = 0; i < batch->bases_count && status == 0; i++)
        status = copy_within(batch, &batch->bases[i]);
    return status;
}

static int queue_test(struct gw_queue *queue, int slot)
{
    const bool done = queue->looked_at[slot];

    queue->looked_at[slot] = true;
    return done ? 0 : -EINPROGRESS;
}

/* In two halves, each with a descriptor and a message of its own. */
static int share(int index, void *memory, uint64_t length, uint64_t done, struct gw_share *part)
{
    (void)index, (void)memory, (void)done;
    *part = (struct gw_share){
        .whole = length, .parts = 1, .sizes = {length / 2}, .fds = {eventfd(0, EFD_CLOEXEC)}};
    return 0;
}

static int map(int index, const struct gw_share *part, uint64_t length, struct gw_import **import,
               uint64_t *done, void **memory)
{
    (void)index;
    if (!*import)
        must((*import = malloc(1)));
    if (part->parts == 0 || part->sizes[0] < BUFFER_BYTES / 2 || length > 2 * (size_t)BUFFER_BYTES)
        return gw_fail(-EINVAL, "a share that makes no sense");
    *done += part->sizes[0];
    *memory = part->same_process;
    return *done < length ? -EINPROGRESS : 0;
}

static void unmap(struct gw_import *import)
{
    free(import);
}

static int rdma_prepare(int index, void *memory)
{
    (void)index, (void)memory;
    return gw_fail(-ENOTSUP, "no RDMA device reaches this card");
}

static const struct gw_memory_ops card = {
    .name = "cuda",
    .describe = describe,
    .pin = pin,
    .unpin = unpin,
    .queue_open = queue_open,
    .queue_close = queue_close,
    .queue_no_kernel = queue_no_kernel,
    .queue_copy = queue_copy,
    .queue_test = queue_test,
    .share = share,
    .map = map,
    .unmap = unmap,
    .rdma_prepare = rdma_prepare,
};

INSTEAD_OF(const struct gw_memory_ops *, gw_memory_ops, (enum gw_memory kind))
{
    return kind == GW_MEMORY_CUDA ? &card : __real_gw_memory_ops(kind);
}

INSTEAD_OF(int, gw_memory_locate,
           (const void *memory, uint64_t length, struct gw_placement *placement))
{
    const struct buffer *buffer = buffer_around(memory, length);

    *placement =
        (struct gw_placement){.device = {GW_MEMORY_HOST, 0}, .writable = true, .extent = length};
    if (buffer && buffer->card >= 0)
        placement->device = (struct gw_device){GW_MEMORY_CUDA, buffer->card};
    return 0;
}

/* Clearing huge pages for the staging buffers would take much of an input's time. */
INSTEAD_OF(int, madvise, (void *memory, size_t length, int advice))
{
    (void)memory, (void)length, (void)advice;
    return 0;
}
