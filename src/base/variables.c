/* SPDX-License-Identifier: Apache-2.0 */
#include "base/variables.h"

#include "base/numbers.h"
#include "base/quantity.h"
#include "base/text.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define BLANKS " \t\r\n"
#define FIELD(field) #field, offsetof(struct gw_options, field), 0
#define FLAG(flag) #flag, offsetof(struct gw_options, flags), flag

/* A new row also goes in docs/options.md and packaging/man/gpuwire.1.in. */
const struct gw_variable gw_variables[] = {
    {"GPUWIRE_TRANSPORT", GW_VARIABLE_TRANSPORT, FIELD(transport)},
    {"GPUWIRE_INTERFACE", GW_VARIABLE_TEXT, FIELD(interface)},
    {"GPUWIRE_ADVERTISE", GW_VARIABLE_TEXT, FIELD(advertise)},
    {"GPUWIRE_SOCKET_DIR", GW_VARIABLE_PATH, FIELD(socket_dir)},
    {"GPUWIRE_LANES", GW_VARIABLE_NUMBER, FIELD(lanes)},
    {"GPUWIRE_TIMEOUT", GW_VARIABLE_TIME, FIELD(timeout_ms)},
    {"GPUWIRE_STAGING_BYTES", GW_VARIABLE_SIZE, FIELD(staging_bytes)},
    {"GPUWIRE_MAX_REQUESTS", GW_VARIABLE_NUMBER, FIELD(max_requests)},
    {"GPUWIRE_KERNEL", GW_VARIABLE_OFF_SETS, FLAG(GW_NO_KERNEL)},
    {"GPUWIRE_LOCAL", GW_VARIABLE_OFF_SETS, FLAG(GW_NO_LOCAL)},
    {"GPUWIRE_ENCRYPT", GW_VARIABLE_ON_SETS, FLAG(GW_ENCRYPT)},
    {"GPUWIRE_PLAINTEXT", GW_VARIABLE_SWITCH, FLAG(GW_PLAINTEXT)},
    {"GPUWIRE_RDMA_DEVICES", GW_VARIABLE_TEXT, FIELD(rdma_devices)},
    {"GPUWIRE_RDMA_GID", GW_VARIABLE_TEXT, FIELD(rdma_gid)},
    {"GPUWIRE_RDMA_SERVICE_LEVEL", GW_VARIABLE_NUMBER, FIELD(rdma_service_level)},
    {"GPUWIRE_RDMA_TRAFFIC_CLASS", GW_VARIABLE_NUMBER, FIELD(rdma_traffic_class)},
    {"GPUWIRE_RDMA_PKEY", GW_VARIABLE_NUMBER, FIELD(rdma_pkey)},
    {"GPUWIRE_RDMA_GPUDIRECT", GW_VARIABLE_TEXT, FIELD(rdma_gpudirect)},
    {"GPUWIRE_RDMA_QUEUE_PAIRS", GW_VARIABLE_NUMBER, FIELD(rdma_queue_pairs)},
    {0},
};

static int refuse(const struct gw_variable *variable, const char *text, const char *wanted)
{
    return gw_fail(-EINVAL, "%s is \"%s\"; write %s", variable->name, GW_SHOWN(text), wanted);
}

static int read_number(const struct gw_variable *variable, const char *text, int *number)
{
    char *end;
    long long value = strtoll(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);

    if (*end || value < 0 || value > INT_MAX)
        return refuse(variable, text, "a whole number from 0 to 2147483647");
    *number = (int)value;
    return 0;
}

static int read_time(const struct gw_variable *variable, const char *text, int *timeout_ms)
{
    uint64_t milliseconds;

    if (strcasecmp(text, "forever") == 0 || strcasecmp(text, "inf") == 0)
        *timeout_ms = GW_FOREVER;
    else if (gw_parse_time(text, &milliseconds) || milliseconds == 0 || milliseconds > INT_MAX)
        return refuse(variable, text, "a time from 1ms to 24d, such as 90s, or forever");
    else
        *timeout_ms = (int)milliseconds;
    return 0;
}

static int read_transport(const struct gw_variable *variable, const char *text,
                          gw_transport_namer *name_of, enum gw_transport *transport)
{
    char names[80] = "";

    for (enum gw_transport id = GW_TRANSPORT_AUTO; name_of(id); id++) {
        if (strcasecmp(text, name_of(id)) == 0) {
            *transport = id;
            return 0;
        }
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", id ? ", " : "one of ",
                 name_of(id));
    }
    return refuse(variable, text, names);
}

static int read_switch(const struct gw_variable *variable, const char *text, uint64_t *flags)
{
    static const char *const words[] = {"0",    "1",  "off", "on", "false",
                                        "true", "no", "yes", "n",  "y"};

    for (size_t i = 0; i < GW_COUNT(words); i++) {
        if (strcasecmp(text, words[i]) != 0)
            continue;
        bool on = i % 2;
        if (on != (variable->type == GW_VARIABLE_OFF_SETS))
            *flags |= variable->flag;
        else if (variable->type == GW_VARIABLE_SWITCH)
            *flags &= ~variable->flag;
        return 0;
    }
    return refuse(variable, text, "on, off, 1 or 0");
}

static int read_value(const struct gw_variable *variable, const char *text,
                      gw_transport_namer *name_of, void *option)
{
    switch (variable->type) {
    case GW_VARIABLE_TEXT:
    case GW_VARIABLE_PATH:
        *(const char **)option = text;
        return 0;
    case GW_VARIABLE_NUMBER:
        return read_number(variable, text, option);
    case GW_VARIABLE_SIZE:
        return gw_parse_size(text, option) ? refuse(variable, text, "a size such as 256M") : 0;
    case GW_VARIABLE_TIME:
        return read_time(variable, text, option);
    case GW_VARIABLE_TRANSPORT:
        return read_transport(variable, text, name_of, option);
    default:
        return read_switch(variable, text, option);
    }
}

/* Blanks around a value are dropped: a file of variables from Windows leaves a CR after each. */
static int apply(const struct gw_variable *variable, const char *value, struct gw_options *options,
                 gw_transport_namer *name_of, struct gw_settings *settings)
{
    char *text = settings->text + settings->used;
    size_t room = sizeof settings->text - settings->used;

    if ((size_t)snprintf(text, room, "%s", value) >= room)
        return gw_fail(-EINVAL, "%s is too long", variable->name);
    if (variable->type != GW_VARIABLE_PATH)
        gw_fold_width(text);
    size_t length = strlen(text);
    while (length > 0 && strchr(BLANKS, text[length - 1]))
        text[--length] = '\0';
    if (length == 0)
        return 0;
    settings->used += length + 1;
    settings->overridden |= GW_OPTION_BIT(variable->offset);
    text += strspn(text, BLANKS);

    size_t listed = strlen(settings->summary);
    snprintf(settings->summary + listed, sizeof settings->summary - listed, "%s%s=%s",
             listed ? " " : "", variable->name, GW_SHOWN(text));
    return read_value(variable, text, name_of, (char *)options + variable->offset);
}

/* Whether so many characters, each added, dropped or replaced, turn one text into the other. */
/* NOLINTNEXTLINE(misc-no-recursion): no deeper than `edits` */
static bool is_within(int edits, const char *a, const char *b)
{
    for (; *a && *a == *b; a++)
        b++;
    if (!*a && !*b)
        return true;
    return edits > 0 &&
           ((*a && is_within(edits - 1, a + 1, b)) || (*b && is_within(edits - 1, a, b + 1)) ||
            (*a && *b && is_within(edits - 1, a + 1, b + 1)));
}

/* NULL if the name is right, or is like none. A short ending is as in ENCRYPTION or TIMEOUT_MS. */
static const char *likely_meant(const char *name)
{
    const char *meant = NULL;

    for (const struct gw_variable *variable = gw_variables; variable->name; variable++) {
        const size_t length = strlen(variable->name);
        if (strcmp(name, variable->name) == 0)
            return NULL;
        if (is_within(2, name, variable->name) ||
            (strncmp(name, variable->name, length) == 0 && strlen(name) <= length + 3))
            meant = variable->name;
    }
    return meant;
}

/* Other unknown names pass: Kubernetes sets GPUWIRE_PORT and more for a Service of that name. */
static int refuse_misspelt_names(void)
{
    char name[64];

    for (char **at = environ; at && *at; at++) {
        const size_t length = strcspn(*at, "=");
        if (strncmp(*at, "GPUWIRE_", 8) != 0 || !(*at)[length] || !(*at)[length + 1])
            continue;
        snprintf(name, sizeof name, "%.*s", (int)length, *at);
        const char *meant = likely_meant(name);
        if (meant)
            return gw_fail(-EINVAL, "%s is not a variable of gpuwire; did you mean %s?",
                           GW_SHOWN(name), meant);
    }
    return 0;
}

int gw_variables_apply(struct gw_options *options, gw_transport_namer *name_of,
                       struct gw_settings *settings)
{
    const uint64_t both = GW_ENCRYPT | GW_PLAINTEXT;
    bool asked_for_both = (options->flags & both) == both;

    settings->used = 0;
    settings->overridden = 0;
    settings->summary[0] = '\0';
    if (options->flags & GW_NO_VARIABLES)
        return 0;
    if (refuse_misspelt_names())
        return -EINVAL;
    for (const struct gw_variable *variable = gw_variables; variable->name; variable++) {
        const char *value = getenv(variable->name);
        int status = value ? apply(variable, value, options, name_of, settings) : 0;
        if (status)
            return status;
    }
    /* Whichever of the program and the operator requires encryption has the last word. */
    if (options->flags & GW_ENCRYPT && !asked_for_both)
        options->flags &= ~(uint64_t)GW_PLAINTEXT;
    return 0;
}
