/* SPDX-License-Identifier: Apache-2.0 */
/* Accepts connections, and keeps each apart until it has shown the key or a lane's token. */
#ifndef GW_CORE_SESSION_LISTENER_H
#define GW_CORE_SESSION_LISTENER_H

#include "core/node/node.h"

/* On the control thread. Gives how long it may sleep. */
int64_t gw_listener_poll(struct gw_listener *listener);

/* On the control thread. Their descriptors go to others when the process has none left. */
int gw_listener_unauthenticated(const struct gw_listener *listener);

int gw_listener_open(gw_node *node);
/* After the control thread has stopped. */
void gw_listener_close(struct gw_listener *listener);

#endif
