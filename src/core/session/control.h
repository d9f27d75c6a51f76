/* SPDX-License-Identifier: Apache-2.0 */
/* The control connection of a peer: hands received messages out, sends ours, and tears down. */
#ifndef GW_CORE_SESSION_CONTROL_H
#define GW_CORE_SESSION_CONTROL_H

#include "gpuwire.h"

/* With the lock held. Makes a peer, which has yet to be dialled or given its socket. */
int gw_control_open(gw_node *node, const char *address, int64_t deadline, gw_peer **peer);

#endif
