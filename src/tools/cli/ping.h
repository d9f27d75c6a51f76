/* SPDX-License-Identifier: Apache-2.0 */
#ifndef GW_TOOLS_CLI_PING_H
#define GW_TOOLS_CLI_PING_H

#include "tools/common/options.h"
#include "tools/common/route.h"

/* Runs gpuwire ping, and on success says how the bytes travelled. */
int ping_run(const struct options *options, struct route *route);

#endif
