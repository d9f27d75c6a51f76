/* SPDX-License-Identifier: Apache-2.0 */
/* Listening within the TCP ports that a firewall leaves open. */
#ifndef GW_CLUSTER_PORT_RANGE_H
#define GW_CLUSTER_PORT_RANGE_H

#include <gpuwire.h>

/* Zeros stand for any port. */
struct gw_port_range {
    int first;
    int last;
};

/*
 * Takes the highest port that is free, since rank 0 meets the others on the lowest. An empty host
 * is every address.
 */
int gw_listen_within(gw_node *node, const char *host, struct gw_port_range range);

#endif
