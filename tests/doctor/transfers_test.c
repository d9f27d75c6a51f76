/* SPDX-License-Identifier: Apache-2.0 */
/* The verdict on a transfer whose result is made up. */
#include "../cli/unit.h"
#include "tools/doctor/checks.h"

static json_t *arrive_staged(const struct doctor_transfer *transfer)
{
    (void)transfer;
    return json_pack("{sb ss ss ss}", "ok", true, "transport", "verbs", "path", "staged", "reason",
                     "a trial write did not reach the device");
}

static const struct finding *judge_staged_trip(bool registers)
{
    static const struct doctor_options options = {.timeout_ms = 1000, .ping = arrive_staged};
    static const struct checks_port port = {.name = "mlx5_0:1"};
    static struct checks checks;
    static struct findings findings;

    checks.options = &options;
    checks.gpus[0] = (struct checks_gpu){.name = "cuda:0", .port = &port, .registers = registers};
    findings_begin(&findings);
    test_gpu_transfer(&checks);
    assert_int_equal(findings.count, 1);
    return findings.all;
}

/* As on a kernel without peer-to-peer DMA, where a dmabuf registers and then carries nothing. */
static void staging_is_a_warning_unless_an_earlier_step_gave_one(void **state)
{
    (void)state;
    assert_int_equal(judge_staged_trip(false)->level, LEVEL_NOTE);

    const struct finding *finding = judge_staged_trip(true);
    assert_int_equal(finding->level, LEVEL_WARNING);
    assert_true(finding->cost[0] && finding->fix[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(staging_is_a_warning_unless_an_earlier_step_gave_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
