/* SPDX-License-Identifier: Apache-2.0 */
#include "base/address.h"

#include "base/error.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

static int refuse(const char *text, const char *fault)
{
    return gw_fail(-EINVAL, "the address \"%s\" %s; write HOST:PORT or [IPV6]:PORT", GW_SHOWN(text),
                   fault);
}

static bool parse_port(const char *at, const char *end, int *port)
{
    if (at == end)
        return false;
    for (*port = 0; at < end; at++) {
        if (*at < '0' || *at > '9')
            return false;
        *port = *port * 10 + (*at - '0');
        if (*port > 65535)
            return false;
    }
    return true;
}

static bool is_ipv6(const char *host)
{
    char unscoped[GW_HOST_SIZE];
    struct in6_addr unused;

    snprintf(unscoped, sizeof unscoped, "%.*s", (int)strcspn(host, "%"), host);
    return inet_pton(AF_INET6, unscoped, &unused) == 1;
}

int gw_address_parse(const char *text, struct gw_host_port *address)
{
    const size_t limit = 2 * GW_ADDRESS_SIZE;
    const char *host = text;
    const char *end = text + strnlen(text, limit);
    if (end == text + limit)
        return refuse(text, "is too long");
    while (host < end && isspace((unsigned char)*host))
        host++;
    while (host < end && isspace((unsigned char)end[-1]))
        end--;

    const char *host_end = end;
    const char *colon = memchr(host, ':', (size_t)(end - host));
    bool bracketed = *host == '[';
    if (bracketed) {
        host++;
        host_end = memchr(host, ']', (size_t)(end - host));
        if (!host_end || host_end == host || (host_end + 1 < end && host_end[1] != ':'))
            return refuse(text, "has brackets that hold no IPv6 address");
        colon = host_end + 1 < end ? host_end + 1 : NULL;
    } else if (colon && memchr(colon + 1, ':', (size_t)(end - colon - 1))) {
        colon = NULL; /* a bare IPv6 address */
    } else if (colon) {
        host_end = colon;
    }

    struct gw_host_port parsed = {.port = -1};
    if (colon && !parse_port(colon + 1, end, &parsed.port))
        return refuse(text, "has a port that is not a number from 0 to 65535");
    /* The resolver would take the number for an IPv4 address. "0" is known for every address. */
    int number;
    if (!colon && parse_port(host, host_end, &number) && number > 0)
        return refuse(text, "is a port with no colon before it");
    if (host_end - host >= GW_HOST_SIZE)
        return refuse(text, "has a host name that is too long");
    for (const char *at = host; at < host_end; at++)
        if (*at <= ' ' || *at > '~' || !(isalnum((unsigned char)*at) || strchr(".-_:%", *at)))
            return refuse(text, "has a character that no host name has");
    memcpy(parsed.host, host, (size_t)(host_end - host));
    if ((bracketed || strchr(parsed.host, ':')) && !is_ipv6(parsed.host))
        return refuse(text, "is not an IPv6 address, though it is written like one");
    *address = parsed;
    return 0;
}

void gw_address_format(const struct gw_host_port *address, char text[GW_ADDRESS_SIZE])
{
    if (strchr(address->host, ':'))
        snprintf(text, GW_ADDRESS_SIZE, "[%s]:%d", address->host, address->port);
    else
        snprintf(text, GW_ADDRESS_SIZE, "%s:%d", address->host, address->port);
}

static void add_endpoint(struct gw_endpoints *endpoints, const struct sockaddr *address, int port)
{
    if (endpoints->count == GW_MAX_ENDPOINTS)
        return;
    union gw_endpoint *endpoint = &endpoints->at[endpoints->count++];
    *endpoint = (union gw_endpoint){.any.sa_family = address->sa_family};
    memcpy(endpoint, address, gw_endpoint_size(endpoint));
    gw_endpoint_set_port(endpoint, port);
}

int gw_address_resolve(const struct gw_host_port *address, bool numeric_only,
                       struct gw_endpoints *endpoints)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM,
                             .ai_flags = numeric_only ? AI_NUMERICHOST : 0};
    struct addrinfo *found;

    int error = getaddrinfo(address->host, NULL, &hints, &found);
    if (error)
        return gw_fail(-EHOSTUNREACH, "cannot find the host \"%s\": %s", address->host,
                       gai_strerror(error));
    endpoints->count = 0;
    for (const struct addrinfo *at = found; at; at = at->ai_next)
        add_endpoint(endpoints, at->ai_addr, address->port);
    freeaddrinfo(found);
    return 0;
}

int gw_interface_endpoints(const char *interface, struct gw_endpoints *endpoints)
{
    static const int families[] = {AF_INET, AF_INET6};
    struct ifaddrs *all;

    if (getifaddrs(&all))
        return gw_fail_system("cannot list the network interfaces");
    endpoints->count = 0;
    for (int i = 0; i < 2; i++)
        for (const struct ifaddrs *at = all; at; at = at->ifa_next)
            if (at->ifa_addr && at->ifa_addr->sa_family == families[i] &&
                strcmp(at->ifa_name, interface) == 0)
                add_endpoint(endpoints, at->ifa_addr, 0);
    freeifaddrs(all);
    if (endpoints->count == 0)
        return gw_fail(-ENODEV, "there is no network interface \"%s\" with an IP address",
                       GW_SHOWN(interface));
    return 0;
}

socklen_t gw_endpoint_size(const union gw_endpoint *endpoint)
{
    return endpoint->any.sa_family == AF_INET ? sizeof endpoint->v4 : sizeof endpoint->v6;
}

bool gw_endpoint_is_any(const union gw_endpoint *endpoint)
{
    return endpoint->any.sa_family == AF_INET ? endpoint->v4.sin_addr.s_addr == INADDR_ANY
                                              : IN6_IS_ADDR_UNSPECIFIED(&endpoint->v6.sin6_addr);
}

int gw_endpoint_port(const union gw_endpoint *endpoint)
{
    return ntohs(endpoint->any.sa_family == AF_INET ? endpoint->v4.sin_port
                                                    : endpoint->v6.sin6_port);
}

void gw_endpoint_set_port(union gw_endpoint *endpoint, int port)
{
    *(endpoint->any.sa_family == AF_INET ? &endpoint->v4.sin_port : &endpoint->v6.sin6_port) =
        htons((uint16_t)port);
}

union gw_endpoint gw_endpoint_unmapped(const union gw_endpoint *endpoint)
{
    union gw_endpoint plain = *endpoint;

    if (endpoint->any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&endpoint->v6.sin6_addr)) {
        plain.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = endpoint->v6.sin6_port};
        memcpy(&plain.v4.sin_addr, &endpoint->v6.sin6_addr.s6_addr[12], sizeof plain.v4.sin_addr);
    }
    return plain;
}

void gw_endpoint_describe(const union gw_endpoint *endpoint, struct gw_host_port *address)
{
    union gw_endpoint plain = gw_endpoint_unmapped(endpoint);

    if (getnameinfo(&plain.any, gw_endpoint_size(&plain), address->host, sizeof address->host, NULL,
                    0, NI_NUMERICHOST))
        snprintf(address->host, sizeof address->host, "unknown");
    address->port = gw_endpoint_port(&plain);
}
