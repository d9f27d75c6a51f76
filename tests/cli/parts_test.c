/* SPDX-License-Identifier: Apache-2.0 */
/* The parts of the command on which its "verified" and its figures rest. */
#include "tools/common/timing.h"
#include "unit.h"

#include <stdlib.h>
#include <string.h>

static struct buffer host_buffer(uint64_t bytes)
{
    struct buffer buffer = {.device = {GW_MEMORY_HOST, 0}, .bytes = bytes};
    assert_int_equal(gw_alloc(buffer.device, bytes, &buffer.memory), 0);
    return buffer;
}

static void copy_segments(const struct scatter *scatter, bool get, char *to, const char *from)
{
    for (size_t i = 0; i < scatter->count; i++) {
        const struct gw_segment *segment = &scatter->segments[i];
        memcpy(to + (get ? segment->local_offset : segment->remote_offset),
               from + (get ? segment->remote_offset : segment->local_offset), segment->length);
    }
}

static void check_one_scatter(uint64_t bytes, size_t count, bool get, uint64_t seed)
{
    struct scatter scatter;
    struct buffer from = host_buffer(bytes);
    struct buffer to = host_buffer(bytes);
    struct buffer poison = host_buffer(bytes);
    struct image source = {.seed = seed};
    struct image destination = {.seed = seed, .scatter = &scatter, .get = get};
    unsigned char *arrived = to.memory;

    assert_int_equal(scatter_make(&scatter, bytes, count, seed), 0);
    assert_int_equal(image_write(&source, &from), 0);
    assert_int_equal(image_poison(&destination, &to), 0);
    memcpy(poison.memory, arrived, bytes);
    copy_segments(&scatter, get, to.memory, from.memory);
    assert_int_equal(image_check(&destination, &to), 0);

    uint64_t unchanged = 0;
    for (uint64_t i = 0; i < bytes; i++)
        unchanged += arrived[i] == ((unsigned char *)poison.memory)[i];
    assert_int_equal(unchanged, 0);
    arrived[seed % bytes] ^= 1;
    assert_int_equal(image_check(&destination, &to), STATUS_FAILED);
    if (count > 1 && bytes >= 16) {
        memcpy(arrived, from.memory, bytes); /* a transfer that ignored its offsets */
        assert_int_equal(image_check(&destination, &to), STATUS_FAILED);
    }

    scatter_free(&scatter);
    gw_free(from.device, from.memory);
    gw_free(to.device, to.memory);
    gw_free(poison.device, poison.memory);
}

static void the_check_passes_exactly_what_memcpy_gives(void **state)
{
    (void)state;
    uint64_t random = 1;

    for (int round = 0; round < 200; round++) {
        uint64_t most = round % 20 == 0 ? 3 << 20 : round % 2 ? 5000 : 40;
        uint64_t bytes = 1 + draw(&random) % most;
        size_t count = 1 + draw(&random) % (round % 3 && bytes > 3 ? 3 : bytes);
        bool get = draw(&random) & 1;
        check_one_scatter(bytes, count, get, draw(&random));
    }
}

static void segments_are_scattered_on_both_sides(void **state)
{
    (void)state;
    enum { SEGMENTS = 4096, LENGTH = 16 };
    struct scatter scatter;
    int runs_on = 0;

    assert_int_equal(scatter_make(&scatter, (uint64_t)SEGMENTS * LENGTH, SEGMENTS, 7), 0);
    for (int i = 0; i + 1 < SEGMENTS; i++) {
        const struct gw_segment *a = &scatter.segments[i];
        assert_int_equal(a->length, LENGTH);
        assert_int_not_equal(a->local_offset, a->remote_offset);
        runs_on += a[1].local_offset == a->local_offset + LENGTH;
        runs_on += a[1].remote_offset == a->remote_offset + LENGTH;
        /* Nor would sorting the list let a library merge segments. */
        runs_on += scatter.segments[scatter.local_order[i + 1]].remote_offset ==
                   scatter.segments[scatter.local_order[i]].remote_offset + LENGTH;
    }
    assert_in_range(runs_on, 0, SEGMENTS / 100);
    scatter_free(&scatter);
}

static void percentiles_are_nearest_rank(void **state)
{
    (void)state;
    int64_t samples[200];

    for (int i = 0; i < 200; i++)
        samples[i] = (200 - i) * (INT64_C(1) << 32);
    assert_int_equal(percentile(samples, 200, 50) >> 32, 100);
    assert_int_equal(percentile(samples, 200, 99) >> 32, 198);
    assert_int_equal(percentile(samples, 3, 50) >> 32, 2);
    assert_int_equal(percentile(samples, 3, 99) >> 32, 3);
    assert_int_equal(percentile(samples, 1, 50) >> 32, 1);
}

static void escaping_keeps_text_and_disarms_the_rest(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"plain \xc3\xa9 \xe4\xb8\x96 \xf0\x9f\x9a\x80", NULL},
        {"\033[2J\r\n\x7f", "\\x1b[2J\\x0d\\x0a\\x7f"},
        {"\xc2\x9b \x9b", "\\xc2\\x9b \\x9b"}, /* CSI, in UTF-8 and bare */
        {"\xe2\x80\xa8", "\\xe2\\x80\\xa8"},   /* line separator */
        {"\xc0\xaf", "\\xc0\\xaf"},            /* overlong */
        {"\xed\xa0\x80", "\\xed\\xa0\\x80"},   /* surrogate */
        {"\xe4\xb8", "\\xe4\\xb8"},            /* cut short */
    };
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct escaped escaped = escape_string(cases[i][0]);
        assert_string_equal(escaped.text, cases[i][1] ? cases[i][1] : cases[i][0]);
    }
}

static void escaped_noise_is_always_fit_for_json(void **state)
{
    (void)state;
    uint64_t random = 2;
    char noise[3000];

    for (int round = 0; round < 500; round++) {
        size_t length = draw(&random) % sizeof noise;
        for (size_t i = 0; i < length; i++)
            noise[i] = (char)draw(&random);
        struct escaped escaped = escape(noise, length);
        json_t *string = json_string(escaped.text);
        assert_non_null(string);
        assert_null(strpbrk(escaped.text, "\033\r\n\a\b\x7f"));
        json_decref(string);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_check_passes_exactly_what_memcpy_gives),
        cmocka_unit_test(segments_are_scattered_on_both_sides),
        cmocka_unit_test(percentiles_are_nearest_rank),
        cmocka_unit_test(escaping_keeps_text_and_disarms_the_rest),
        cmocka_unit_test(escaped_noise_is_always_fit_for_json),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
