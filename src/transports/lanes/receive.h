/* SPDX-License-Identifier: Apache-2.0 */
/* The frames that a lane receives. Receiving never waits for sending, so two ends cannot jam. */
#ifndef GW_TRANSPORTS_LANES_RECEIVE_H
#define GW_TRANSPORTS_LANES_RECEIVE_H

struct gw_lane;

/* Takes in one header, or one read of a payload. -EAGAIN if nothing could be done. */
int gw_receive_step(struct gw_lane *lane);

/* Once no copy is under way. */
void gw_receive_discard(struct gw_lane *lane);

#endif
