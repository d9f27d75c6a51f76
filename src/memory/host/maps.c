/* SPDX-License-Identifier: Apache-2.0 */
#include "memory/host/maps.h"

#include "base/clock.h"
#include "base/numbers.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define MANY_MAPPINGS 256
#define SNAPSHOT_LIFE 20 /* times as long as its scan took */

/* Linux 6.11's struct procmap_query. Its size is part of the request's number. */
struct query {
    uint64_t size;
    uint64_t flags;
    uint64_t address;
    uint64_t low;
    uint64_t high;
    uint64_t rights;
    uint64_t unused[7];
};
#define QUERY _IOWR('f', 17, struct query)
enum { QUERY_READABLE = 1, QUERY_WRITABLE = 2 };

/* Only readable ones are kept. */
struct mapping {
    uintptr_t low;
    uintptr_t high;
    bool writable;
};

/* A walk over adjacent mappings. */
struct walk {
    uintptr_t at;
    uintptr_t end;
    uintptr_t read_only; /* an address that was passed, or 0 if all are writable */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    struct mapping *mappings;
    size_t count;
    size_t capacity;
    int64_t expiry;
} snapshot;

static bool step(struct walk *walk, struct mapping mapping)
{
    if (walk->at >= walk->end || walk->at < mapping.low || walk->at >= mapping.high)
        return false;
    if (!mapping.writable)
        walk->read_only = walk->at;
    walk->at = GW_MIN(mapping.high, walk->end);
    return true;
}

/* False if the kernel does not answer. */
static bool walk_by_queries(int maps, struct walk *walk)
{
    while (walk->at < walk->end) {
        struct query query = {.size = sizeof query, .address = walk->at};
        if (ioctl(maps, QUERY, &query))
            return errno == ENOENT;
        if (!(query.rights & QUERY_READABLE) ||
            !step(walk, (struct mapping){query.low, query.high, query.rights & QUERY_WRITABLE}))
            break;
    }
    return true;
}

static bool is_mapped(uintptr_t start, uintptr_t end)
{
    uintptr_t page = start - start % gw_page_size();
    /* msync rounds the length up, and takes one that wraps to 0 for a success. */
    return end <= INTPTR_MAX && msync((void *)page, end - page, MS_ASYNC) == 0;
}

static uint64_t mapped_extent(uintptr_t start, uint64_t length)
{
    uint64_t good = 0;

    /* Bisects, but tries the whole first, which is the usual answer. */
    for (uint64_t tried = length; good < length; tried = length - (length - good) / 2) {
        if (is_mapped(start, start + tried))
            good = tried;
        else
            length = tried - 1;
    }
    return good;
}

/* The kernel adds 0 to the word atomically, which changes nothing and faults if it is read-only. */
static bool is_read_only(uintptr_t address)
{
    uint32_t unwatched = 0;
    return syscall(SYS_futex, &unwatched, FUTEX_WAKE_OP_PRIVATE, 0, NULL, address & ~(uintptr_t)3,
                   FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) < 0 &&
           errno == EFAULT;
}

static int by_address(const void *key, const void *element)
{
    uintptr_t address = *(const uintptr_t *)key;
    const struct mapping *mapping = element;
    return address < mapping->low ? -1 : address >= mapping->high;
}

/* A snapshot may be stale, so nothing is refused or called read-only on its word alone. */
static bool walk_by_snapshot_locked(struct walk *walk)
{
    struct walk tried = *walk;
    const struct mapping *found;

    if (gw_now() >= snapshot.expiry)
        return false;
    do
        found = bsearch(&tried.at, snapshot.mappings, snapshot.count, sizeof *found, by_address);
    while (found && step(&tried, *found));
    if (tried.at < tried.end || !is_mapped(walk->at, walk->end) ||
        (tried.read_only && !is_read_only(tried.read_only)))
        return false;
    *walk = tried;
    return true;
}

/* A mapping that there is no memory to keep only costs another scan. */
static void keep_locked(struct mapping mapping)
{
    if (snapshot.count == snapshot.capacity) {
        size_t capacity = 2 * snapshot.capacity + MANY_MAPPINGS;
        struct mapping *grown = realloc(snapshot.mappings, capacity * sizeof *grown);
        if (!grown)
            return;
        snapshot.mappings = grown;
        snapshot.capacity = capacity;
    }
    snapshot.mappings[snapshot.count++] = mapping;
}

static void walk_by_scan_locked(FILE *maps, struct walk *walk)
{
    const int64_t began = gw_now();
    char *line = NULL;
    size_t capacity = 0;
    size_t lines = 0;

    for (snapshot.count = 0; getline(&line, &capacity, maps) > 0; lines++) {
        char *at;
        struct mapping mapping = {.low = strtoull(line, &at, 16)};
        mapping.high = strtoull(at + 1, &at, 16);
        mapping.writable = at[2] == 'w';
        if (at[1] == 'r') {
            step(walk, mapping);
            keep_locked(mapping);
        }
    }
    free(line);
    const int64_t now = gw_now();
    snapshot.expiry = lines > MANY_MAPPINGS ? now + SNAPSHOT_LIFE * (now - began) : 0;
}

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

static void watch_forks(void)
{
    pthread_atfork(take_lock, drop_lock, drop_lock);
}

uint64_t gw_maps_extent(uintptr_t start, uint64_t length, bool *writable)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct walk walk = {.at = start, .end = start + length};

    /* Opened for each call: after a fork, a kept descriptor would describe the parent. */
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) {
        /* Without /proc, all that can be learnt is whether the pages are mapped. */
        *writable = true;
        return mapped_extent(start, length);
    }
    if (!walk_by_queries(fileno(maps), &walk)) {
        pthread_once(&once, watch_forks);
        take_lock();
        if (!walk_by_snapshot_locked(&walk))
            walk_by_scan_locked(maps, &walk);
        drop_lock();
    }
    fclose(maps);
    *writable = !walk.read_only;
    return walk.at - start;
}
