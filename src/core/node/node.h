/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One lock guards a node and everything that hangs off it. It is never held across I/O or a driver
 * call. Functions with "locked" in their name, or under a heading that says so, need it held.
 */
#ifndef GW_CORE_NODE_NODE_H
#define GW_CORE_NODE_NODE_H

#include "base/address.h"
#include "base/clock.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/loop.h"
#include "base/timers.h"
#include "core/node/transport.h"
#include "gpuwire.h"
#include "memory/memory.h"

#include <pthread.h>
#include <stdbool.h>

#define GW_NODE_ID_SIZE 16
#define GW_PATHS (GW_PATH_STAGED + 1)

struct gw_events {
    struct gw_dlist entries;
    int fd;               /* readable while there are any */
    size_t request_count; /* that are running, or have their event here */
};

/*
 * A layer above that talks to its like on other nodes. The events of its connections and their
 * requests go to it, and the program never sees them.
 */
struct gw_service {
    struct gw_dlist_node link;
    char name[GW_MAX_NAME + 1]; /* reads as a noun in a message */
    struct gw_events events;
    void (*close)(struct gw_service *service); /* for gw_close */
};

struct gw_node {
    /* Fixed by gw_open. */
    uint8_t id[GW_NODE_ID_SIZE];
    enum gw_transport named;             /* in its options */
    enum gw_transport control_transport; /* what a bare notification is said to go by */
    uint64_t overridden;                 /* its options that variables gave: see gw_settings */
    bool allows_plaintext;
    bool allows_kernel;
    int worker_count;
    uint64_t slice_bytes; /* the size of a bounce buffer */
    int64_t spin;         /* how long a thread with nothing to do stays awake */
    int timeout_ms;
    size_t max_requests;
    struct gw_endpoints interface;
    struct gw_host_port advertised;
    struct gw_tls *tls;
    char key_advice[GW_ERROR_SIZE];
    const struct gw_transport_ops *const *all_transports;     /* the best first */
    const struct gw_transport_ops *transports[GW_TRANSPORTS]; /* those of them that are open */
    char absent[GW_TRANSPORTS][GW_ERROR_SIZE];                /* why each of the others is not */
    void *transport_state[GW_TRANSPORTS];
    struct gw_worker *workers;
    struct gw_staging *staging;

    struct gw_timers timers;
    struct gw_loop control; /* connections, control messages, and callers' streams */
    pthread_mutex_t setup;  /* held across slow driver calls, unlike the lock */

    pthread_mutex_t lock;
    pthread_cond_t changed; /* for every wait but gw_wait */
    bool closing;
    struct gw_listener *listener;
    struct gw_stream_events *stream_events;
    void *regions_by_id; /* tsearch trees of the exposed regions */
    void *regions_by_name;
    struct gw_dlist name_waiters;
    uint64_t last_region_id;
    struct gw_device latest_device[GW_MEMORY_KINDS]; /* that a region of each kind was on */

    /* Every handle that is out, so that gw_close can free it. */
    struct gw_dlist regions;
    struct gw_dlist peers;
    struct gw_dlist remotes;
    struct gw_dlist prepared;
    struct gw_dlist requests;

    int unseen_departures; /* closed peers that the program never took from an event */
    unsigned digests_started;
    struct gw_counters counters[GW_TRANSPORTS][GW_PATHS];
    struct gw_events events;
    struct gw_dlist services;
    struct gw_dlist barriers;
    struct gw_dlist inbound; /* see inbound.h */
    struct gw_dlist inbound_waiters;
    struct gw_dlist watched; /* see validity.h */

    /* The control thread's own. */
    struct gw_task start_watching;
    int64_t next_watch;              /* 0 while no region is watched */
    struct gw_dlist unauthenticated; /* connections that the listener has accepted */
};

/* An event lives in the thing that it reports, so queueing one cannot fail. */
struct gw_event_entry {
    struct gw_dlist_node link;
    enum gw_event_type type;
};

/* `resume` runs with the lock held, when it is worth trying again. Leaving the list cancels. */
struct gw_waiter {
    struct gw_dlist_node link;
    void (*resume)(struct gw_waiter *waiter);
};

static inline void gw_lock(gw_node *node)
{
    pthread_mutex_lock(&node->lock);
}

static inline void gw_unlock(gw_node *node)
{
    pthread_mutex_unlock(&node->lock);
}

static inline void gw_announce_locked(gw_node *node)
{
    pthread_cond_broadcast(&node->changed);
}

/* False, without waiting, once the deadline has passed. */
static inline bool gw_wait_locked(gw_node *node, int64_t deadline)
{
    return gw_condition_wait(&node->changed, &node->lock, deadline);
}

/* NULL if this gpuwire has none with that id. */
const struct gw_transport_ops *gw_node_transport(const gw_node *node, unsigned id);

/* The deadline for a timeout in an options struct, where 0 means the node's. */
int64_t gw_node_deadline(const gw_node *node, int timeout_ms);

int gw_timeout_check(int timeout_ms);

#define gw_fail_null(what) gw_fail(-EINVAL, "%s: %s is NULL", __func__, what)

/* With the lock held. */

void gw_event_queue(struct gw_events *events, struct gw_event_entry *entry,
                    enum gw_event_type type);
void gw_event_unqueue(struct gw_event_entry *entry);

/* NULL if there is none. */
struct gw_service *gw_service_named(const gw_node *node, const char *name);

/* Joining twice is harmless. */
void gw_waiters_join(struct gw_dlist *waiters, struct gw_waiter *waiter);
void gw_waiters_resume(struct gw_dlist *waiters);

#endif
