/* SPDX-License-Identifier: Apache-2.0 */
/* The load's arithmetic and checks on the CPU, and its tuning on a made-up card and clock. */
#include "unit/unit.h"

#include "base/clock.h"
#include "memory/cuda/kernel/load.h"
#include "tools/claim/duty.h"

#include <stdio.h>

extern const char gw_load_ptx[];

static unsigned char *sides[2];
static size_t side_bytes;

int __real_gw_alloc(struct gw_device device, uint64_t length, void **memory);
int __wrap_gw_alloc(struct gw_device device, uint64_t length, void **memory);
int __wrap_gw_alloc(struct gw_device device, uint64_t length, void **memory)
{
    int status = __real_gw_alloc(device, length, memory);
    sides[0] = sides[1];
    sides[1] = *memory;
    side_bytes = length;
    return status;
}

TEST(the_short_way_gives_what_the_kernel_computes)
{
    for (int i = 0; i < 2000; i++) {
        struct gw_load_job job = {0, (uint32_t)draw_below(i % 100 ? 40 : 50000), (uint32_t)draw(),
                                  (uint32_t)draw() | 1, 1};
        uint32_t thread = (uint32_t)draw_below(1 << 17);
        assert_int_equal(gw_load_thread(&job, thread),
                         gw_load_expected(&job, gw_load_leap_of(&job), thread));
    }
}

TEST(a_lost_round_changes_the_result)
{
    for (int i = 0; i < 2000; i++) {
        struct gw_load_job job = {0, 1 + (uint32_t)draw_below(100), (uint32_t)draw(), 1664525, 1};
        uint32_t right = gw_load_thread(&job, 0);
        job.rounds--;
        assert_int_not_equal(gw_load_thread(&job, 0), right);
    }
}

TEST(the_ptx_is_old_enough_and_matches_the_job)
{
    char text[128];

    assert_non_null(strstr(gw_load_ptx, "\n.version 6.0\n.target sm_30\n"));
    assert_null(strstr(gw_load_ptx, ".extern"));
    snprintf(text, sizeof text, GW_LOAD_NAME "_param_0[%zu]\n)\n.maxntid %d,",
             sizeof(struct gw_load_job), GW_LOAD_BLOCK);
    assert_non_null(strstr(gw_load_ptx, text));
}

TEST(copies_notice_one_wrong_bit)
{
    for (int i = 0; i < 4; i++) {
        struct gw_load *load;
        uint32_t rounds = 1 + (uint32_t)draw_below(5);
        assert_int_equal(gw_load_open((struct gw_device){GW_MEMORY_HOST, 0}, &load), 0);
        assert_int_equal(load->ops->run(load, rounds, 0), 0);
        assert_int_equal(load->ops->check(load), 0);

        sides[rounds % 2][draw_below(side_bytes)] ^= 1U << draw_below(8);
        assert_int_equal(load->ops->run(load, 2, 0), 0);
        assert_int_equal(load->ops->check(load), -EBADMSG);
        gw_load_close(load);
    }
}

static struct {
    int64_t now;
    int64_t working;
    double round_ns;
} card;

int64_t __wrap_gw_now(void);
int64_t __wrap_gw_now(void)
{
    return card.now;
}

static int card_run(struct gw_load *load, uint32_t rounds, int64_t asleep_ns)
{
    int64_t work = (int64_t)(rounds * card.round_ns);

    (void)load;
    card.working += work;
    card.now += GW_MAX(work, asleep_ns) + 10 * GW_US;
    return 0;
}

static int card_check(struct gw_load *load)
{
    (void)load;
    card.now += 100 * GW_US;
    return 0;
}

static double share_of_a_second(struct duty *duty)
{
    static const struct gw_load_ops ops = {.run = card_run, .check = card_check};
    struct gw_load load = {.ops = &ops};
    int64_t start = card.now;

    for (card.working = 0; card.now < start + GW_SECOND;) {
        assert_int_equal(duty_burst(duty, &load), 0);
        int64_t oversleep = (int64_t)draw_below(GW_MS);
        if (duty->due > card.now)
            card.now = duty->due + oversleep;
    }
    return (double)card.working / (double)(card.now - start);
}

TEST(the_duty_finds_any_cards_speed_and_follows_a_change)
{
    for (int i = 0; i < 200; i++) {
        struct duty duty = {.fraction = (double)(1 + draw_below(100)) / 100};
        for (int change = 0; change < 3; change++) {
            card.round_ns =
                (double)(UINT64_C(1) << draw_below(14)) * (1 + (double)draw_below(9) / 9);
            share_of_a_second(&duty);
            share_of_a_second(&duty);
            assert_float_equal(share_of_a_second(&duty), duty.fraction, 0.02);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_short_way_gives_what_the_kernel_computes),
        cmocka_unit_test(a_lost_round_changes_the_result),
        cmocka_unit_test(the_ptx_is_old_enough_and_matches_the_job),
        cmocka_unit_test(copies_notice_one_wrong_bit),
        cmocka_unit_test(the_duty_finds_any_cards_speed_and_follows_a_change),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
