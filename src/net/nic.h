/* SPDX-License-Identifier: Apache-2.0 */
/* This host's network interfaces, but for loopback, tunnels and dummies. */
#ifndef GW_NET_NIC_H
#define GW_NET_NIC_H

#include "base/address.h"

#include <net/if.h>

#define GW_MAX_NICS 16

/* As a socket's source, a zeroed one leaves both the address and the NIC to the routes. */
struct gw_nic {
    char name[IF_NAMESIZE];
    union gw_endpoint address; /* with port 0 */
    int prefix;                /* bits of the address that name its subnet */
};

/*
 * The NIC that has the address, with that address; then the others that have one of its family.
 * Gives their count, which is 0 if no NIC has it.
 */
int gw_nics_list(const union gw_endpoint *first, struct gw_nic nics[GW_MAX_NICS]);

/* The NICs that share an IPv4 subnet with another, so that the routes cannot tell them apart. */
int gw_nics_sharing_a_subnet(struct gw_nic nics[GW_MAX_NICS]);

/* The source for a socket that must leave by the interface with these addresses, if any. */
int gw_nic_towards(const struct gw_endpoints *interface, const union gw_endpoint *to,
                   struct gw_nic *nic);

/* The IP address within the endpoint. */
void *gw_address_bytes(const union gw_endpoint *endpoint, size_t *size);

/* How many leading bits two addresses share; -1 if their families differ. */
int gw_common_bits(const union gw_endpoint *a, const union gw_endpoint *b);
bool gw_same_host_address(const union gw_endpoint *a, const union gw_endpoint *b);

#endif
