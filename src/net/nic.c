/* SPDX-License-Identifier: Apache-2.0 */
#include "net/nic.h"

#include "base/error.h"
#include "base/own_address.h"

#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *gw_address_bytes(const union gw_endpoint *endpoint, size_t *size)
{
    bool v4 = endpoint->any.sa_family == AF_INET;

    *size = v4 ? sizeof endpoint->v4.sin_addr : sizeof endpoint->v6.sin6_addr;
    return v4 ? (void *)&endpoint->v4.sin_addr : (void *)&endpoint->v6.sin6_addr;
}

int gw_common_bits(const union gw_endpoint *a, const union gw_endpoint *b)
{
    size_t size;
    const uint8_t *ours = gw_address_bytes(a, &size);
    const uint8_t *theirs = gw_address_bytes(b, &size);
    const int bits = 8 * (int)size;

    if (a->any.sa_family != b->any.sa_family)
        return -1;
    for (int bit = 0; bit < bits; bit++)
        if ((ours[bit / 8] ^ theirs[bit / 8]) & 0x80 >> bit % 8)
            return bit;
    return bits;
}

bool gw_same_host_address(const union gw_endpoint *a, const union gw_endpoint *b)
{
    return gw_common_bits(a, b) == (a->any.sa_family == AF_INET ? 32 : 128);
}

/* False for an entry that has no IP address. The name stays empty unless it is a NIC's. */
static bool describe(const struct ifaddrs *entry, struct gw_nic *nic)
{
    const unsigned kind = IFF_UP | IFF_LOOPBACK | IFF_POINTOPOINT | IFF_NOARP;
    int family = entry->ifa_addr && entry->ifa_netmask ? entry->ifa_addr->sa_family : AF_UNSPEC;
    union gw_endpoint mask = {.any.sa_family = (sa_family_t)family};
    size_t size;

    if (family != AF_INET && family != AF_INET6)
        return false;
    *nic = (struct gw_nic){.address = mask};
    memcpy(&nic->address, entry->ifa_addr, gw_endpoint_size(&mask));
    memcpy(&mask, entry->ifa_netmask, gw_endpoint_size(&mask));
    const uint8_t *bytes = gw_address_bytes(&mask, &size);
    for (size_t i = 0; i < size; i++)
        nic->prefix += __builtin_popcount(bytes[i]);
    /* "eth0:1" is the label of one of eth0's addresses. */
    if ((entry->ifa_flags & kind) == IFF_UP)
        snprintf(nic->name, sizeof nic->name, "%.*s", (int)strcspn(entry->ifa_name, ":"),
                 entry->ifa_name);
    return true;
}

static bool find(const struct ifaddrs *all, const union gw_endpoint *address, struct gw_nic *nic)
{
    for (const struct ifaddrs *at = all; at; at = at->ifa_next)
        if (describe(at, nic) && gw_same_host_address(&nic->address, address))
            return true;
    return false;
}

/* Adds each NIC that is not among the first `count`, with its first address. */
static int add_nics(const struct ifaddrs *all, int family, struct gw_nic *nics, int count)
{
    for (const struct ifaddrs *at = all; at && count < GW_MAX_NICS; at = at->ifa_next) {
        struct gw_nic *nic = &nics[count];
        bool wanted = describe(at, nic) && nic->name[0] && nic->address.any.sa_family == family &&
                      (family == AF_INET || !IN6_IS_ADDR_LINKLOCAL(&nic->address.v6.sin6_addr));
        for (int i = 0; i < count && wanted; i++)
            wanted = strcmp(nics[i].name, nic->name) != 0;
        count += wanted;
    }
    return count;
}

int gw_nics_list(const union gw_endpoint *first, struct gw_nic nics[GW_MAX_NICS])
{
    struct ifaddrs *all;

    if (getifaddrs(&all))
        return 0;
    int count =
        find(all, first, nics) && nics->name[0] ? add_nics(all, first->any.sa_family, nics, 1) : 0;
    freeifaddrs(all);
    return count;
}

static bool has_gateway(const struct gw_nic *nic)
{
    FILE *routes = fopen("/proc/thread-self/net/route", "re");
    char name[IF_NAMESIZE];
    char gateway[9];
    bool found = false;

    while (routes && !found && fscanf(routes, "%15s %*s %8s %*[^\n]", name, gateway) == 2)
        found = strcmp(name, nic->name) == 0 && strcmp(gateway, "00000000") != 0;
    if (routes)
        fclose(routes);
    return found;
}

/* One that reaches other subnets only through its sibling's gateway must be left to the routes. */
static bool can_stand_apart(const struct gw_nic *nics, int count, const struct gw_nic *nic)
{
    bool shares = false;

    for (const struct gw_nic *other = nics; other < nics + count; other++) {
        if (other == nic || gw_common_bits(&nic->address, &other->address) < nic->prefix)
            continue;
        if (has_gateway(other) && !has_gateway(nic))
            return false;
        shares = true;
    }
    return shares;
}

int gw_nics_sharing_a_subnet(struct gw_nic nics[GW_MAX_NICS])
{
    struct gw_nic every[GW_MAX_NICS];
    struct ifaddrs *all;
    int count = 0;

    if (getifaddrs(&all))
        return 0;
    int total = add_nics(all, AF_INET, every, 0);
    freeifaddrs(all);
    for (int i = 0; i < total; i++)
        if (can_stand_apart(every, total, &every[i]))
            nics[count++] = every[i];
    return count;
}

int gw_nic_towards(const struct gw_endpoints *interface, const union gw_endpoint *to,
                   struct gw_nic *nic)
{
    const union gw_endpoint *source = interface->at;
    struct ifaddrs *all;

    *nic = (struct gw_nic){0};
    if (interface->count == 0)
        return 0;
    while (source < interface->at + interface->count && gw_common_bits(source, to) < 0)
        source++;
    if (source == interface->at + interface->count)
        return gw_fail(-ENETUNREACH, "the chosen interface has no IPv%d address",
                       to->any.sa_family == AF_INET ? 4 : 6);
    if (getifaddrs(&all))
        return gw_fail_system("cannot list the network interfaces");
    /* What goes to this host's own addresses leaves by no NIC. */
    int status = 0;
    if (gw_endpoint_is_loopback(to) || find(all, to, nic))
        *nic = (struct gw_nic){0};
    else if (!find(all, source, nic))
        status = gw_fail(-EADDRNOTAVAIL, "the chosen interface has lost its address");
    freeifaddrs(all);
    return status;
}
