/* SPDX-License-Identifier: Apache-2.0 */
/* The node's timeout limits time without progress. A request's own is a deadline. */
#include "support.h"

#define NODES_TIMEOUT_MS 1000
#define LENGTH (4 * MIB)
/* So one slice takes twice the timeout. */
#define RATE (512 * KIB)

static struct relay *relay;

static struct side *link_through_relay(void)
{
    const struct gw_options *options = OPTIONS(.lanes = 2, .timeout_ms = NODES_TIMEOUT_MS);
    struct side *owner = side_new(here.remote, LENGTH, options);
    struct side *user = side_new(here.local, LENGTH, options);

    relay = relay_new(node_listen(owner->node));
    assert_ok(gw_connect(user->node, relay_address(relay), CONNECT(.timeout_ms = PATIENCE_MS),
                         &user->peer));
    user->remote = look_up(user->peer, DATA);
    user->other = owner;
    return user;
}

static void slow_transfer_and_those_behind_it_outlast_the_nodes_timeout(void)
{
    const size_t length = 4 * RATE;

    for (enum op op = PUT; op <= GET; op++) {
        struct side *user = link_through_relay();
        const int64_t begun = now_ms();

        relay_limit(relay, RATE);
        gw_request *slow = start(op, user, 0, length, NULL);
        gw_request *behind = start(op, user, length, KIB, TRANSFER(.flags = GW_FENCE));
        model(op, user, 0, length + KIB);
        assert_ends(slow, 0);
        assert_ends(behind, 0);
        assert_lasted(begun, 3 * NODES_TIMEOUT_MS / 2);
        assert_buffers(user);
    }
}

static void own_timeout_is_a_deadline_whatever_the_progress(void)
{
    struct side *user = link_through_relay();

    relay_limit(relay, RATE);
    assert_ends(start_all(GET, user, TRANSFER(.timeout_ms = NODES_TIMEOUT_MS)), -ETIMEDOUT);
}

static void assert_stalled(gw_request *request, int64_t begun)
{
    assert_refused_naming(gw_wait(request, PATIENCE_MS), -ETIMEDOUT, "no progress for 1 s");
    assert_lasted(begun, NODES_TIMEOUT_MS);
}

static void stalled_request_fails_though_its_connection_is_busy(void)
{
    struct side *user = link_through_relay();
    const int64_t begun = now_ms();
    gw_request *stuck = start(PUT, user, 0, KIB, TRANSFER(.after = stream_stuck()));

    while (gw_wait(stuck, 10) == -EINPROGRESS && now_ms() < begun + PATIENCE_MS)
        assert_ends(start(GET, user, 0, KIB, NULL), 0);
    assert_prompt(begun);
    assert_stalled(stuck, begun);
}

static void silent_link_fails_moving_and_queued_requests(void)
{
    struct side *user = link_through_relay();
    gw_request *requests[200];

    relay_hold(relay, EVERY_CONNECTION);
    const int64_t begun = now_ms();
    for (size_t i = 0; i < COUNT(requests); i++)
        requests[i] = start_all(i % 2 ? GET : PUT, user, NULL);
    for (size_t i = 0; i < COUNT(requests); i++)
        assert_stalled(requests[i], begun);
}

static void get_says_that_only_its_notification_failed(void)
{
    struct side *user = link_through_relay();

    relay_hold(relay, 1);
    for (enum op op = PUT; op <= GET; op++) {
        gw_request *request = start(op, user, op * KIB, KIB, TRANSFER(.notification = ""));
        model(op, user, op * KIB, KIB);
        assert_refused_naming(gw_wait(request, PATIENCE_MS), op == GET ? -ENOMSG : -ETIMEDOUT,
                              "every byte has arrived");
    }
    assert_buffers(user);
}

static void negative_timeout_is_refused_by_every_call(void)
{
    struct side *user = link_through_relay();
    const struct gw_event *event;
    gw_remote *remote;
    size_t index;

    relay_hold(relay, EVERY_CONNECTION);
    gw_request *request = start(GET, user, 0, KIB, TRANSFER(.timeout_ms = GW_FOREVER));
    assert_refused_naming(gw_wait(request, -2), -EINVAL, "negative");
    assert_refused_naming(gw_wait_any(&request, 1, -2, &index), -EINVAL, "negative");
    assert_refused_naming(gw_next_event(user->node, -2, &event), -EINVAL, "negative");
    assert_refused_naming(gw_lookup(user->peer, DATA, -2, &remote), -EINVAL, "negative");
    assert_refused_naming(gw_deregister(user->region, -2), -EINVAL, "negative");
    assert_refused_naming(gw_disconnect(user->peer, -2), -EINVAL, "negative");
    relay_hold(relay, 0);
    assert_ends(request, 0);
}

static const struct test tests[] = {
    TEST(slow_transfer_and_those_behind_it_outlast_the_nodes_timeout, .pairs = LIKE_PAIRS),
    TEST(own_timeout_is_a_deadline_whatever_the_progress),
    TEST(stalled_request_fails_though_its_connection_is_busy, .pairs = GPU_HOST),
    TEST(silent_link_fails_moving_and_queued_requests),
    TEST(get_says_that_only_its_notification_failed),
    TEST(negative_timeout_is_refused_by_every_call),
};
TEST_MAIN(tests, ONCE)
