/* SPDX-License-Identifier: Apache-2.0 */
/* The GPUWIRE_ variables of node options. */
#include "unit.h"

#include "base/variables.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#define KEY "a key for the tests of variables"

static struct gw_settings settings;

static char *read_source(const char *path)
{
    char *text = NULL;
    size_t size = 0;
    FILE *file = fopen(path, "re");

    assert_non_null(file);
    assert_true(getdelim(&text, &size, '\0', file) > 0);
    fclose(file);
    return text;
}

static void assert_has_variable(const char *option, const char *manual)
{
    static const char *const exempt[] = {"size", "key", "flags", "reserved", "GW_NO_VARIABLES"};
    char row[160];

    for (size_t i = 0; i < GW_COUNT(exempt); i++)
        if (strcmp(option, exempt[i]) == 0)
            return;
    for (const struct gw_variable *variable = gw_variables; variable->name; variable++) {
        if (strcmp(variable->option, option) != 0)
            continue;
        snprintf(row, sizeof row, "| `%s` | `%s` |", variable->name, option);
        if (!strstr(manual, row))
            fail_msg("docs/options.md lacks the row %s", row);
        return;
    }
    fail_msg("the option %s has no variable in src/base/variables.c", option);
}

/* Checks each name that stands before `mark` in a declaration, and counts them. */
static int check_names(const char *opening, char mark)
{
    char *header = read_source(SOURCE "/include/gpuwire.h");
    char *manual = read_source(SOURCE "/docs/options.md");
    char name[64];
    int count = 0;

    for (const char *at = strstr(header, opening); *at != '}'; at++) {
        if (strncmp(at, "/*", 2) == 0)
            at = strstr(at, "*/");
        if (*at != mark)
            continue;
        const char *end = at - (at[-1] == ' ');
        const char *start = end;
        while (isalnum((unsigned char)start[-1]) || start[-1] == '_')
            start--;
        snprintf(name, sizeof name, "%.*s", (int)(end - start), start);
        assert_has_variable(name, manual);
        count++;
    }
    free(header);
    free(manual);
    return count;
}

TEST(every_option_and_flag_has_a_documented_variable)
{
    assert_true(check_names("struct gw_options {", ';') >= 14);
    assert_true(check_names("enum gw_node_flags {", '=') >= 5);
}

static struct gw_options with(const char *name, const char *value, struct gw_options options)
{
    setenv(name, value, 1);
    int status = gw_variables_apply(&options, gw_transport_name, &settings);
    unsetenv(name);
    assert_int_equal(status, 0);
    return options;
}

#define WITH(name, value, ...) with("GPUWIRE_" name, value, (struct gw_options){__VA_ARGS__})

TEST(a_variable_wins_over_the_program)
{
    assert_int_equal(WITH("LANES", "3", .lanes = 8).lanes, 3);
    assert_int_equal(WITH("TRANSPORT", "auto", .transport = GW_TRANSPORT_TCP).transport, 0);
    assert_int_equal(WITH("RDMA_TRAFFIC_CLASS", "0", .rdma_traffic_class = 9).rdma_traffic_class,
                     0);
    assert_string_equal(WITH("INTERFACE", "eth1", .interface = "eth0").interface, "eth1");
    assert_int_equal(WITH("PLAINTEXT", "0", .flags = GW_PLAINTEXT).flags, 0);
    assert_int_equal(WITH("LANES", "", .lanes = 8).lanes, 8);
    assert_int_equal(WITH("LANES", "bad", .lanes = 8, .flags = GW_NO_VARIABLES).lanes, 8);
}

TEST(no_variable_lifts_a_restriction)
{
    assert_int_equal(WITH("KERNEL", "on", .flags = GW_NO_KERNEL).flags, GW_NO_KERNEL);
    assert_int_equal(WITH("LOCAL", "on", .flags = GW_NO_LOCAL).flags, GW_NO_LOCAL);
    assert_int_equal(WITH("ENCRYPT", "off", .flags = GW_ENCRYPT).flags, GW_ENCRYPT);
    assert_int_equal(WITH("PLAINTEXT", "1", .flags = GW_ENCRYPT).flags, GW_ENCRYPT);
    assert_int_equal(WITH("ENCRYPT", "1", .flags = GW_PLAINTEXT).flags, GW_ENCRYPT);
}

TEST(values_are_read_as_people_type_them)
{
    assert_int_equal(WITH("TRANSPORT", " TCP\r", 0).transport, GW_TRANSPORT_TCP);
    assert_int_equal(WITH("LOCAL", "False", 0).flags, GW_NO_LOCAL);
    assert_int_equal(WITH("LANES", "010", 0).lanes, 10);
    assert_int_equal(WITH("LANES", "\xef\xbc\x94", 0).lanes, 4);
    assert_int_equal(WITH("RDMA_TRAFFIC_CLASS", "0x6A", 0).rdma_traffic_class, 106);
    assert_int_equal(WITH("STAGING_BYTES", "1.5 GiB", 0).staging_bytes, 3 << 29);
    assert_int_equal(WITH("TIMEOUT", "90", 0).timeout_ms, 90000);
    assert_int_equal(WITH("TIMEOUT", "Forever", 0).timeout_ms, GW_FOREVER);
    assert_string_equal(WITH("RDMA_DEVICES", "mlx5_0\r\n", 0).rdma_devices, "mlx5_0");
}

TEST(a_bad_value_fails_the_opening_and_is_named)
{
    static char endless[5000];
    const char *const bad[][2] = {
        {"GPUWIRE_LANES", "four"},
        {"GPUWIRE_LANES", "-1"},
        {"GPUWIRE_LANES", "33"},
        {"GPUWIRE_LANES", "4294967297"},
        {"GPUWIRE_TRANSPORT", "rdma"},
        {"GPUWIRE_TIMEOUT", "0"},
        {"GPUWIRE_TIMEOUT", "1:30"},
        {"GPUWIRE_STAGING_BYTES", "64"},
        {"GPUWIRE_STAGING_BYTES", "much"},
        {"GPUWIRE_LOCAL", "2"},
        {"GPUWIRE_INTERFACE", "no\033such"},
        {"GPUWIRE_ADVERTISE", "http://a"},
        {"GPUWIRE_ADVERTISE", "0.0.0.0"},
        {"GPUWIRE_RDMA_PKEY", "0x8000"},
        {"GPUWIRE_RDMA_PKEY", "65536"},
        {"GPUWIRE_RDMA_GPUDIRECT", "dma\033"},
        {"GPUWIRE_RDMA_GID", memset(endless, '1', sizeof endless - 1)},
    };
    struct gw_options options = {.size = sizeof options, .key = KEY};
    gw_node *node;

    for (size_t i = 0; i < GW_COUNT(bad); i++) {
        setenv(bad[i][0], bad[i][1], 1);
        assert_true(gw_open(&options, &node) < 0);
        unsetenv(bad[i][0]);
        assert_error_has(bad[i][0]);
        assert_printable(gw_error());
    }
}

TEST(a_node_opens_with_its_variables)
{
    struct gw_options options = {.size = sizeof options, .key = KEY, .timeout_ms = 5};
    gw_node *node;
    int timeout_ms;

    setenv("GPUWIRE_ADVERTISE", "outside.example:7", 1);
    setenv("GPUWIRE_TIMEOUT", "2m", 1);
    assert_int_equal(gw_open(&options, &node), 0);
    unsetenv("GPUWIRE_ADVERTISE");
    unsetenv("GPUWIRE_TIMEOUT");
    assert_int_equal(gw_listen(node, "127.0.0.1:0"), 0);
    assert_string_equal(gw_address(node), "outside.example:7");
    assert_int_equal(gw_node_timeout(node, &timeout_ms), 0);
    assert_int_equal(timeout_ms, 120000);
    gw_close(node);
}

TEST(a_host_without_rdma_opens_with_the_variables_of_those_that_have_it)
{
    static const char *const given[][2] = {{"GPUWIRE_RDMA_DEVICES", "mlx5_0"},
                                           {"GPUWIRE_RDMA_GID", "3"},
                                           {"GPUWIRE_RDMA_PKEY", "0x8001"}};
    struct gw_options options = {.size = sizeof options, .key = KEY};
    gw_node *node;

    if (gw_rdma_info(0, &(struct gw_rdma_info){.size = sizeof(struct gw_rdma_info)}) == 0)
        skip();
    for (size_t i = 0; i < GW_COUNT(given); i++) {
        setenv(given[i][0], given[i][1], 1);
        int status = gw_open(&options, &node);
        unsetenv(given[i][0]);
        assert_int_equal(status, 0);
        gw_close(node);
    }
}

TEST(a_variable_that_is_ignored_does_not_excuse_the_programs_own_device)
{
    struct gw_options options = {
        .size = sizeof options, .key = KEY, .flags = GW_NO_VARIABLES, .rdma_devices = "absent_0"};
    gw_node *node;

    setenv("GPUWIRE_RDMA_DEVICES", "mlx5_0", 1);
    int status = gw_open(&options, &node);
    unsetenv("GPUWIRE_RDMA_DEVICES");
    assert_int_equal(status, -ENODEV);
}

TEST(a_misspelt_name_is_refused_and_an_unrelated_one_is_not)
{
    static const struct {
        const char *name;
        const char *meant;
    } cases[] = {{"GPUWIRE_TRANSPROT", "mean GPUWIRE_TRANSPORT?"},
                 {"GPUWIRE_ENCRYPTION", "mean GPUWIRE_ENCRYPT?"},
                 {"GPUWIRE_TIMEOUT_MS", "mean GPUWIRE_TIMEOUT?"},
                 {"GPUWIRE_RDMA_DEVICE", "mean GPUWIRE_RDMA_DEVICES?"},
                 {"GPUWIRE_PORT", NULL},
                 {"GPUWIRE_LOCAL_PORT", NULL},
                 {"GPUWIRE_SERVICE_HOST", NULL},
                 {"GPUWIRE_LOG", NULL},
                 {"GPUWIRE_KEY", NULL},
                 {"GPUWIRE_JOB", NULL},
                 {"GPUWIRE_ROOT", NULL}};

    for (size_t i = 0; i < GW_COUNT(cases); i++) {
        struct gw_options options = {.size = sizeof options};
        setenv(cases[i].name, "1", 1);
        int status = gw_variables_apply(&options, gw_transport_name, &settings);
        unsetenv(cases[i].name);
        assert_int_equal(status, cases[i].meant ? -EINVAL : 0);
        if (status)
            assert_error_has(cases[i].meant);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_option_and_flag_has_a_documented_variable),
        cmocka_unit_test(a_variable_wins_over_the_program),
        cmocka_unit_test(a_variable_that_is_ignored_does_not_excuse_the_programs_own_device),
        cmocka_unit_test(no_variable_lifts_a_restriction),
        cmocka_unit_test(values_are_read_as_people_type_them),
        cmocka_unit_test(a_bad_value_fails_the_opening_and_is_named),
        cmocka_unit_test(a_misspelt_name_is_refused_and_an_unrelated_one_is_not),
        cmocka_unit_test(a_node_opens_with_its_variables),
        cmocka_unit_test(a_host_without_rdma_opens_with_the_variables_of_those_that_have_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
