/* SPDX-License-Identifier: Apache-2.0 */
/* How times, needs and cards are told. */
#include "tools/cli/run.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/quantity.h"
#include "tools/common/report.h"

#include <inttypes.h>
#include <stdio.h>

struct time_text time_text(int64_t nanoseconds)
{
    static const struct {
        int64_t ms;
        const char *name;
    } units[] = {{DAY_MS, "d"}, {3600000, "h"}, {60000, "m"}, {1000, "s"}, {1, "ms"}};
    int64_t ms = GW_MAX(nanoseconds, 0) / GW_MS;
    struct time_text time;
    size_t unit = 0;

    while (unit + 1 < GW_COUNT(units) && ms < units[unit].ms)
        unit++;
    int used = snprintf(time.text, sizeof time.text, "%" PRId64 "%s", ms / units[unit].ms,
                        units[unit].name);
    ms %= units[unit].ms;
    if (++unit < GW_COUNT(units) && ms >= units[unit].ms)
        snprintf(time.text + used, sizeof time.text - (size_t)used, "%" PRId64 "%s",
                 ms / units[unit].ms, units[unit].name);
    return time;
}

struct need_text need_text(int64_t count, uint64_t memory)
{
    struct need_text need;

    if (memory)
        snprintf(need.text, sizeof need.text, "%" PRId64 " GPU%s with %s free", count,
                 plural(count), gw_format_size(memory).text);
    else
        snprintf(need.text, sizeof need.text, "%" PRId64 " idle GPU%s", count, plural(count));
    return need;
}

json_t *card_fields(const struct gw_card *card)
{
    struct gw_device device = card->info.device;

    return json_pack("{ss ss si ss ss ss}", "device", device_name(device).text, "kind",
                     gw_memory_name(device.kind), "index", device.index, "id",
                     escape_string(card->id).text, "name", escape_string(card->info.name).text,
                     "pci_address", escape_string(card->info.pci_address).text);
}
