/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One lock guards a node and everything that hangs off it. It is never held across I/O or a driver
 * call. Functions with "locked" in their name, or under a heading that says so, need it held.
 */
#ifndef GW_CORE_NODE_NODE_H
#define GW_CORE_NODE_NODE_H

#include "base/address.h"
#include "base/error.h"
#include "base/loop.h"
#include "base/timers.h"
#include "core/staging/staging.h"
#include "gpuwire.h"

#define GW_NODE_ID_SIZE 16
#define GW_TRANSPORTS (GW_TRANSPORT_LOCAL + 1)
#define GW_PATHS (GW_PATH_STAGED + 1)

struct gw_node {
    /* Fixed by gw_open. */
    uint8_t id[GW_NODE_ID_SIZE];
    enum gw_transport transport;
    bool encrypts;
    bool allows_plaintext;
    int worker_count;
    int lanes;    /* 0 if only verbs carry data */
    int64_t spin; /* how long a thread with nothing to do stays awake */
    int timeout_ms;
    size_t max_requests;
    struct gw_endpoints interface;
    struct gw_host_port advertised;
    struct gw_tls *tls;
    char key_advice[GW_ERROR_SIZE];
    struct gw_worker *workers; /* one for each lane, and at least one */
    struct gw_verbs *verbs;    /* NULL, with a reason, if there is no rail */
    char no_verbs[GW_ERROR_SIZE];
    struct gw_local *local; /* the same */
    char no_local[GW_ERROR_SIZE];
    int event_fd;

    struct gw_staging staging;
    struct gw_timers timers;
    struct gw_loop control; /* connections, control messages, verbs, and callers' streams */

    pthread_mutex_t lock;
    pthread_cond_t changed; /* for every wait but gw_wait */
    bool closing;
    struct gw_listener *listener;
    struct gw_stream_events *stream_events;

    void *regions_by_id; /* tsearch trees of the exposed regions */
    void *regions_by_name;
    uint64_t last_region_id;
    struct gw_device latest_device[GW_MEMORY_KINDS]; /* that a region of each kind was on */

    /* Every handle that is out, so that gw_close can free it. */
    struct gw_dlist regions;
    struct gw_dlist peers;
    struct gw_dlist remotes;
    struct gw_dlist plans;
    struct gw_dlist requests;

    size_t request_count;
    unsigned digests_started;
    struct gw_counters counters[GW_TRANSPORTS][GW_PATHS];
    struct gw_dlist events;
    struct gw_dlist barriers;
    struct gw_dlist inbound; /* see expiry.h */
    struct gw_dlist inbound_waiters;
    struct gw_dlist watched; /* see validity.h */

    /* The control thread's own. */
    struct gw_task start_watching;
    int64_t next_watch; /* 0 while no region is watched */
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

static inline bool gw_transport_allows(enum gw_transport named, enum gw_transport transport)
{
    return named == GW_TRANSPORT_AUTO || named == transport;
}

/* The deadline for a timeout in an options struct, where 0 means the node's. */
int64_t gw_node_deadline(const gw_node *node, int timeout_ms);

int gw_timeout_check(int timeout_ms);

#define gw_fail_null(what) gw_fail(-EINVAL, "%s: %s is NULL", __func__, what)

#endif
