/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Events are polled. A callback in the stream would need no polling, but it stalls the stream, and
 * is never made once the device has faulted.
 */
#include "core/node/stream_event.h"

#include "base/clock.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/loop.h"
#include "base/numbers.h"
#include "core/node/node.h"
#include "memory/memory.h"

#include <stdlib.h>

#define SPIN_TIME (100 * GW_US)
#define LONGEST_PAUSE (500 * GW_US)

struct gw_stream_events {
    gw_node *node;
    struct gw_task collect;
    struct gw_dlist fresh; /* under the lock */
    /* The control thread's own. */
    struct gw_dlist watched;
    int64_t last_change;
    int64_t next_poll;
};

static void collect(struct gw_task *task)
{
    struct gw_stream_events *stream_events =
        GW_CONTAINER_OF(task, struct gw_stream_events, collect);

    gw_lock(stream_events->node);
    for (struct gw_dlist_node *link; (link = gw_dlist_pop(&stream_events->fresh));)
        gw_dlist_append(&stream_events->watched, link);
    gw_unlock(stream_events->node);
    stream_events->last_change = gw_now();
    stream_events->next_poll =
        GW_MIN(stream_events->next_poll, stream_events->last_change + SPIN_TIME);
}

int gw_stream_events_open(gw_node *node)
{
    node->stream_events = malloc(sizeof *node->stream_events);
    if (!node->stream_events)
        return gw_fail_memory();
    *node->stream_events = (struct gw_stream_events){.node = node, .collect.run = collect};
    return 0;
}

void gw_stream_events_close(gw_node *node)
{
    if (!node->stream_events)
        return;
    for (struct gw_stream_event *stream_event;
         (stream_event = GW_POP(&node->stream_events->watched, struct gw_stream_event, link));)
        gw_stream_event_free(stream_event);
    free(node->stream_events);
}

static bool settle(gw_node *node, struct gw_stream_event *stream_event)
{
    int status = gw_memory_ops(stream_event->device.kind)
                     ->event_test(stream_event->device.index, stream_event->device_event);

    gw_lock(node);
    bool settled = !stream_event->owner || status != -EINPROGRESS;
    if (settled && stream_event->owner)
        stream_event->reached(stream_event->owner, status);
    gw_unlock(node);
    return settled;
}

int64_t gw_stream_events_poll(gw_node *node)
{
    struct gw_stream_events *stream_events = node->stream_events;

    if (!stream_events->watched.first)
        return GW_NEVER;
    int64_t start = gw_now();
    if (start < stream_events->next_poll)
        return stream_events->next_poll - start;

    GW_EACH (struct gw_stream_event, stream_event, &stream_events->watched, link) {
        if (settle(node, stream_event)) {
            gw_dlist_remove(&stream_event->link);
            gw_stream_event_free(stream_event);
            stream_events->last_change = start;
        }
    }
    /* However many events there are, polling leaves the thread most of its time. */
    int64_t now = gw_now();
    int64_t quiet = now - stream_events->last_change;
    int64_t pause = quiet < SPIN_TIME ? 0 : GW_MIN(quiet / 8, LONGEST_PAUSE);
    if (stream_events->watched.count > 16)
        pause = GW_MAX(pause, 3 * (now - start));
    stream_events->next_poll = now + pause;
    return pause;
}

int gw_stream_device(const struct gw_stream *stream, const struct gw_device *nearby,
                     struct gw_device *device)
{
    struct gw_device found = stream->device;

    if (found.kind == GW_MEMORY_AUTO && nearby)
        found = *nearby;
    if (found.kind == GW_MEMORY_AUTO || found.kind == GW_MEMORY_HOST)
        return gw_fail(-EINVAL, "no GPU region says which device the stream is on: set its device");
    int status = gw_device_check(found);
    if (status == 0)
        *device = found;
    return status;
}

int gw_stream_event_record(const struct gw_stream *stream, const struct gw_device *nearby,
                           struct gw_stream_event **stream_event)
{
    struct gw_stream_event *made = calloc(1, sizeof *made);
    if (!made)
        return gw_fail_memory();
    int status = gw_stream_device(stream, nearby, &made->device);
    if (status == 0)
        status = gw_memory_ops(made->device.kind)
                     ->stream_record(made->device.index, stream->handle, &made->device_event);
    if (status || !made->device_event) {
        free(made);
        return status;
    }
    made->next = *stream_event;
    *stream_event = made;
    return 0;
}

void gw_stream_event_free(struct gw_stream_event *stream_event)
{
    for (struct gw_stream_event *next; stream_event; stream_event = next) {
        next = stream_event->next;
        gw_memory_ops(stream_event->device.kind)
            ->event_close(stream_event->device.index, stream_event->device_event);
        free(stream_event);
    }
}

struct gw_stream_event *gw_stream_event_take_next(struct gw_stream_event *stream_event, int status)
{
    struct gw_stream_event *next = status ? NULL : stream_event->next;

    if (next)
        stream_event->next = NULL;
    return next;
}

void gw_stream_event_watch_locked(gw_node *node, struct gw_stream_event *stream_event, void *owner,
                                  void (*reached)(void *owner, int status))
{
    stream_event->owner = owner;
    stream_event->reached = reached;
    gw_dlist_append(&node->stream_events->fresh, &stream_event->link);
    gw_loop_post(&node->control, &node->stream_events->collect);
}
