/* SPDX-License-Identifier: Apache-2.0 */
/* A connection's lanes, as the transports that have them see them. */
#ifndef GW_TRANSPORTS_LANES_LANES_H
#define GW_TRANSPORTS_LANES_LANES_H

#include "base/codec.h"
#include "core/schedule/ready.h"
#include "gpuwire.h"

struct gw_record_pool;
struct gw_route;

struct gw_lanes {
    gw_peer *peer;
    enum gw_transport transport;
    int count;
    struct gw_lane *at[GW_MAX_LANES]; /* the control thread's own */
    struct gw_ready ready;
};

/* All but the last run on the control thread. */

void gw_lanes_write_offer(const gw_node *node, struct gw_writer *offer);
int gw_lanes_read_offer(struct gw_lanes *lanes, gw_peer *peer, enum gw_transport transport,
                        struct gw_reader *offer);

/*
 * Takes the descriptor over, unless it gives -EPROTO for a lane that is not expected. `pools` has
 * one for each worker, or is NULL if the lane is not encrypted.
 */
int gw_lanes_add(struct gw_lanes *lanes, int index, int fd, struct gw_record_pool *pools);

/* How many have yet to be added. */
int gw_lanes_missing(const struct gw_lanes *lanes);

int gw_lanes_message(struct gw_lanes *lanes, struct gw_reader *message);
void gw_lanes_disconnect(struct gw_lanes *lanes);

void gw_lanes_route(struct gw_lanes *lanes, struct gw_route *route);

#endif
