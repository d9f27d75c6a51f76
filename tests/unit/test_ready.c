/* SPDX-License-Identifier: Apache-2.0 */
/* Which request a path serves next. The link, of 1 byte a nanosecond, and the clock are simulated.
 */
#include "unit.h"

#include "base/clock.h"
#include "core/schedule/ready.h"

#define SLICE (256 * GW_KIB)

static struct gw_ready ready;
static int64_t now;

struct job {
    struct gw_ready_entry entry;
    uint64_t left;
};

static int reset(__attribute__((unused)) void **state)
{
    ready = (struct gw_ready){0};
    now = GW_SECOND;
    return 0;
}

static void add(struct job *job, bool put, uint64_t bytes, int64_t deadline)
{
    *job = (struct job){{.put = put, .bytes = bytes, .deadline = deadline}, bytes};
    gw_ready_add(&ready, &job->entry);
}

/* Moves one slice, and gives whose it was. */
static struct job *serve(unsigned directions)
{
    struct job *job = GW_CONTAINER_OF(gw_ready_next(&ready, directions, now), struct job, entry);
    uint64_t bytes = job ? GW_MIN(job->left, SLICE) : 0;

    if (!job)
        return NULL;
    gw_ready_charge(&job->entry, bytes);
    gw_rate_sent(&ready.rates[job->entry.put], bytes, now);
    now += (int64_t)bytes;
    gw_rate_back(&ready.rates[job->entry.put], bytes, true, now);
    if ((job->left -= bytes) == 0)
        gw_ready_remove(&job->entry);
    return job;
}

TEST(a_small_request_waits_for_one_slice_of_a_large_one)
{
    static struct job large, small;

    add(&large, true, 1024 * GW_MIB, GW_NEVER);
    for (int round = 0; round < 100; round++) {
        for (size_t slices = 1 + draw_below(5); slices; slices--)
            assert_ptr_equal(serve(GW_BOTH_WAYS), &large);
        add(&small, round % 2, 8, GW_NEVER);
        assert_true(serve(GW_BOTH_WAYS) == &small || serve(GW_BOTH_WAYS) == &small);
    }
}

TEST(a_flood_of_small_requests_leaves_a_large_one_half)
{
    static struct job large, small[4000];

    add(&large, true, 1024 * GW_MIB, GW_NEVER);
    for (size_t i = 0; i < GW_COUNT(small); i++)
        add(&small[i], true, 64 * GW_KIB, GW_NEVER);
    while (now < GW_SECOND + 200 * GW_MS)
        serve(GW_BOTH_WAYS);
    assert_in_range(large.entry.bytes - large.left, 95 * GW_MS, 110 * GW_MS);
}

TEST(requests_of_one_size_go_in_order)
{
    static struct job jobs[5];

    for (size_t i = 0; i < GW_COUNT(jobs); i++)
        add(&jobs[i], false, 3 * SLICE, GW_NEVER);
    for (size_t i = 0; i < 3 * GW_COUNT(jobs); i++)
        assert_ptr_equal(serve(GW_BOTH_WAYS), &jobs[i / 3]);
    assert_null(serve(GW_BOTH_WAYS));
    assert_true(gw_ready_is_empty(&ready));
}

TEST(a_direction_that_was_full_gains_no_credit)
{
    static struct job put, get;

    add(&put, true, 1024 * GW_MIB, GW_NEVER);
    add(&get, false, 1024 * GW_MIB, GW_NEVER);
    for (int i = 0; i < 100; i++)
        assert_ptr_equal(serve(GW_GETS), &get);
    for (int i = 0; i < 100; i++)
        serve(GW_BOTH_WAYS);
    assert_in_range((put.entry.bytes - put.left) / SLICE, 49, 51);
}

/* Requests come at 1.3 times the link's rate. Served strictly in order, the later ones all fail. */
TEST(an_overloaded_link_finishes_most_of_what_it_can)
{
    static struct job jobs[1000];
    const int64_t size = 8 * GW_MIB, start = now;
    size_t added = 0, expired = 0, finished = 0;

    while (expired < GW_COUNT(jobs)) {
        while (added < GW_COUNT(jobs) && start + (int64_t)added * size * 10 / 13 <= now)
            add(&jobs[added++], true, size, now + 10 * size);
        for (; expired < added && jobs[expired].entry.deadline <= now; expired++) {
            finished += jobs[expired].left == 0;
            gw_ready_remove(&jobs[expired].entry);
        }
        if (!serve(GW_BOTH_WAYS))
            now += GW_MS;
    }
    assert_true(finished >= GW_COUNT(jobs) * 10 / 13 * 95 / 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_small_request_waits_for_one_slice_of_a_large_one, reset),
        cmocka_unit_test_setup(a_flood_of_small_requests_leaves_a_large_one_half, reset),
        cmocka_unit_test_setup(requests_of_one_size_go_in_order, reset),
        cmocka_unit_test_setup(a_direction_that_was_full_gains_no_credit, reset),
        cmocka_unit_test_setup(an_overloaded_link_finishes_most_of_what_it_can, reset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
