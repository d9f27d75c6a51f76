/* SPDX-License-Identifier: Apache-2.0 */
/* Events recorded on callers' streams, which the control thread polls. */
#ifndef GW_CORE_NODE_STREAM_EVENT_H
#define GW_CORE_NODE_STREAM_EVENT_H

#include "base/dlist.h"
#include "gpuwire.h"

struct gw_stream_event {
    struct gw_dlist_node link;
    struct gw_device device;
    struct gw_device_event *device_event;
    struct gw_stream_event *next; /* on another stream; freed with this one */
    void *owner;                  /* under the lock; an owner that stops caring sets it to NULL */
    /* With the lock held. The event is freed afterwards. */
    void (*reached)(void *owner, int status);
};

int gw_stream_events_open(gw_node *node);
/* After the control thread has stopped. */
void gw_stream_events_close(gw_node *node);

/* Gives how long the control thread may sleep. */
int64_t gw_stream_events_poll(gw_node *node);

/* Settles which device a stream is on; `nearby` is that of the region it goes with, if any. */
int gw_stream_device(const struct gw_stream *stream, const struct gw_device *nearby,
                     struct gw_device *device);

/* Records a new event in front of `stream_event`, unless the stream has nothing to wait for. */
int gw_stream_event_record(const struct gw_stream *stream, const struct gw_device *nearby,
                           struct gw_stream_event **stream_event);
/* For an event that was never watched. NULL is allowed. */
void gw_stream_event_free(struct gw_stream_event *stream_event);

/* For `reached`: the next event to watch. NULL after the last, or after a failure. */
struct gw_stream_event *gw_stream_event_take_next(struct gw_stream_event *stream_event, int status);

void gw_stream_event_watch_locked(gw_node *node, struct gw_stream_event *stream_event, void *owner,
                                  void (*reached)(void *owner, int status));

#endif
