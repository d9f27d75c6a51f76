/* SPDX-License-Identifier: Apache-2.0 */
/* Memory that has been freed, remapped, moved or made inaccessible gives an error, and no crash. */
#include "support.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LENGTH scaled(MIB, 16 * (size_t)sysconf(_SC_PAGESIZE))

/* ---- GPU memory ---- */

struct remapping {
    void *memory;
    size_t first, count;
};

static void remap(void *object)
{
    const struct remapping *which = object;
    gpu_remap(which->memory, which->first, which->count);
}

static struct side *link_to_mappings(size_t count)
{
    const size_t length = count * gpu_granularity();
    struct side *user = link_around(buffer_new(here.local, length),
                                    buffer_in(owners_process(), GPU, STITCHED, length));

    assert_moves(GET, user, SEGMENT(0, 0, KIB), 1);
    return user;
}

static void remap_owner(const struct side *user, size_t first, size_t count)
{
    run_in(user->other->child, remap,
           (&(struct remapping){user->other->buffer->memory, first, count}));
}

static bool is_stale(const struct side *user)
{
    return side_transfer(GET, user, SEGMENT(0, 0, 1), 1).status == -ESTALE;
}

static void assert_can_be_exposed_again(struct side *user)
{
    gw_remote *remote;

    assert_refused_naming(gw_lookup(user->peer, DATA, PATIENCE_MS, &remote), -ESTALE, "remapped");
    buffer_randomise(user->other->buffer);
    assert_usable(side_reach(user, user->other->buffer, DATA));
    assert_ok(side_deregister(user->other, PATIENCE_MS));
    look_up(user->peer, DATA);
}

static void remapped_region_goes_stale_with_no_call_by_its_owner(void)
{
    struct side *user = link_to_mappings(1);

    remap_owner(user, 0, 1);
    assert_eventually(is_stale(user));
    assert_can_be_exposed_again(user);
}

static void lookup_finds_one_changed_mapping_among_several(void)
{
    struct side *user = link_to_mappings(3);

    remap_owner(user, 1, 1);
    assert_can_be_exposed_again(user);
    assert_true(is_stale(user));
}

static void notify_peer(void *side)
{
    assert_ends(start_notify(((struct side *)side)->peer, "awake", NULL), 0);
}

static void peer_knows_before_it_gets_the_owners_notification(void)
{
    struct side *user = link_to_mappings(2);

    remap_owner(user, 0, 2);
    run_in(user->other->child, notify_peer, user->other);
    expect_message(user->node, "awake");
    assert_true(is_stale(user));
    assert_status(side_transfer(PUT, user, SEGMENT(0, 0, 1), 1).status, -ESTALE);
}

static void check_regions(void *side)
{
    assert_ok(gw_check_regions(((struct side *)side)->node, PATIENCE_MS));
}

static void peer_knows_once_the_owner_has_checked(void)
{
    struct side *user = link_to_mappings(3);

    run_in(user->other->child, check_regions, user->other);
    assert_false(is_stale(user));
    /* A staged transfer never reaches old pages, and looks only at a region's ends. */
    remap_owner(user, 1, goes_unchecked(here.local, here.remote) ? 1 : 2);
    run_in(user->other->child, check_regions, user->other);
    assert_true(is_stale(user));
}

static void post_from_freed_memory_is_refused(void)
{
    struct side *user = link_new(LENGTH, NULL);
    void *memory = gpu_alloc_as(PLAIN, 4 * MIB);

    assert_ok(gw_register(user->node, memory, LENGTH, NULL, &user->region));
    gpu_release(memory);
    /* Most likely at the same address. */
    gpu_alloc_as(PLAIN, 4 * MIB);
    for (enum op op = PUT; op <= GET; op++)
        assert_refused_naming(post(op, user, SEGMENT(0, 0, LENGTH), 1, NULL, NULL), -ESTALE,
                              "freed");
    assert_refused_naming(gw_expose(user->region, "late", GW_READ), -ESTALE, "freed");
    assert_ok(gw_deregister(user->region, PATIENCE_MS));
    assert_buffer(user->other->buffer);
}

/* ---- Guards ---- */

static void region_goes_stale_when_a_guard_changes(void)
{
    struct side *user = link_new(LENGTH, NULL), *owner = user->other;
    uint64_t *words = scratch(2 * sizeof *words);
    const struct gw_guard guards[GW_MAX_GUARDS + 1] = {{words, 0}, {words + 1, 0}};
    gw_region *region;

    assert_refused(gw_register(owner->node, owner->buffer->memory, LENGTH,
                               REGION(.guards = guards, .guard_count = COUNT(guards)), &region),
                   -E2BIG);
    assert_refused(gw_register(owner->node, owner->buffer->memory, LENGTH,
                               REGION(.guards = guards, .guard_count = 3), &region),
                   -EINVAL);
    assert_ok(gw_register(owner->node, owner->buffer->memory, LENGTH,
                          REGION(.guards = guards, .guard_count = 2), &owner->region));
    assert_ok(gw_expose(owner->region, "guarded", READ_WRITE));
    user->remote = look_up(user->peer, "guarded");
    assert_usable(user);

    __atomic_store_n(&words[1], 1, __ATOMIC_RELAXED);
    if (goes_unchecked(here.local, here.remote))
        assert_eventually(is_stale(user));
    assert_true(is_stale(user));
    assert_refused_naming(post(PUT, owner, SEGMENT(0, 0, 1), 1, NULL, NULL), -ESTALE, "moved");
}

/* ---- Pages that cannot be had ---- */

static void assert_bad_pages_give_a_fault(uint64_t flags)
{
    const int file = memfd_create("cut short", MFD_CLOEXEC);
    struct side *user = link_new(LENGTH, OPTIONS(.flags = flags));
    struct side *bad = side_copy(user), *own_bad = side_copy(user->other);

    require(file >= 0 && ftruncate(file, (off_t)LENGTH) == 0);
    uint8_t *pages = map_pages(LENGTH);
    require(mmap(pages, LENGTH, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == pages);
    own_bad->region =
        expose_buffer(own_bad->node, buffer_over(HOST, pages, LENGTH), "bad", READ_WRITE);
    bad->remote = look_up(user->peer, "bad");
    assert_ends(start_all(GET, bad, NULL), 0);
    require(ftruncate(file, (off_t)LENGTH / 2) == 0);
    close(file);

    /* Wholly past the end, so small that it is read ahead, and cut in mid-frame. */
    const struct gw_segment ranges[] = {
        {0, LENGTH / 2, LENGTH / 2}, {0, LENGTH - 8, 8}, {0, 0, LENGTH}};
    for (size_t i = 0; i < 2 * COUNT(ranges); i++) {
        const struct gw_segment *range = &ranges[i / 2];
        assert_status(side_transfer(i % 2, bad, range, 1).status, -EFAULT);
        assert_status(
            side_transfer(i % 2, own_bad, SEGMENT(range->remote_offset, 0, range->length), 1)
                .status,
            -EFAULT);
    }
    buffer_randomise(user->buffer);
    buffer_randomise(user->other->buffer);
    assert_usable(user);
}

static void bad_pages_give_a_fault(void)
{
    assert_bad_pages_give_a_fault(0);
    assert_bad_pages_give_a_fault(GW_PLAINTEXT);
}

static void bad_pages_give_a_fault_where_cross_memory_attach_is_forbidden(void)
{
    if (!forbid_system_calls(SYS_process_vm_readv, SYS_process_vm_writev))
        skip_test("needs seccomp");
    bad_pages_give_a_fault();
}

static const struct test tests[] = {
    TEST(remapped_region_goes_stale_with_no_call_by_its_owner, .pairs = GPU_GPU, .needs = ACROSS),
    TEST(lookup_finds_one_changed_mapping_among_several, .pairs = GPU_GPU, .needs = ACROSS),
    TEST(peer_knows_before_it_gets_the_owners_notification, .pairs = GPU_GPU, .needs = ACROSS),
    TEST(peer_knows_once_the_owner_has_checked, .pairs = GPU_GPU, .needs = ACROSS),
    TEST(post_from_freed_memory_is_refused, .pairs = GPU_GPU),
    TEST(region_goes_stale_when_a_guard_changes, .pairs = LIKE_PAIRS),
    /* Verbs pins the pages, so a NIC goes on reaching them. */
    TEST(bad_pages_give_a_fault, .pairs = HOST_HOST | GPU_HOST, .only = "tcp"),
    TEST(bad_pages_give_a_fault, .pairs = HOST_HOST | GPU_HOST, .only = LOCAL),
    TEST(bad_pages_give_a_fault_where_cross_memory_attach_is_forbidden, .needs = OWN_PROCESS,
         .only = ONCE),
};
TEST_MAIN(tests, EVERY_TRANSPORT)
