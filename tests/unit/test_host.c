/* SPDX-License-Identifier: Apache-2.0 */
/* Locating host memory: with PROCMAP_QUERY, without it, and without /proc. */
#include "unit.h"

#include "base/clock.h"
#include "memory/memory.h"

#include <stdio.h>
#include <sys/wait.h>

#define MANY 1000
#define READ_WRITE (PROT_READ | PROT_WRITE)

static enum kernel { WITH_QUERIES, WITHOUT_QUERIES, WITHOUT_PROC } kernel;
static bool kernel_lacks_queries;
static size_t page;
static int scans;
static int64_t now = GW_SECOND; /* only a scan takes time: a millisecond */

int __real_ioctl(int fd, unsigned long request, void *argument);
int __wrap_ioctl(int fd, unsigned long request, void *argument);
FILE *__real_fopen(const char *path, const char *mode);
FILE *__wrap_fopen(const char *path, const char *mode);
int64_t __wrap_gw_now(void);

static FILE *real_maps;
static bool was_read;

int __wrap_ioctl(int fd, unsigned long request, void *argument)
{
    (void)fd;
    if (kernel == WITHOUT_QUERIES) {
        errno = ENOTTY;
        return -1;
    }
    int result = __real_ioctl(fileno(real_maps), request, argument);
    kernel_lacks_queries |= result && errno == ENOTTY;
    return result;
}

static ssize_t count_read(void *file, char *bytes, size_t size)
{
    if (!was_read) {
        scans++;
        now += GW_MS;
    }
    was_read = true;
    return read(fileno(file), bytes, size);
}

static int close_real(void *file)
{
    return fclose(file);
}

FILE *__wrap_fopen(const char *path, const char *mode)
{
    if (strcmp(path, "/proc/self/maps") != 0)
        return __real_fopen(path, mode);
    if (kernel == WITHOUT_PROC)
        return NULL;
    was_read = false;
    real_maps = __real_fopen(path, mode);
    return fopencookie(real_maps, mode,
                       (cookie_io_functions_t){.read = count_read, .close = close_real});
}

int64_t __wrap_gw_now(void)
{
    return now;
}

static bool is_writable(const uint8_t *memory)
{
    struct gw_placement placement;

    assert_int_equal(gw_memory_locate(memory, page, &placement), 0);
    assert_int_equal(placement.extent, page);
    return placement.writable;
}

/* Even pages are writable and odd ones read-only, so each is a mapping. No snapshot has them. */
static uint8_t *begin(enum kernel wanted, size_t count)
{
    page = gw_page_size();
    uint8_t *pages = fenced_new(count * page).start;

    for (size_t i = 1; i < count; i += 2)
        assert_int_equal(mprotect(pages + i * page, page, PROT_READ), 0);
    kernel = wanted;
    is_writable(pages);
    if (kernel == WITH_QUERIES && kernel_lacks_queries) {
        munmap(pages, count * page);
        skip();
    }
    now += GW_SECOND;
    scans = 0;
    return pages;
}

static void check_extents(enum kernel wanted)
{
    uint8_t *pages = begin(wanted, 5);
    struct gw_placement placement;

    assert_int_equal(munmap(pages + 3 * page, page), 0);
    assert_int_equal(gw_memory_locate_start(pages + 5, UINT64_MAX, &placement), 0);
    assert_int_equal(placement.extent, 3 * page - 5);
    assert_int_equal(placement.writable, wanted == WITHOUT_PROC);
    assert_int_equal(gw_memory_locate(pages, 3 * page + 1, &placement), -EFAULT);
    assert_error_has("are readable");
    assert_int_equal(gw_memory_locate_start(pages + 3 * page, page, &placement), -EFAULT);
    assert_error_has("neither readable");
    if (wanted == WITHOUT_PROC)
        return;
    /* A guard page follows. */
    assert_int_equal(gw_memory_locate_start(pages + 4 * page, 2 * page, &placement), 0);
    assert_int_equal(placement.extent, page);
    assert_true(placement.writable);
}

TEST(extents_with_queries)
{
    check_extents(WITH_QUERIES);
}

TEST(extents_without_queries)
{
    check_extents(WITHOUT_QUERIES);
}

TEST(extents_without_proc)
{
    check_extents(WITHOUT_PROC);
}

static void check_scans(enum kernel wanted, int expected)
{
    uint8_t *pages = begin(wanted, MANY);

    for (size_t i = 0; i < MANY; i++)
        assert_int_equal(is_writable(pages + i * page), i % 2 == 0);
    assert_int_equal(scans, expected);
    munmap(pages, MANY * page);
}

TEST(queries_need_no_scan)
{
    check_scans(WITH_QUERIES, 0);
}

TEST(many_mappings_share_one_scan)
{
    check_scans(WITHOUT_QUERIES, 1);
}

TEST(few_mappings_are_scanned_each_time)
{
    uint8_t *pages = begin(WITHOUT_QUERIES, 1);

    assert_true(is_writable(pages));
    assert_int_equal(mprotect(pages, page, PROT_READ), 0);
    assert_false(is_writable(pages));
}

TEST(a_stale_snapshot_refuses_nothing_and_expires)
{
    uint8_t *pages = begin(WITHOUT_QUERIES, MANY);
    struct gw_placement placement;

    assert_false(is_writable(pages + page));
    assert_int_equal(mprotect(pages + page, page, READ_WRITE), 0);
    pages[page] = 7;
    assert_true(is_writable(pages + page));
    assert_int_equal(pages[page], 7);
    assert_true(is_writable(fenced_new(page).start));
    assert_int_equal(munmap(pages + 4 * page, page), 0);
    assert_int_equal(gw_memory_locate(pages + 4 * page, 1, &placement), -EFAULT);
    assert_int_equal(scans, 4);

    assert_int_equal(mprotect(pages, page, PROT_READ), 0);
    now += 20 * GW_MS;
    assert_false(is_writable(pages));
    munmap(pages, MANY * page);
}

TEST(a_child_sees_its_own_mappings)
{
    uint8_t *pages = begin(WITHOUT_QUERIES, MANY);
    struct gw_placement placement;
    int status;

    assert_int_equal(madvise(pages, page, MADV_DONTFORK), 0);
    assert_true(is_writable(pages));
    pid_t child = fork();
    if (child == 0)
        _exit(gw_memory_locate(pages, 1, &placement) != -EFAULT);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    munmap(pages, MANY * page);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(extents_with_queries),
        cmocka_unit_test(extents_without_queries),
        cmocka_unit_test(extents_without_proc),
        cmocka_unit_test(few_mappings_are_scanned_each_time),
        cmocka_unit_test(queries_need_no_scan),
        cmocka_unit_test(many_mappings_share_one_scan),
        cmocka_unit_test(a_stale_snapshot_refuses_nothing_and_expires),
        cmocka_unit_test(a_child_sees_its_own_mappings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
