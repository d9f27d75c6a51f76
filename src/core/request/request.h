/* SPDX-License-Identifier: Apache-2.0 */
/* A request's life: what it waits for, how it ends, and who hears of it. */
#ifndef GW_CORE_REQUEST_REQUEST_H
#define GW_CORE_REQUEST_REQUEST_H

#include "api/events.h"
#include "base/numbers.h"
#include "core/request/route.h"

enum gw_request_phase {
    GW_REQUEST_WAITING, /* for a stream, a fence, a write barrier or a mapping */
    GW_REQUEST_MOVING,
    GW_REQUEST_VERIFYING,
    GW_REQUEST_NOTIFYING,
    GW_REQUEST_ENDED,
};

/* The next byte to hand to a path. */
struct gw_cursor {
    size_t pair;
    size_t segment;
    uint64_t offset;
};

struct gw_request {
    gw_peer *peer;
    struct gw_plan *plan;        /* NULL for a bare notification */
    struct gw_segments segments; /* the plan's, or for a layout the request's own */
    uint64_t bytes;
    bool put;
    bool fenced;
    bool verifies;
    uint64_t tag;
    int64_t deadline;    /* GW_NEVER unless it has a timeout of its own */
    bool needs_progress; /* it has none, so the node's applies */
    struct gw_gate gate; /* of the local memory; closed by a failure */
    _Atomic int64_t progress_at;
    _Atomic int64_t expires_at; /* until then, slices of a put may land */

    /* Under the lock. */
    size_t references;
    _Atomic enum gw_request_phase phase; /* a waiter may watch it without the lock */
    struct gw_route route;
    struct gw_reason *reason; /* worked out when asked for; earlier ones stay valid behind it */
    int status;
    char *error;
    pthread_cond_t ended;
    struct gw_timer timer;
    struct gw_dlist_node peer_link;
    struct gw_dlist_node queue_link;  /* in whichever queue of the peer it waits in */
    struct gw_dlist_node handle_link; /* while the program has the handle */
    struct gw_event_entry event;
    bool reports;

    int64_t offered_at; /* to verbs */
    struct gw_cursor cursor;
    uint64_t bytes_left; /* to hand out */
    size_t slices;       /* out with a path */
    size_t checks;
    uint64_t bytes_done;
    int64_t posted_at;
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

gw_request *gw_request_create(gw_peer *peer, const void *notification, size_t length);

/* For one that was never started. */
void gw_request_destroy(gw_request *request);

/* From any thread: some of its bytes have moved. */
void gw_request_progressed(gw_request *request, int64_t now);

/* With the lock held. */
void gw_request_start(gw_request *request, int timeout_ms, bool handle_wanted);
void gw_request_advance(gw_request *request);
/* Fails it with gw_error's message. It ends once its memory is left alone and it has stopped. */
void gw_request_abort(gw_request *request, int status);
void gw_request_end(gw_request *request);
void gw_request_reported(gw_request *request);
void gw_request_release(gw_request *request);
struct gw_request_info gw_request_describe(gw_request *request);

/* Moves the cursor over up to `most` bytes of one segment, and gives them. */
static inline struct gw_segment gw_request_next_piece(gw_request *request, uint64_t most)
{
    struct gw_cursor *cursor = &request->cursor;
    const struct gw_segment *segment = &request->segments.at[cursor->segment];
    struct gw_segment piece = {segment->local_offset + cursor->offset,
                               segment->remote_offset + cursor->offset,
                               GW_MIN(segment->length - cursor->offset, most)};

    cursor->offset += piece.length;
    if (cursor->offset == segment->length)
        *cursor = (struct gw_cursor){cursor->pair, cursor->segment + 1, 0};
    if (cursor->segment == request->segments.count)
        *cursor = (struct gw_cursor){cursor->pair + 1, 0, 0};
    return piece;
}

#endif
