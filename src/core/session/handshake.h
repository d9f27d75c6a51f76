/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What two nodes agree on once TLS is up. All of it runs on the control thread.
 *
 *   HELLO ->, <- WELCOME
 *   the caller probes the host, opens lanes and tries rails
 *   ESTABLISH ->, <- READY
 */
#ifndef GW_CORE_SESSION_HANDSHAKE_H
#define GW_CORE_SESSION_HANDSHAKE_H

#include "core/node/wire.h"

/* The sockets that a node listens on. */
enum gw_socket_kind { GW_SOCKET_TCP, GW_SOCKET_UNIX_LANE, GW_SOCKET_IPC, GW_SOCKET_KINDS };

int gw_handshake_start(gw_peer *peer);

/* Tells a key holder gw_error's reason why it gets no peer. */
void gw_handshake_refuse(struct gw_session *session);

/* Whether the lane belongs to a connection, which then owns the descriptor. */
bool gw_handshake_adopt_lane(gw_node *node, const struct gw_lane_hello *hello,
                             enum gw_socket_kind kind, int fd);

/* If none works, gw_error has the cause. */
void gw_handshake_rails_tried(gw_peer *peer, bool some_work);

int gw_on_hello(gw_peer *peer, struct gw_reader *message);
int gw_on_welcome(gw_peer *peer, struct gw_reader *message);
int gw_on_establish(gw_peer *peer, struct gw_reader *message);
int gw_on_ready(gw_peer *peer, struct gw_reader *message);

#endif
