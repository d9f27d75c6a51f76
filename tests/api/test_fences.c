/* SPDX-License-Identifier: Apache-2.0 */
/* Requests are unordered unless fenced, and a fence passes on failures that nobody has seen. */
#include "support.h"

#define LENGTH (64 * KIB)

static const struct gw_transfer_options fenced = {.size = sizeof fenced, .flags = GW_FENCE};

/* A request that moves nothing and ends only by its deadline, or by being cancelled. */
static gw_request *start_stuck(const struct side *side, int timeout_ms)
{
    return start(PUT, side, 0, 0, TRANSFER(.after = stream_stuck(), .timeout_ms = timeout_ms));
}

static void assert_fence_passes(struct side *user)
{
    model(PUT, user, 0, LENGTH);
    assert_ends(start_all(PUT, user, &fenced), 0);
    assert_buffers(user);
}

static void fenced_requests_see_all_earlier_ones(void)
{
    const size_t half = scaled(6 * MIB, MIB / 2), small = 100;
    struct side *user = link_new(2 * half, OPTIONS(.lanes = 4));

    for (size_t round = 0; round < scaled(5, 2); round++) {
        /* Left to themselves, the small ones would overtake the large ones before them. */
        const struct gw_segment steps[] = {
            {0, 0, half},
            {random_below(half), half - small, small},
            {half, 0, half},
            {2 * half - small, half + round * small, small},
        };
        gw_request *requests[COUNT(steps)];
        buffer_randomise(user->buffer);
        for (size_t i = 0; i < COUNT(steps); i++) {
            enum op op = i == 2 ? GET : PUT;
            model_transfer(op, user->buffer, user->other->buffer, &steps[i], 1);
            assert_ok(post(op, user, &steps[i], 1, i ? &fenced : NULL, &requests[i]));
        }
        assert_ok(gw_wait(requests[COUNT(steps) - 1], PATIENCE_MS));
        for (size_t i = 0; i < COUNT(steps); i++) {
            assert_ok(gw_wait(requests[i], 0));
            gw_request_free(requests[i]);
        }
        assert_buffers(user);
    }
}

static void fenced_notification_covers_all_earlier_puts(void)
{
    const size_t piece = scaled(MIB / 2, 64 * KIB), count = 24;
    struct side *user = link_new(count * piece, OPTIONS(.lanes = 4));

    model(PUT, user, 0, count * piece);
    for (size_t i = 0; i < count; i++)
        assert_ok(post(PUT, user, SEGMENT(i * piece, i * piece, piece), 1, NULL, NULL));
    start_notify(user->peer, "all there", &fenced);
    expect_message(user->other->node, "all there");
    assert_buffers(user);
}

static void long_chain_of_fences_keeps_its_order(void)
{
    const size_t count = scaled(3000, 100);
    struct side *user = link_new(LENGTH, OPTIONS(.lanes = 4));

    for (size_t i = 0; i < count; i++)
        start_notify(user->peer, text("%zu", i), &fenced);
    for (size_t i = 0; i < count; i++)
        expect_message(user->other->node, text("%zu", i));
}

static void only_fenced_requests_to_the_same_peer_wait(void)
{
    struct side *user = link_new(LENGTH, NULL);
    struct side *elsewhere = side_join(user, side_new(HOST, LENGTH, NULL));
    const struct gw_stream *stream = stream_new();
    struct gate *gate = gate_new(stream);
    gw_request *held = start(PUT, user, 0, 0, TRANSFER(.after = stream));
    gw_request *fence = start_all(PUT, user, &fenced);

    assert_ends(start(PUT, user, 0, 0, NULL), 0);
    assert_ends(start(PUT, user->other, 0, 0, &fenced), 0);
    assert_fence_passes(elsewhere);
    assert_pending(fence);
    assert_buffers(user);

    gate_open(gate);
    assert_ends(fence, 0);
    assert_ok(gw_wait(held, 0));
    model(PUT, user, 0, LENGTH);
    assert_buffers(user);
}

static void later_requests_do_not_hold_a_fence(void)
{
    struct side *user = link_new(LENGTH, NULL);
    const struct gw_stream *stream = stream_new(), *stuck = stream_stuck();
    struct gate *gate = gate_new(stream);

    start(PUT, user, 0, 0, TRANSFER(.after = stream));
    gw_request *fence = start_all(PUT, user, &fenced);
    start(PUT, user, 0, 0, TRANSFER(.after = stuck));
    gw_request *doomed = start(PUT, user, 0, 0, TRANSFER(.after = stuck, .timeout_ms = 1));
    assert_pending(fence);
    gate_open(gate);
    assert_ends(fence, 0);
    assert_ends(doomed, -ETIMEDOUT);
}

static void failure_passes_down_a_chain_of_fences(void)
{
    struct side *user = link_new(LENGTH, NULL);
    gw_request *first = start_stuck(user, SHORT_MS), *chain[2000];

    for (size_t i = 0; i < COUNT(chain); i++)
        chain[i] = start_all(PUT, user, TRANSFER(.flags = GW_FENCE, .notification = ""));
    for (size_t i = 0; i < COUNT(chain); i++)
        assert_ends(chain[i], -ECANCELED);
    assert_ends(first, -ETIMEDOUT);
    assert_no_event(user->other->node);
    assert_buffers(user);
    assert_fence_passes(user);
}

static void failure_before_the_post_counts_until_it_is_seen(void)
{
    struct side *user = link_new(LENGTH, NULL);
    gw_request *failed = start_stuck(user, 1);

    nap_ms(SETTLE_MS);
    assert_ends(start_all(PUT, user, &fenced), -ECANCELED);
    assert_buffers(user);
    assert_status(gw_wait(failed, 0), -ETIMEDOUT);
    assert_fence_passes(user);
}

static void failure_read_as_an_event_has_been_seen(void)
{
    struct side *user = link_new(LENGTH, NULL);
    int fd;

    assert_ok(gw_event_fd(user->node, &fd));
    assert_ok(post(PUT, user, NULL, 0, TRANSFER(.after = stream_stuck(), .timeout_ms = 1), NULL));
    require(is_readable(fd, PATIENCE_MS));
    assert_ends(start_all(PUT, user, &fenced), -ECANCELED);
    assert_status(expect_event(user->node, GW_EVENT_DONE)->status, -ETIMEDOUT);
    assert_fence_passes(user);
}

static void request_cancelled_before_the_post_does_not_count(void)
{
    struct side *user = link_new(LENGTH, NULL);
    gw_cancel(start_stuck(user, GW_FOREVER));
    assert_fence_passes(user);
}

static void request_cancelled_after_the_post_counts(void)
{
    struct side *user = link_new(LENGTH, NULL);
    gw_request *stuck = start_stuck(user, GW_FOREVER), *fence = start_all(PUT, user, &fenced);
    gw_cancel(stuck);
    assert_ends(fence, -ECANCELED);
    assert_buffers(user);
}

static void request_freed_while_it_runs_still_counts(void)
{
    struct side *user = link_new(LENGTH, NULL);
    int64_t begun = now_ms();
    gw_request_free(start_stuck(user, SHORT_MS));
    assert_ends(start_all(PUT, user, &fenced), -ECANCELED);
    assert_lasted(begun, SHORT_MS);
    assert_buffers(user);
}

static void failure_freed_unread_still_counts_and_is_reported(void)
{
    struct side *user = link_new(LENGTH, NULL);
    gw_request *failed = start_stuck(user, 1);
    size_t index;

    assert_ok(gw_wait_any(&failed, 1, PATIENCE_MS, &index));
    gw_request_free(failed);
    assert_ends(start_notify(user->peer, "all arrived", &fenced), -ECANCELED);
    assert_status(expect_event(user->node, GW_EVENT_DONE)->status, -ETIMEDOUT);
    assert_fence_passes(user);
}

static void waiting_fence_keeps_its_own_deadline_and_can_be_cancelled(void)
{
    struct side *user = link_new(LENGTH, NULL);
    gw_request *stuck = start_stuck(user, GW_FOREVER);

    assert_ends(start_all(PUT, user, TRANSFER(.flags = GW_FENCE, .timeout_ms = SHORT_MS)),
                -ETIMEDOUT);
    gw_request *fence = start_all(PUT, user, &fenced);
    gw_cancel(fence);
    assert_ends(fence, -ECANCELED);
    assert_status(gw_wait(stuck, 0), -EINPROGRESS);
    assert_buffers(user);
}

static const struct test tests[] = {
    TEST(fenced_requests_see_all_earlier_ones, .pairs = ALL_PAIRS),
    TEST(fenced_notification_covers_all_earlier_puts, .pairs = LIKE_PAIRS),
    TEST(long_chain_of_fences_keeps_its_order),
    TEST(only_fenced_requests_to_the_same_peer_wait, .needs = A_GPU),
    TEST(later_requests_do_not_hold_a_fence, .needs = A_GPU, .only = ONCE),
    TEST(failure_passes_down_a_chain_of_fences, .needs = A_GPU, .only = ONCE),
    TEST(failure_before_the_post_counts_until_it_is_seen, .needs = A_GPU, .only = ONCE),
    TEST(failure_read_as_an_event_has_been_seen, .needs = A_GPU, .only = ONCE),
    TEST(request_cancelled_before_the_post_does_not_count, .needs = A_GPU, .only = ONCE),
    TEST(request_cancelled_after_the_post_counts, .needs = A_GPU, .only = ONCE),
    TEST(request_freed_while_it_runs_still_counts, .needs = A_GPU, .only = ONCE),
    TEST(failure_freed_unread_still_counts_and_is_reported, .needs = A_GPU, .only = ONCE),
    TEST(waiting_fence_keeps_its_own_deadline_and_can_be_cancelled, .needs = A_GPU, .only = ONCE),
};
TEST_MAIN(tests, EVERY_TRANSPORT)
