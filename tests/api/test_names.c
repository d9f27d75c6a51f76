/* SPDX-License-Identifier: Apache-2.0 */
/* Names are listed, looked up together, waited for, and passed from one region to another. */
#include "support.h"

#include <pthread.h>

static void many_names_are_listed_and_looked_up_together(void)
{
    const size_t count = scaled(10000, 300);
    struct side *user = link_new(count, NULL), *owner = user->other;
    const char **names = scratch(count * sizeof *names);
    gw_remote **remotes = scratch(count * sizeof(gw_remote *));
    const struct gw_names *listed;

    for (size_t i = 0; i < count; i++) {
        names[i] = text("%0*zu", GW_MAX_NAME, i);
        side_expose(owner, buffer_part(owner->buffer, 0, i + 1), names[i]);
    }
    assert_ok(gw_peer_names(user->peer, PATIENCE_MS, &listed));
    assert_int_equal(listed->count, count + 1);
    assert_string_equal(listed->names[0], DATA);
    for (size_t i = 0; i < count; i++)
        assert_string_equal(listed->names[i + 1], names[i]);
    gw_names_free(listed);

    assert_ok(gw_lookup_many(user->peer, names, count, 0, PATIENCE_MS, remotes));
    for (size_t i = 0; i < count; i++) {
        struct gw_region_info info = {.size = sizeof info};
        assert_ok(gw_remote_info(remotes[i], &info));
        assert_int_equal(info.length, i + 1);
    }
    user->remote = remotes[count - 1];
    assert_usable(user);

    names[count - 2] = "absent";
    remotes[0] = NULL;
    assert_refused_naming(gw_lookup_many(user->peer, names, count, 0, PATIENCE_MS, remotes),
                          -ENOENT, "absent");
    assert_null(remotes[0]);
}

struct waiter {
    gw_peer *peer;
    gw_remote *remotes[2];
    int status;
};

static void *wait_for_two_names(void *argument)
{
    struct waiter *waiter = argument;

    waiter->status = gw_lookup_many(waiter->peer, (const char *[]){"first", "second"}, 2,
                                    GW_LOOKUP_WAIT, PATIENCE_MS, waiter->remotes);
    return NULL;
}

static void lookup_waits_for_every_name(void)
{
    struct side *user = link_new(KIB, NULL), *owner = user->other;
    struct waiter waiter = {.peer = user->peer};
    pthread_t thread;

    assert_refused_naming(gw_lookup_many(user->peer, (const char *[]){"first"}, 1, GW_LOOKUP_WAIT,
                                         SHORT_MS, waiter.remotes),
                          -ETIMEDOUT, "first");
    assert_int_equal(pthread_create(&thread, NULL, wait_for_two_names, &waiter), 0);
    side_expose(owner, owner->buffer, "second");
    nap_ms(SETTLE_MS);
    side_expose(owner, owner->buffer, "first");
    pthread_join(thread, NULL);
    assert_ok(waiter.status);
    user->remote = waiter.remotes[0];
    assert_usable(user);
}

static void waiting_ends_when_the_peer_goes(void)
{
    struct side *user = link_new(KIB, NULL);
    struct waiter waiter = {.peer = user->peer};
    pthread_t thread;

    assert_int_equal(pthread_create(&thread, NULL, wait_for_two_names, &waiter), 0);
    nap_ms(SETTLE_MS);
    node_close(user->other->node);
    pthread_join(thread, NULL);
    assert_status(waiter.status, -ECONNRESET);
}

static void replacing_withdraws_the_region_that_had_the_name(void)
{
    struct side *user = link_new(KIB, NULL), *owner = user->other;
    struct buffer *old = owner->buffer;

    owner->buffer = buffer_new(here.remote, KIB);
    gw_region *next = register_buffer(owner->node, owner->buffer);
    assert_refused_naming(gw_expose(next, DATA, GW_READ), -EEXIST, DATA);
    assert_ok(gw_expose_replace(next, DATA, GW_READ | GW_WRITE, NULL));
    gw_remote *found = look_up(user->peer, DATA);
    assert_status(side_transfer(PUT, user, SEGMENT(0, 0, KIB), 1).status, -ESTALE);
    assert_ok(gw_deregister(owner->region, PATIENCE_MS));
    assert_buffer(old);
    user->remote = found;
    assert_usable(user);
}

static void regions_of_one_allocation_are_mapped_once(void)
{
    struct side *user = link_new(MIB, NULL), *owner = user->other;

    assert_usable(user);
    long opened = gpu_call_count("cuIpcOpenMemHandle_v2");
    assert_true(opened > 0);
    for (size_t i = 0; i < 50; i++) {
        struct side *part =
            side_reach(user, buffer_part(owner->buffer, i * KIB, KIB), text("%zu", i));
        assert_moves(GET, part, SEGMENT(0, 0, KIB), 1);
    }
    assert_int_equal(gpu_call_count("cuIpcOpenMemHandle_v2"), opened);
}

static const struct test tests[] = {
    TEST(many_names_are_listed_and_looked_up_together),
    TEST(lookup_waits_for_every_name, .pairs = LIKE_PAIRS),
    TEST(waiting_ends_when_the_peer_goes),
    TEST(replacing_withdraws_the_region_that_had_the_name, .pairs = LIKE_PAIRS),
    TEST(many_names_are_listed_and_looked_up_together, .pairs = LIKE_PAIRS, .needs = ACROSS,
         .only = LOCAL),
    TEST(regions_of_one_allocation_are_mapped_once, .pairs = GPU_GPU, .needs = ACROSS | STAND_IN,
         .only = LOCAL),
};
TEST_MAIN(tests, EVERY_TRANSPORT)
