/* SPDX-License-Identifier: Apache-2.0 */
#include "core/node/node.h"

#include "base/clock.h"
#include "base/dlist.h"
#include "base/error.h"
#include "core/node/transport.h"

#include <sys/eventfd.h>

const struct gw_transport_ops *gw_node_transport(const gw_node *node, unsigned id)
{
    GW_EACH_TRANSPORT (ops, node->all_transports) {
        if (ops->id == id)
            return ops;
    }
    return NULL;
}

int64_t gw_node_deadline(const gw_node *node, int timeout_ms)
{
    return gw_deadline(timeout_ms ? timeout_ms : node->timeout_ms);
}

/* A time that has gone negative by mistake must not turn into no deadline at all. */
int gw_timeout_check(int timeout_ms)
{
    if (timeout_ms >= GW_FOREVER)
        return 0;
    return gw_fail(-EINVAL, "a timeout of %d ms is negative, and not GW_FOREVER", timeout_ms);
}

void gw_event_queue(gw_node *node, struct gw_event_entry *entry, enum gw_event_type type)
{
    entry->type = type;
    gw_dlist_append(&node->events, &entry->link);
    if (node->events.count == 1)
        eventfd_write(node->event_fd, 1);
    gw_announce_locked(node);
}

void gw_event_unqueue(gw_node *node, struct gw_event_entry *entry)
{
    eventfd_t unused;

    if (!entry->link.list)
        return;
    gw_dlist_remove(&entry->link);
    if (node->events.count == 0)
        eventfd_read(node->event_fd, &unused);
}

void gw_waiters_join(struct gw_dlist *waiters, struct gw_waiter *waiter)
{
    if (!waiter->link.list)
        gw_dlist_append(waiters, &waiter->link);
}

/* Only those there now, since one may join again. */
void gw_waiters_resume(struct gw_dlist *waiters)
{
    for (size_t left = waiters->count; left && waiters->first; left--) {
        struct gw_waiter *waiter = GW_POP(waiters, struct gw_waiter, link);
        waiter->resume(waiter);
    }
}
