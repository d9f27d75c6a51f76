/* SPDX-License-Identifier: Apache-2.0 */
/* A node's totals, for each transport and path. */
#ifndef GW_API_COUNTERS_H
#define GW_API_COUNTERS_H

#include "core/node/node.h"

/* With the lock held. */
static inline struct gw_counters *gw_counters_of(gw_node *node, enum gw_transport transport,
                                                 enum gw_path path)
{
    return &node->counters[transport][path];
}

#endif
