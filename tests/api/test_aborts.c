/* SPDX-License-Identifier: Apache-2.0 */
/* Once a put has failed, none of its bytes land on what is written later, whoever writes it. */
#include "support.h"

#define LANES 4
#define EVERY_LANE (~1U)
/* Longer than a slice lives unless it is renewed. */
#define PAST_EXPIRY_MS 400
#define SLOW_COPY_MS 1500

enum { OLD = 0x11, ABORTED = 0x22, LATER = 0x44 };
enum how { CANCEL, DEADLINE, DISCONNECT, WAYS };

struct scene {
    struct relay *relay;
    struct side *user, *owner;
};

static struct scene scene_new(size_t length, uint64_t flags)
{
    const struct gw_options *options = OPTIONS(.lanes = LANES, .flags = flags);
    struct scene scene = {.owner = side_new(here.remote, length, options)};

    scene.relay = relay_new(node_listen(scene.owner->node));
    scene.user = side_connect(side_new(here.local, length, options), relay_address(scene.relay));
    scene.user->other = scene.owner;
    scene.owner->peer = expect_event(scene.owner->node, GW_EVENT_CONNECTED)->peer;
    buffer_fill(scene.user->buffer, ABORTED);
    buffer_fill(scene.owner->buffer, OLD);
    return scene;
}

static void abort_a_put(const struct side *user, enum how how)
{
    static const int results[WAYS] = {-ECANCELED, -ETIMEDOUT, -ECONNRESET};
    gw_request *put = start_all(PUT, user, TRANSFER(.timeout_ms = how == DEADLINE ? SHORT_MS : 0));

    if (how != DEADLINE)
        assert_pending(put);
    if (how == CANCEL)
        gw_cancel(put);
    if (how == DISCONNECT)
        assert_ok(gw_disconnect(user->peer, GW_FOREVER));
    assert_ends(put, results[how]);
}

/* The small put is wholly in the network when it fails, and the large one stops in mid-frame. */
static void assert_owner_can_reuse_its_pages(uint64_t flags)
{
    for (int i = 0; i < 2 * WAYS; i++) {
        const enum how how = i / 2;
        struct scene scene = scene_new(i % 2 ? 48 * MIB : 48 * KIB, flags);

        relay_hold(scene.relay, how == DISCONNECT ? EVERY_CONNECTION : EVERY_LANE);
        abort_a_put(scene.user, how);
        if (how != DISCONNECT) {
            assert_ends(start_notify(scene.user->peer, "aborted", TRANSFER(.flags = GW_FENCE)), 0);
            expect_message(scene.owner->node, "aborted");
        }
        buffer_fill(scene.owner->buffer, LATER);
        relay_hold(scene.relay, 0);
        /* This waits until the owner has answered for every slice of the failed put. */
        if (how != DISCONNECT)
            assert_moves(PUT, scene.user, SEGMENT(0, 0, 1), 1);
        else
            nap_ms(SETTLE_MS);
        assert_buffers(scene.user);
        clean_up();
    }
}

static void owner_can_reuse_its_pages(void)
{
    assert_owner_can_reuse_its_pages(0);
}

static void owner_can_reuse_its_pages_in_plaintext(void)
{
    assert_owner_can_reuse_its_pages(GW_PLAINTEXT);
}

static void failed_transfer_writes_only_its_sources_bytes(void)
{
    const size_t length = 24 * MIB;

    for (int i = 0; i < 4; i++) {
        const enum op op = i % 2 ? GET : PUT;
        struct scene scene = scene_new(length, i / 2 ? GW_PLAINTEXT : 0);
        const struct buffer *destination = (op == PUT ? scene.owner : scene.user)->buffer;

        relay_limit(scene.relay, 8 * MIB);
        gw_request *request = start_all(op, scene.user, NULL);
        assert_pending(request);
        gw_cancel(request);
        /* A source that is withdrawn leaves the owner unable to finish its frames. */
        if (op == GET)
            assert_ok(gw_deregister(scene.owner->region, PATIENCE_MS));
        relay_limit(scene.relay, 0);
        assert_ends(request, -ECANCELED);

        struct side *spare = side_reach(scene.user, buffer_new(here.remote, MIB), "spare");
        spare->buffer = buffer_new(here.local, MIB);
        spare->region = register_buffer(spare->node, spare->buffer);
        assert_usable(spare);
        assert_int_equal(buffer_count(destination, OLD) + buffer_count(destination, ABORTED),
                         length);
        clean_up();
    }
}

static void another_senders_put_stands(void)
{
    const size_t length = scaled(8 * MIB, MIB);
    struct child *owner = child_new(here.remote, length, LANES);
    struct side *first = side_connect(side_new(here.local, length, NULL), owner->address);
    struct side *second = side_connect(side_new(here.local, length, NULL), owner->address);

    buffer_fill(first->buffer, ABORTED);
    buffer_fill(second->buffer, LATER);
    for (size_t round = 0; round < scaled(6, 2); round++) {
        assert_ends(start_all(PUT, first, NULL), 0);
        child_stop(owner);
        abort_a_put(first, round % 2 ? CANCEL : DEADLINE);
        gw_request *later = start_all(PUT, second, NULL);
        child_resume(owner);
        assert_ends(later, 0);
        nap_ms(SETTLE_MS);
        assert_int_equal(child_count(owner, LATER), length);
    }
}

static void put_that_outlives_its_slices_expiry_still_arrives(void)
{
    const size_t length = scaled(8 * MIB, MIB);
    struct child *owner = child_new(here.remote, length, LANES);
    struct side *user = side_connect(side_new(here.local, length, NULL), owner->address);

    buffer_fill(user->buffer, LATER);
    gw_request *put = start_all(PUT, user, NULL);
    child_stop(owner);
    nap_ms(PAST_EXPIRY_MS);
    child_resume(owner);
    assert_ends(put, 0);
    assert_int_equal(child_count(owner, LATER), length);
}

/* More of them than the owner has staging buffers. */
static void puts_that_wait_for_a_renewal_hold_nobody_up(void)
{
    enum { SLOW = 6, SHARE = 200 * KIB };
    const struct gw_options *options = OPTIONS(.lanes = 1, .staging_bytes = SMALLEST_STAGING);
    struct side *fast = link_new((size_t)(SLOW + 1) * SHARE, options);
    struct relay *relays[SLOW];
    gw_request *puts[SLOW];

    for (size_t i = 0; i < SLOW; i++) {
        relays[i] = relay_new(gw_address(fast->other->node));
        struct side *slow = side_connect(fast, relay_address(relays[i]));
        relay_limit(relays[i], SHARE);
        puts[i] = start(PUT, slow, i * SHARE, SHARE, NULL);
        relay_hold(relays[i], 1);
        model(PUT, fast, i * SHARE, SHARE);
    }
    nap_ms(PAST_EXPIRY_MS);
    for (size_t i = 0; i < SLOW; i++)
        relay_limit(relays[i], 0);
    assert_ends(start(PUT, fast, (size_t)SLOW * SHARE, SHARE, NULL), 0);
    model(PUT, fast, (size_t)SLOW * SHARE, SHARE);
    for (size_t i = 0; i < SLOW; i++) {
        assert_status(gw_wait(puts[i], 0), -EINPROGRESS);
        relay_hold(relays[i], 0);
        assert_ends(puts[i], 0);
    }
    assert_buffers(fast);
}

/* The owner's device is still copying when the put ends. */
static void notification_waits_for_a_write_that_has_started(void)
{
    struct side *user = link_new(KIB, NULL);
    const int64_t begun = now_ms();

    assert_ends(start_all(PUT, user, TRANSFER(.timeout_ms = 2 * SHORT_MS)), -ETIMEDOUT);
    gw_request *told = start_notify(user->peer, "aborted", NULL);
    expect_message(user->other->node, "aborted");
    assert_lasted(begun, SLOW_COPY_MS);
    assert_ends(told, 0);
}

static const struct test tests[] = {
    TEST(owner_can_reuse_its_pages, .pairs = LIKE_PAIRS, .only = ONCE),
    TEST(owner_can_reuse_its_pages_in_plaintext, .only = ONCE),
    TEST(failed_transfer_writes_only_its_sources_bytes, .pairs = LIKE_PAIRS, .only = ONCE),
    TEST(another_senders_put_stands, .pairs = LIKE_PAIRS, .lab_pairs = GPU_GPU,
         .local_pairs = HOST_GPU),
    TEST(put_that_outlives_its_slices_expiry_still_arrives, .pairs = LIKE_PAIRS,
         .lab_pairs = GPU_GPU, .local_pairs = HOST_GPU),
    TEST(puts_that_wait_for_a_renewal_hold_nobody_up, .pairs = HOST_GPU, .only = ONCE),
    TEST(notification_waits_for_a_write_that_has_started, .pairs = HOST_GPU, .only = ONCE,
         .setting = "FAKE_COPY_DELAY_US=1500000"),
};
TEST_MAIN(tests, EVERY_TRANSPORT)
