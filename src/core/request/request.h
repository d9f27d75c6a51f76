/* SPDX-License-Identifier: Apache-2.0 */
/* A request's state. state.h moves it through its phases. */
#ifndef GW_CORE_REQUEST_REQUEST_H
#define GW_CORE_REQUEST_REQUEST_H

#include "base/clock.h"
#include "base/dlist.h"
#include "base/timers.h"
#include "core/node/gate.h"
#include "core/node/node.h"
#include "core/plan/cursor.h"
#include "core/plan/plan.h"
#include "core/schedule/ready.h"
#include "gpuwire.h"
#include "memory/memory.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

/*
 * A failed put must stop even if its target cannot be heard from. So each slice carries an expiry,
 * which inbound.h enforces, and the put ends once its slices have been acknowledged or have
 * expired. The first of these is the longest that it waits for a target on a short link.
 */
#define GW_SLICE_LIFETIME (250 * GW_MS)
#define GW_LONGEST_LIFETIME (30 * GW_SECOND)

enum gw_request_phase {
    GW_REQUEST_WAITING, /* for a stream, a fence, a route or a write barrier */
    GW_REQUEST_MOVING,
    GW_REQUEST_VERIFYING,
    GW_REQUEST_NOTIFYING,
    GW_REQUEST_ENDED,
};

/* A path that callers drive, since waking another thread takes longer than a small transfer. */
struct gw_caller_path {
    /* From a caller's thread, without the lock: does what is quick. */
    void (*progress)(struct gw_caller_path *path);
    bool polled; /* a caller that waits should go on calling it */
    atomic_int pollers;
};

/* How the pairs of one section go. */
struct gw_route {
    const struct gw_pair *pairs;
    size_t pair_count;
    const struct gw_transport_ops *transport;
    bool failed_over; /* a better transport has no working path */
    /* The transport sets the rest. */
    enum gw_path path;
    struct gw_ready *ready;
    struct gw_dlist *waiters;
    struct gw_caller_path *caller_path;
    bool by_poster;        /* the caller's path takes all of it, so no other needs waking */
    bool outlives_gate;    /* bytes sent to a peer may land after the sender has left the gate */
    bool reports_progress; /* to each request that has a slice out */
    bool packed;           /* staged only since its runs are short */
    bool copies;           /* our side is copied by its GPU, and so could use the kernel */
};

struct gw_request {
    gw_peer *peer;
    struct gw_prepared *prepared; /* NULL for a bare notification */
    struct gw_plan plan;          /* the list's, or for a layout the request's own */
    size_t first_pair;
    size_t end_pair;
    bool put;
    bool fenced;
    bool verifies; /* all of it */
    uint64_t tag;
    int64_t deadline;    /* GW_NEVER unless it has a timeout of its own */
    bool needs_progress; /* it has none, so the node's applies */
    struct gw_gate gate; /* of the local memory; closed by a failure */
    _Atomic int64_t progress_at;
    _Atomic int64_t expires_at; /* until then, slices of a put may land */

    /* Under the lock. */
    size_t references;
    _Atomic enum gw_request_phase phase; /* a waiter may watch it without the lock */
    int status;
    char *error;
    pthread_cond_t ended;
    struct gw_timer timer;
    struct gw_dlist_node peer_link;
    struct gw_dlist_node handle_link; /* while the program has the handle */
    struct gw_waiter waiter;          /* for a route, a write barrier or its notification */
    struct gw_event_entry event;
    bool reports;
    bool posting; /* its poster still holds the lock */

    bool routed;
    bool unrouted; /* counted in its peer's */
    bool outlives_gate;
    struct gw_route route;    /* of the section at the cursor */
    struct gw_route slowest;  /* of all sections: the one that is reported */
    struct gw_reason *reason; /* worked out when asked for; earlier ones stay valid behind it */
    bool explained;

    struct gw_ready_entry entry;
    struct gw_cursor cursor;
    size_t slices_cut;
    size_t slices; /* out with a path */
    uint64_t bytes_done;
    int64_t posted_at;
    int64_t offered_at;
    int64_t started_at; /* 0 until its first slice is out */
    int64_t ended_at;

    bool lost_slices;    /* the connection closed with some unanswered */
    bool expiring;       /* failed, and keeps its peer from closing until `expires_at` */
    bool raised_barrier; /* ended, and its slices are still unanswered */
    int64_t failed_at;
    uint64_t number;
    uint64_t dooms_fences_until; /* of the requests before it, one failed when `posts` was this */
    bool failure_unseen;

    struct gw_stream_event *stream_event;
    struct gw_stream_wait *stream_wait;
    const struct gw_memory_ops *wait_ops;

    bool notifies;
    uint64_t notification_number;
    size_t notification_length;
    char notification[];
};

struct gw_reason {
    struct gw_reason *earlier;
    char text[];
};

gw_request *gw_request_create(gw_peer *peer, const void *notification, size_t length);

/* For one that was never started. */
void gw_request_destroy(gw_request *request);

void gw_request_release_stream(gw_request *request);

/* From any thread: some of its bytes have moved. */
void gw_request_progressed(gw_request *request, int64_t now);

/* The expiry for a slice that is sent or renewed now; 0 if the request has failed. No lock held. */
int64_t gw_request_expiry(gw_request *request, int64_t lifetime);

/* With the lock held. */

/* Whether its regions allow it. */
int gw_request_check(const gw_request *request);

void gw_request_release(gw_request *request);

#endif
