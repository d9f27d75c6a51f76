/* SPDX-License-Identifier: Apache-2.0 */
/* Published files that change. usage: [verbs] */
#include "model.h"

#include "base/numbers.h"
#include "check.h"
#include "nfs.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static const struct history history = {7, 1};
static const struct whole in_file = {"weight", 1, 1, {3 * GW_MIB + 5}};

/* A memfd is on tmpfs, where no write to a page that is already mapped changes the file's times. */
static uint8_t *start_with_mapped_file(int *fd)
{
    *fd = memfd_create("checkpoint", MFD_CLOEXEC);
    require(*fd >= 0 && ftruncate(*fd, (off_t)*in_file.shape) == 0);
    uint8_t *mapped = mmap(NULL, *in_file.shape, PROT_READ | PROT_WRITE, MAP_SHARED, *fd, 0);
    require(mapped != MAP_FAILED);
    start_members(1, 0, 0);
    give(ranks, array_of(&in_file), *devices, false);
    give(workers, array_of(&in_file), *devices, false);
    return mapped;
}

static int publish_file(int fd)
{
    return gw_publish_files(ranks->publisher, &fd, 1, ranks->tensors, &(struct gw_file_place){0}, 1,
                            &(uint64_t){0});
}

TEST(writes_through_a_mapping_do_not_change_a_published_file)
{
    const size_t size = *in_file.shape;
    int fd;
    uint8_t *mapped = start_with_mapped_file(&fd);

    array_fill(ranks->arrays, history, 1);
    memcpy(mapped, ranks->tensors->data, size);
    assert_ok(publish_file(fd));
    memset(mapped + size / 2, 0, size / 2);
    munmap(mapped, size);
    close(fd);
    pull(workers, history, 1);
}

#define LAST_COUNTER (3 * GW_MIB / sizeof(uint64_t) - 1)

static atomic_bool counting;

/* At no time is the last counter ahead of the first. */
static void *count_in_file(void *mapped)
{
    _Atomic uint64_t *counters = mapped;

    while (counting) {
        counters[0]++;
        counters[LAST_COUNTER]++;
    }
    return NULL;
}

TEST(a_file_that_changes_while_it_is_copied_is_refused)
{
    struct gw_update update;
    uint64_t first, last;
    pthread_t writer;
    int fd;
    void *mapped = start_with_mapped_file(&fd);

    counting = true;
    require(pthread_create(&writer, NULL, count_in_file, mapped) == 0);
    while (((_Atomic uint64_t *)mapped)[LAST_COUNTER] == 0)
        sched_yield();
    const int status = publish_file(fd);
    counting = false;
    pthread_join(writer, NULL);
    munmap(mapped, *in_file.shape);
    close(fd);
    if (status == -EBUSY)
        return;
    /* On a busy machine the writer may not have run meanwhile. */
    assert_ok(status);
    assert_ok(try_pull(workers, 1, 2 * PATIENCE_MS, &update));
    memcpy(&first, workers->tensors->data, sizeof first);
    memcpy(&last, (char *)workers->tensors->data + LAST_COUNTER * sizeof last, sizeof last);
    assert_in_range(first - last, 0, 1);
}

/* ---- Behind an attribute cache ---- */

/* Publishes version 1 from the stand-in for NFS, and pulls it. The caller closes the file. */
static int start_on_nfs(void)
{
    /* Any later write changes the times, however coarse the clock is. */
    const struct timespec long_ago[2] = {{.tv_sec = 1}, {.tv_sec = 1}};
    int fd;
    uint8_t *mapped = start_with_mapped_file(&fd);

    array_fill(ranks->arrays, history, 1);
    memcpy(mapped, ranks->tensors->data, *in_file.shape);
    munmap(mapped, *in_file.shape);
    require(futimens(fd, long_ago) == 0);
    nfs_serve(fd);
    assert_ok(publish_file(fd));
    pull(workers, history, 1);
    return fd;
}

static void overwrite_half_from_another_host(int fd)
{
    const size_t half = *in_file.shape / 2;
    struct stat seen;

    array_fill(ranks->arrays, history, 2);
    require(pwrite(fd, ranks->tensors->data, half, 0) == (ssize_t)half);
    require(fstat(fd, &seen) == 0 && seen.st_mtime == 1);
}

/* The worker's array is wiped first, so that it reads the file. */
static int pull_again(void)
{
    struct gw_update update;

    array_fill(workers->arrays, history, 0);
    return try_pull(workers, 1, 2 * PATIENCE_MS, &update);
}

TEST(a_change_that_the_cache_hides_fails_the_pull)
{
    const int fd = start_on_nfs();

    overwrite_half_from_another_host(fd);
    close(fd);
    assert_refused_naming(pull_again(), -EBADMSG, "has been changed since it was published");
}

TEST(a_pull_fails_when_the_file_server_gives_an_error)
{
    /* A FUSE server may give any error, also those that a kernel without statx gives. */
    static const int errors[] = {ESTALE, EIO, ENOTCONN, EPERM, ENOSYS};
    const int fd = start_on_nfs();

    overwrite_half_from_another_host(fd);
    close(fd);
    for (size_t i = 0; i < GW_COUNT(errors); i++) {
        nfs_set_server_error(errors[i]);
        assert_refused_naming(pull_again(), -EBADMSG, strerror(errors[i]));
    }
}

TEST(pulls_work_again_once_the_file_server_is_back)
{
    close(start_on_nfs());
    nfs_set_server_error(EIO);
    assert_refused_naming(pull_again(), -EBADMSG, "cannot check");
    nfs_set_server_error(0);
    assert_ok(pull_again());
    assert_true(array_holds(workers->arrays, history, 1));
}

TEST(without_statx_files_are_served_and_checked_by_fstat)
{
    static const int errors[] = {ENOSYS, EPERM, EACCES};
    const int fd = start_on_nfs();

    for (size_t i = 0; i < GW_COUNT(errors); i++) {
        nfs_set_kernel_error(errors[i]);
        assert_ok(pull_again());
        assert_true(array_holds(workers->arrays, history, 1));
    }
    overwrite_half_from_another_host(fd);
    nfs_serve(fd); /* as when the cache expires */
    nfs_set_kernel_error(ENOSYS);
    close(fd);
    assert_refused_naming(pull_again(), -EBADMSG, "has been changed since it was published");
}

TEST(without_statx_a_file_on_nfs_is_published_from_a_copy)
{
    const int fd = start_on_nfs();

    nfs_set_kernel_error(ENOSYS);
    assert_ok(publish_file(fd));
    overwrite_half_from_another_host(fd);
    close(fd);
    array_fill(workers->arrays, history, 0);
    assert_ok(try_pull(workers, 2, PATIENCE_MS, &(struct gw_update){0}));
    assert_true(array_holds(workers->arrays, history, 1));
}

int main(int argc, __attribute__((unused)) char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(writes_through_a_mapping_do_not_change_a_published_file,
                                  stop_members),
        cmocka_unit_test_teardown(a_file_that_changes_while_it_is_copied_is_refused, stop_members),
        cmocka_unit_test_teardown(a_change_that_the_cache_hides_fails_the_pull, stop_members),
        cmocka_unit_test_teardown(a_pull_fails_when_the_file_server_gives_an_error, stop_members),
        cmocka_unit_test_teardown(pulls_work_again_once_the_file_server_is_back, stop_members),
        cmocka_unit_test_teardown(without_statx_files_are_served_and_checked_by_fstat,
                                  stop_members),
        cmocka_unit_test_teardown(without_statx_a_file_on_nfs_is_published_from_a_copy,
                                  stop_members),
    };

    return run_members(tests, GW_COUNT(tests), argc > 1);
}
