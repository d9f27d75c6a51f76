/* SPDX-License-Identifier: Apache-2.0 */
/* Slices go to the rail that will finish them first. The rails, and the clock, are simulated. */
#include "unit.h"

#include "base/clock.h"
#include "core/schedule/rate.h"

#define SLICE (2 * GW_MIB)
#define WINDOW (8 * SLICE)
#define TICK (10 * GW_US)

static int64_t now = GW_SECOND;

static struct rail {
    struct gw_rate rate;
    double bytes_a_tick;
    double progress;
    int slices;
} rails[2];

static void set_rail(struct rail *rail, uint32_t claimed_gbit, double real_gbit)
{
    *rail = (struct rail){.bytes_a_tick = real_gbit / 8 * TICK};
    gw_rate_start(&rail->rate, claimed_gbit * 1000);
}

static double finish_time(const struct rail *rail)
{
    double best = GW_MAX(gw_rate_speed(&rails[0].rate, now) / rails[0].rate.nominal,
                         gw_rate_speed(&rails[1].rate, now) / rails[1].rate.nominal);
    return gw_rate_finish_time(&rail->rate, SLICE, best > 0 ? best : 1, now);
}

static void hand_out(void)
{
    for (;;) {
        struct rail *rail = &rails[finish_time(&rails[1]) < finish_time(&rails[0])];
        if (rail->rate.bytes_out == WINDOW)
            return;
        gw_rate_sent(&rail->rate, SLICE, now);
    }
}

/* Gives the second rail's share of the slices that were finished, in percent. */
static int run_for(int64_t time)
{
    rails[0].slices = rails[1].slices = 0;
    for (int64_t end = now + time; now < end; now += TICK) {
        for (struct rail *rail = rails; rail < rails + 2; rail++) {
            rail->progress += rail->rate.bytes_out ? rail->bytes_a_tick : 0;
            if (rail->progress >= SLICE) {
                rail->progress -= SLICE;
                rail->slices++;
                gw_rate_back(&rail->rate, SLICE, true, now);
            }
        }
        hand_out();
    }
    return 100 * rails[1].slices / GW_MAX(rails[0].slices + rails[1].slices, 1);
}

TEST(shares_follow_the_real_rates_whatever_the_ports_claim)
{
    set_rail(&rails[0], 200, 200);
    set_rail(&rails[1], 200, 200);
    assert_in_range(run_for(100 * GW_MS), 48, 52);
    set_rail(&rails[1], 200, 50);
    assert_in_range(run_for(100 * GW_MS), 18, 22);
    set_rail(&rails[1], 100, 200);
    assert_in_range(run_for(100 * GW_MS), 48, 52);
}

TEST(a_port_that_claims_to_be_slow_does_not_hold_up_the_first_burst)
{
    set_rail(&rails[0], 400, 400);
    set_rail(&rails[1], 25, 25);
    hand_out();
    assert_int_equal(rails[1].rate.bytes_out, 0);
}

TEST(a_silent_rail_does_not_stop_the_other)
{
    set_rail(&rails[0], 200, 200);
    set_rail(&rails[1], 200, 0);
    run_for(100 * GW_MS);
    assert_true(rails[0].slices * SLICE > 0.99 * rails[0].bytes_a_tick * 100 * GW_MS / TICK);
}

TEST(a_rail_that_was_slow_gets_another_chance)
{
    set_rail(&rails[0], 200, 200);
    set_rail(&rails[1], 200, 2);
    run_for(200 * GW_MS);
    assert_int_equal(run_for(100 * GW_MS), 0);
    rails[1].bytes_a_tick = rails[0].bytes_a_tick;
    run_for(11 * GW_SECOND);
    assert_in_range(run_for(100 * GW_MS), 48, 52);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shares_follow_the_real_rates_whatever_the_ports_claim),
        cmocka_unit_test(a_port_that_claims_to_be_slow_does_not_hold_up_the_first_burst),
        cmocka_unit_test(a_silent_rail_does_not_stop_the_other),
        cmocka_unit_test(a_rail_that_was_slow_gets_another_chance),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
