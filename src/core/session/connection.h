/* SPDX-License-Identifier: Apache-2.0 */
/* A connection's life, from first contact to being freed. All with the lock held. */
#ifndef GW_CORE_SESSION_CONNECTION_H
#define GW_CORE_SESSION_CONNECTION_H

#include "gpuwire.h"

/* The caller sets its `progress` task and its `watch`. */
int gw_connection_create(gw_node *node, const char *address, int64_t deadline, gw_peer **peer);

void gw_connection_established(gw_peer *peer);

/* The program has the handle from now on. */
void gw_connection_make_known(gw_peer *peer);

/* A lingering peer has unmapped, or died. */
void gw_connection_let_go(gw_peer *peer);

void gw_connection_drop_events(gw_peer *peer);

/* Once it is closed: takes it out of the node. */
void gw_connection_discard(gw_peer *peer);

#endif
