/* SPDX-License-Identifier: Apache-2.0 */
#include "gpu/stream.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "gpu/memory.h"

#define NS_PER_S 1000000000

struct fake_stream *fake_streams;

static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
/* One count for all streams, so that "queued earlier" has a meaning between them. */
static uint64_t last_ticket;
static _Thread_local bool on_stream_thread;

uint64_t fake_thread_id(void)
{
    static uint64_t last_id;
    static _Thread_local uint64_t id;
    if (!id)
        id = ++last_id;
    return id;
}

bool fake_on_stream_thread(void)
{
    return on_stream_thread;
}

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * NS_PER_S + now.tv_nsec;
}

/* ---- Order ---- */

static bool has_work_up_to(const struct fake_stream *stream, uint64_t ticket)
{
    return stream->head && stream->head->ticket <= ticket;
}

/* Whether a stream that this one must follow still has work up to the ticket. */
static bool held_back(const struct fake_stream *stream, uint64_t ticket)
{
    if (stream->order == FAKE_NON_BLOCKING)
        return false;
    enum fake_order partner = stream->order == FAKE_LEGACY ? FAKE_BLOCKING : FAKE_LEGACY;
    for (const struct fake_stream *other = fake_streams; other; other = other->next)
        if (other->owner == stream->owner && other->order == partner &&
            has_work_up_to(other, ticket))
            return true;
    return false;
}

struct fake_mark fake_end(const struct fake_stream *stream)
{
    return (struct fake_mark){stream->id, last_ticket};
}

bool fake_reached(struct fake_mark mark)
{
    const struct fake_stream *stream = fake_streams;
    while (stream && stream->id != mark.stream)
        stream = stream->next;
    if (!stream)
        return true;
    /* Waiting for the legacy stream waits for the blocking ones, even when it is empty itself. */
    return !has_work_up_to(stream, mark.ticket) &&
           !(stream->order == FAKE_LEGACY && held_back(stream, mark.ticket));
}

void fake_await_progress(void)
{
    pthread_cond_wait(&progress, &fake_lock);
}

void fake_announce(void)
{
    pthread_cond_broadcast(&progress);
}

void fake_await(struct fake_mark mark)
{
    while (!fake_reached(mark))
        fake_await_progress();
}

static bool owner_busy(const void *owner, uint64_t ticket)
{
    for (const struct fake_stream *stream = fake_streams; stream; stream = stream->next)
        if (stream->owner == owner && has_work_up_to(stream, ticket))
            return true;
    return false;
}

void fake_drain(const void *owner)
{
    uint64_t ticket = last_ticket;
    while (owner_busy(owner, ticket))
        fake_await_progress();
}

void fake_drop_work(const void *owner)
{
    for (struct fake_stream *stream = fake_streams; stream; stream = stream->next)
        for (struct fake_work *work = stream->head; work && stream->owner == owner;
             work = work->next)
            work->dropped = true;
}

/* ---- A stream's thread ---- */

static void sleep_until(int64_t due_ns)
{
    struct timespec due = {.tv_sec = due_ns / NS_PER_S, .tv_nsec = due_ns % NS_PER_S};
    while (now_ns() < due_ns)
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
}

static void count_users(const struct fake_work *work, int change)
{
    for (int i = 0; i < 2; i++)
        if (work->uses[i])
            work->uses[i]->users += change;
}

static void run_head(struct fake_stream *stream)
{
    struct fake_work *work = stream->head;
    while (held_back(stream, work->ticket))
        fake_await_progress();

    bool runs = work->run && !work->dropped;
    /* Counted from the call, so that a thousand small copies are late once and not each in turn. */
    pthread_mutex_unlock(&fake_lock);
    sleep_until(work->queued_ns + work->delay_us * 1000);
    if (runs)
        work->run(work);
    pthread_mutex_lock(&fake_lock);

    stream->head = work->next;
    count_users(work, -1);
    free(work);
    pthread_cond_broadcast(&progress);
}

static void free_stream(struct fake_stream *stream)
{
    struct fake_stream **link = &fake_streams;
    while (*link != stream)
        link = &(*link)->next;
    *link = stream->next;
    pthread_cond_destroy(&stream->wake);
    free(stream);
}

static void *stream_thread(void *argument)
{
    struct fake_stream *stream = argument;
    on_stream_thread = true;
    pthread_setname_np(pthread_self(), "fake-stream");
    pthread_mutex_lock(&fake_lock);
    while (stream->head || !stream->closed) {
        if (stream->head)
            run_head(stream);
        else
            pthread_cond_wait(&stream->wake, &fake_lock);
    }
    free_stream(stream);
    pthread_mutex_unlock(&fake_lock);
    return NULL;
}

static void start_thread(struct fake_stream *stream)
{
    /* It must not take the program's signals, but its own faults should reach a sanitizer. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, stream_thread, stream);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        fake_abort("cannot start a stream's thread: %s", strerror(error));
    pthread_detach(thread);
    stream->has_thread = true;
}

/* ---- Streams ---- */

struct fake_stream *fake_stream_new(const void *owner, int device, enum fake_order order)
{
    static uint64_t last_id;
    struct fake_stream *stream = fake_new(sizeof *stream);
    *stream = (struct fake_stream){
        .next = fake_streams, .owner = owner, .device = device, .order = order, .id = ++last_id};
    pthread_cond_init(&stream->wake, NULL);
    fake_streams = stream;
    return stream;
}

static bool is_default(const struct fake_stream *stream, const void *owner)
{
    return stream->owner == owner && !stream->closed &&
           (stream->order == FAKE_LEGACY || stream->thread);
}

struct fake_stream *fake_default_stream(const void *owner, int device, bool per_thread)
{
    uint64_t thread = per_thread ? fake_thread_id() : 0;
    struct fake_stream *stream = fake_streams;
    while (stream && !(is_default(stream, owner) && stream->thread == thread))
        stream = stream->next;
    if (!stream) {
        stream = fake_stream_new(owner, device, per_thread ? FAKE_BLOCKING : FAKE_LEGACY);
        stream->thread = thread;
    }
    return stream;
}

void fake_stream_close(struct fake_stream *stream)
{
    stream->closed = true;
    stream->capture = 0;
    if (stream->has_thread)
        pthread_cond_signal(&stream->wake);
    else
        free_stream(stream);
}

void fake_close_defaults(const void *owner)
{
    fake_drain(owner);
    for (struct fake_stream *stream = fake_streams, *next; stream; stream = next) {
        next = stream->next;
        if (is_default(stream, owner))
            fake_stream_close(stream);
    }
}

struct fake_mark fake_submit(struct fake_stream *stream, struct fake_work *work)
{
    if (!stream->has_thread)
        start_thread(stream);
    count_users(work, 1);
    work->ticket = ++last_ticket;
    work->queued_ns = now_ns();
    if (stream->head)
        stream->tail->next = work;
    else
        stream->head = work;
    stream->tail = work;
    pthread_cond_signal(&stream->wake);
    return fake_end(stream);
}

struct fake_mark fake_record(struct fake_stream *stream)
{
    struct fake_work *marker = fake_new(sizeof *marker);
    marker->delay_us = FAKE_LATENESS_US;
    return fake_submit(stream, marker);
}
