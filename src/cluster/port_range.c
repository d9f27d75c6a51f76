/* SPDX-License-Identifier: Apache-2.0 */
#include "cluster/port_range.h"

#include "base/address.h"
#include "base/error.h"

#include <stdio.h>

/* Two processes that listen on one port at the same moment may both be refused. */
#define PASSES 3

int gw_listen_within(gw_node *node, const char *host, struct gw_port_range range)
{
    struct gw_host_port address;
    char text[GW_ADDRESS_SIZE];

    snprintf(address.host, sizeof address.host, "%s", host);
    for (int pass = 0; pass < PASSES; pass++) {
        for (address.port = range.last; address.port >= range.first; address.port--) {
            gw_address_format(&address, text);
            int status = gw_listen(node, text);
            if (status != -EADDRINUSE || address.port == 0)
                return status;
        }
    }
    return gw_fail(-EADDRINUSE, "cannot listen: every port from %d to %d is in use", range.first,
                   range.last);
}
