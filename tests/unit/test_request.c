/* SPDX-License-Identifier: Apache-2.0 */
/* A request's state machine. The test is its only path, and takes and returns slices by hand. */
#include "unit.h"

#include "base/clock.h"
#include "core/node/gate.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/request/request.h"
#include "core/request/slice.h"

#include <errno.h>

#define SLICE UINT64_C(100)
#define PATIENCE_MS 60000

static char memory[2][4 * SLICE];
static gw_node *nodes[2];
static gw_peer *peer;
static gw_region *local;
static gw_remote *remote;
static struct gw_transport_ops transport;
static struct gw_ready ready;
static struct gw_intake intake;
static struct gw_dlist waiters;
static bool routable;
static int wakes;

static int route_to_the_test(const gw_request *request, struct gw_route *route)
{
    (void)request;
    route->ready = &ready;
    route->waiters = &waiters;
    route->outlives_gate = true;
    return routable ? 0 : -EINPROGRESS;
}

static bool limit(struct gw_intake *taker, const gw_request *request, struct gw_limits *limits)
{
    (void)taker, (void)request;
    limits->bytes = SLICE;
    return true;
}

static void wake(struct gw_ready_path *path, struct gw_ready_entry *entry)
{
    (void)path, (void)entry;
    wakes++;
}

static int connect_nodes(__attribute__((unused)) void **state)
{
    struct gw_options options = {sizeof options, "the key of this unit test",
                                 .transport = GW_TRANSPORT_TCP};
    gw_region *owned;

    if (gw_open(&options, &nodes[0]) || gw_open(&options, &nodes[1]) ||
        gw_register(nodes[0], memory[0], sizeof *memory, NULL, &local) ||
        gw_register(nodes[1], memory[1], sizeof *memory, NULL, &owned) ||
        gw_expose(owned, "x", GW_READ | GW_WRITE) || gw_listen(nodes[1], "127.0.0.1:0") ||
        gw_connect(nodes[0], gw_address(nodes[1]), NULL, &peer) ||
        gw_lookup(peer, "x", PATIENCE_MS, &remote))
        return -1;
    ready = (struct gw_ready){0};
    intake = (struct gw_intake){.path.wake = wake, .limit = limit};
    routable = true;
    wakes = 0;
    gw_lock(nodes[0]);
    transport = *peer->transports[0];
    transport.route = route_to_the_test;
    peer->transports[0] = &transport;
    gw_intake_open(&intake, &ready);
    gw_unlock(nodes[0]);
    return 0;
}

static int close_nodes(__attribute__((unused)) void **state)
{
    gw_close(nodes[0]);
    gw_close(nodes[1]);
    return 0;
}

static gw_request *post(bool put, uint64_t slices, unsigned flags)
{
    struct gw_transfer_options options = {sizeof options, .flags = flags};
    gw_request *request = NULL;

    assert_int_equal((put ? gw_put : gw_get)(local, remote,
                                             &(struct gw_segment){.length = slices * SLICE}, 1,
                                             &options, &request),
                     0);
    return request;
}

static struct gw_slice *take(void)
{
    gw_lock(nodes[0]);
    struct gw_slice *slice = gw_slice_take(&intake, GW_BOTH_WAYS);
    gw_unlock(nodes[0]);
    return slice;
}

static struct gw_request_info info_of(gw_request *request)
{
    struct gw_request_info info = {.size = sizeof info};

    assert_int_equal(gw_request_info(request, &info), 0);
    return info;
}

TEST(it_ends_when_its_last_slice_is_back_in_any_order)
{
    gw_request *request = post(true, 2, 0);

    assert_int_equal(wakes, 1);
    assert_int_equal(info_of(request).moving_ns, 0);
    struct gw_slice *first = take(), *second = take();
    assert_null(take());
    gw_slice_finish(second, 0);
    assert_int_equal(info_of(request).status, -EINPROGRESS);
    assert_int_equal(info_of(request).bytes_done, SLICE);
    gw_slice_finish(first, 0);
    assert_int_equal(info_of(request).status, 0);
    assert_int_equal(info_of(request).bytes_done, 2 * SLICE);
    assert_true(info_of(request).queued_ns > 0 && info_of(request).moving_ns > 0);
}

TEST(it_waits_for_a_route)
{
    routable = false;
    gw_request *request = post(false, 1, 0);
    assert_null(take());
    gw_lock(nodes[0]);
    routable = true;
    gw_waiters_resume(&waiters);
    gw_unlock(nodes[0]);
    gw_slice_finish(take(), 0);
    assert_int_equal(gw_wait(request, 0), 0);
}

TEST(a_slice_that_is_tried_again_goes_first_and_counts_once)
{
    gw_request *request = post(true, 2, 0);
    struct gw_slice *first = take();

    gw_slice_retry(first, NULL);
    assert_ptr_equal(take(), first);
    gw_slice_finish(first, 0);
    gw_slice_finish(take(), 0);
    assert_int_equal(info_of(request).status, 0);
    assert_int_equal(info_of(request).bytes_done, 2 * SLICE);
}

TEST(a_failure_stops_further_slices_and_fails_the_fence)
{
    gw_request *request = post(true, 4, 0), *fence = post(false, 1, GW_FENCE);

    gw_slice_finish(take(), gw_fail(-EIO, "the first cause"));
    assert_null(take());
    assert_int_equal(gw_wait(fence, 0), -ECANCELED);
    assert_int_equal(gw_wait(request, 0), -EIO);
    assert_error_has("the first cause");
    assert_int_equal(info_of(request).bytes_done, 0);
}

TEST(a_cancelled_request_ends_only_once_its_memory_is_left_alone)
{
    gw_request *request = post(false, 2, 0);
    struct gw_slice *slice = take();

    assert_true(gw_gate_enter(slice->gate));
    gw_cancel(request);
    gw_request *fence = post(false, 1, GW_FENCE);
    assert_null(take());
    assert_int_equal(gw_wait(request, 0), -EINPROGRESS);
    gw_gate_leave(slice->gate);
    assert_int_equal(gw_wait(request, 0), -ECANCELED);
    assert_false(gw_gate_enter(slice->gate));
    gw_slice_finish(slice, 0);
    gw_slice_finish(take(), 0);
    assert_int_equal(gw_wait(fence, 0), 0);
}

TEST(a_cancelled_put_ends_when_its_slice_is_answered)
{
    gw_request *request = post(true, 1, 0);
    struct gw_slice *slice = take();

    assert_true(gw_request_expiry(request, 1000 * GW_SECOND) > 0);
    gw_cancel(request);
    assert_int_equal(gw_wait(request, 0), -EINPROGRESS);
    assert_int_equal(gw_request_expiry(request, GW_SECOND), 0);
    gw_slice_finish(slice, 0);
    assert_int_equal(gw_wait(request, 0), -ECANCELED);
}

TEST(or_when_it_has_expired_and_later_puts_then_wait_for_the_answer)
{
    gw_request *request = post(true, 1, 0);
    struct gw_slice *slice = take();

    assert_true(gw_request_expiry(request, 10 * GW_MS) > 0);
    gw_cancel(request);
    assert_int_equal(gw_wait(request, PATIENCE_MS), -ECANCELED);
    gw_request *later = post(true, 1, 0);
    assert_null(take());
    gw_slice_finish(slice, 0);
    gw_slice_finish(take(), 0);
    assert_int_equal(gw_wait(later, 0), 0);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, connect_nodes, close_nodes)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CASE(it_ends_when_its_last_slice_is_back_in_any_order),
        CASE(it_waits_for_a_route),
        CASE(a_slice_that_is_tried_again_goes_first_and_counts_once),
        CASE(a_failure_stops_further_slices_and_fails_the_fence),
        CASE(a_cancelled_request_ends_only_once_its_memory_is_left_alone),
        CASE(a_cancelled_put_ends_when_its_slice_is_answered),
        CASE(or_when_it_has_expired_and_later_puts_then_wait_for_the_answer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
