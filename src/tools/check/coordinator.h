/* SPDX-License-Identifier: Apache-2.0 */
#ifndef GW_TOOLS_CHECK_COORDINATOR_H
#define GW_TOOLS_CHECK_COORDINATOR_H

#include "tools/check/rank_conns.h"

/* Measures the survey's pairs. What goes wrong with ranks and pairs is a result, not a failure. */
int coordinate(struct rank_conns *rank_conns);

#endif
