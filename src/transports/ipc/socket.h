/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The life of the socket over which memory is shared, and the owner's side of sharing.
 *
 * A mapping cannot be taken away. So the socket outlives the control connection until the peer says
 * that it has unmapped everything, or has died.
 */
#ifndef GW_TRANSPORTS_IPC_SOCKET_H
#define GW_TRANSPORTS_IPC_SOCKET_H

#include "gpuwire.h"

struct gw_ipc_conn;

/* The index in its hello. */
#define GW_IPC_SOCKET 0xff

/* On the control thread. Takes the descriptor over. */
int gw_ipc_socket_open(struct gw_ipc_conn *conn, int fd);

/* Waits a little for peers that still hold mappings, and then gives up on them. */
void gw_ipc_sockets_stop(gw_node *node);

#endif
