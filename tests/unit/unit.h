/* SPDX-License-Identifier: Apache-2.0 */
/* cmocka, seeded numbers, and memory that faults just past either end. */
#ifndef TESTS_UNIT_H
#define TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/numbers.h"

#define TEST(name) static void name(__attribute__((unused)) void **state)

/* xorshift64: the same cases on every run. */
static inline uint64_t draw(void)
{
    static uint64_t seed = UINT64_C(0x9e3779b97f4a7c15);
    seed ^= seed << 13;
    seed ^= seed >> 7;
    seed ^= seed << 17;
    return seed;
}

static inline size_t draw_below(size_t limit)
{
    return draw() % limit;
}

static inline void draw_bytes(void *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word = draw();
        memcpy((char *)bytes + at, &word, GW_MIN(sizeof word, size - at));
    }
}

struct fenced {
    uint8_t *start, *end;
};

/* At least `size` zeroed bytes between two guard pages. They last as long as the process. */
static inline struct fenced fenced_new(size_t size)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size = (size + page - 1) / page * page;
    uint8_t *pages = mmap(NULL, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(pages, MAP_FAILED);
    assert_int_equal(mprotect(pages + page, size, PROT_READ | PROT_WRITE), 0);
    return (struct fenced){pages + page, pages + page + size};
}

/* A copy that ends at the guard page. */
static inline void *at_fence(struct fenced memory, const void *bytes, size_t size)
{
    return memcpy(memory.end - size, bytes, size);
}

static inline void assert_printable(const char *text)
{
    for (; *text; text++)
        assert_true((uint8_t)*text >= ' ' && *text != '\x7f');
}

static inline void assert_error_has(const char *words)
{
    if (!strstr(gw_error(), words))
        fail_msg("\"%s\" is not in \"%s\"", words, gw_error());
}

#endif
