/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Reaches a same-host peer's host memory by cross-memory attach, with a path on each of some
 * workers. Host memory of ours is the other end of that one copy; GPU memory goes through a bounce
 * buffer.
 */
#ifndef GW_TRANSPORTS_IPC_ATTACH_H
#define GW_TRANSPORTS_IPC_ATTACH_H

#include "gpuwire.h"

struct gw_ipc_conn;
struct gw_route;

/* On the control thread. */
int gw_attach_open(struct gw_ipc_conn *conn);

/* With the lock held. */
void gw_attach_disconnect(struct gw_ipc_conn *conn);
void gw_attach_route(struct gw_ipc_conn *conn, const gw_request *request, struct gw_route *route);

#endif
