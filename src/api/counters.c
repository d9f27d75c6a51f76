/* SPDX-License-Identifier: Apache-2.0 */
#include "base/error.h"
#include "base/sized.h"
#include "core/node/node.h"
#include "core/node/transport.h"

static void add(struct gw_counters *sum, const struct gw_counters *part)
{
    sum->requests += part->requests;
    sum->errors += part->errors;
    sum->bytes += part->bytes;
    sum->retries += part->retries;
    sum->failovers += part->failovers;
}

int gw_counters(gw_node *node, enum gw_transport transport, enum gw_path path,
                struct gw_counters *counters)
{
    struct gw_counters sum = {0};

    if (!node)
        return gw_fail_null("node");
    if (!gw_transport_name(transport))
        return gw_fail(-EINVAL, "%d is not a transport that this gpuwire has", transport);
    if ((unsigned)path >= GW_PATHS)
        return gw_fail(-EINVAL, "%d is not a path", path);
    gw_lock(node);
    for (enum gw_transport each = 0; each < GW_TRANSPORTS; each++)
        for (enum gw_path way = 0; way < GW_PATHS; way++)
            if ((!transport || transport == each) && (!path || path == way))
                add(&sum, &node->counters[each][way]);
    gw_unlock(node);
    return gw_sized_write(counters, &sum, sizeof sum, "gw_counters");
}
