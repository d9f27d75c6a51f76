/* SPDX-License-Identifier: Apache-2.0 */
/* A peer that stops for a while: nothing completes early, hangs, or lands late. */
#include "support.h"

enum { FIRST = 0x22, REFILL = 0x33, LATER = 0x44 };

/* What fits the kernel's socket buffers waits there; of a large put, most is never sent. */
#define SMALL (48 * KIB)
#define LARGE scaled(24 * MIB, 3 * MIB)

struct scene {
    struct child *owner;
    struct side *user;
};

static struct scene scene_new(void)
{
    struct scene scene = {child_new(here.remote, LARGE, 4), NULL};
    scene.user = side_new(here.local, LARGE, OPTIONS(.lanes = 4));
    scene.user = side_connect(scene.user, scene.owner->address);
    return scene;
}

static bool needs_its_owner(void)
{
    return !goes_unaided(here.local, here.remote);
}

/* Stops the owner, and leaves it stopped once the request has ended. */
static void time_out(struct scene scene, enum op op, size_t length)
{
    child_stop(scene.owner);
    int64_t begun = now_ms();
    gw_request *request = start(op, scene.user, 0, length, TRANSFER(.timeout_ms = SHORT_MS));
    if (!needs_its_owner() && gw_wait(request, PATIENCE_MS) == 0) {
        gw_request_free(request);
        return;
    }
    assert_ends(request, -ETIMEDOUT);
    assert_lasted(begun, SHORT_MS);
}

/* Gives whatever waited in the owner's sockets the time to land. */
static void resume_and_settle(struct scene scene)
{
    child_resume(scene.owner);
    look_up(scene.user->peer, DATA);
    nap_ms(SETTLE_MS);
}

static void owner_needs_to_call_nothing(void)
{
    struct scene scene = scene_new();
    assert_ends(start_all(GET, scene.user, NULL), 0);
    assert_int_equal(buffer_count(scene.user->buffer, CHILD_BYTE), LARGE);
    buffer_fill(scene.user->buffer, FIRST);
    assert_ends(start_all(PUT, scene.user, NULL), 0);
    assert_int_equal(child_count(scene.owner, FIRST), LARGE);
}

static void put_is_complete_only_once_it_has_arrived(void)
{
    struct scene scene = scene_new();
    buffer_fill(scene.user->buffer, FIRST);
    child_stop(scene.owner);

    gw_request *request = start(PUT, scene.user, 0, SMALL, NULL);
    if (needs_its_owner())
        assert_status(gw_wait(request, 2 * SETTLE_MS), -EINPROGRESS);
    else
        assert_ok(gw_wait(request, PATIENCE_MS));
    child_resume(scene.owner);
    assert_ends(request, 0);
    assert_int_equal(child_count(scene.owner, FIRST), SMALL);
}

static void source_of_a_failed_put_is_read_no_more(void)
{
    const size_t lengths[] = {SMALL, LARGE};
    struct scene scene = scene_new();

    for (size_t i = 0; i < COUNT(lengths); i++) {
        buffer_fill(scene.user->buffer, FIRST);
        time_out(scene, PUT, lengths[i]);
        buffer_fill(scene.user->buffer, REFILL);
        resume_and_settle(scene);
        assert_int_equal(child_count(scene.owner, REFILL), 0);
        assert_true(child_count(scene.owner, CHILD_BYTE) >= LARGE - lengths[i]);
    }
}

static void destination_of_a_failed_get_is_written_no_more(void)
{
    const size_t lengths[] = {SMALL, LARGE};
    struct scene scene = scene_new();

    for (size_t i = 0; i < COUNT(lengths); i++) {
        time_out(scene, GET, lengths[i]);
        buffer_fill(scene.user->buffer, REFILL);
        resume_and_settle(scene);
        assert_buffer(scene.user->buffer);
    }
    assert_ends(start_all(GET, scene.user, NULL), 0);
    assert_int_equal(buffer_count(scene.user->buffer, CHILD_BYTE), LARGE);
}

static void region_of_a_failed_request_can_be_deregistered(void)
{
    struct scene scene = scene_new();
    time_out(scene, PUT, LARGE);
    assert_ok(gw_deregister(scene.user->region, PATIENCE_MS));
}

enum route { SAME_CONNECTION, SECOND_CONNECTION, NEW_CONNECTION };

static struct side *reconnect(struct scene scene)
{
    struct side *user = scene.user;
    gw_peer_free(user->peer);
    assert_ok(gw_connect(user->node, scene.owner->address, CONNECT(.flags = GW_CONNECT_NONBLOCK),
                         &user->peer));
    child_resume(scene.owner);
    expect_event(user->node, GW_EVENT_CONNECTED);
    user->remote = look_up(user->peer, DATA);
    return user;
}

/* The later put is scattered over the start of the failed one, and small enough to overtake it. */
static void assert_later_put_stands(enum route route)
{
    const size_t lengths[] = {SMALL, LARGE, LARGE / 4};
    struct scene scene = scene_new();
    struct side *next = scene.user;
    struct gw_segment spots[48];

    if (route == SECOND_CONNECTION)
        next = side_connect(scene.user, scene.owner->address);
    for (size_t i = 0; i < scaled(COUNT(lengths), 2); i++) {
        size_t stride = lengths[i] / COUNT(spots), spot = 256;
        gw_request *request;
        for (size_t k = 0; k < COUNT(spots); k++)
            spots[k] = *SEGMENT(0, k * stride, spot);
        child_fill(scene.owner, CHILD_BYTE);
        buffer_fill(scene.user->buffer, FIRST);
        time_out(scene, PUT, lengths[i]);

        buffer_fill(scene.user->buffer, LATER);
        if (route == NEW_CONNECTION)
            next = reconnect(scene);
        assert_ok(post(PUT, next, spots, COUNT(spots), NULL, &request));
        resume_and_settle(scene);
        assert_ends(request, 0);
        assert_int_equal(child_count(scene.owner, LATER), COUNT(spots) * spot);
    }
}

static void later_put_stands_on_the_same_connection(void)
{
    assert_later_put_stands(SAME_CONNECTION);
}

static void later_put_stands_on_a_second_connection(void)
{
    assert_later_put_stands(SECOND_CONNECTION);
}

static void later_put_stands_after_reconnecting(void)
{
    assert_later_put_stands(NEW_CONNECTION);
}

static void failed_put_does_not_hold_up_puts_to_others(void)
{
    struct scene scene = scene_new();
    struct side *healthy = side_join(scene.user, side_new(HOST, LARGE, NULL));
    time_out(scene, PUT, LARGE);
    assert_moves(PUT, healthy, SEGMENT(0, 0, SMALL), 1);
}

static void disconnect_and_close_do_not_wait_for_the_peer(void)
{
    struct scene scene = scene_new();
    struct side *second = side_connect(scene.user, scene.owner->address);
    const struct gw_transfer_options *endless =
        TRANSFER(.timeout_ms = GW_FOREVER, .notification = "");

    buffer_fill(scene.user->buffer, FIRST);
    child_stop(scene.owner);
    gw_request *request = start_all(PUT, scene.user, endless);
    start_all(PUT, second, endless);
    assert_pending(request);

    int64_t begun = now_ms();
    assert_ok(gw_disconnect(scene.user->peer, GW_FOREVER));
    assert_ends(request, -ECONNRESET);
    node_close(scene.user->node);
    assert_prompt(begun);

    buffer_fill(scene.user->buffer, REFILL);
    child_resume(scene.owner);
    nap_ms(SETTLE_MS);
    assert_int_equal(child_count(scene.owner, REFILL), 0);
}

static const struct test tests[] = {
    TEST(owner_needs_to_call_nothing, .pairs = ALL_PAIRS, .lab_pairs = HOST_GPU),
    TEST(put_is_complete_only_once_it_has_arrived, .pairs = ALL_PAIRS,
         .lab_pairs = HOST_HOST | HOST_GPU),
    TEST(source_of_a_failed_put_is_read_no_more, .pairs = ALL_PAIRS,
         .lab_pairs = HOST_GPU | GPU_GPU),
    TEST(destination_of_a_failed_get_is_written_no_more, .pairs = ALL_PAIRS,
         .lab_pairs = HOST_GPU | GPU_GPU),
    TEST(region_of_a_failed_request_can_be_deregistered, .pairs = LIKE_PAIRS, .lab_pairs = GPU_GPU,
         .local_pairs = GPU_HOST | HOST_GPU),
    TEST(later_put_stands_on_the_same_connection, .pairs = LIKE_PAIRS, .lab_pairs = GPU_GPU,
         .local_pairs = GPU_HOST | HOST_GPU),
    TEST(later_put_stands_on_a_second_connection, .pairs = LIKE_PAIRS, .lab_pairs = GPU_GPU,
         .local_pairs = GPU_HOST | HOST_GPU),
    TEST(later_put_stands_after_reconnecting, .pairs = LIKE_PAIRS, .lab_pairs = GPU_GPU,
         .local_pairs = GPU_HOST | HOST_GPU),
    TEST(failed_put_does_not_hold_up_puts_to_others, .pairs = LIKE_PAIRS, .lab_pairs = GPU_GPU,
         .local_pairs = GPU_HOST | HOST_GPU),
    TEST(disconnect_and_close_do_not_wait_for_the_peer, .pairs = LIKE_PAIRS),
};
TEST_MAIN(tests, EVERY_TRANSPORT)
