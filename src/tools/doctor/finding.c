/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/doctor/finding.h"

#include "base/clock.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,:/@%"

/* Formats the arguments that follow `format`, and leaves their whole length in `length`. */
#define FORMAT_INTO(to, size, format)                    \
    va_list arguments;                                   \
    va_start(arguments, format);                         \
    int length = vsnprintf(to, size, format, arguments); \
    va_end(arguments);                                   \
    (void)length

static struct findings *findings;
static struct finding *latest;

void findings_begin(struct findings *list)
{
    findings = list;
    findings->count = 0;
    findings->finished = false;
}

void doctor_trying(const char *format, ...)
{
    FORMAT_INTO(findings->action, sizeof findings->action, format);
    findings->action_began = gw_now();
}

/* In a full list the mildest finding gives way, so that no fault is lost to a crowd of notes. */
static struct finding *next_place(enum level level)
{
    static struct finding dropped;
    struct finding *mildest = findings->all;

    if (findings->count < FINDINGS_A_STEP)
        return &findings->all[findings->count++];
    for (int i = 1; i < FINDINGS_A_STEP; i++)
        if (findings->all[i].level <= mildest->level)
            mildest = &findings->all[i];
    return mildest->level < level ? mildest : &dropped;
}

void doctor_saw(enum level level, const char *check, const char *format, ...)
{
    latest = next_place(level);
    *latest = (struct finding){.level = level};
    snprintf(latest->check, sizeof latest->check, "%s", check);
    FORMAT_INTO(latest->saw, sizeof latest->saw, format);
}

void doctor_cost(const char *format, ...)
{
    FORMAT_INTO(latest->cost, sizeof latest->cost, format);
}

void doctor_fix(const char *format, ...)
{
    FORMAT_INTO(latest->fix, sizeof latest->fix, format);
    /* Half a command may do harm. */
    if ((size_t)length >= sizeof latest->fix)
        snprintf(latest->fix, sizeof latest->fix, "# the names are too long for a command");
}

void doctor_escalate(void)
{
    for (int i = 0; i < findings->count; i++)
        if (findings->all[i].level == LEVEL_WARNING)
            findings->all[i].level = LEVEL_FAULT;
}

static bool is_printable(char byte)
{
    return byte >= ' ' && byte <= '~';
}

struct shell_word doctor_quote(const char *text)
{
    struct shell_word word;

    if (text[0] && !text[strspn(text, PLAIN)]) {
        snprintf(word.text, sizeof word.text, "%s", text);
        return word;
    }
    gw_escape_utf8(word.text, sizeof word.text, text, strlen(text));
    bool printable = strcmp(word.text, text) == 0;
    /* Only $'...' can spell a control character without being one. */
    char *end = stpcpy(word.text, printable ? "'" : "$'");
    for (; *text && end < word.text + FINDING_TEXT_SIZE; text++) {
        if (printable && *text == '\'')
            end = stpcpy(end, "'\\''");
        else if (printable || (is_printable(*text) && !strchr("'\\!", *text)))
            *end++ = *text;
        else
            end += snprintf(end, sizeof "\\000", "\\%03o", (unsigned char)*text);
    }
    stpcpy(end, "'");
    return word;
}

void doctor_append(char *list, const char *separator, const char *format, ...)
{
    size_t used = strlen(list);

    snprintf(list + used, FINDING_TEXT_SIZE - used, "%s", used ? separator : "");
    used = strlen(list);
    FORMAT_INTO(list + used, FINDING_TEXT_SIZE - used, format);
}
