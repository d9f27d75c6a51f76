/* SPDX-License-Identifier: Apache-2.0 */
/* Waits, on the control thread, for callers' streams to get somewhere. */
#ifndef GW_ENGINE_MARK_H
#define GW_ENGINE_MARK_H

#include "engine/node.h"

struct gw_mark {
    struct gw_link link;
    struct gw_device device;
    struct gw_marker *marker;
    struct gw_mark *next; /* on another stream; freed with this one */
    void *owner;          /* under the lock; an owner that stops caring sets it to NULL */
    /* With the lock held. The mark is freed afterwards. */
    void (*reached)(void *owner, int status);
};

int gw_marks_open(gw_node *node);
/* After the control thread has stopped. */
void gw_marks_close(gw_node *node);

/* Gives how long the control thread may sleep. */
int64_t gw_marks_poll(gw_node *node);

/* Settles which device a stream is on; `nearby` is that of the region it goes with, if any. */
int gw_stream_device(const struct gw_stream *stream, const struct gw_device *nearby,
                     struct gw_device *device);

/* Puts a new mark in front of `mark`, unless the stream has nothing to wait for. */
int gw_mark_place(const struct gw_stream *stream, const struct gw_device *nearby,
                  struct gw_mark **mark);
/* For a mark that was never watched. NULL is allowed. */
void gw_mark_free(struct gw_mark *mark);

/* For `reached`: the next mark to watch. NULL after the last, or after a failure. */
struct gw_mark *gw_mark_take_next(struct gw_mark *mark, int status);

void gw_mark_watch_locked(gw_node *node, struct gw_mark *mark, void *owner,
                          void (*reached)(void *owner, int status));

#endif
