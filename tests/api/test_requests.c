/* SPDX-License-Identifier: Apache-2.0 */
/* Every request ends: deadlines, cancelling, waiting for one or any, and a full queue. */
#include "support.h"

#define LENGTH (64 * KIB)

/* Connected to a peer that is stopped, so that notifications stay pending with no GPU at hand. */
static struct side *side_with_stopped_peer(const struct gw_options *options, struct child **owner)
{
    *owner = child_new(HOST, LENGTH, 0);
    struct side *user = side_connect(side_new(HOST, LENGTH, options), (*owner)->address);
    child_stop(*owner);
    return user;
}

static gw_request *start_with_deadline(const struct side *side, int timeout_ms)
{
    return start_notify(side->peer, "", TRANSFER(.timeout_ms = timeout_ms));
}

static void info_follows_the_request(void)
{
    const uint64_t tag = UINT64_MAX - 1;
    struct child *owner;
    struct side *user = side_with_stopped_peer(NULL, &owner);
    gw_request *request = start(PUT, user, 0, 1000, TRANSFER(.tag = tag, .notification = ""));

    assert_status(gw_wait(request, 0), -EINPROGRESS);
    int64_t begun = now_ms();
    assert_refused(gw_wait(request, SHORT_MS), -EINPROGRESS);
    assert_lasted(begun, SHORT_MS);
    struct gw_request_info running = request_info(request);
    assert_status(running.status, -EINPROGRESS);
    assert_int_equal(running.tag, tag);

    child_resume(owner);
    assert_ok(gw_wait(request, GW_FOREVER));
    assert_ok(gw_wait(request, 0));
    struct gw_request_info ended = request_info(request);
    assert_ok(ended.status);
    assert_int_equal(ended.tag, tag);
    assert_int_equal(ended.bytes, 1000);
    assert_string_equal(running.error, "");
    assert_string_equal(ended.error, "");
}

static void each_request_keeps_its_own_deadline(void)
{
    struct child *owner;
    struct side *user = side_with_stopped_peer(NULL, &owner);
    int64_t begun = now_ms();
    gw_request *endless = start_with_deadline(user, GW_FOREVER);
    gw_request *longest = start_with_deadline(user, INT32_MAX);
    gw_request *later = start_with_deadline(user, 2 * SHORT_MS);
    gw_request *sooner = start_with_deadline(user, SHORT_MS);

    assert_refused(gw_wait(sooner, GW_FOREVER), -ETIMEDOUT);
    assert_lasted(begun, SHORT_MS);
    assert_ends(later, -ETIMEDOUT);
    assert_lasted(begun, 2 * SHORT_MS);
    assert_status(gw_wait(endless, 0), -EINPROGRESS);

    child_resume(owner);
    assert_ends(endless, 0);
    assert_ends(longest, 0);
    assert_ends(sooner, -ETIMEDOUT);
}

static void nodes_deadline_applies_to_requests_that_give_none(void)
{
    struct child *owner;
    struct side *user = side_with_stopped_peer(OPTIONS(.timeout_ms = SHORT_MS), &owner);
    int64_t begun = now_ms();
    gw_request *endless = start_with_deadline(user, GW_FOREVER);
    gw_request *without_options = start_notify(user->peer, "", NULL);

    assert_ends(start_with_deadline(user, 0), -ETIMEDOUT);
    assert_lasted(begun, SHORT_MS);
    assert_ends(without_options, -ETIMEDOUT);
    assert_pending(endless);
}

static void lookup_keeps_its_deadline(void)
{
    struct child *owner;
    struct side *user = side_with_stopped_peer(NULL, &owner);
    gw_remote *remote = NULL;

    int64_t begun = now_ms();
    assert_refused(gw_lookup(user->peer, DATA, SHORT_MS, &remote), -ETIMEDOUT);
    assert_lasted(begun, SHORT_MS);
    assert_null(remote);

    /* The late answer must not be taken for the next question's. */
    child_resume(owner);
    assert_refused(gw_lookup(user->peer, "missing", GW_FOREVER, &remote), -ENOENT);
    look_up(user->peer, DATA);
}

static void cancel_ends_only_its_own_request(void)
{
    struct child *owner;
    struct side *user = side_with_stopped_peer(NULL, &owner);
    gw_request *kept = start_with_deadline(user, GW_FOREVER);
    gw_request *dropped = start_with_deadline(user, GW_FOREVER);

    assert_pending(dropped);
    gw_cancel(dropped);
    gw_cancel(dropped);
    assert_ends(dropped, -ECANCELED);
    assert_pending(kept);

    child_resume(owner);
    assert_ok(gw_wait(kept, PATIENCE_MS));
    gw_cancel(kept);
    assert_ends(kept, 0);
}

/* Cuts a large transfer short at a different point each round, between two that must be unharmed.
 */
static void interrupt_transfers(bool by_deadline)
{
    const size_t third = scaled(6 * MIB, MIB / 2), rounds = scaled(8, 4);
    struct side *user = link_new(3 * third, OPTIONS(.lanes = 4));
    int expected = by_deadline ? -ETIMEDOUT : -ECANCELED;

    for (size_t round = 0; round < rounds; round++) {
        enum op op = round % 2 ? GET : PUT;
        struct buffer *target = op == PUT ? user->other->buffer : user->buffer;
        int delay_ms = (int)(round / 2 * scaled(2, 20));
        buffer_randomise(target);
        model(op, user, 0, 3 * third);

        gw_request *earlier = start(op, user, 0, third, NULL);
        gw_request *victim =
            start(op, user, third, third, TRANSFER(.timeout_ms = by_deadline ? 1 + delay_ms : 0));
        gw_request *later = start(op, user, 2 * third, third, NULL);
        if (!by_deadline) {
            nap_ms(delay_ms);
            gw_cancel(victim);
        }
        int status = gw_wait(victim, PATIENCE_MS);
        assert_ends(victim, status ? expected : 0);
        assert_ends(earlier, 0);
        assert_ends(later, 0);
        assert_range(target, 0, third);
        assert_range(target, 2 * third, third);
        if (status != 0)
            assert_ends(start(op, user, third, third, NULL), 0);
        assert_buffers(user);
    }
    assert_no_event(user->node);
}

static void cancel_in_mid_transfer_leaves_the_rest_unharmed(void)
{
    interrupt_transfers(false);
}

static void deadline_in_mid_transfer_leaves_the_rest_unharmed(void)
{
    interrupt_transfers(true);
}

static void cancelled_get_writes_no_more(void)
{
    const size_t length = scaled(16 * MIB, 2 * MIB);
    struct side *user = link_new(length, OPTIONS(.lanes = 4));

    for (size_t round = 0; round < scaled(4, 2); round++) {
        gw_request *request = start_all(GET, user, NULL);
        nap_ms((int)(round * scaled(2, 20)));
        gw_cancel(request);
        assert_ends(request, gw_wait(request, PATIENCE_MS) ? -ECANCELED : 0);
        buffer_fill(user->buffer, 0);
        /* Whatever was still on its way has come by the time that this has. */
        assert_ends(start_notify(user->other->peer, "", NULL), 0);
        nap_ms(SETTLE_MS / 4);
        assert_buffers(user);
    }
}

static int cancel(void *request)
{
    gw_cancel(request);
    return 0;
}

static void wait_any_gives_a_request_that_has_ended(void)
{
    struct child *owner;
    struct side *user = side_with_stopped_peer(NULL, &owner);
    struct side *healthy = side_join(user, side_new(HOST, LENGTH, NULL));
    gw_request *requests[] = {NULL, start_with_deadline(user, GW_FOREVER), NULL,
                              start_with_deadline(user, GW_FOREVER), NULL};
    size_t index = 42;

    assert_refused(gw_wait_any(requests, COUNT(requests), 0, &index), -EINPROGRESS);
    int64_t begun = now_ms();
    assert_refused(gw_wait_any(requests, COUNT(requests), SHORT_MS, &index), -EINPROGRESS);
    assert_lasted(begun, SHORT_MS);
    assert_int_equal(index, 42);

    requests[4] = start_all(PUT, healthy, NULL);
    assert_ok(gw_wait_any(requests, COUNT(requests), GW_FOREVER, &index));
    assert_int_equal(index, 4);
    assert_ok(gw_wait(requests[4], 0));
    requests[4] = NULL;

    struct later *cancelling = later_start(cancel, requests[3]);
    assert_ok(gw_wait_any(requests, COUNT(requests), PATIENCE_MS, &index));
    later_result(cancelling);
    assert_int_equal(index, 3);
    assert_ok(gw_wait_any(requests, COUNT(requests), 0, &index));
    assert_status(gw_wait(requests[index], 0), -ECANCELED);
}

static void wait_any_finds_each_of_many(void)
{
    struct side *user = link_new(LENGTH, OPTIONS(.lanes = 4));
    gw_request *requests[128];
    const size_t piece = LENGTH / COUNT(requests);

    model(PUT, user, 0, LENGTH);
    for (size_t i = 0; i < COUNT(requests); i++)
        requests[i] = start(PUT, user, i * piece, piece, TRANSFER(.tag = i));
    for (size_t i = 0, index; i < COUNT(requests); i++) {
        assert_ok(gw_wait_any(requests, COUNT(requests), PATIENCE_MS, &index));
        require(index < COUNT(requests) && requests[index]);
        assert_ok(gw_wait(requests[index], 0));
        assert_int_equal(request_info(requests[index]).tag, index);
        assert_range(user->other->buffer, index * piece, piece);
        gw_request_free(requests[index]);
        requests[index] = NULL;
    }
}

static void wait_any_refuses_what_could_never_end(void)
{
    struct side *user = link_new(LENGTH, NULL);
    gw_request *none[] = {NULL, NULL};
    gw_request *mixed[] = {start(PUT, user, 0, 0, NULL), start(PUT, user->other, 0, 0, NULL)};
    size_t index;

    assert_refused(gw_wait_any(none, 0, PATIENCE_MS, &index), -EINVAL);
    assert_refused(gw_wait_any(none, 2, PATIENCE_MS, &index), -EINVAL);
    assert_refused_naming(gw_wait_any(mixed, 2, PATIENCE_MS, &index), -EINVAL, "node");
}

static void full_queue_refuses_and_recovers(void)
{
    struct child *owner;
    struct side *user = side_with_stopped_peer(OPTIONS(.max_requests = 4), &owner);
    struct side *healthy = side_join(user, side_new(HOST, LENGTH, NULL));
    gw_request *running[4], *refused = NULL;

    for (size_t i = 0; i < COUNT(running); i++)
        running[i] = start_with_deadline(user, GW_FOREVER);
    assert_refused(post(PUT, healthy, SEGMENT(0, 0, LENGTH), 1, NULL, &refused), -EAGAIN);
    assert_refused(gw_notify(healthy->peer, "", 0, NULL, NULL), -EAGAIN);
    assert_null(refused);
    assert_no_event(healthy->other->node);
    assert_buffers(healthy);

    /* A request that has ended takes no room, even while its handle is kept. */
    gw_cancel(running[0]);
    assert_status(gw_wait(running[0], PATIENCE_MS), -ECANCELED);
    assert_usable(healthy);
}

static void unread_ends_fill_the_queue(void)
{
    struct side *user = link_new(LENGTH, OPTIONS(.max_requests = 3));

    for (int i = 0; i < 3; i++)
        assert_ok(gw_wait(start(PUT, user, 0, 0, TRANSFER(.flags = GW_REPORT)), PATIENCE_MS));
    assert_refused(post(PUT, user, NULL, 0, NULL, NULL), -EAGAIN);
    expect_event(user->node, GW_EVENT_DONE);
    assert_usable(user);
}

static void posting_never_blocks_and_the_default_queue_is_deep(void)
{
    const size_t depth = 16384;
    struct child *owner;
    struct side *user = side_with_stopped_peer(NULL, &owner);
    const struct gw_transfer_options *patient = TRANSFER(.timeout_ms = GW_FOREVER);

    int64_t begun = now_ms();
    for (size_t i = 0; i < depth; i++)
        assert_ok(post(PUT, user, SEGMENT(0, 0, LENGTH), 1, patient, NULL));
    assert_refused(post(PUT, user, SEGMENT(0, 0, LENGTH), 1, patient, NULL), -EAGAIN);
    node_close(user->node);
    assert_prompt(begun);
}

static void info_has_the_bytes_done_and_the_runs(void)
{
    const struct gw_segment list[] = {{0, 0, 100}, {100, 100, 50}, {KIB, 2 * KIB, 8 * KIB}};
    struct side *user = link_new(LENGTH, NULL);
    gw_request *request;

    for (enum op op = PUT; op <= GET; op++) {
        assert_ok(post(op, user, list, COUNT(list), NULL, &request));
        assert_ok(gw_wait(request, PATIENCE_MS));
        const struct gw_request_info info = request_info(request);
        assert_int_equal(info.runs, 2);
        assert_int_equal(info.bytes_done, 150 + 8 * KIB);
        assert_true(info.moving_ns > 0);
        nap_ms(1);
        assert_int_equal(request_info(request).moving_ns, info.moving_ns);
    }
}

static void time_behind_a_fence_counts_as_queued(void)
{
    struct child *owner;
    struct side *user = side_with_stopped_peer(NULL, &owner);
    gw_request *first = start_notify(user->peer, "", NULL);
    gw_request *fenced = start_all(PUT, user, TRANSFER(.flags = GW_FENCE));

    nap_ms(SHORT_MS);
    const struct gw_request_info waiting = request_info(fenced);
    assert_true(waiting.queued_ns >= SHORT_MS * UINT64_C(1000000));
    assert_int_equal(waiting.moving_ns + waiting.bytes_done, 0);
    child_resume(owner);
    assert_ends(first, 0);
    assert_ok(gw_wait(fenced, PATIENCE_MS));
    assert_true(request_info(fenced).queued_ns >= waiting.queued_ns);
    assert_int_equal(request_info(fenced).bytes_done, LENGTH);
}

static const struct test tests[] = {
    TEST(info_has_the_bytes_done_and_the_runs, .pairs = ALL_PAIRS),
    TEST(time_behind_a_fence_counts_as_queued),
    TEST(info_follows_the_request),
    TEST(each_request_keeps_its_own_deadline),
    TEST(nodes_deadline_applies_to_requests_that_give_none, .only = ONCE),
    TEST(lookup_keeps_its_deadline, .only = ONCE),
    TEST(cancel_ends_only_its_own_request),
    TEST(cancel_in_mid_transfer_leaves_the_rest_unharmed, .pairs = ALL_PAIRS),
    TEST(deadline_in_mid_transfer_leaves_the_rest_unharmed, .pairs = LIKE_PAIRS),
    TEST(cancelled_get_writes_no_more, .pairs = ALL_PAIRS),
    TEST(wait_any_gives_a_request_that_has_ended, .only = ONCE),
    TEST(wait_any_finds_each_of_many, .pairs = LIKE_PAIRS),
    TEST(wait_any_refuses_what_could_never_end, .only = ONCE),
    TEST(full_queue_refuses_and_recovers, .only = ONCE),
    TEST(unread_ends_fill_the_queue, .only = ONCE),
    TEST(posting_never_blocks_and_the_default_queue_is_deep, .only = ONCE),
};
TEST_MAIN(tests, EVERY_TRANSPORT)
