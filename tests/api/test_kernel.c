/* SPDX-License-Identifier: Apache-2.0 */
/* The scatter kernel saves a driver call a segment. Without it the bytes are the same. */
#include "support.h"

#define LENGTH MIB
#define SEGMENTS 2000

enum { OUT_OF_MEMORY = 2, FOR_EVER = -1 };

/* Gives the last request's reason. */
static const char *scatter_and_gather(const struct side *user)
{
    struct segments list = random_two_way_segments(LENGTH, SEGMENTS);
    assert_moves_prepared(PUT, user, list);
    buffer_randomise(user->buffer);
    struct outcome outcome = assert_moves(GET, user, list.at, list.count);
    return text("%s", outcome.reason);
}

static void scattered_segments_take_few_driver_calls(void)
{
    struct side *user = link_new(LENGTH, OPTIONS(.lanes = 1));
    const long copies = gpu_call_count("cuMemcpyAsync"),
               launches = gpu_call_count("cuLaunchKernel");

    assert_null(strstr(scatter_and_gather(user), "a copy call"));
    assert_in_range(gpu_call_count("cuMemcpyAsync") - copies, 0, SEGMENTS / 50);
    assert_in_range(gpu_call_count("cuLaunchKernel") - launches, 2, SEGMENTS / 50);
}

static void assert_does_without(const struct gw_options *options, const char *why)
{
    assert_mentions(scatter_and_gather(link_new(LENGTH, options)),
                    text("a copy call a segment: %s", why));
    if (gpu_is_stand_in())
        assert_int_equal(gpu_call_count("cuLaunchKernel"), 0);
}

static void flag_turns_it_off(void)
{
    set_variable("GPUWIRE_KERNEL", "on");
    assert_does_without(OPTIONS(.flags = GW_NO_KERNEL), "the kernel is turned off");
}

static void variable_turns_it_off(void)
{
    set_variable("GPUWIRE_KERNEL", "off");
    assert_does_without(NULL, "the kernel is turned off");
}

static void driver_may_refuse_to_load_it(void)
{
    assert_does_without(NULL, "the driver did not load the kernel");
}

static void variable_that_makes_no_sense_is_refused(void)
{
    gw_node *node = NULL;
    set_variable("GPUWIRE_KERNEL", "perhaps");
    assert_refused_naming(gw_open(NULL, &node), -EINVAL, "GPUWIRE_KERNEL");
    assert_mentions(gw_last_error(), "perhaps");
    assert_null(node);
}

static void full_card_has_no_room_for_a_table_but_moves_the_list(void)
{
    struct side *user = link_new(LENGTH, NULL);
    const long allocations = gpu_call_count("cuMemAlloc_v2");

    gpu_fail_call("cuMemAlloc_v2", 0, FOR_EVER, OUT_OF_MEMORY);
    assert_string_equal(scatter_and_gather(user), "");
    assert_true(gpu_call_count("cuMemAlloc_v2") > allocations);
}

/*
 * A freed list's table goes to the next list, but not while a request still reads it. Nothing moves
 * before the gate opens, since compute-sanitizer may keep a kernel waiting until another has ended.
 */
static void list_freed_early_keeps_its_table(void)
{
    struct side *user = link_new(LENGTH, NULL);
    struct segments first = random_two_way_segments(LENGTH, SEGMENTS);
    struct segments next = random_two_way_segments(LENGTH, SEGMENTS);
    const struct gw_stream *stream = stream_new();
    struct gate *kernel = gate_new(stream);
    gw_request *request;
    gw_list *list;

    assert_ok(gw_prepare_list(user->region, user->remote, first.at, first.count, &list));
    assert_ok(gw_put_list(list, TRANSFER(.after = stream), &request));
    gw_list_free(list);
    assert_ok(gw_prepare_list(user->region, user->remote, next.at, next.count, &list));
    assert_pending(request);
    gate_open(kernel);
    assert_ends(request, 0);
    model_transfer(PUT, user->buffer, user->other->buffer, first.at, first.count);
    assert_buffers(user);

    buffer_randomise(user->buffer);
    assert_ok(gw_get_list(list, NULL, &request));
    gw_list_free(list);
    assert_ends(request, 0);
    model_transfer(GET, user->buffer, user->other->buffer, next.at, next.count);
    assert_buffers(user);
}

static const struct test tests[] = {
    TEST(scattered_segments_take_few_driver_calls, .pairs = GPU_PAIRS, .needs = STAND_IN,
         .lab_pairs = GPU_GPU),
    TEST(flag_turns_it_off, .pairs = GPU_GPU, .needs = OWN_PROCESS),
    TEST(variable_turns_it_off, .pairs = GPU_GPU, .needs = OWN_PROCESS | ACROSS, .only = LOCAL),
    TEST(driver_may_refuse_to_load_it, .pairs = GPU_HOST | GPU_GPU, .needs = ACROSS,
         .setting = "FAKE_NO_KERNELS=1", .only = LOCAL),
    TEST(variable_that_makes_no_sense_is_refused, .only = ONCE),
    TEST(full_card_has_no_room_for_a_table_but_moves_the_list, .pairs = GPU_GPU,
         .needs = STAND_IN | ACROSS, .only = LOCAL),
    TEST(list_freed_early_keeps_its_table, .pairs = GPU_GPU, .only = LOCAL),
};
TEST_MAIN(tests, EVERY_TRANSPORT)
