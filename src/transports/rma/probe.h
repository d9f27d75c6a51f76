/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Which rails to try, and when. Whether two ports reach each other cannot be read off their
 * addresses, and a queue pair for every pair would cost too much. So each port tries its partners,
 * likeliest first, until one works; any other pair is tried once a transfer would be better off
 * with it; and one that has worked is tried until it works again. For the side that leads.
 */
#ifndef GW_TRANSPORTS_RMA_PROBE_H
#define GW_TRANSPORTS_RMA_PROBE_H

#include "base/clock.h"
#include "transports/rma/connection.h"

/* For all its steps, which may queue behind hundreds of other peers' handshakes. */
#define GW_PROBE_TIME (20 * GW_SECOND)

/* Ends later, in gw_handshake_rails_tried. */
void gw_probes_start(struct gw_verbs_conn *conn, int64_t deadline);

void gw_probe_read_posted(struct gw_rail *rail);

/* May free the connection. */
void gw_probes_progress(struct gw_verbs_conn *conn);

#endif
