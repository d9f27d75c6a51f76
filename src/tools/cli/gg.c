/* SPDX-License-Identifier: Apache-2.0 */
/* gg: GrabGPU's command line, old and new. */
#include "base/quantity.h"
#include "base/text.h"
#include "tools/cli/run.h"
#include "tools/cli/run/script.h"
#include "tools/common/report.h"

#include <stdio.h>
#include <string.h>

#define USAGE "gg GB HOURS IDS [UTILISATION] [SCRIPT [ARG]...]"

static const char help[] =
    "Usage: " USAGE "\n\n"
    "Waits until the GPUs IDS (such as 0,1; -1 is all) are unclaimed and have GB gibibytes free.\n"
    "With no script it holds that memory for HOURS, busy for UTILISATION (0 to 1) of the time.\n"
    "With one it runs that on them until it ends; HOURS and UTILISATION do not apply.\n"
    "A script runs as its #! line says, or else with sh. SCRIPT may also be a command.\n\n"
    "'gpuwire run', 'hold', 'release' and 'status' share its queue, and do more.\n";

static bool is_number_with(const char *text, const char *ending)
{
    return strpbrk(text, "0123456789") && strcmp(text + strspn(text, "0123456789."), ending) == 0;
}

static bool is_number(const char *text)
{
    return is_number_with(text, "");
}

static bool is_zero(const char *text)
{
    return is_number(text) && !strpbrk(text, "123456789");
}

/* Reads it as the option would, where a bare number is in `unit`. */
static int read_amount(const struct option *like, const char *name, const char *text,
                       const char *unit)
{
    struct option option = *like;
    char amount[128];

    option.name = name;
    if (snprintf(amount, sizeof amount, "%s%s", text, is_number(text) ? unit : "") >=
        (int)sizeof amount)
        return MISUSE("%s is too long to be a number", name);
    return option.parse(&option, amount);
}

/* A word that may be a value, or else a script, whose name must stay as it is. */
struct value {
    char text[64];
};

static struct value as_value(const char *word)
{
    struct value value = {""};

    if (word && strlen(word) < sizeof value.text)
        gw_fold_width(strcpy(value.text, word)); /* NOLINT(clang-analyzer-security.*): it fits */
    return value;
}

/* The shell splits "0, 1" and "0 ,1" into two words. */
static bool continues_list(const char *list, const char *word)
{
    bool has_comma = *word == ',' || (*list && list[strlen(list) - 1] == ',');
    return has_comma && *word && !word[strspn(word, "0123456789,-")];
}

/* Gives the words after IDS, or NULL if that is too long. */
static char **read_ids(char **words)
{
    static char list[GW_MAX_DEVICES * GW_CARD_ID_SIZE];
    size_t used = 0;

    do {
        gw_fold_width(*words);
        used += (size_t)snprintf(list + used, sizeof list - used, "%s", *words++);
        if (used >= sizeof list)
            return NULL;
    } while (continues_list(list, as_value(*words).text));
    asked.gpus = strcmp(list, "-1") == 0 ? "all" : list;
    return words;
}

static bool is_load(const char *text)
{
    return is_number(text) || is_number_with(text, "%");
}

/* "0 1 2" is more likely three GPUs than a GPU, a utilisation and a script. */
static int read_load(char **words, double *load)
{
    struct option utilisation = {.name = "UTILISATION", .to = load};
    struct value value = as_value(words[0]);

    if (is_load(as_value(words[1]).text))
        return MISUSE("there are too many numbers; write IDS with commas, as in 0,1,2");
    if (value_fraction(&utilisation, value.text)) {
        struct escaped cause = report_take_cause();
        return MISUSE("%s; if that is a GPU, write IDS with commas", cause.text);
    }
    if (strcmp(value.text, "1") == 0 && strcmp(asked.gpus, "0") == 0)
        report_message("'0 1' is GPU 0 at a utilisation of 1; two GPUs are 0,1");
    return STATUS_OK;
}

int gg_main(char **words)
{
    double load = 0;

    report_configure(false, false);
    asked_by_gg = true;
    if (words[0] && (strcmp(words[0], "--help") == 0 || strcmp(words[0], "-h") == 0)) {
        report_text("%s", help);
        return STATUS_OK;
    }
    if (words[0] && strcmp(words[0], "--version") == 0) {
        report_text("gpuwire %s\n", gw_version());
        return STATUS_OK;
    }
    if (!words[0] || !words[1] || !words[2])
        return MISUSE("usage: " USAGE);

    gw_fold_width(words[0]);
    gw_fold_width(words[1]);
    char **script = read_ids(words + 2);
    if (!script)
        return MISUSE("IDS is too long to be a list of GPUs");
    bool has_load = is_load(as_value(*script).text);
    /* No memory is a need that any card meets, not a wish for an idle one. */
    if (read_amount(&option_memory, "GB", is_zero(words[0]) ? "1B" : words[0], "G") ||
        (has_load && read_load(script++, &load)))
        return STATUS_USAGE;
    if (!*script)
        return read_amount(&option_time, "HOURS", words[1], "h") ? STATUS_USAGE : run_hold(load);
    if (!is_number(words[1]) && gw_parse_time(words[1], &(uint64_t){0}))
        return MISUSE("HOURS takes a number, not '%s'", words[1]);
    if (**script == '-')
        return MISUSE("'%s' is neither a utilisation nor a script; usage: " USAGE, *script);
    return run_script(script);
}
