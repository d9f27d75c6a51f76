/* SPDX-License-Identifier: Apache-2.0 */
/* Host memory whose pages are absent, or slow to arrive. */
#include "support.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Nobody serves their faults, so they stay away until the descriptor is closed. */
static int withhold_pages(const struct buffer *buffer)
{
    int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC);
    struct uffdio_register pages = {{(uintptr_t)buffer->memory, buffer->length},
                                    .mode = UFFDIO_REGISTER_MODE_MISSING};

    if (fd < 0)
        skip_test("userfaultfd is not allowed here");
    assert_int_equal(ioctl(fd, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}), 0);
    assert_int_equal(ioctl(fd, UFFDIO_REGISTER, &pages), 0);
    return fd;
}

static void slow_pages_hold_up_no_other_peer_and_no_deadline(void)
{
    const struct gw_options *options = OPTIONS(.lanes = 1);
    struct side *owner = side_new(HOST, MIB, options), *user = side_new(HOST, MIB, options);
    struct side *stuck = side_join(user, owner);

    for (enum op op = PUT; op <= GET; op++) {
        struct buffer slow = {HOST, map_pages(MIB), .length = MIB};
        int fd = withhold_pages(&slow);
        expose_buffer(owner->node, &slow, text("%d", op), GW_READ | GW_WRITE);
        stuck->remote = look_up(stuck->peer, text("%d", op));
        gw_request *request = start_all(op, stuck, TRANSFER(.timeout_ms = 4 * SETTLE_MS));
        nap_ms(SETTLE_MS);
        assert_usable(side_join(user, owner));
        assert_ends(request, -ETIMEDOUT);
        close(fd);
    }
}

/* Its first page is shared with the allocator, and the whole pages after that are absent. */
static struct buffer heap_buffer(struct buffer *absent)
{
    const uintptr_t page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
    struct buffer buffer = {HOST, allocate(MIB), .length = MIB};

    *absent =
        (struct buffer){HOST, buffer.memory + page_size - (uintptr_t)buffer.memory % page_size,
                        .length = MIB - page_size};
    assert_int_equal(madvise(absent->memory, absent->length, MADV_DONTNEED), 0);
    return buffer;
}

/* AddressSanitizer finds the faults of this test and the next. Old kernels lack MADV_POPULATE. */
static void paging_in_by_reads_stays_inside_the_region(void)
{
    struct buffer absent, buffer = heap_buffer(&absent);

    defer(FREE_MEMORY, free, buffer.memory);
    if (!forbid_system_calls(SYS_madvise, SYS_madvise))
        skip_test("needs seccomp");
    struct side *owner = side_new(HOST, MIB, NULL);
    assert_ends(start_all(PUT, side_join(side_on(node_open(NULL), &buffer), owner), NULL), 0);
    assert_memory_equal(owner->buffer->memory, buffer.memory, MIB);
}

static void memory_may_be_freed_while_it_is_paged_in(void)
{
    struct buffer absent, buffer = heap_buffer(&absent);
    struct side *owner = side_new(HOST, MIB, NULL), *user = side_on(node_open(NULL), &buffer);
    int fd = withhold_pages(&absent);

    assert_ends(start_all(PUT, side_join(user, owner), TRANSFER(.timeout_ms = 4 * SETTLE_MS)),
                -ETIMEDOUT);
    assert_ok(gw_deregister(user->region, PATIENCE_MS));
    free(buffer.memory);
    close(fd);
    nap_ms(SETTLE_MS);
    assert_usable(side_join(side_new(HOST, MIB, NULL), owner));
}

static const struct test tests[] = {
    TEST(slow_pages_hold_up_no_other_peer_and_no_deadline, .only = "tcp"),
    TEST(slow_pages_hold_up_no_other_peer_and_no_deadline, .only = LOCAL),
    TEST(paging_in_by_reads_stays_inside_the_region, .needs = OWN_PROCESS, .only = "tcp"),
    TEST(memory_may_be_freed_while_it_is_paged_in, .only = "tcp"),
};
TEST_MAIN(tests, EVERY_TRANSPORT)
