/* SPDX-License-Identifier: Apache-2.0 */
/* The values of options that only check has. */
#ifndef GW_TOOLS_CHECK_VALUES_H
#define GW_TOOLS_CHECK_VALUES_H

#include "tools/common/value.h"

/* Each checks the text, and stores the type in its comment at `to`. */
int value_root(const struct option *option, const char *text);   /* const char * */
int value_sample(const struct option *option, const char *text); /* int */
int value_rate(const struct option *option, const char *text);   /* double, in GB/s */
int value_ports(const struct option *option, const char *text);  /* struct gw_port_range */

#endif
