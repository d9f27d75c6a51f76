/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/check/values.h"

#include "base/address.h"
#include "base/numbers.h"
#include "cluster/port_range.h"
#include "tools/common/report.h"

#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"

int value_root(const struct option *option, const char *text)
{
    struct gw_host_port root;

    if (gw_address_parse(text, &root) || !root.host[0] || root.port == 0)
        return MISUSE("%s takes HOST, HOST:PORT or [IPV6]:PORT, not '%s'", option->name, text);
    return value_text(option, text);
}

int value_sample(const struct option *option, const char *text)
{
    if (strcmp(text, "all") != 0)
        return value_number(option, text);
    *(int *)option->to = GW_MAX_RANKS;
    return STATUS_OK;
}

/* In GB/s; 0 for an unknown unit, or one such as "G" or "gb/s" that may mean bits or bytes. */
static double rate_unit(const char *unit)
{
    static const struct {
        const char *name;
        double gb_per_s;
    } units[] = {{"", 1},
                 {"GB/s", 1},
                 {"MB/s", 1e-3},
                 {"Gb/s", 1 / 8.},
                 {"Gbps", 1 / 8.},
                 {"Gbit", 1 / 8.},
                 {"Gbit/s", 1 / 8.},
                 {"Mb/s", 1e-3 / 8},
                 {"Mbps", 1e-3 / 8},
                 {"Mbit", 1e-3 / 8},
                 {"Mbit/s", 1e-3 / 8}};

    for (size_t i = 0; i < GW_COUNT(units); i++)
        if ((strstr(units[i].name, "bit") ? strcasecmp : strcmp)(unit, units[i].name) == 0)
            return units[i].gb_per_s;
    return 0;
}

int value_rate(const struct option *option, const char *text)
{
    const char *digits_end = text + strspn(text, DIGITS ".");
    char *end;
    double rate = strtod(text, &end) * rate_unit(digits_end + strspn(digits_end, " "));

    if (end != digits_end || !(rate > 0 && rate < 1e9))
        return MISUSE("%s takes a rate such as 20GB/s, 100Gb/s or 500MB/s, not '%s'", option->name,
                      text);
    *(double *)option->to = rate;
    return STATUS_OK;
}

int value_ports(const struct option *option, const char *text)
{
    const char *dash = text + strspn(text, DIGITS);
    bool well_formed = *dash == '-' && !dash[1 + strspn(dash + 1, DIGITS)];
    long first = strtol(text, NULL, 10);
    long last = well_formed ? strtol(dash + 1, NULL, 10) : 0;

    if (first < 1 || last <= first || last > UINT16_MAX)
        return MISUSE("%s takes a range of TCP ports such as 30000-30099, not '%s'", option->name,
                      text);
    *(struct gw_port_range *)option->to = (struct gw_port_range){(int)first, (int)last};
    return STATUS_OK;
}
