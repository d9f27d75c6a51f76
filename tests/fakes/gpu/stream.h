/* SPDX-License-Identifier: Apache-2.0 */
/* Streams. Each runs its work late and in order on a thread of its own, which sleeps when idle. */
#ifndef FAKE_GPU_STREAM_H
#define FAKE_GPU_STREAM_H

#include "gpu/core.h"

struct fake_range;

/* Within one owner, the legacy stream and the blocking ones wait for each other's earlier work. */
enum fake_order { FAKE_LEGACY, FAKE_BLOCKING, FAKE_NON_BLOCKING };

/* The first member of a heap object, which the stream frees once it has run. */
struct fake_work {
    void (*run)(struct fake_work *work); /* called without the lock; NULL for a bare marker */
    struct fake_range *uses[2];          /* kept alive until then */
    long delay_us;
    /* The stream's own: */
    struct fake_work *next;
    uint64_t ticket;
    int64_t queued_ns;
    bool dropped;
};

struct fake_stream {
    struct fake_stream *next;
    const void *owner; /* the context */
    int device;
    enum fake_order order;
    int priority; /* changes nothing */
    uint64_t id;
    uint64_t thread; /* whose per-thread stream it is, else 0 */
    /* The vendor's record of graph capture: */
    int capture, capture_mode;
    uint64_t capturing_thread;
    /* The stream's own: */
    struct fake_work *head, *tail; /* the head stays queued while it runs */
    pthread_cond_t wake;
    bool has_thread, closed;
};

/* A point in a stream, which may outlive it. The zero mark has always been reached. */
struct fake_mark {
    uint64_t stream, ticket;
};

/* Every stream, closed ones that still have work included. */
extern struct fake_stream *fake_streams;

struct fake_stream *fake_stream_new(const void *owner, int device, enum fake_order order);
/* The owner's legacy stream, or the calling thread's own; made on first use. */
struct fake_stream *fake_default_stream(const void *owner, int device, bool per_thread);
/* Returns at once; work already queued still runs. */
void fake_stream_close(struct fake_stream *stream);
/* Waits for the owner's work, and closes its default streams. */
void fake_close_defaults(const void *owner);

struct fake_mark fake_submit(struct fake_stream *stream, struct fake_work *work);
/* Queues a marker, as recording an event does. */
struct fake_mark fake_record(struct fake_stream *stream);
/* The point behind all that is queued now. */
struct fake_mark fake_end(const struct fake_stream *stream);

bool fake_reached(struct fake_mark mark);
void fake_await(struct fake_mark mark);
/* Waits for all that is queued now on the owner's streams. */
void fake_drain(const void *owner);
/* After a fault: what is queued on the owner's streams and has not started will do nothing. */
void fake_drop_work(const void *owner);
/* Waits until any piece of work ends. */
void fake_await_progress(void);
/* Wakes those who wait like that for something else. */
void fake_announce(void);

/* Never 0, and never the same for two threads. */
uint64_t fake_thread_id(void);
bool fake_on_stream_thread(void);

#endif
