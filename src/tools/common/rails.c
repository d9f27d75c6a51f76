/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/common/rails.h"

#include "base/quantity.h"
#include "tools/common/report.h"

static struct gw_counters count(gw_node *node)
{
    struct gw_counters counters = {.size = sizeof counters};

    gw_counters(node, GW_TRANSPORT_AUTO, 0, &counters);
    return counters;
}

json_t *rails_fields(gw_node *node, gw_peer *peer)
{
    struct gw_counters counters = count(node);
    struct gw_rail_info rail = {.size = sizeof rail};
    json_t *rails = json_array();

    /* clang-format off */
    for (int i = 0; gw_rail_info(peer, i, &rail) == 0; i++)
        json_array_append_new(rails, json_pack("{ss si ss si sb sI sI}",
            "device", escape_string(rail.device).text,
            "port", rail.port,
            "remote_device", escape_string(rail.remote_device).text,
            "remote_port", rail.remote_port,
            "up", rail.up,
            "bytes", (json_int_t)rail.bytes,
            "failures", (json_int_t)rail.failures));
    /* clang-format on */
    return json_pack("{so sI sI}", "rails", rails, "failovers", (json_int_t)counters.failovers,
                     "retries", (json_int_t)counters.retries);
}

void rails_print(gw_node *node, gw_peer *peer)
{
    struct gw_counters counters = count(node);
    struct gw_rail_info rail = {.size = sizeof rail};

    for (int i = 0; gw_rail_info(peer, i, &rail) == 0; i++) {
        report_text("rail    %s:%d to %s:%d carried %s", escape_string(rail.device).text, rail.port,
                    escape_string(rail.remote_device).text, rail.remote_port,
                    gw_format_size(rail.bytes).text);
        if (rail.failures > 0)
            report_text("; failures: %ju", (uintmax_t)rail.failures);
        report_text("%s\n", rail.up ? "" : "; now down");
    }
    if (counters.failovers > 0)
        report_text("        failovers: %ju; slices sent again: %ju\n",
                    (uintmax_t)counters.failovers, (uintmax_t)counters.retries);
}
