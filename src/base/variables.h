/* SPDX-License-Identifier: Apache-2.0 */
/* The GPUWIRE_ variable of each node option, by which an operator tunes someone else's program. */
#ifndef GW_BASE_VARIABLES_H
#define GW_BASE_VARIABLES_H

#include "base/error.h"
#include "gpuwire.h"

enum gw_variable_type {
    GW_VARIABLE_TEXT,      /* const char * */
    GW_VARIABLE_PATH,      /* the same, but full-width characters stay */
    GW_VARIABLE_NUMBER,    /* int; decimal, or hexadecimal after 0x */
    GW_VARIABLE_SIZE,      /* uint64_t */
    GW_VARIABLE_TIME,      /* int, in milliseconds */
    GW_VARIABLE_TRANSPORT, /* enum gw_transport */
    GW_VARIABLE_SWITCH,    /* on sets a flag, and off clears it */
    /* These two never clear their flag, since a program may rely on what it has ruled out. */
    GW_VARIABLE_ON_SETS,
    GW_VARIABLE_OFF_SETS,
};

struct gw_variable {
    const char *name;
    enum gw_variable_type type;
    const char *option; /* a field of gw_options, or one of gw_node_flags */
    size_t offset;
    uint64_t flag;
};

/* Up to a NULL name. GPUWIRE_KEY is not here: it only replaces the key file (see key.h). */
extern const struct gw_variable gw_variables[];

/* Stands for the option at an offset of gw_options. None is smaller than an int. */
#define GW_OPTION_BIT(offset) (UINT64_C(1) << (offset) / sizeof(int))
_Static_assert(sizeof(struct gw_options) <= 64 * sizeof(int), "each option has a bit");

/* What was read. Options that are text point into it. */
struct gw_settings {
    char text[4096];
    size_t used;
    uint64_t overridden;         /* GW_OPTION_BIT of each option that a variable gave */
    char summary[GW_ERROR_SIZE]; /* NAME=VALUE of each variable that is set */
};

/* As gw_transport_name, which is a layer above. */
typedef const char *gw_transport_namer(enum gw_transport transport);

/* Lays the variables over `options`, unless those have GW_NO_VARIABLES. gw_open checks ranges. */
int gw_variables_apply(struct gw_options *options, gw_transport_namer *name_of,
                       struct gw_settings *settings);

#endif
