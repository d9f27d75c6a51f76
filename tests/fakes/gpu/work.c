/* SPDX-License-Identifier: Apache-2.0 */
#include "gpu/work.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "gpu/block.h"
#include "gpu/memory.h"
#include "hook.h"

/* How much of a pageable source a call takes with it instead of waiting for the stream. */
#define STAGING_BYTES ((size_t)64 << 10)
#define SPARSE_FROM ((size_t)16 << 20)
#define LONGEST_POLL_NS 2000000

/* Where the bytes behind an address are. Cuts *size to what is contiguous there. */
static unsigned char *resolve(uintptr_t address, size_t *size, struct fake_range **range)
{
    *range = fake_find(address);
    if (!*range)
        return (unsigned char *)address;
    size_t offset = address - (*range)->start;
    if (*size > (*range)->size - offset)
        *size = (*range)->size - offset;
    return (*range)->bytes + offset;
}

/* ---- Copies and fills ---- */

struct transfer {
    struct fake_work work;
    unsigned char *to;
    const unsigned char *from; /* NULL for a fill */
    size_t size;
    unsigned char value;
    unsigned char staged[];
};

/*
 * Gives a block's pages back, so that a zeroed allocation of many GiB costs nothing. Small ones
 * keep theirs, which a NIC may have pinned.
 */
static bool zero_sparsely(const struct transfer *fill)
{
    const struct fake_range *range = fill->work.uses[0];
    if (fill->value || range->kind != FAKE_DEVICE || fill->size != range->size ||
        fill->size < SPARSE_FROM)
        return false;
    size_t lead = range->block->lead;
    return madvise(fill->to - lead, fake_whole_pages(lead + fill->size), MADV_REMOVE) == 0;
}

static void run_transfer(struct fake_work *work)
{
    struct transfer *transfer = (struct transfer *)work;
    fake_require_mapped(work->uses[0], transfer->to, transfer->size);
    fake_require_mapped(work->uses[1], transfer->from, transfer->size);
    if (fake_settings.loses_peer_copies && !fake_on_host(work->uses[0]) &&
        !fake_on_host(work->uses[1]) && work->uses[0]->device != work->uses[1]->device)
        return;
    if (transfer->from)
        fake_move(transfer->to, transfer->from, transfer->size);
    else if (!zero_sparsely(transfer))
        memset(transfer->to, transfer->value, transfer->size);
}

static struct transfer *new_transfer(uintptr_t to, size_t size, size_t staged_bytes)
{
    struct transfer *transfer = fake_new(sizeof *transfer + staged_bytes);
    transfer->work.run = run_transfer;
    transfer->work.delay_us = fake_settings.copy_delay_us;
    transfer->size = size;
    transfer->to = resolve(to, &transfer->size, &transfer->work.uses[0]);
    return transfer;
}

/* One piece of work for each mapping that the copy crosses. */
static void queue_copy(struct fake_stream *stream, uintptr_t to, uintptr_t from, size_t size,
                       bool staged)
{
    for (size_t done = 0; done < size;) {
        struct transfer *copy = new_transfer(to + done, size - done, staged ? size - done : 0);
        if (staged)
            copy->from = memcpy(copy->staged, (const void *)(from + done), copy->size);
        else
            copy->from = resolve(from + done, &copy->size, &copy->work.uses[1]);
        done += copy->size;
        fake_submit(stream, &copy->work);
    }
}

static _Atomic long copied_bytes;

long fake_copied_bytes(void)
{
    return copied_bytes;
}

int fake_copy(struct fake_stream *stream, uintptr_t to, uintptr_t from, size_t size,
              bool synchronous)
{
    if (size == 0)
        return 0;
    if (!fake_reachable(to, size, stream->device, FAKE_WRITE) ||
        !fake_reachable(from, size, stream->device, FAKE_READ))
        return -EINVAL;
    const struct fake_range *target = fake_find(to);
    const struct fake_range *source = fake_find(from);

    copied_bytes += (long)size;
    if (!source && !fake_on_host(target)) {
        size_t body = size > STAGING_BYTES ? size - STAGING_BYTES : 0;
        queue_copy(stream, to, from, body, false);
        struct fake_mark source_read = fake_end(stream);
        queue_copy(stream, to + body, from + body, size - body, true);
        if (body > 0 || synchronous)
            fake_await(source_read);
        return 0;
    }
    queue_copy(stream, to, from, size, false);
    if (synchronous || !target || (fake_on_host(target) && fake_on_host(source)))
        fake_await(fake_end(stream));
    return 0;
}

int fake_copy_2d(struct fake_stream *stream, uintptr_t to, size_t to_pitch, uintptr_t from,
                 size_t from_pitch, size_t width, size_t height)
{
    if (width == 0 || height == 0)
        return 0;
    if (to_pitch < width || from_pitch < width || (to_pitch | from_pitch) > INT32_MAX ||
        !fake_reachable(to, (height - 1) * to_pitch + width, stream->device, FAKE_WRITE) ||
        !fake_reachable(from, (height - 1) * from_pitch + width, stream->device, FAKE_READ))
        return -EINVAL;
    int error = 0;
    for (size_t row = 0; row < height && error == 0; row++)
        error = fake_copy(stream, to + row * to_pitch, from + row * from_pitch, width, false);
    return error;
}

int fake_fill(struct fake_stream *stream, uintptr_t to, unsigned char value, size_t size)
{
    if (size == 0)
        return 0;
    const struct fake_range *target = fake_find(to);
    if (!target || !fake_reachable(to, size, stream->device, FAKE_WRITE) ||
        (target->kind == FAKE_DEVICE && target->device != stream->device))
        return -EINVAL;
    for (size_t done = 0; done < size;) {
        struct transfer *fill = new_transfer(to + done, size - done, 0);
        fill->value = value;
        done += fill->size;
        fake_submit(stream, &fill->work);
    }
    return 0;
}

/* ---- Host functions ---- */

struct call {
    struct fake_work work;
    void (*function)(void *);
    void *argument;
};

static void run_call(struct fake_work *work)
{
    struct call *call = (struct call *)work;
    call->function(call->argument);
}

void fake_call(struct fake_stream *stream, void (*function)(void *), void *argument)
{
    struct call *call = fake_new(sizeof *call);
    *call = (struct call){{.run = run_call, .delay_us = FAKE_LATENESS_US}, function, argument};
    fake_submit(stream, &call->work);
}

/* ---- Words in memory ---- */

struct word_work {
    struct fake_work work;
    uint32_t *word;
    fake_word_test *test;
    uint32_t value;
};

/* Nothing tells a card of a store either; it polls. */
static void run_wait(struct fake_work *work)
{
    struct word_work *wait = (struct word_work *)work;
    struct timespec pause = {.tv_nsec = FAKE_LATENESS_US * 1000L};
    for (;;) {
        fake_require_mapped(work->uses[0], wait->word, sizeof *wait->word);
        if (wait->test(__atomic_load_n(wait->word, __ATOMIC_ACQUIRE), wait->value))
            return;
        nanosleep(&pause, NULL);
        if (pause.tv_nsec < LONGEST_POLL_NS)
            pause.tv_nsec += pause.tv_nsec / 4;
    }
}

static void run_write(struct fake_work *work)
{
    struct word_work *write = (struct word_work *)work;
    fake_require_mapped(work->uses[0], write->word, sizeof *write->word);
    __atomic_store_n(write->word, write->value, __ATOMIC_RELEASE);
}

/* A wait, or with no test a write. */
static int queue_word(struct fake_stream *stream, uintptr_t address, fake_word_test *test,
                      uint32_t value)
{
    struct fake_range *range;
    size_t size = sizeof value;
    void *word = resolve(address, &size, &range);
    if (!range || range->kind == FAKE_MANAGED || range->kind == FAKE_REGISTERED ||
        address % sizeof value != 0 ||
        !fake_reachable(address, sizeof value, stream->device, test ? FAKE_READ : FAKE_WRITE))
        return -EINVAL;
    struct word_work *queued = fake_new(sizeof *queued);
    *queued = (struct word_work){
        {.run = test ? run_wait : run_write, .uses = {range}, .delay_us = FAKE_LATENESS_US},
        word,
        test,
        value};
    fake_submit(stream, &queued->work);
    return 0;
}

int fake_wait_word(struct fake_stream *stream, uintptr_t address, fake_word_test *test,
                   uint32_t value)
{
    return queue_word(stream, address, test, value);
}

int fake_write_word(struct fake_stream *stream, uintptr_t address, uint32_t value)
{
    return queue_word(stream, address, NULL, value);
}
