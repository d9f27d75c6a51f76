/* SPDX-License-Identifier: Apache-2.0 */
#ifndef GW_TOOLS_CHECK_CONDUCT_H
#define GW_TOOLS_CHECK_CONDUCT_H

#include "tools/check/team.h"

/* Measures the survey's pairs. What goes wrong with ranks and pairs is a result, not a failure. */
int conduct(struct team *team);

#endif
