/* SPDX-License-Identifier: Apache-2.0 */
#ifndef GW_CLI_ROUTE_H
#define GW_CLI_ROUTE_H

#include "cli/report.h"

/* How a transfer travelled. */
struct route {
    enum gw_transport transport;
    enum gw_path path;
    struct escaped reason;
};

#endif
