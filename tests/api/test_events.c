/* SPDX-License-Identifier: Apache-2.0 */
/* The event queue and its descriptor. */
#include "support.h"

#include <sys/epoll.h>
#include <unistd.h>

#define LENGTH (64 * KIB)

static int event_fd(gw_node *node)
{
    int fd;
    assert_ok(gw_event_fd(node, &fd));
    return fd;
}

static void empty_queue_gives_up_after_the_timeout(void)
{
    gw_node *node = node_open(NULL);
    const struct gw_event *event = NULL;

    assert_refused(gw_next_event(node, 0, &event), -EAGAIN);
    int64_t begun = now_ms();
    assert_refused(gw_next_event(node, SHORT_MS, &event), -EAGAIN);
    assert_lasted(begun, SHORT_MS);
    assert_null(event);
}

static int notify(void *peer)
{
    return gw_notify(peer, "", 0, NULL, NULL);
}

static void reader_that_waits_for_ever_is_woken(void)
{
    struct side *user = link_new(LENGTH, NULL);
    struct later *sending = later_start(notify, user->peer);
    const struct gw_event *event;

    assert_ok(gw_next_event(user->other->node, GW_FOREVER, &event));
    assert_int_equal(event->type, GW_EVENT_NOTIFICATION);
    gw_event_free(event);
    assert_ok(later_result(sending));
}

static void peer_comes_speaks_and_goes_in_that_order(void)
{
    gw_node *owner = node_open(NULL), *node = node_open(NULL);
    gw_peer *peer = connect_to(node, node_listen(owner));

    assert_ends(start_notify(peer, "first", NULL), 0);
    assert_ends(start_notify(peer, "second", NULL), 0);
    node_close(node);
    nap_ms(SETTLE_MS);

    const struct gw_event *connected = expect_event(owner, GW_EVENT_CONNECTED);
    assert_ok(connected->status);
    assert_string_equal(connected->error, "");
    assert_ptr_equal(expect_message(owner, "first")->peer, connected->peer);
    assert_ptr_equal(expect_message(owner, "second")->peer, connected->peer);
    const struct gw_event *gone = expect_event(owner, GW_EVENT_GONE);
    assert_ptr_equal(gone->peer, connected->peer);
    assert_status(gone->status, -ECONNRESET);
    assert_mentions(gone->error, "");
    assert_status(peer_info(gone->peer).status, -ECONNRESET);
    assert_no_event(owner);
    gw_peer_free(gone->peer);
}

static void peers_that_came_and_went_unseen_are_reported_up_to_a_limit(void)
{
    struct side *owner = side_new(HOST, LENGTH, NULL), *user = side_new(HOST, LENGTH, NULL);
    const char *address = node_listen(owner->node);
    int fd = event_fd(owner->node);
    size_t open_before = descriptors()->count;

    for (size_t i = 0; i < scaled(50, 18); i++) {
        struct side *visitor = side_connect(user, address);
        assert_ends(start_all(PUT, visitor, NULL), 0);
        require(is_readable(fd, 0));
        gw_peer_free(visitor->peer);
    }
    assert_eventually(descriptors()->count <= open_before);
    nap_ms(SETTLE_MS);
    size_t counts[GW_EVENT_DONE + 1] = {0};
    for (const struct gw_event *event; gw_next_event(owner->node, 0, &event) == 0;) {
        counts[event->type]++;
        gw_event_free(event);
    }
    assert_int_equal(counts[GW_EVENT_CONNECTED], 16);
    assert_int_equal(counts[GW_EVENT_GONE], 16);
    assert_false(is_readable(fd, 0));
}

static void assert_done(gw_node *node, uint64_t tag, int status)
{
    const struct gw_event *event = expect_event(node, GW_EVENT_DONE);
    assert_null(event->peer);
    assert_status(event->status, status);
    assert_status(event->request->status, status);
    assert_int_equal(event->request->size, sizeof *event->request);
    assert_int_equal(event->request->tag, tag);
    assert_int_equal(event->request->bytes, LENGTH);
    assert_string_equal(event->error, event->request->error);
    assert_int_equal(event->error[0] != '\0', status != 0);
    if (status == 0)
        assert_int_equal(event->request->transport, here.transport->id);
}

static void request_without_a_handle_ends_as_an_event(void)
{
    struct side *user = link_new(LENGTH, NULL);
    for (enum op op = PUT; op <= GET; op++) {
        buffer_randomise(user->buffer);
        model(op, user, 0, LENGTH);
        assert_ok(post(op, user, SEGMENT(0, 0, LENGTH), 1, TRANSFER(.tag = 7 + op), NULL));
        assert_done(user->node, 7 + op, 0);
        assert_buffers(user);
    }
}

static void request_with_a_handle_is_reported_only_when_asked(void)
{
    struct side *user = link_new(LENGTH, NULL);

    assert_ends(start_all(PUT, user, NULL), 0);
    assert_no_event(user->node);

    gw_request *kept = start_all(PUT, user, TRANSFER(.flags = GW_REPORT, .tag = 1));
    assert_done(user->node, 1, 0);
    assert_ends(kept, 0);
    assert_ends(start_all(PUT, user, TRANSFER(.flags = GW_REPORT, .tag = 2)), 0);
    assert_done(user->node, 2, 0);
    assert_no_event(user->node);
}

static void request_freed_while_it_runs_goes_on_and_is_reported_once(void)
{
    struct side *user = link_new(LENGTH, NULL);
    const struct gw_stream *stream = stream_new();
    struct gate *gate = gate_new(stream);

    gw_request_free(start_all(PUT, user, TRANSFER(.after = stream, .tag = 1)));
    gw_request_free(start_all(
        PUT, user, TRANSFER(.after = stream, .tag = 2, .flags = GW_REPORT, .timeout_ms = 1)));
    assert_done(user->node, 2, -ETIMEDOUT);
    gate_open(gate);
    assert_done(user->node, 1, 0);
    assert_no_event(user->node);
    model(PUT, user, 0, LENGTH);
    assert_buffers(user);
}

static void freeing_a_peer_drops_its_events_but_not_ends(void)
{
    struct side *user = link_new(LENGTH, NULL);
    struct side *second = side_join(user, side_new(HOST, LENGTH, NULL));

    assert_ends(start_notify(user->other->peer, "dropped", NULL), 0);
    assert_ends(start_all(PUT, user, TRANSFER(.flags = GW_REPORT, .tag = 5)), 0);
    assert_ends(start_notify(second->other->peer, "kept", NULL), 0);
    assert_ends(start_notify(user->other->peer, "dropped too", NULL), 0);
    gw_peer_free(user->peer);

    assert_done(user->node, 5, 0);
    expect_message(user->node, "kept");
    assert_no_event(user->node);
    assert_false(is_readable(event_fd(user->node), 0));
}

static void events_outlive_their_peer_and_node(void)
{
    struct side *user = link_new(LENGTH, NULL);

    assert_ends(start_notify(user->other->peer, "still here", NULL), 0);
    assert_ends(start_all(PUT, user, TRANSFER(.flags = GW_REPORT, .tag = 9)), 0);
    node_close(user->other->node);
    const struct gw_event *message = expect_message(user->node, "still here");
    const struct gw_event *done = expect_event(user->node, GW_EVENT_DONE);
    const struct gw_event *gone = expect_event(user->node, GW_EVENT_GONE);
    const char *error = text("%s", gone->error), *reason = text("%s", done->request->reason);

    gw_peer_free(user->peer);
    node_close(user->node);
    assert_memory_equal(message->data, "still here", message->length);
    assert_int_equal(done->request->tag, 9);
    assert_string_equal(done->request->reason, reason);
    assert_string_equal(gone->error, error);
}

static void descriptor_is_readable_exactly_while_events_wait(void)
{
    struct side *user = link_new(LENGTH, NULL);
    gw_node *owner = user->other->node;

    /* Asked for only once an event is waiting. */
    assert_ends(start_notify(user->peer, "1", NULL), 0);
    int fd = event_fd(owner);
    assert_int_equal(event_fd(owner), fd);
    assert_true(is_readable(fd, 0));
    assert_ends(start_notify(user->peer, "2", NULL), 0);
    expect_message(owner, "1");
    assert_true(is_readable(fd, 0));
    expect_message(owner, "2");
    assert_false(is_readable(fd, 0));

    assert_usable(user);
    assert_false(is_readable(fd, SETTLE_MS));
}

static void close_poller(void *poller)
{
    close(*(int *)poller);
}

static void edge_triggered_loop_misses_nothing(void)
{
    const size_t count = scaled(2000, 100);
    struct side *user = link_new(LENGTH, NULL);
    struct epoll_event edge = {.events = EPOLLIN | EPOLLET};
    int *poller = scratch(sizeof *poller);

    require((*poller = epoll_create1(EPOLL_CLOEXEC)) >= 0);
    defer(UNBLOCK, close_poller, poller);
    require(epoll_ctl(*poller, EPOLL_CTL_ADD, event_fd(user->node), &edge) == 0);
    for (size_t posted = 0, ended = 0; ended < count;) {
        for (; posted < count && posted - ended < 4; posted++)
            assert_ok(post(PUT, user, SEGMENT(0, 0, 8), 1, NULL, NULL));
        assert_int_equal(epoll_wait(*poller, &edge, 1, PATIENCE_MS), 1);
        for (const struct gw_event *event; gw_next_event(user->node, 0, &event) == 0; ended++)
            gw_event_free(event);
    }
}

static const struct test tests[] = {
    TEST(empty_queue_gives_up_after_the_timeout, .only = ONCE),
    TEST(reader_that_waits_for_ever_is_woken, .only = ONCE),
    TEST(peer_comes_speaks_and_goes_in_that_order),
    TEST(peers_that_came_and_went_unseen_are_reported_up_to_a_limit),
    TEST(request_without_a_handle_ends_as_an_event, .pairs = LIKE_PAIRS),
    TEST(request_with_a_handle_is_reported_only_when_asked, .only = ONCE),
    TEST(request_freed_while_it_runs_goes_on_and_is_reported_once, .needs = A_GPU, .only = ONCE),
    TEST(freeing_a_peer_drops_its_events_but_not_ends, .only = ONCE),
    TEST(events_outlive_their_peer_and_node, .pairs = LIKE_PAIRS),
    TEST(descriptor_is_readable_exactly_while_events_wait, .only = ONCE),
    TEST(edge_triggered_loop_misses_nothing),
};
TEST_MAIN(tests, EVERY_TRANSPORT)
