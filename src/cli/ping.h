/* SPDX-License-Identifier: Apache-2.0 */
#ifndef GW_CLI_PING_H
#define GW_CLI_PING_H

#include "cli/options.h"
#include "cli/route.h"

/* Runs gpuwire ping, and on success says how the bytes travelled. */
int ping_run(const struct options *options, struct route *route);

#endif
