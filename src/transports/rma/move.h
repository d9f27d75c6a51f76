/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A move is a slice on its way over verbs. It gets a rail, and takes the steps that its ends need:
 *
 *   put: [get a bounce buffer of the peer] [gather into ours] WRITE [the peer scatters]
 *   get: [get a bounce buffer that the peer gathers into] READ [scatter from ours]
 *
 * If the rail fails it starts again. All on the control thread.
 */
#ifndef GW_TRANSPORTS_RMA_MOVE_H
#define GW_TRANSPORTS_RMA_MOVE_H

#include "transports/rma/connection.h"

enum gw_bounce_state { GW_NO_BOUNCE, GW_BOUNCE_REQUESTED, GW_BOUNCE_IN_USE, GW_BOUNCE_SCATTERING };

struct gw_move {
    struct gw_verbs_conn *conn;
    struct gw_dlist_node all_link;
    struct gw_dlist_node step_link;
    struct gw_slice *slice;
    int attempts;
    int64_t lifetime; /* of a put that the peer has to scatter */

    struct gw_rail *rail; /* NULL while it waits for one */
    bool stages_here;
    bool stages_there;
    uint64_t ticket;         /* not 0 while the NIC has it */
    struct gw_gate *entered; /* while the NIC may touch the local region, or write the remote */

    struct gw_buffer_waiter waiter;
    struct gw_buffer *buffer;

    enum gw_bounce_state bounce_state;
    int slot;
    struct gw_spot bounce;
};

/* Takes slices, gives them rails, and posts what is ready. */
void gw_moves_advance(struct gw_verbs_conn *conn);

/* Ends the posted work up to a ticket, and gives its bytes. */
uint64_t gw_moves_complete(struct gw_rail *rail, uint64_t ticket);

/* Posted work cannot be taken back. After this long with no completion, must the queue pair go? */
bool gw_moves_are_overdue(struct gw_rail *rail, int64_t silence);

/* When our queue pair has been closed, and then when the peer's has. */
void gw_moves_recall(struct gw_rail *rail);
void gw_moves_retry(struct gw_rail *rail);

/* Once every queue pair is closed and no copy is under way. */
void gw_moves_discard(struct gw_verbs_conn *conn);

int gw_on_bounce_ready(gw_peer *peer, struct gw_reader *message);
int gw_on_bounce_done(gw_peer *peer, struct gw_reader *message);

#endif
