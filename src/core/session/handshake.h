/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What two nodes agree on once TLS is up. All of it runs on the control thread.
 *
 *   HELLO ->, <- WELCOME   each with an offer for each of its transports
 *   the side that dialled tries the transports that both offer, the best first
 *   ESTABLISH ->           which of them work
 *   <- READY               once they are whole on the other side too
 */
#ifndef GW_CORE_SESSION_HANDSHAKE_H
#define GW_CORE_SESSION_HANDSHAKE_H

#include "base/codec.h"
#include "gpuwire.h"

struct gw_session;
struct gw_socket_hello;

void gw_handshake_start(gw_peer *peer);

/* Goes on with the transports, if it is their turn. */
int gw_handshake_advance(gw_peer *peer);

/* Tells a key holder gw_error's reason why it gets no peer. */
void gw_handshake_refuse(struct gw_session *session);

/* For a transport that opens a socket of its own to the peer. */
int gw_handshake_socket_hello(gw_peer *peer, uint8_t index, struct gw_socket_hello *hello);

/* The connection, still in its handshake, whose token the hello has; else NULL. */
gw_peer *gw_handshake_find(gw_node *node, const struct gw_socket_hello *hello);

int gw_on_hello(gw_peer *peer, struct gw_reader *message);
int gw_on_welcome(gw_peer *peer, struct gw_reader *message);
int gw_on_establish(gw_peer *peer, struct gw_reader *message);
int gw_on_ready(gw_peer *peer, struct gw_reader *message);

#endif
