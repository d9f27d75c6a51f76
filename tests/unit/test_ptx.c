/* SPDX-License-Identifier: Apache-2.0 */
/* The PTX is generated and kept in the tree, so it can fall out of step with its headers. */
#include "unit.h"

#include "memory/cuda/kernel/job.h"

#include <stdio.h>

static char ptx[1 << 18];

static int read_ptx(__attribute__((unused)) void **state)
{
    FILE *file = fopen(PTX_FILE, "re");
    if (!file)
        return -1;
    size_t size = fread(ptx, 1, sizeof ptx - 1, file);
    fclose(file);
    return size == 0 || size == sizeof ptx - 1;
}

TEST(it_is_old_enough_for_driver_418)
{
    assert_non_null(strstr(ptx, "\n.version 6.0\n.target sm_30\n.address_size 64\n"));
}

TEST(it_needs_no_linking)
{
    assert_null(strstr(ptx, ".extern"));
}

TEST(its_entry_matches_the_job)
{
    char text[128];
    assert_non_null(strstr(ptx, ".visible .entry " GW_KERNEL_NAME "("));
    snprintf(text, sizeof text, ".param .align %zu .b8 " GW_KERNEL_NAME "_param_0[%zu]\n)",
             _Alignof(struct gw_kernel_job), sizeof(struct gw_kernel_job));
    assert_non_null(strstr(ptx, text));
    snprintf(text, sizeof text, ".maxntid %d, 1, 1\n", GW_KERNEL_BLOCK);
    assert_non_null(strstr(ptx, text));
}

TEST(the_strided_entry_matches_the_job)
{
    char text[128];
    snprintf(text, sizeof text, ".b8 " GW_STRIDED_NAME "_param_0[%zu]\n)\n.maxntid %d, 1, 1\n",
             sizeof(struct gw_kernel_job), GW_KERNEL_BLOCK);
    assert_non_null(strstr(ptx, text));
}

TEST(the_digest_entry_matches_its_job)
{
    char text[128];
    snprintf(text, sizeof text, ".b8 " GW_DIGEST_NAME "_param_0[%zu]\n)\n.maxntid %d, 1, 1\n",
             sizeof(struct gw_digest_job), GW_DIGEST_BLOCK);
    assert_non_null(strstr(ptx, text));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_is_old_enough_for_driver_418),
        cmocka_unit_test(it_needs_no_linking),
        cmocka_unit_test(its_entry_matches_the_job),
        cmocka_unit_test(the_strided_entry_matches_the_job),
        cmocka_unit_test(the_digest_entry_matches_its_job),
    };
    return cmocka_run_group_tests(tests, read_ptx, NULL);
}
