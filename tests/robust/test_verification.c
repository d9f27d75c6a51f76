/* SPDX-License-Identifier: Apache-2.0 */
/* GW_VERIFY passes what arrived, and names what did not. */
#include "tap.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE (4 * KIB)
/* How closely a cause has to say where. */
#define LONGEST_RANGE (64 * KIB)
#define VERIFIED TRANSFER(.flags = GW_VERIFY, .notification = "")

static uint64_t number_after(const char *cause, const char *words)
{
    assert_mentions(cause, words);
    return strtoull(strstr(cause, words) + strlen(words), NULL, 10);
}

/* The request must fail, and announce nothing. Its cause must name a range around these offsets. */
static const char *assert_mismatch(const struct side *user, gw_request *request, uint64_t local,
                                   uint64_t remote)
{
    assert_status(gw_wait(request, PATIENCE_MS), -EBADMSG);
    const char *cause = text("%s", request_info(request).error);
    const uint64_t length = number_after(cause, ", the ");
    const uint64_t into = local - number_after(cause, "local offset ");

    if (into >= length || length > LONGEST_RANGE ||
        into != remote - number_after(cause, "remote offset "))
        fail_test("offsets %zu and %zu are not what it names: %s", local, remote, cause);
    gw_request_free(request);
    assert_ends(start_notify(user->peer, "next", NULL), 0);
    expect_message(user->other->node, "next");
    return cause;
}

static void assert_passes(const struct side *user, gw_request *request)
{
    assert_ends(request, 0);
    expect_message(user->other->node, "");
    assert_buffers(user);
}

static gw_request *start_verified(enum op op, const struct side *user,
                                  const struct gw_segment *segments, size_t count)
{
    gw_request *request;
    assert_ok(post(op, user, segments, count, VERIFIED, &request));
    return request;
}

static gw_request *start_pages(enum op op, gw_layout *layout, const uint32_t *local,
                               const uint32_t *remote, size_t count)
{
    gw_request *request;
    assert_ok((op == PUT ? gw_put_pages : gw_get_pages)(layout, local, remote, count, VERIFIED,
                                                        &request));
    return request;
}

static void random_lists_pass(void)
{
    const size_t length = scaled(6 * MIB, MIB);
    const struct shape shapes[] = {{scaled(40000, 1500), 40}, {50, 100 * KIB}, {2, length / 2}};
    struct side *user = link_new(length, OPTIONS(.lanes = 2, .staging_bytes = SMALLEST_STAGING));

    for (size_t i = 0; i < 2 * COUNT(shapes); i++) {
        const enum op op = i % 2 ? GET : PUT;
        const struct segments list = random_segments(op, length, shapes[i / 2]);
        model_transfer(op, user->buffer, user->other->buffer, list.at, list.count);
        assert_passes(user, start_verified(op, user, list.at, list.count));
    }
    assert_passes(user, start_verified(PUT, user, NULL, 0));
}

static size_t the_wrong_byte(const struct buffer *buffer)
{
    const uint8_t *found = buffer_view(buffer, 0, buffer->length);
    size_t wrong = 0, count = 0;

    for (size_t i = 0; i < buffer->length; i++) {
        if (found[i] != buffer->model[i]) {
            wrong = i;
            count++;
        }
    }
    assert_int_equal(count, 1);
    return wrong;
}

/* The remote side lies a page further on. The flip is far from any frame's header. */
static void byte_flipped_on_the_network_is_named(void)
{
    const size_t length = 200 * KIB, half = length / 2;
    const struct gw_segment halves[] = {{half, half + PAGE, half}, {0, PAGE, half}};
    const struct gw_options *options = OPTIONS(.lanes = 1, .flags = GW_PLAINTEXT);
    struct tap *tap;
    struct side *user = side_join_tapped(side_new(here.local, length, options),
                                         side_new(here.remote, length + PAGE, options), &tap);

    for (size_t i = 0; i < 8; i++) {
        const enum op op = i % 2 ? GET : PUT;
        struct buffer *destination = op == PUT ? user->other->buffer : user->buffer;
        model_transfer(op, user->buffer, user->other->buffer, halves, 2);
        tap_flip(tap, FIRST_LANE, op, KIB + random_below(length - 2 * KIB));
        /* Unverified, the damage goes unnoticed: so the tap does what it should. */
        if (i < 2) {
            assert_ok(side_transfer(op, user, halves, 2).status);
            the_wrong_byte(destination);
        } else {
            gw_request *request = start_verified(op, user, halves, 2);
            gw_wait(request, PATIENCE_MS);
            const size_t local = the_wrong_byte(destination) - (op == PUT ? PAGE : 0);
            assert_mismatch(user, request, local, local + PAGE);
        }
        assert_passes(user, start_verified(op, user, halves, 2));
    }
}

static void unmap_twins(void *object)
{
    const struct buffer *twins = object;

    CU(cuMemUnmap, twins->memory, twins->length / 2);
    CU(cuMemUnmap, twins->memory + twins->length / 2, twins->length / 2);
    CU(cuMemAddressFree, twins->memory, twins->length);
}

static uint8_t *gpu_twins(size_t half)
{
    const struct gpu_allocation_properties shareable = {
        .type = 1, .handle_types = 1, .location = {1, gpu_device().index}};
    struct buffer *twins = scratch(sizeof *twins);
    uint64_t handle;

    twins->length = 2 * half;
    CU(cuMemAddressReserve, (void **)&twins->memory, 2 * half, 0, NULL, 0);
    CU(cuMemCreate, &handle, half, &shareable, 0);
    CU(cuMemMap, twins->memory, half, 0, handle, 0);
    CU(cuMemMap, twins->memory + half, half, 0, handle, 0);
    CU(cuMemRelease, handle);
    CU(cuMemSetAccess, twins->memory, 2 * half, &(struct gpu_access){shareable.location, 3}, 1);
    defer(FREE_MEMORY, unmap_twins, twins);
    return twins->memory;
}

static uint8_t *host_twins(size_t half)
{
    uint8_t *memory = map_pages(2 * half);
    const int fd = memfd_create("twins", MFD_CLOEXEC);

    require(fd >= 0 && ftruncate(fd, (off_t)half) == 0);
    for (int i = 0; i < 2; i++)
        require(mmap(memory + i * half, half, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd,
                     0) != MAP_FAILED);
    close(fd);
    return memory;
}

/*
 * The destination is faulty memory: its two halves are the same cells, as with a broken address
 * line. No path can tell while it writes, and only reading back shows that one write was lost.
 */
static struct side *link_to_faulty_memory(enum op op, size_t half)
{
    const enum place place = op == PUT ? here.remote : here.local;
    struct buffer *faulty =
        buffer_over(place, place == GPU ? gpu_twins(half) : host_twins(half), 2 * half);
    struct buffer *sound = buffer_new(op == PUT ? here.local : here.remote, 2 * half);

    return op == PUT ? link_around(sound, faulty) : link_around(faulty, sound);
}

/* Two writes went to the first page of each half. Gives the offset of the one that was lost. */
static size_t lost_write(enum op op, const struct side *user, gw_request *request, size_t half)
{
    const struct side *source = op == PUT ? user : user->other;

    gw_wait(request, PATIENCE_MS);
    return memcmp(buffer_view(source->other->buffer, 0, PAGE), source->buffer->model, PAGE) ? 0
                                                                                            : half;
}

static void write_lost_in_the_destination_is_named(void)
{
    const size_t half = here.local == GPU || here.remote == GPU ? gpu_granularity() : 64 * KIB;
    const struct gw_segment segments[] = {
        {2 * PAGE, 2 * PAGE, 99}, {0, 0, PAGE}, {half, half, PAGE}};
    const uint32_t pages[] = {2, 0, (uint32_t)(half / PAGE)};

    for (enum op op = PUT; op <= GET; op++) {
        struct side *user = link_to_faulty_memory(op, half);
        gw_request *request = start_verified(op, user, segments, COUNT(segments));
        size_t lost = lost_write(op, user, request, half);
        assert_mismatch(user, request, lost, lost);

        /* The layout's first pair is sound. */
        struct side *far = side_reach(user, buffer_new(here.remote, 2 * half), "sound");
        gw_region *locals[] = {register_buffer(user->node, buffer_new(here.local, 2 * half)),
                               user->region};
        gw_remote *remotes[] = {far->remote, user->remote};
        gw_layout *layout;
        assert_ok(gw_prepare_layout(locals, remotes, 2, PAGE, &layout));
        request = start_pages(op, layout, pages, pages, COUNT(pages));
        lost = lost_write(op, user, request, half);
        assert_mentions(assert_mismatch(user, request, lost, lost), "pair 1");
        assert_ends(start_pages(op, layout, pages, pages, 2), 0);
        expect_message(user->other->node, "");
    }
}

static void overlapping_destinations_pass_only_if_they_agree(void)
{
    struct side *user = link_new(4 * PAGE, NULL);

    for (enum op op = PUT; op <= GET; op++) {
        const struct gw_segment agreeing[] = {{0, 0, 2 * PAGE}, {PAGE, PAGE, 2 * PAGE}};
        const struct gw_segment differing[] = {{0, 0, PAGE},
                                               {op == PUT ? PAGE : 0, op == PUT ? 0 : PAGE, PAGE}};
        buffer_randomise(user->buffer);
        model_transfer(op, user->buffer, user->other->buffer, agreeing, 2);
        assert_passes(user, start_verified(op, user, agreeing, 2));
        assert_ends(start_verified(op, user, differing, 2), -EBADMSG);
        buffer_randomise(user->other->buffer);
    }
    assert_no_event(user->other->node);
}

/* The hash of one byte gives the byte away. */
static void region_that_cannot_be_read_is_refused_at_the_post(void)
{
    struct side *user = link_new(PAGE, NULL);

    expose_buffer(user->other->node, user->other->buffer, "write-only", GW_WRITE);
    user->remote = look_up(user->peer, "write-only");
    assert_refused_naming(post(PUT, user, SEGMENT(0, 0, PAGE), 1, VERIFIED, NULL), -EACCES, "read");
    assert_no_event(user->other->node);
    assert_buffers(user);
}

/* Even where the bytes move without the owner, its hashes do not. */
static void stopped_owner_verifies_nothing(void)
{
    struct child *owner = child_new(here.remote, PAGE, 1);
    struct side *user = side_connect(side_new(here.local, PAGE, NULL), owner->address);

    assert_ends(start_all(PUT, user, VERIFIED), 0);
    child_stop(owner);
    assert_ends(start_all(PUT, user, TRANSFER(.flags = GW_VERIFY, .timeout_ms = SHORT_MS)),
                -ETIMEDOUT);
    gw_request *request = start_all(GET, user, VERIFIED);
    assert_pending(request);
    child_kill(owner);
    assert_ends(request, -ECONNRESET);
}

static const struct test tests[] = {
    TEST(random_lists_pass, .pairs = ALL_PAIRS, .lab_pairs = LIKE_PAIRS),
    TEST(byte_flipped_on_the_network_is_named, .pairs = ALL_PAIRS, .only = "tcp"),
    TEST(write_lost_in_the_destination_is_named, .pairs = ALL_PAIRS, .lab_pairs = LIKE_PAIRS),
    TEST(overlapping_destinations_pass_only_if_they_agree, .pairs = LIKE_PAIRS,
         .lab_pairs = HOST_HOST),
    TEST(region_that_cannot_be_read_is_refused_at_the_post, .only = ONCE),
    TEST(stopped_owner_verifies_nothing, .pairs = LIKE_PAIRS, .lab_pairs = HOST_HOST),
};
TEST_MAIN(tests, EVERY_TRANSPORT)
