/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Marks are polled. A callback in the stream would need no polling, but it stalls the stream, and
 * is never made once the device has faulted.
 */
#include "engine/mark.h"

#include "base/clock.h"
#include "base/numbers.h"

#include <stdlib.h>

#define SPIN_TIME (100 * GW_US)
#define LONGEST_PAUSE (500 * GW_US)

struct gw_marks {
    gw_node *node;
    struct gw_task collect;
    struct gw_chain fresh; /* under the lock */
    /* The control thread's own. */
    struct gw_chain watched;
    int64_t last_change;
    int64_t next_poll;
};

static void collect(struct gw_task *task)
{
    struct gw_marks *marks = GW_OWNER(task, struct gw_marks, collect);

    gw_lock(marks->node);
    for (struct gw_link *link; (link = gw_chain_pop(&marks->fresh));)
        gw_chain_append(&marks->watched, link);
    gw_unlock(marks->node);
    marks->last_change = gw_now();
    marks->next_poll = GW_MIN(marks->next_poll, marks->last_change + SPIN_TIME);
}

int gw_marks_open(gw_node *node)
{
    node->marks = malloc(sizeof *node->marks);
    if (!node->marks)
        return gw_fail_memory();
    *node->marks = (struct gw_marks){.node = node, .collect.run = collect};
    return 0;
}

void gw_marks_close(gw_node *node)
{
    if (!node->marks)
        return;
    for (struct gw_mark *mark; (mark = GW_POP(&node->marks->watched, struct gw_mark, link));)
        gw_mark_free(mark);
    free(node->marks);
}

static bool settle(gw_node *node, struct gw_mark *mark)
{
    int status = gw_memory_ops(mark->device.kind)->marker_test(mark->device.index, mark->marker);

    gw_lock(node);
    bool settled = !mark->owner || status != -EINPROGRESS;
    if (settled && mark->owner)
        mark->reached(mark->owner, status);
    gw_unlock(node);
    return settled;
}

int64_t gw_marks_poll(gw_node *node)
{
    struct gw_marks *marks = node->marks;

    if (!marks->watched.first)
        return GW_NEVER;
    int64_t start = gw_now();
    if (start < marks->next_poll)
        return marks->next_poll - start;

    GW_EACH (struct gw_mark, mark, &marks->watched, link) {
        if (settle(node, mark)) {
            gw_unlink(&mark->link);
            gw_mark_free(mark);
            marks->last_change = start;
        }
    }
    /* However many marks there are, polling leaves the thread most of its time. */
    int64_t now = gw_now();
    int64_t quiet = now - marks->last_change;
    int64_t pause = quiet < SPIN_TIME ? 0 : GW_MIN(quiet / 8, LONGEST_PAUSE);
    if (marks->watched.count > 16)
        pause = GW_MAX(pause, 3 * (now - start));
    marks->next_poll = now + pause;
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

int gw_mark_place(const struct gw_stream *stream, const struct gw_device *nearby,
                  struct gw_mark **mark)
{
    struct gw_mark *made = calloc(1, sizeof *made);
    if (!made)
        return gw_fail_memory();
    int status = gw_stream_device(stream, nearby, &made->device);
    if (status == 0)
        status = gw_memory_ops(made->device.kind)
                     ->stream_mark(made->device.index, stream->handle, &made->marker);
    if (status || !made->marker) {
        free(made);
        return status;
    }
    made->next = *mark;
    *mark = made;
    return 0;
}

void gw_mark_free(struct gw_mark *mark)
{
    for (struct gw_mark *next; mark; mark = next) {
        next = mark->next;
        gw_memory_ops(mark->device.kind)->marker_close(mark->device.index, mark->marker);
        free(mark);
    }
}

struct gw_mark *gw_mark_take_next(struct gw_mark *mark, int status)
{
    struct gw_mark *next = status ? NULL : mark->next;

    if (next)
        mark->next = NULL;
    return next;
}

void gw_mark_watch_locked(gw_node *node, struct gw_mark *mark, void *owner,
                          void (*reached)(void *owner, int status))
{
    mark->owner = owner;
    mark->reached = reached;
    gw_chain_append(&node->marks->fresh, &mark->link);
    gw_loop_post(&node->control, &node->marks->collect);
}
