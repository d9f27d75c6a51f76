/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/common/value.h"

#include "base/quantity.h"
#include "memory/memory.h"
#include "tools/common/report.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* ---- Names that the library knows ---- */

/* Gives the n-th name, or NULL past the last. */
typedef const char *namer(int n);

static const char *transport_at(int n)
{
    return gw_transport_name((enum gw_transport)n);
}

static const char *memory_at(int n)
{
    return gw_memory_name((enum gw_memory)(GW_MEMORY_HOST + n));
}

struct name_list {
    char text[128];
};

static struct name_list list_names(namer *name_at)
{
    struct name_list list = {""};
    for (int n = 0; name_at(n); n++) {
        size_t used = strlen(list.text);
        const char *joint = n == 0 ? "" : name_at(n + 1) ? ", " : " or ";
        snprintf(list.text + used, sizeof list.text - used, "%s%s", joint, name_at(n));
    }
    return list;
}

/* ---- Values ---- */

static bool read_number(const char *text, int least, int most, int *number)
{
    if (!*text || text[strspn(text, "0123456789")])
        return false;
    long long value = strtoll(text, NULL, 10); /* saturates */
    if (value < least || value > most)
        return false;
    *number = (int)value;
    return true;
}

int value_switch(const struct option *option, const char *text)
{
    (void)text;
    *(bool *)option->to = true;
    return STATUS_OK;
}

int value_text(const struct option *option, const char *text)
{
    if (!*text)
        return MISUSE("%s must not be empty", option->name);
    *(const char **)option->to = text;
    return STATUS_OK;
}

int value_name(const struct option *option, const char *text)
{
    return value_text(option, text);
}

int value_number(const struct option *option, const char *text)
{
    if (!read_number(text, option->least, option->most, option->to))
        return MISUSE("%s takes a whole number from %d to %d, not '%s'", option->name,
                      option->least, option->most, text);
    return STATUS_OK;
}

int value_size(const struct option *option, const char *text)
{
    uint64_t *size = option->to;
    int result = gw_parse_size(text, size);
    if (result == -EINVAL)
        return MISUSE("%s takes a size such as 4096, 64k or 1.5G, not '%s'", option->name, text);
    /* JSON integers are signed. */
    if (result < 0 || *size == 0 || *size > INT64_MAX)
        return MISUSE("%s must be at least 1 byte and under 8 EiB, not '%s'", option->name, text);
    return STATUS_OK;
}

int value_read_time(const struct option *option, const char *text, int least_ms, int most_days,
                    uint64_t *ms)
{
    unsigned first;
    unsigned second;
    char more;

    int result = gw_parse_time(text, ms);
    if (result == -EINVAL && sscanf(text, "%5u:%2u%c", &first, &second, &more) == 2)
        return MISUSE("%s: '%s' could be hours or minutes; write %uh%um or %um%us", option->name,
                      text, first, second, first, second);
    if (result == -EINVAL)
        return MISUSE("%s takes a time such as 500ms, 90s, 1.5h or 01:30:00, not '%s'",
                      option->name, text);
    if (result < 0 || *ms < (uint64_t)least_ms || *ms > (uint64_t)most_days * DAY_MS)
        return MISUSE("%s must be from %d ms to %d days, not '%s'", option->name, least_ms,
                      most_days, text);
    return STATUS_OK;
}

int value_time(const struct option *option, const char *text)
{
    uint64_t ms;
    if (value_read_time(option, text, 1, INT_MAX / DAY_MS, &ms))
        return STATUS_USAGE;
    *(int *)option->to = (int)ms;
    return STATUS_OK;
}

/* Only the form: whether the device exists is no question of usage. */
int value_device(const struct option *option, const char *text)
{
    size_t length = strcspn(text, ":");
    enum gw_memory kind;
    int index;

    if (!gw_memory_named(text, length, &kind))
        return MISUSE("%s: this build has no device kind '%.*s'; choose %s", option->name,
                      (int)length, text, list_names(memory_at).text);
    if (text[length] && !read_number(text + length + 1, 0, INT_MAX, &index))
        return MISUSE("%s takes KIND or KIND:NUMBER, not '%s'", option->name, text);
    *(const char **)option->to = text;
    return STATUS_OK;
}

int value_transport(const struct option *option, const char *text)
{
    int n = 0;

    while (transport_at(n) && strcasecmp(transport_at(n), text) != 0)
        n++;
    if (!transport_at(n))
        return MISUSE("%s: this build has no transport '%s'; choose %s", option->name, text,
                      list_names(transport_at).text);
    *(enum gw_transport *)option->to = (enum gw_transport)n;
    return STATUS_OK;
}

void value_print_help(const char *value)
{
    if (strcmp(value, "DEVICE") == 0)
        printf("DEVICE is %s, with an optional :N; cpu and gpu work too.\n",
               list_names(memory_at).text);
    else if (strcmp(value, "TRANSPORT") == 0)
        printf("TRANSPORT is %s; a named one never falls back to another.\n",
               list_names(transport_at).text);
    else if (strcmp(value, "SIZE") == 0)
        puts("SIZE is like 4096, 64k, 1.5G or 16GiB; every unit is binary.");
    else if (strcmp(value, "TIME") == 0)
        puts("TIME is like 500ms, 90s, 1.5h, 01:30:00 or 2-12:00:00.");
}
