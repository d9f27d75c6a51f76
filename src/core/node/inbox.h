/* SPDX-License-Identifier: Apache-2.0 */
/* Passes a transport's control messages, in order, to the thread that owns their state. */
#ifndef GW_CORE_NODE_INBOX_H
#define GW_CORE_NODE_INBOX_H

#include "base/codec.h"
#include "base/dlist.h"
#include "base/loop.h"
#include "gpuwire.h"

struct gw_inbox {
    gw_peer *peer;
    struct gw_loop *loop;
    size_t limit; /* more unread messages than this end the connection */
    /* On the loop's thread. A failure ends the connection. */
    int (*handle)(struct gw_inbox *inbox, struct gw_reader *message);

    struct gw_task task;
    struct gw_dlist messages; /* under the lock; each stays until it has been handled */
};

/* On the control thread. Copies the rest of the message. */
int gw_inbox_post(struct gw_inbox *inbox, const struct gw_reader *message);

/* On the loop's thread, once the control thread posts no more. */
void gw_inbox_close(struct gw_inbox *inbox);

#endif
