/* SPDX-License-Identifier: Apache-2.0 */
/* No request, peer or region holds up another, or has work done twice. */
#include "support.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct side *connect_slowly(const struct side *user, const struct side *owner, size_t rate)
{
    struct relay *relay = relay_new(node_listen(owner->node));

    relay_limit(relay, rate);
    return side_connect(user, relay_address(relay));
}

static void small_requests_overtake_a_large_one(void)
{
    const size_t length = 256 * MIB;
    const struct gw_options *options = OPTIONS(.lanes = 1);
    struct buffer huge = {HOST, map_pages(length), .length = length}, other = huge;

    other.memory = map_pages(length);
    struct side *owner = side_on(node_open(options), &huge);
    struct side *user = connect_slowly(side_on(node_open(options), &other), owner, 32 * MIB);
    for (enum op large = PUT; large <= GET; large++) {
        gw_request *request = start_all(large, user, NULL);
        assert_ends(start(PUT, user, 0, 8, NULL), 0);
        assert_ends(start(GET, user, 0, 8, NULL), 0);
        assert_true(request_info(request).bytes_done < length / 2);
        gw_cancel(request);
        assert_ends(request, -ECANCELED);
    }
}

/* Twelve lanes share four buffers, so each loses its buffer whenever its socket is full. */
static void stalled_frames_are_not_fetched_over_and_over(void)
{
    enum { PEERS = 12 };
    const size_t length = 8 * MIB;
    const struct gw_options *options = OPTIONS(.lanes = 1);
    struct side *hub = side_new(GPU, length, options), *owner = side_new(HOST, length, options);
    gw_request *requests[PEERS];
    struct side *users[PEERS];

    for (size_t i = 0; i < PEERS; i++)
        users[i] = connect_slowly(hub, owner, 8 * MIB);
    long before = gpu_copied_bytes();
    for (size_t i = 0; i < PEERS; i++)
        requests[i] = start_all(PUT, users[i], NULL);
    for (size_t i = 0; i < PEERS; i++)
        assert_ends(requests[i], 0);
    assert_in_range(gpu_copied_bytes() - before, PEERS * length, PEERS * length * 3 / 2);
    model_transfer(PUT, hub->buffer, owner->buffer, SEGMENT(0, 0, length), 1);
    assert_buffer(owner->buffer);
}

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
    TEST(small_requests_overtake_a_large_one, .only = "tcp"),
    TEST(stalled_frames_are_not_fetched_over_and_over, .needs = A_GPU | STAND_IN, .only = "tcp"),
    TEST(slow_pages_hold_up_no_other_peer_and_no_deadline, .only = "tcp"),
    TEST(slow_pages_hold_up_no_other_peer_and_no_deadline, .only = LOCAL),
    TEST(paging_in_by_reads_stays_inside_the_region, .needs = OWN_PROCESS, .only = "tcp"),
    TEST(memory_may_be_freed_while_it_is_paged_in, .only = "tcp"),
};
TEST_MAIN(tests, EVERY_TRANSPORT)
