/* SPDX-License-Identifier: Apache-2.0 */
#include "base/quantity.h"

#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define DIGITS "0123456789"

/* A decimal number and the word after it, still as text. */
struct term {
    const char *whole;
    size_t whole_digits;
    const char *fraction;
    size_t fraction_digits;
    char unit[8]; /* in lower case */
};

static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static const char *skip_blanks(const char *text)
{
    return text + strspn(text, " \t");
}

/* Gives the text after the term, or NULL if there is no term. */
static const char *read_term(const char *text, struct term *term)
{
    text = skip_blanks(text);
    *term = (struct term){.whole = text, .whole_digits = strspn(text, DIGITS)};
    text += term->whole_digits;
    term->fraction = text;
    if (*text == '.') {
        term->fraction = ++text;
        term->fraction_digits = strspn(text, DIGITS);
        if (term->fraction_digits == 0)
            return NULL;
        text += term->fraction_digits;
    } else if (term->whole_digits == 0) {
        return NULL;
    }

    text = skip_blanks(text);
    for (size_t length = 0; is_letter(*text); length++) {
        if (length == sizeof term->unit - 1)
            return NULL;
        term->unit[length] = (char)(*text++ | 0x20);
    }
    return skip_blanks(text);
}

/* Integers throughout: a double would lose bytes above 2^53. `unit` is at most 2^60. */
static int scale(const struct term *term, uint64_t unit, uint64_t *value)
{
    uint64_t whole = 0;
    for (size_t i = 0; i < term->whole_digits; i++) {
        uint64_t digit = (uint64_t)(term->whole[i] - '0');
        if (whole > (UINT64_MAX - digit) / 10)
            return -ERANGE;
        whole = whole * 10 + digit;
    }
    uint64_t part = 0;
    for (size_t i = term->fraction_digits; i > 0; i--)
        part = ((uint64_t)(term->fraction[i - 1] - '0') * unit + part) / 10;
    if (whole > (UINT64_MAX - part) / unit)
        return -ERANGE;
    *value = whole * unit + part;
    return 0;
}

/* 0 for a word that is no unit. */
static uint64_t size_unit(const char *word)
{
    static const char prefixes[] = "kmgtpe";

    if (!*word || !strcmp(word, "b") || !strcmp(word, "byte") || !strcmp(word, "bytes"))
        return 1;
    const char *prefix = strchr(prefixes, *word++);
    if (!prefix ||
        (*word && strcmp(word, "b") != 0 && strcmp(word, "i") != 0 && strcmp(word, "ib") != 0))
        return 0;
    return UINT64_C(1) << (10 * (prefix - prefixes + 1));
}

int gw_parse_size(const char *text, uint64_t *bytes)
{
    struct term term;
    const char *rest = text ? read_term(text, &term) : NULL;
    if (!rest || *rest)
        return -EINVAL;
    uint64_t unit = size_unit(term.unit);
    if (unit == 0)
        return -EINVAL;
    /* "1.5" is a forgotten unit, not one byte. */
    if (unit == 1 && strspn(term.fraction, "0") < term.fraction_digits)
        return -EINVAL;
    return scale(&term, unit, bytes);
}

/* 0 for a word that is no unit. */
static uint64_t time_unit(const char *word)
{
    static const struct {
        const char *names[5];
        uint64_t milliseconds;
    } units[] = {
        {{"ms", "msec"}, 1},
        {{"s", "sec", "secs", "second", "seconds"}, 1000},
        {{"m", "min", "mins", "minute", "minutes"}, 60000},
        {{"h", "hr", "hrs", "hour", "hours"}, 3600000},
        {{"d", "day", "days"}, 86400000},
    };

    for (size_t i = 0; i < sizeof units / sizeof *units; i++)
        for (size_t k = 0; k < 5 && units[i].names[k]; k++)
            if (strcmp(word, units[i].names[k]) == 0)
                return units[i].milliseconds;
    return 0;
}

/*
 * Slurm's forms: H:M:S, D-H, D-H:M and D-H:M:S. Its M:S is left out, since most people mean hours
 * and minutes by "1:30".
 */
static int parse_clock(const char *text, uint64_t *milliseconds)
{
    static const uint64_t units[] = {86400000, 3600000, 60000, 1000};
    size_t first = strchr(text, '-') ? 0 : 1;
    size_t field = first;
    uint64_t total = 0;

    for (text = skip_blanks(text);; field++, text++) {
        struct term term = {.whole = text, .whole_digits = strspn(text, DIGITS)};
        uint64_t value;
        if (term.whole_digits == 0)
            return -EINVAL;
        if (scale(&term, units[field], &value) < 0 || value > UINT64_MAX - total)
            return -ERANGE;
        if (field > 1 && value >= units[field - 1])
            return -EINVAL;
        total += value;
        text += term.whole_digits;
        if (field == 3 || *text != (field == 0 ? '-' : ':'))
            break;
    }
    if (*skip_blanks(text) || (first == 1 && field != 3))
        return -EINVAL;
    *milliseconds = total;
    return 0;
}

int gw_parse_time(const char *text, uint64_t *milliseconds)
{
    uint64_t total = 0;
    uint64_t previous = UINT64_MAX;

    if (!text)
        return -EINVAL;
    if (strpbrk(text, ":-"))
        return parse_clock(text, milliseconds);
    do {
        struct term term;
        text = read_term(text, &term);
        if (!text)
            return -EINVAL;
        bool bare = !term.unit[0] && previous == UINT64_MAX && !*text;
        uint64_t unit = time_unit(bare ? "s" : term.unit);
        if (unit == 0 || unit >= previous)
            return -EINVAL;
        uint64_t value;
        if (scale(&term, unit, &value) < 0 || value > UINT64_MAX - total)
            return -ERANGE;
        total += value;
        previous = unit;
    } while (*text);
    *milliseconds = total;
    return 0;
}

struct gw_size_text gw_format_size(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    struct gw_size_text size;

    int power = 0;
    while (power < 6 && bytes >> (10 * (power + 1)))
        power++;
    uint64_t unit = UINT64_C(1) << (10 * power);
    uint64_t rest = bytes % unit * 10;
    char decimals[] = {'.', (char)('0' + rest / unit), (char)('0' + rest % unit * 10 / unit), 0};
    if (decimals[2] == '0')
        decimals[decimals[1] == '0' ? 0 : 2] = 0;
    snprintf(size.text, sizeof size.text, "%" PRIu64 "%s %s", bytes / unit, decimals, units[power]);
    return size;
}
