/* SPDX-License-Identifier: Apache-2.0 */
/* An option, and the kinds of value that one can take. */
#ifndef GW_TOOLS_COMMON_VALUE_H
#define GW_TOOLS_COMMON_VALUE_H

#include <stdint.h>

#include <stdbool.h>

struct option {
    char letter;
    const char *name;
    const char *value; /* as the help calls it; NULL for a switch */
    int (*parse)(const struct option *option, const char *text);
    void *to;
    int least; /* for value_number */
    int most;
};

/*
 * Each checks the text, and stores the type in its comment at `to`. Only value_text gets it exactly
 * as typed: for any other parser, full-width characters have become ASCII.
 */
int value_switch(const struct option *option, const char *text);    /* bool */
int value_text(const struct option *option, const char *text);      /* const char * */
int value_name(const struct option *option, const char *text);      /* const char * */
int value_number(const struct option *option, const char *text);    /* int */
int value_size(const struct option *option, const char *text);      /* uint64_t */
int value_time(const struct option *option, const char *text);      /* int, in ms */
int value_device(const struct option *option, const char *text);    /* const char * */
int value_transport(const struct option *option, const char *text); /* enum gw_transport */

/* Prints the line of help that explains a value such as "SIZE", if it has one. */
void value_print_help(const char *value);

#define DAY_MS 86400000

/* For parsers of times with other bounds than value_time's. */
int value_read_time(const struct option *option, const char *text, int least_ms, int most_days,
                    uint64_t *ms);

#endif
