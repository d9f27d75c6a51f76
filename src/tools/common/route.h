/* SPDX-License-Identifier: Apache-2.0 */
#ifndef GW_TOOLS_COMMON_ROUTE_H
#define GW_TOOLS_COMMON_ROUTE_H

#include "tools/common/report.h"

/* How a transfer travelled. */
struct route {
    enum gw_transport transport;
    enum gw_path path;
    struct escaped reason;
};

#endif
