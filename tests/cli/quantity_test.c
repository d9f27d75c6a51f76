/* SPDX-License-Identifier: Apache-2.0 */
#include "base/quantity.h"
#include "unit.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#define UNTOUCHED UINT64_C(0x5a5a5a5a5a5a5a5a)
#define ROUNDS 100000
#define GIB (UINT64_C(1) << 30)

typedef int parser(const char *text, uint64_t *value);

static void expect(parser *parse, const char *text, int result, uint64_t value)
{
    uint64_t got = UNTOUCHED;
    int status = parse(text, &got);
    if (status != result || got != (result == 0 ? value : UNTOUCHED))
        fail_msg("'%s' gave %d and %" PRIu64, text ? text : "(null)", status, got);
}

static void sizes_read_as_typed(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        uint64_t bytes;
    } cases[] = {
        {"0", 0},
        {"4096", 4096},
        {"010", 10},
        {"7B", 7},
        {"8 bytes", 8},
        {"64k", 65536},
        {"64K", 65536},
        {"64Ki", 65536},
        {"1mb", 1 << 20},
        {"1.5G", GIB * 3 / 2},
        {"16GiB", 16 * GIB},
        {"16 GB", 16 * GIB},
        {" 2t ", GIB << 11},
        {".5k", 512},
        {"0.1k", 102},
        {"2.0", 2},
        {"18446744073709551615", UINT64_MAX},
        {"15.99999999999999999999999E", UINT64_MAX},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        expect(gw_parse_size, cases[i].text, 0, cases[i].bytes);
}

static void bad_sizes_are_refused(void **state)
{
    (void)state;
    static const char *const invalid[] = {
        NULL,  "",     " ",   "k",   "-1",   "+1",  "1.",  ".",   "1.5", "1..2k",      "1,5G",
        "1e3", "0x10", "1 2", "1kk", "1kbb", "1ib", "1k2", "nan", "1q",  "1gigabytes", "1\xc2\xb5",
    };
    for (size_t i = 0; i < COUNT(invalid); i++)
        expect(gw_parse_size, invalid[i], -EINVAL, 0);
    expect(gw_parse_size, "18446744073709551616", -ERANGE, 0);
    expect(gw_parse_size, "16E", -ERANGE, 0);
    expect(gw_parse_size, "17179869184G", -ERANGE, 0);
}

static void times_read_as_typed(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        uint64_t ms;
    } cases[] = {
        {"0", 0},
        {"30", 30000},
        {"0.25", 250},
        {"250ms", 250},
        {"90s", 90000},
        {"5m", 300000},
        {"5 min", 300000},
        {"1.5h", 5400000},
        {"2 Days", 172800000},
        {"1h30m", 5400000},
        {"1m 1.5s", 61500},
        {"0.9ms", 0},
        {"01:30:00", 5400000},
        {"100:0:1", 360001000},
        {"1-00:00:00", 86400000},
        {"2-12", 216000000},
        {" 0-1:30 ", 5400000},
    };
    for (size_t i = 0; i < COUNT(cases); i++)
        expect(gw_parse_time, cases[i].text, 0, cases[i].ms);
}

static void bad_times_are_refused(void **state)
{
    (void)state;
    static const char *const invalid[] = {
        NULL,   "",     "s",     "-1s",   "1x",        "1h30",     "1 2",     "30m1h",
        "1s1s", "1:30", "1.s",   "inf",   "1:60:00",   "1:00:60",  "1:2:3:4", "1::1",
        ":1:1", "1-",   "1-2-3", "1:2-3", "1-2:3:4:5", "1:30:00h",
    };
    for (size_t i = 0; i < COUNT(invalid); i++)
        expect(gw_parse_time, invalid[i], -EINVAL, 0);
    expect(gw_parse_time, "18446744073709552s", -ERANGE, 0);
    expect(gw_parse_time, "99999999999999-00", -ERANGE, 0);
    expect(gw_parse_time, "1s18446744073709551615ms", -ERANGE, 0);
}

static void decimals_agree_with_wide_arithmetic(void **state)
{
    (void)state;
    static const struct {
        parser *parse;
        const char *name;
        uint64_t value;
    } units[] = {
        {gw_parse_size, "k", 1 << 10},   {gw_parse_size, " MB", 1 << 20},
        {gw_parse_size, "GiB", GIB},     {gw_parse_size, "T", GIB << 10},
        {gw_parse_size, "p", GIB << 20}, {gw_parse_size, "E", GIB << 30},
        {gw_parse_time, "ms", 1},        {gw_parse_time, "s", 1000},
        {gw_parse_time, "min", 60000},   {gw_parse_time, "h", 3600000},
        {gw_parse_time, "d", 86400000},
    };
    uint64_t random = 1;

    for (int round = 0; round < ROUNDS; round++) {
        size_t u = draw(&random) % COUNT(units);
        uint64_t shift = draw(&random) % 64;
        uint64_t whole = draw(&random) >> shift;
        uint64_t billionths = draw(&random) % 1000000000;
        char text[64];
        snprintf(text, sizeof text, "%" PRIu64 ".%09" PRIu64 "%s", whole, billionths,
                 units[u].name);
        __uint128_t exact = (__uint128_t)whole * units[u].value +
                            (__uint128_t)billionths * units[u].value / 1000000000;
        expect(units[u].parse, text, exact > UINT64_MAX ? -ERANGE : 0, (uint64_t)exact);
    }
}

static void clock_times_agree_with_units(void **state)
{
    (void)state;
    uint64_t random = 4;

    for (int round = 0; round < ROUNDS / 10; round++) {
        unsigned s = (unsigned)(draw(&random) % 40000000);
        char text[64];
        snprintf(text, sizeof text, "%02u:%02u:%02u", s / 3600, s / 60 % 60, s % 60);
        expect(gw_parse_time, text, 0, s * UINT64_C(1000));
        snprintf(text, sizeof text, "%u-%u:%u:%u", s / 86400, s / 3600 % 24, s / 60 % 60, s % 60);
        expect(gw_parse_time, text, 0, s * UINT64_C(1000));
    }
}

static void formatted_sizes_read_back_within_a_percent(void **state)
{
    (void)state;
    uint64_t random = 2;

    assert_string_equal(gw_format_size(0).text, "0 B");
    assert_string_equal(gw_format_size(1023).text, "1023 B");
    assert_string_equal(gw_format_size(65536).text, "64 KiB");
    assert_string_equal(gw_format_size(GIB * 3 / 2).text, "1.5 GiB");
    assert_string_equal(gw_format_size(1024 + 64).text, "1.06 KiB");
    assert_string_equal(gw_format_size(UINT64_MAX).text, "15.99 EiB");
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t shift = draw(&random) % 64;
        uint64_t bytes = draw(&random) >> shift;
        uint64_t back = 0;
        assert_int_equal(gw_parse_size(gw_format_size(bytes).text, &back), 0);
        assert_true(back <= bytes && bytes - back <= bytes / 100 + 1);
    }
}

static void any_text_is_read_or_refused_cleanly(void **state)
{
    (void)state;
    static const char alphabet[] = "0123456789990..  kKmMgsbiBhde-:\xff";
    uint64_t random = 3;
    int accepted = 0;

    for (int round = 0; round < ROUNDS; round++) {
        char text[24] = "";
        for (size_t i = 0, length = draw(&random) % sizeof text; i < length; i++)
            text[i] = alphabet[draw(&random) % (sizeof alphabet - 1)];
        uint64_t value = UNTOUCHED;
        int result = (round % 2 ? gw_parse_size : gw_parse_time)(text, &value);
        assert_true(result == 0 || result == -EINVAL || result == -ERANGE);
        assert_int_equal(result == 0, value != UNTOUCHED);
        accepted += result == 0;
    }
    assert_in_range(accepted, ROUNDS / 100, ROUNDS / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_read_as_typed),
        cmocka_unit_test(bad_sizes_are_refused),
        cmocka_unit_test(times_read_as_typed),
        cmocka_unit_test(bad_times_are_refused),
        cmocka_unit_test(decimals_agree_with_wide_arithmetic),
        cmocka_unit_test(clock_times_agree_with_units),
        cmocka_unit_test(formatted_sizes_read_back_within_a_percent),
        cmocka_unit_test(any_text_is_read_or_refused_cleanly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
