/* SPDX-License-Identifier: Apache-2.0 */
/* Making connections, with and without blocking, and what a peer's handle says. */
#include "support.h"

#define LENGTH (64 * KIB)

static gw_peer *connect_in_background(gw_node *node, const char *address, unsigned flags,
                                      int timeout_ms)
{
    gw_peer *peer;
    assert_ok(gw_connect(node, address,
                         CONNECT(.flags = GW_CONNECT_NONBLOCK | flags, .timeout_ms = timeout_ms),
                         &peer));
    return peer;
}

static void assert_gone(gw_node *node, gw_peer *peer, int status)
{
    const struct gw_event *event = expect_event(node, GW_EVENT_GONE);
    assert_ptr_equal(event->peer, peer);
    assert_status(event->status, status);
    assert_mentions(event->error, "");
    assert_status(peer_info(peer).status, status);
    assert_mentions(peer_info(peer).error, "");
}

static void connected_peers_describe_themselves(void)
{
    struct side *user = link_new(LENGTH, NULL);
    struct gw_peer_info ends[] = {peer_info(user->peer), peer_info(user->other->peer)};

    assert_string_equal(ends[0].address, gw_address(user->other->node));
    for (size_t i = 0; i < COUNT(ends); i++) {
        assert_mentions(ends[i].address, "127.0.0.1");
        assert_ok(ends[i].status);
        assert_string_equal(ends[i].error, "");
        assert_non_null(ends[i].reason);
        assert_int_equal(ends[i].transport, here.transport->id);
    }
    assert_no_event(user->node);

    assert_ok(gw_disconnect(user->peer, GW_FOREVER));
    assert_string_equal(ends[0].address, gw_address(user->other->node));
    assert_string_equal(ends[0].error, "");
}

static void nobody_listening_is_refused(void)
{
    struct side *user = side_new(HOST, LENGTH, NULL);
    const char *address = socket_bound()->address;
    gw_peer *peer = NULL;

    assert_refused_naming(gw_connect(user->node, address, NULL, &peer), -ECONNREFUSED, address);
    assert_null(peer);
    assert_no_event(user->node);
    assert_gone(user->node, connect_in_background(user->node, address, 0, 0), -ECONNREFUSED);
    assert_usable(side_join(user, side_new(HOST, LENGTH, NULL)));
}

static void silent_listener_times_out(void)
{
    const char *address = socket_listening()->address;
    gw_node *patient = node_open(NULL), *hasty = node_open(OPTIONS(.timeout_ms = SHORT_MS));
    gw_peer *peer;

    int64_t begun = now_ms();
    assert_refused(gw_connect(patient, address, CONNECT(.timeout_ms = SHORT_MS), &peer),
                   -ETIMEDOUT);
    assert_lasted(begun, SHORT_MS);
    begun = now_ms();
    assert_refused(gw_connect(hasty, address, NULL, &peer), -ETIMEDOUT);
    assert_lasted(begun, SHORT_MS);
    assert_gone(patient, connect_in_background(patient, address, 0, SHORT_MS), -ETIMEDOUT);
}

static void background_connect_reports_when_done(void)
{
    struct child *owner = child_new(HOST, LENGTH, 0);
    struct side *user = side_new(HOST, LENGTH, NULL);

    child_stop(owner);
    user->peer = connect_in_background(user->node, owner->address, 0, GW_FOREVER);
    assert_no_event(user->node);
    assert_status(peer_info(user->peer).status, -EINPROGRESS);

    child_resume(owner);
    assert_ptr_equal(expect_event(user->node, GW_EVENT_CONNECTED)->peer, user->peer);
    assert_ok(peer_info(user->peer).status);
    user->remote = look_up(user->peer, DATA);
    assert_ends(start_all(GET, user, NULL), 0);
    assert_int_equal(buffer_count(user->buffer, CHILD_BYTE), LENGTH);
}

struct late_owner {
    gw_node *node;
    struct plain_socket *port;
};

static int listen_late(void *object)
{
    struct late_owner *owner = object;
    socket_close(owner->port);
    return gw_listen(owner->node, owner->port->address);
}

static void retry_waits_for_the_owner(void)
{
    struct late_owner owner = {node_open(NULL), socket_bound()};
    gw_node *node = node_open(NULL);
    const char *address = owner.port->address;
    gw_peer *first = connect_in_background(node, address, GW_CONNECT_RETRY, PATIENCE_MS), *second;
    assert_no_event(node);

    struct later *listening = later_start(listen_late, &owner);
    int status = gw_connect(node, address, CONNECT(.flags = GW_CONNECT_RETRY), &second);
    assert_ok(later_result(listening));
    assert_ok(status);
    assert_ptr_equal(expect_event(node, GW_EVENT_CONNECTED)->peer, first);
    assert_ends(start_notify(first, "", NULL), 0);
    assert_ends(start_notify(second, "", NULL), 0);
}

/* The first reply is TLS's, the second WELCOME, and the third READY or one about a rail. */
static void retry_outlasts_an_owner_that_restarts_during_the_handshake(void)
{
    struct side *user = side_new(HOST, LENGTH, NULL), *owner = side_new(HOST, LENGTH, NULL);
    const struct gw_connect_options *retry = CONNECT(.flags = GW_CONNECT_RETRY);
    gw_node *old = node_open(NULL);

    user->other = owner;
    for (int reply = 2; reply <= 3; reply++) {
        struct relay *once = relay_new(node_listen(old)), *again = relay_new(node_listen(old));
        relay_cut(once, reply, node_listen(owner->node));
        relay_cut(again, reply, node_listen(owner->node));
        assert_refused(gw_connect(user->node, relay_address(once), NULL, &user->peer), -ECONNRESET);
        assert_ok(gw_connect(user->node, relay_address(again), retry, &user->peer));
        user->remote = look_up(user->peer, DATA);
        assert_usable(user);
    }
}

static void retry_ends_at_the_deadline(void)
{
    const struct gw_connect_options *options =
        CONNECT(.flags = GW_CONNECT_RETRY, .timeout_ms = 2 * SHORT_MS);
    const char *address = socket_bound()->address;
    gw_node *node = node_open(NULL);
    gw_peer *peer;

    int64_t begun = now_ms();
    assert_refused_naming(gw_connect(node, address, options, &peer), -ETIMEDOUT, address);
    assert_lasted(begun, 2 * SHORT_MS);
}

static void unfinished_connects_can_be_given_up(void)
{
    const char *silent = socket_listening()->address, *closed = socket_bound()->address;
    gw_node *node = node_open(NULL);
    gw_peer *peer = connect_in_background(node, silent, 0, GW_FOREVER);
    gw_remote *remote;

    assert_refused(gw_notify(peer, "", 0, NULL, NULL), -ENOTCONN);
    assert_refused(gw_lookup(peer, DATA, SHORT_MS, &remote), -ETIMEDOUT);
    assert_ok(gw_disconnect(peer, GW_FOREVER));
    assert_int_not_equal(peer_info(peer).status, -EINPROGRESS);
    assert_mentions(peer_info(peer).error, "");
    gw_peer_free(peer);
    gw_peer_free(connect_in_background(node, closed, GW_CONNECT_RETRY, GW_FOREVER));
    assert_no_event(node);

    connect_in_background(node, silent, 0, GW_FOREVER);
    connect_in_background(node, closed, GW_CONNECT_RETRY, GW_FOREVER);
    int64_t begun = now_ms();
    node_close(node);
    assert_prompt(begun);
}

static void connections_between_two_nodes_are_independent(void)
{
    struct side *user = side_new(HOST, LENGTH, NULL), *owner = side_new(HOST, LENGTH, NULL);
    struct side *first = side_join(user, owner), *second = side_join(user, owner);
    struct side *back = side_join(owner, user);

    assert_ptr_not_equal(first->peer, second->peer);
    gw_peer_free(first->peer);
    assert_ptr_equal(expect_event(owner->node, GW_EVENT_GONE)->peer, first->other->peer);
    assert_usable(second);
    assert_usable(back);
}

static void many_connects_at_once_all_succeed(void)
{
    const size_t count = scaled_work(64, 8);
    gw_node *node = node_open(OPTIONS(.lanes = 2)), *owner = node_open(OPTIONS(.lanes = 2));
    for (size_t i = 0; i < count; i++)
        connect_in_background(node, node_listen(owner), 0, PATIENCE_MS);
    for (size_t i = 0; i < count; i++) {
        assert_ok(peer_info(expect_event(node, GW_EVENT_CONNECTED)->peer).status);
        assert_ok(peer_info(expect_event(owner, GW_EVENT_CONNECTED)->peer).status);
    }
    assert_no_event(owner);
}

static const struct test tests[] = {
    TEST(connected_peers_describe_themselves),
    TEST(nobody_listening_is_refused),
    TEST(silent_listener_times_out, .only = ONCE),
    TEST(background_connect_reports_when_done),
    TEST(retry_waits_for_the_owner),
    TEST(retry_outlasts_an_owner_that_restarts_during_the_handshake),
    TEST(retry_ends_at_the_deadline, .only = ONCE),
    TEST(unfinished_connects_can_be_given_up),
    TEST(connections_between_two_nodes_are_independent),
    TEST(many_connects_at_once_all_succeed),
};
TEST_MAIN(tests, EVERY_TRANSPORT)
