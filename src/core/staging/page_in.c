/* SPDX-License-Identifier: Apache-2.0 */
#include "core/staging/page_in.h"

#include "base/clock.h"
#include "base/loop.h"
#include "base/numbers.h"
#include "base/thread.h"
#include "base/user_copy.h"
#include "core/staging/iov.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

#define CHUNK_PAGES 512
#define PRESENT (UINT64_C(1) << 63) /* in /proc/PID/pagemap */
#define UNITS_A_WORD 32
#define EPOCH_BITS 33 /* what was seen is trusted for up to 9 s */

/* ---- Looking ---- */

enum unit { PAGE, CHUNK };

/* A word has a tag in its high half, and a bit for each of 32 units that were wholly present. */
static _Atomic uint64_t seen[4096];

struct probe {
    pid_t pid;
    uint64_t salt;
    int fd;         /* -1 until it is needed */
    uint64_t chunk; /* that `entries` describes, plus one */
    uint64_t entries[CHUNK_PAGES];
};

static _Atomic uint64_t *word_of(uint64_t salt, enum unit unit, uint64_t index, uint64_t *tag)
{
    uint64_t hash = ((index / UNITS_A_WORD * 2 + unit) ^ salt) * UINT64_C(0x9e3779b97f4a7c15);

    *tag = hash >> 32 | 1;
    return &seen[(hash >> 52) % GW_COUNT(seen)];
}

static bool was_seen(const struct probe *probe, enum unit unit, uint64_t index)
{
    uint64_t tag;
    uint64_t word =
        atomic_load_explicit(word_of(probe->salt, unit, index, &tag), memory_order_relaxed);

    return word >> 32 == tag && word >> index % UNITS_A_WORD & 1;
}

/* Two threads may lose each other's bits, which only costs another look. */
static void remember(const struct probe *probe, enum unit unit, uint64_t index)
{
    uint64_t tag;
    _Atomic uint64_t *place = word_of(probe->salt, unit, index, &tag);
    uint64_t word = atomic_load_explicit(place, memory_order_relaxed);

    word = (word >> 32 == tag ? word : tag << 32) | UINT64_C(1) << index % UNITS_A_WORD;
    atomic_store_explicit(place, word, memory_order_relaxed);
}

static void read_chunk(struct probe *probe, uint64_t chunk)
{
    uint64_t all = PRESENT;
    char path[32] = "/proc/self/pagemap";

    if (probe->pid)
        snprintf(path, sizeof path, "/proc/%d/pagemap", (int)probe->pid);
    if (probe->fd < 0)
        probe->fd = open(path, O_RDONLY | O_CLOEXEC);
    if (pread(probe->fd, probe->entries, sizeof probe->entries,
              (off_t)(chunk * sizeof probe->entries)) != sizeof probe->entries)
        memset(probe->entries, 0xff, sizeof probe->entries);
    probe->chunk = chunk + 1;
    for (size_t i = 0; i < CHUNK_PAGES; i++)
        all &= probe->entries[i];
    if (all)
        remember(probe, CHUNK, chunk);
}

static bool are_present(struct probe *probe, uint64_t page, uint64_t last)
{
    for (; page <= last; page++) {
        uint64_t chunk = page / CHUNK_PAGES;
        if (was_seen(probe, CHUNK, chunk)) {
            page |= CHUNK_PAGES - 1;
        } else if (!was_seen(probe, PAGE, page)) {
            if (probe->chunk != chunk + 1)
                read_chunk(probe, chunk);
            if (!(probe->entries[page % CHUNK_PAGES] & PRESENT))
                return false;
            remember(probe, PAGE, page);
        }
    }
    return true;
}

/* Runs that are less than a page apart touch every page between the first and the last. */
static struct iovec next_span(struct gw_iov_walk *walk, uint64_t page_size)
{
    bool close = gw_magnitude(walk->range->stride) < page_size;
    struct gw_range runs = gw_iov_next(walk, close ? UINT32_MAX : 1);
    uint64_t reach = (runs.count - 1) * gw_magnitude(runs.stride);

    return (struct iovec){(void *)(runs.start - (runs.stride < 0 ? reach : 0)),
                          reach + runs.length};
}

static uint64_t salt_of(pid_t pid)
{
    return ((uint64_t)gw_now() >> EPOCH_BITS << 22 | (uint64_t)pid) << 32;
}

void gw_pages_forget(pid_t pid, uint64_t address, uint64_t length)
{
    const uint64_t salt = salt_of(pid);
    uint64_t size = gw_page_size();
    uint64_t tag;

    for (enum unit unit = PAGE; unit <= CHUNK; unit++, size *= CHUNK_PAGES) {
        uint64_t first = address / size / UNITS_A_WORD;
        uint64_t words = (address + length - 1) / size / UNITS_A_WORD - first + 1;
        for (uint64_t i = 0; i < GW_MIN(words, GW_COUNT(seen)); i++)
            atomic_store_explicit(words < GW_COUNT(seen)
                                      ? word_of(salt, unit, (first + i) * UNITS_A_WORD, &tag)
                                      : &seen[i],
                                  0, memory_order_relaxed);
    }
}

bool gw_pages_are_present(struct gw_host_pages pages)
{
    const int page_bits = __builtin_ctzll(gw_page_size());
    struct gw_iov_walk walk = gw_iov_walk(pages.iov, 0, pages.iov->bytes);
    struct probe probe; /* its entries are many, and are read before they are used */
    bool present = true;

    probe.pid = pages.pid;
    probe.salt = salt_of(pages.pid);
    probe.fd = -1;
    probe.chunk = 0;
    while (walk.left && present) {
        struct iovec span = next_span(&walk, UINT64_C(1) << page_bits);
        uintptr_t start = (uintptr_t)span.iov_base;
        present = are_present(&probe, start >> page_bits, (start + span.iov_len - 1) >> page_bits);
    }
    if (probe.fd >= 0)
        close(probe.fd);
    return present;
}

/* ---- Faulting in ---- */

/* The thread changes no byte, so it needs no gate, and may outlive the request and the node. */
struct gw_page_job {
    struct gw_host_pages pages;
    struct gw_iov iov;
    /* Under the lock. */
    struct gw_loop *loop;
    struct gw_task *task; /* NULL once abandoned */
    bool finished;
    struct gw_range ranges[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* A page that cannot be had is for the transfer to report. */
static void read_each_page(pid_t pid, uintptr_t at, uintptr_t end)
{
    const uint64_t page_size = gw_page_size();
    char bytes[GW_IOV_RANGES];
    struct iovec parts[GW_IOV_RANGES];

    while (at < end) {
        struct iovec ours = {bytes, 0};
        for (; at < end && ours.iov_len < GW_IOV_RANGES; at += page_size - at % page_size)
            parts[ours.iov_len++] = (struct iovec){(void *)at, 1};
        if (pid)
            process_vm_readv(pid, &ours, 1, parts, ours.iov_len, 0);
        else
            gw_copy_from_user(bytes, parts, (int)ours.iov_len, ours.iov_len);
    }
}

static void *fault_in(void *argument)
{
    struct gw_page_job *job = argument;
    const uint64_t page_size = gw_page_size();
    /* Reading a page that was never written only maps the zero page, and forgoes a huge one. */
    const int advice = job->pages.written ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;

    for (struct gw_iov_walk walk = gw_iov_walk(&job->iov, 0, job->iov.bytes); walk.left;) {
        struct iovec span = next_span(&walk, page_size);
        uintptr_t start = (uintptr_t)span.iov_base;
        uintptr_t first = start / page_size * page_size;
        uintptr_t end = start + span.iov_len;
        /* madvise reads no byte, which matters since the program may have freed the memory. */
        if (job->pages.pid || madvise((void *)first, end - first, advice))
            read_each_page(job->pages.pid, start, end);
    }
    pthread_mutex_lock(&lock);
    job->finished = true;
    if (job->task)
        gw_loop_post(job->loop, job->task);
    else
        free(job);
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* NULL if it cannot be started. The worker then waits for the pages itself. */
static struct gw_page_job *start_job(struct gw_host_pages pages, struct gw_loop *loop,
                                     struct gw_task *task)
{
    size_t size = pages.iov->count * sizeof *pages.iov->ranges;
    struct gw_page_job *job = malloc(sizeof *job + size);
    pthread_t thread;

    if (!job)
        return NULL;
    *job = (struct gw_page_job){pages, *pages.iov, loop, task, false};
    job->iov.ranges = memcpy(job->ranges, pages.iov->ranges, size);
    if (gw_thread_start("gw-page-in", fault_in, job, &thread)) {
        free(job);
        return NULL;
    }
    pthread_detach(thread);
    return job;
}

bool gw_page_in(struct gw_page_in *page_in, struct gw_host_pages pages, struct gw_loop *loop,
                struct gw_task *task)
{
    if (page_in->job) {
        pthread_mutex_lock(&lock);
        page_in->done = page_in->job->finished;
        pthread_mutex_unlock(&lock);
    } else if (!page_in->done) {
        page_in->done = !gw_iov_on_host(pages.iov) || gw_pages_are_present(pages) ||
                        !(page_in->job = start_job(pages, loop, task));
    }
    return page_in->done;
}

void gw_page_in_reset(struct gw_page_in *page_in)
{
    if (page_in->job) {
        pthread_mutex_lock(&lock);
        if (page_in->job->finished)
            free(page_in->job);
        else
            page_in->job->task = NULL;
        pthread_mutex_unlock(&lock);
    }
    *page_in = (struct gw_page_in){0};
}
