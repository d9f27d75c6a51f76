/* SPDX-License-Identifier: Apache-2.0 */
/* Takes a connection's moves through their steps. All on the RDMA thread. */
#ifndef GW_TRANSPORTS_RMA_MOVES_H
#define GW_TRANSPORTS_RMA_MOVES_H

#include "base/codec.h"

#include <stdbool.h>
#include <stdint.h>

struct gw_rail;
struct gw_verbs_conn;

/* Takes slices, assigns them rails, and posts what is ready. Gives a failed rail, or NULL. */
struct gw_rail *gw_moves_advance(struct gw_verbs_conn *conn);

/* Ends the posted work up to a ticket, and gives whether there was any. */
bool gw_moves_complete(struct gw_rail *rail, uint64_t ticket);

/* Posted work cannot be taken back. After this long with no completion, must the queue pair go? */
bool gw_moves_are_overdue(struct gw_rail *rail, int64_t silence);

/* When our queue pair has been closed, and then when the peer's has. */
void gw_moves_recall(struct gw_rail *rail);
void gw_moves_retry(struct gw_rail *rail);

/* Once every queue pair is closed and no copy is under way. */
void gw_moves_discard(struct gw_verbs_conn *conn);

int gw_on_bounce_ready(struct gw_verbs_conn *conn, struct gw_reader *message);
int gw_on_bounce_done(struct gw_verbs_conn *conn, struct gw_reader *message);

#endif
