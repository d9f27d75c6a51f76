/* SPDX-License-Identifier: Apache-2.0 */
/* What a connection's RDMA rails have carried so far, and how often they have failed. */
#ifndef GW_TOOLS_COMMON_RAILS_H
#define GW_TOOLS_COMMON_RAILS_H

#include <gpuwire.h>
#include <jansson.h>

/* The peer is the node's only one. */
json_t *rails_fields(gw_node *node, gw_peer *peer);
void rails_print(gw_node *node, gw_peer *peer);

#endif
