/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/lanes/lanes.h"

#include "base/clock.h"
#include "base/codec.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/loop.h"
#include "base/numbers.h"
#include "base/timers.h"
#include "core/node/inbox.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/wire.h"
#include "core/plan/cursor.h"
#include "core/request/request.h"
#include "core/request/slice.h"
#include "core/schedule/rate.h"
#include "core/schedule/ready.h"
#include "core/session/handshake.h"
#include "core/staging/staging.h"
#include "core/staging/worker.h"
#include "net/socket.h"
#include "transports/lanes/frame.h"
#include "transports/lanes/lane.h"
#include "transports/lanes/messages.h"
#include "transports/lanes/receive.h"
#include "transports/lanes/records.h"
#include "transports/lanes/send.h"
#include "transports/lanes/stream.h"

#include <stdlib.h>

/* For each lane and direction. This fills a long link, and leaves slots for the other direction. */
#define WINDOW_BYTES (8 * GW_MIB)
#define WINDOW_SLICES (GW_FRAME_SLOTS - 8)
#define UNSENT_FRAMES 2
/* A lane may always have so many; with more, it must not be far ahead of the others. */
#define SLICES_A_LANE 4
/* On a slow link slices are short, since a small request waits for those that have begun. */
#define SLICE_TIME (10 * GW_MS)
#define SHORTEST_SLICE (64 * GW_KIB)
#define STEPS_A_TURN 16
#define LONGEST_CHECK_PERIOD (2 * GW_SECOND)

/* ---- Finding dead lanes, and slow ones ---- */

static void check_later(struct gw_lane *lane)
{
    gw_node *node = lane->peer->node;
    int64_t period = node->timeout_ms == GW_FOREVER
                         ? LONGEST_CHECK_PERIOD
                         : GW_MIN(node->timeout_ms * GW_MS / 8, LONGEST_CHECK_PERIOD);

    lane->checking = true;
    gw_lock(node);
    gw_timer_set(&node->timers, &lane->timer, gw_now() + period);
    gw_unlock(node);
}

static void timer_fired(struct gw_timer *timer)
{
    struct gw_lane *lane = GW_CONTAINER_OF(timer, struct gw_lane, timer);

    gw_loop_post(&lane->worker->loop, &lane->check);
}

/* On a slow link a whole slice may take longer than the node's timeout. */
static void check_progress(struct gw_task *task)
{
    struct gw_lane *lane = GW_CONTAINER_OF(task, struct gw_lane, check);

    lane->checking = false;
    if (lane->broken || lane->windows[0].slices + lane->windows[1].slices == 0)
        return;
    uint64_t progress = gw_tcp_progress(&lane->stream);
    for (int slot = 0; slot < GW_FRAME_SLOTS && progress != lane->bytes_seen; slot++)
        if (lane->slots[slot].slice)
            gw_request_progressed(lane->slots[slot].slice->request, gw_now());
    lane->bytes_seen = progress;
    if (gw_socket_is_silent(lane->stream.fd))
        gw_lane_break(lane, gw_fail(-ECONNRESET,
                                    "the peer's host has stopped answering on lane %d; a link, "
                                    "firewall or NAT is dropping its packets",
                                    lane->index));
    check_later(lane);
}

/* ---- Taking slices ---- */

static bool limit(struct gw_intake *intake, const gw_request *request, struct gw_limits *limits)
{
    const struct gw_ready *ready = intake->ready;
    double speed = gw_rate_speed(&ready->rates[request->put], request->progress_at);
    double timely = speed * SLICE_TIME / (double)ready->paths.count;

    limits->bytes =
        GW_MIN(limits->bytes, gw_ready_share(ready, request->plan.bytes, SLICES_A_LANE));
    if (speed > 0 && timely < (double)limits->bytes)
        limits->bytes =
            GW_MIN(limits->bytes, GW_MAX((uint64_t)timely & ~UINT64_C(4095), SHORTEST_SLICE));
    return true;
}

static bool has_room(const struct gw_lane *lane, bool put)
{
    const struct gw_window *window = &lane->windows[put];

    return window->bytes < WINDOW_BYTES && window->slices < WINDOW_SLICES &&
           window->unsent < UNSENT_FRAMES &&
           window->slices + lane->windows[!put].slices < GW_FRAME_SLOTS;
}

/* A lane that wakes first must leave work for the others. It wakes the one that has the least. */
static bool is_ahead_locked(struct gw_lane *lane, bool put)
{
    const struct gw_ready *ready = lane->intake.ready;
    const struct gw_window *window = &lane->windows[put];
    struct gw_lane *least = lane;

    if (window->slices < SLICES_A_LANE || window->bytes < GW_SHORTEST_SHARE)
        return false;
    GW_EACH (struct gw_lane, other, &ready->paths, intake.path.link) {
        if (other->windows[put].bytes < least->windows[put].bytes)
            least = other;
    }
    if (window->bytes <= 2 * least->windows[put].bytes)
        return false;
    if (lane->took_slice)
        gw_lane_schedule(least);
    return true;
}

static int take_slice(struct gw_lane *lane)
{
    gw_node *node = lane->peer->node;
    unsigned directions = 0;

    gw_lock(node);
    for (int put = 0; put < 2; put++)
        if (has_room(lane, put) && !is_ahead_locked(lane, put))
            directions |= put ? GW_PUTS : GW_GETS;
    struct gw_slice *slice = gw_slice_take(&lane->intake, directions);
    gw_unlock(node);
    lane->took_slice = slice != NULL;
    if (!slice)
        return -EAGAIN;
    if (!lane->checking)
        check_later(lane);
    return gw_send_slice(lane, gw_lane_fill_slot(lane, slice));
}

static void wake(struct gw_ready_path *path, struct gw_ready_entry *entry)
{
    (void)entry;
    gw_lane_schedule(GW_CONTAINER_OF(path, struct gw_lane, intake.path));
}

void gw_lanes_route(struct gw_lanes *lanes, struct gw_route *route)
{
    route->ready = &lanes->ready;
    route->outlives_gate = true;
    route->reports_progress = true;
    route->copies = true;
}

/* ---- A lane's life ---- */

static int flush(struct gw_lane *lane)
{
    return gw_tcp_flush(&lane->stream);
}

static void progress(struct gw_task *task)
{
    static int (*const steps[])(struct gw_lane *) = {gw_receive_step, take_slice, gw_send_step,
                                                     flush};
    struct gw_lane *lane = GW_CONTAINER_OF(task, struct gw_lane, progress);

    for (int turn = 0; turn < STEPS_A_TURN; turn++) {
        bool moved = false;
        for (size_t i = 0; i < GW_COUNT(steps) && !lane->broken; i++) {
            int status = steps[i](lane);
            if (status && status != -EAGAIN)
                gw_lane_break(lane, status);
            moved |= status == 0;
        }
        if (!moved)
            return;
        /* A finished copy frees a buffer, or lets an acknowledgement go. */
        if (lane->worker->pool->copying.first)
            break;
    }
    gw_lane_schedule(lane);
}

static void socket_ready(struct gw_watch *watch, uint32_t events)
{
    struct gw_lane *lane = GW_CONTAINER_OF(watch, struct gw_lane, watch);

    lane->stream.hung_up |= (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
    lane->stream.readable |= lane->stream.hung_up || events & EPOLLIN;
    lane->stream.writable |= (events & EPOLLOUT) != 0;
    progress(&lane->progress);
}

static void close_lane(struct gw_task *task)
{
    struct gw_lane *lane = GW_CONTAINER_OF(task, struct gw_lane, close);
    struct gw_loop *loop = &lane->worker->loop;
    gw_peer *peer = lane->peer;

    lane->broken = true;
    gw_loop_unwatch(loop, lane->stream.fd, &lane->watch);
    gw_socket_close(lane->stream.fd);
    gw_records_close(lane->stream.records);
    gw_inbox_close(&lane->inbox);
    gw_lock(peer->node);
    gw_dlist_remove(&lane->intake.path.link);
    gw_dlist_remove(&lane->write_waiter.link);
    gw_timer_clear(&peer->node->timers, &lane->timer);
    gw_unlock(peer->node);
    gw_bounce_pool_drain(lane->worker->pool);
    gw_receive_discard(lane);
    gw_send_discard(lane);
    for (int slot = 0; slot < GW_FRAME_SLOTS; slot++)
        if (lane->slots[slot].slice)
            gw_slice_lose(lane->slots[slot].slice);
    gw_loop_cancel(loop, &lane->check);
    gw_loop_cancel(loop, &lane->progress);
    free(lane);
    gw_peer_part_closed(peer);
}

static void resume_writing(struct gw_waiter *waiter)
{
    gw_lane_schedule(GW_CONTAINER_OF(waiter, struct gw_lane, write_waiter));
}

/* Before the worker can see the lane. */
static int equip(struct gw_lane *lane, struct gw_record_pool *pools)
{
    gw_peer *peer = lane->peer;
    struct gw_socket_hello hello;

    int status =
        pools ? gw_records_open(peer->session, (uint8_t)lane->index, peer->dialled,
                                &pools[lane->worker - peer->node->workers], &lane->stream.records)
              : 0;
    if (status || !peer->dialled)
        return status;
    status = gw_handshake_socket_hello(peer, (uint8_t)lane->index, &hello);
    return status ? status : gw_send_hello(lane, &hello);
}

int gw_lanes_add(struct gw_lanes *lanes, int index, int fd, struct gw_record_pool *pools)
{
    gw_peer *peer = lanes->peer;

    if (index >= lanes->count || lanes->at[index])
        return -EPROTO;
    struct gw_lane *lane = calloc(1, sizeof *lane);
    if (!lane) {
        gw_socket_close(fd);
        return gw_fail_memory();
    }
    lane->peer = peer;
    lane->transport = lanes->transport;
    lane->index = index;
    lane->lifetime = GW_SLICE_LIFETIME;
    lane->worker = gw_worker_for(peer, index);
    lane->intake = (struct gw_intake){.path.wake = wake, .limit = limit};
    lane->watch.ready = socket_ready;
    lane->progress.run = progress;
    lane->close.run = close_lane;
    lane->check.run = check_progress;
    lane->timer.fire = timer_fired;
    lane->write_waiter.resume = resume_writing;
    lane->stream.fd = fd;
    gw_lane_open_inbox(lane);
    int status = equip(lane, pools);

    lanes->at[index] = lane;
    peer->lane_count = lanes->count;
    gw_lock(peer->node);
    gw_intake_open(&lane->intake, &lanes->ready);
    peer->open_parts++;
    gw_unlock(peer->node);
    return status ? status : gw_loop_watch(&lane->worker->loop, fd, &lane->watch);
}

/* ---- The connection ---- */

void gw_lanes_write_offer(const gw_node *node, struct gw_writer *offer)
{
    gw_write_u8(offer, (uint8_t)node->worker_count);
}

int gw_lanes_read_offer(struct gw_lanes *lanes, gw_peer *peer, enum gw_transport transport,
                        struct gw_reader *offer)
{
    int theirs = gw_read_u8(offer);

    lanes->peer = peer;
    lanes->transport = transport;
    lanes->count = GW_MIN(theirs, peer->node->worker_count);
    return theirs ? 0 : gw_fail_protocol("it offers no lane");
}

int gw_lanes_missing(const struct gw_lanes *lanes)
{
    int missing = 0;

    for (int i = 0; i < lanes->count; i++)
        missing += !lanes->at[i];
    return missing;
}

int gw_lanes_message(struct gw_lanes *lanes, struct gw_reader *message)
{
    uint8_t index = gw_read_u8(message);

    if (index >= lanes->count || !lanes->at[index] || lanes->peer->state == GW_PEER_CONNECTING)
        return gw_fail_protocol("a message about a lane that does not exist");
    return gw_inbox_post(&lanes->at[index]->inbox, message);
}

void gw_lanes_disconnect(struct gw_lanes *lanes)
{
    gw_lock(lanes->peer->node);
    gw_slices_drop(&lanes->ready);
    gw_unlock(lanes->peer->node);
    for (int i = 0; i < lanes->count; i++) {
        if (lanes->at[i])
            gw_loop_post(&lanes->at[i]->worker->loop, &lanes->at[i]->close);
        lanes->at[i] = NULL;
    }
}
