/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A rail's life:
 *
 *   to try it:   OFFER ->, <- ANSWER, a READ over it, WORKS ->
 *   on a fault:  each side closes its queue pair and says DOWN
 *
 * Once both have said DOWN, nothing that was sent over it can land. All on the RDMA thread.
 */
#ifndef GW_TRANSPORTS_RMA_RAIL_H
#define GW_TRANSPORTS_RMA_RAIL_H

#include "base/clock.h"
#include "base/codec.h"
#include "core/node/peer.h"
#include "transports/rma/connection.h"

#include <stdint.h>

struct gw_verbs;

/* For all the steps of trying one, which may queue behind hundreds of other peers' handshakes. */
#define GW_PROBE_TIME (20 * GW_SECOND)

void gw_rail_init(struct gw_verbs_conn *conn, int port, int far_port);

/* For the leader, on an idle rail. */
void gw_rail_try(struct gw_rail *rail);

/* The cause is gw_error's message. */
void gw_rail_fail(struct gw_rail *rail);
void gw_rails_fail_on_port(struct gw_verbs *verbs, int port);

/* With no message to the peer, when the connection ends. */
void gw_rail_close(struct gw_rail *rail);

/* Looks for completions. Gives how long the thread may sleep. */
int64_t gw_rails_poll(struct gw_verbs *verbs);

int gw_on_rail(struct gw_verbs_conn *conn, enum gw_rma_message type, struct gw_reader *message);

#endif
