/* SPDX-License-Identifier: Apache-2.0 */
/* The process's log. It is silent unless GPUWIRE_LOG or gw_set_log asks for it. */
#ifndef GW_BASE_LOG_H
#define GW_BASE_LOG_H

#include "base/error.h"
#include "gpuwire.h"

/* Reads GPUWIRE_LOG, unless the program has chosen for itself. */
int gw_log_configure(void);

/* Keeps gw_error's message, which may be among the arguments. */
void gw_log(enum gw_log_level level, const char *format, ...) GW_PRINTF(2, 3);

#endif
