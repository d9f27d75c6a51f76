/* SPDX-License-Identifier: Apache-2.0 */
#include "net/channel.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/thread.h"

#include <stdlib.h>
#include <string.h>

/* An honest backlog is the notifications' credit, and some answers. */
#define BACKLOG_LIMIT (12 * GW_MIB)
#define KEPT_CAPACITY (256 * GW_KIB)
#define PREFIX_SIZE sizeof(uint32_t)

static int make_room(struct gw_byte_queue *queue, size_t room)
{
    if (queue->capacity - queue->end >= room)
        return 0;
    if (queue->start) {
        memmove(queue->bytes, queue->bytes + queue->start, queue->end - queue->start);
        queue->end -= queue->start;
        queue->start = 0;
    }
    if (queue->capacity - queue->end >= room)
        return 0;
    size_t capacity = GW_MAX(2 * queue->capacity, queue->end + room);
    uint8_t *bytes = realloc(queue->bytes, capacity);
    if (!bytes)
        return gw_fail_memory();
    queue->bytes = bytes;
    queue->capacity = capacity;
    return 0;
}

/* One burst must not cost each peer megabytes for life. */
static void shrink_if_empty(struct gw_byte_queue *queue)
{
    if (queue->start == queue->end && queue->capacity > KEPT_CAPACITY) {
        free(queue->bytes);
        *queue = (struct gw_byte_queue){0};
    }
}

void gw_channel_init(struct gw_channel *channel)
{
    *channel = (struct gw_channel){0};
    gw_mutex_init(&channel->mutex);
}

void gw_channel_destroy(struct gw_channel *channel)
{
    free(channel->queued.bytes);
    free(channel->sending.bytes);
    free(channel->received.bytes);
    pthread_mutex_destroy(&channel->mutex);
}

int gw_channel_queue(struct gw_channel *channel, const void *head, size_t head_size,
                     const void *tail, size_t tail_size)
{
    struct gw_byte_queue *queue = &channel->queued;
    size_t size = PREFIX_SIZE + head_size + tail_size;

    pthread_mutex_lock(&channel->mutex);
    int status = queue->end > BACKLOG_LIMIT
                     ? gw_fail(-ENOBUFS, "the peer has stopped reading its messages")
                     : make_room(queue, size);
    if (status == 0) {
        struct gw_writer writer = gw_writer(queue->bytes + queue->end, size);
        gw_write_u32(&writer, (uint32_t)(head_size + tail_size));
        gw_write_bytes(&writer, head, head_size);
        gw_write_bytes(&writer, tail, tail_size);
        queue->end += size;
    }
    pthread_mutex_unlock(&channel->mutex);
    return status;
}

int gw_channel_flush(struct gw_channel *channel, struct gw_session *session)
{
    struct gw_byte_queue *sending = &channel->sending;

    for (;;) {
        if (sending->start == sending->end) {
            shrink_if_empty(sending);
            struct gw_byte_queue spent = {.bytes = sending->bytes, .capacity = sending->capacity};
            pthread_mutex_lock(&channel->mutex);
            *sending = channel->queued;
            channel->queued = spent;
            pthread_mutex_unlock(&channel->mutex);
            if (sending->end == 0)
                return 0;
        }
        size_t count;
        int status = gw_session_write(session, sending->bytes + sending->start,
                                      sending->end - sending->start, &count);
        if (status)
            return status == -EAGAIN ? 0 : status;
        sending->start += count;
    }
}

int gw_channel_receive(struct gw_channel *channel, struct gw_session *session,
                       struct gw_reader *message)
{
    struct gw_byte_queue *queue = &channel->received;

    shrink_if_empty(queue);
    for (;;) {
        size_t held = queue->end - queue->start;
        if (held >= PREFIX_SIZE) {
            struct gw_reader prefix = gw_reader(queue->bytes + queue->start, PREFIX_SIZE);
            uint32_t size = gw_read_u32(&prefix);
            if (size > GW_MESSAGE_LIMIT)
                return gw_fail(-EPROTO, "the peer sent a message of %u bytes", size);
            if (held - PREFIX_SIZE >= size) {
                *message = gw_reader(prefix.at, size);
                queue->start += PREFIX_SIZE + size;
                return 0;
            }
        }
        size_t count;
        int status = make_room(queue, 4096);
        if (status == 0)
            status = gw_session_read(session, queue->bytes + queue->end,
                                     queue->capacity - queue->end, &count);
        if (status)
            return status;
        queue->end += count;
    }
}
