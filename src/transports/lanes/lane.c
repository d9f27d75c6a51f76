/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/lanes/lane.h"

#include "base/numbers.h"
#include "core/node/peer.h"
#include "core/request/request.h"
#include "net/socket.h"
#include "transports/ipc/mapping.h"
#include "transports/lanes/messages.h"
#include "transports/lanes/receive.h"
#include "transports/lanes/send.h"

#include <stdlib.h>

/* Four large slices in flight fill a long link, and leave the rest of a request to other lanes. */
#define WINDOW GW_FRAME_SLOTS
#define LARGE_SLICE (64 * GW_KIB)
#define LARGE_WEIGHT (WINDOW / 4)
#define UNSENT_FRAMES 2
#define STEPS_A_TURN 16
#define LONGEST_CHECK_PERIOD (2 * GW_SECOND)

void gw_lane_schedule(struct gw_lane *lane)
{
    gw_loop_post(&lane->worker->loop, &lane->progress);
}

void gw_lane_break(struct gw_lane *lane, int status)
{
    lane->broken = true;
    gw_peer_fail_soon(lane->peer, status);
}

static int weight(const struct gw_slice *slice)
{
    return slice->local.bytes >= LARGE_SLICE ? LARGE_WEIGHT : 1;
}

void gw_lane_finish_slot(struct gw_lane *lane, int slot, int status)
{
    struct gw_slice *slice = lane->slots[slot].slice;

    lane->window_used -= weight(slice);
    lane->slots[slot] = (struct gw_slot){0};
    gw_slice_finish(slice, status);
}

static int64_t check_period(const gw_node *node)
{
    return node->timeout_ms == GW_FOREVER
               ? LONGEST_CHECK_PERIOD
               : GW_MIN(node->timeout_ms * GW_MS / 8, LONGEST_CHECK_PERIOD);
}

static void watch_progress(struct gw_lane *lane)
{
    struct gw_worker *worker = lane->worker;

    if (!worker->busy_lanes.first)
        worker->next_lane_check = gw_now() + check_period(lane->peer->node);
    if (!lane->busy_link.list)
        gw_dlist_append(&worker->busy_lanes, &lane->busy_link);
}

/* On a slow link a whole slice may take longer than the node's timeout. */
static void check_progress(struct gw_lane *lane, int64_t now)
{
    uint64_t progress = gw_tcp_progress(&lane->stream);

    for (int slot = 0; slot < GW_FRAME_SLOTS && progress != lane->bytes_seen; slot++)
        if (lane->slots[slot].slice)
            gw_request_progressed(lane->slots[slot].slice->request, now);
    lane->bytes_seen = progress;
    if (gw_socket_is_silent(lane->stream.fd))
        gw_lane_break(lane, gw_fail(-ECONNRESET,
                                    "the peer's host has stopped answering on lane %d; a link, "
                                    "firewall or NAT is dropping its packets",
                                    lane->index));
}

int64_t gw_lanes_poll(struct gw_worker *worker)
{
    if (!worker->busy_lanes.first)
        return GW_NEVER;
    int64_t now = gw_now();
    if (now < worker->next_lane_check)
        return worker->next_lane_check - now;

    int64_t period = GW_NEVER;
    GW_EACH (struct gw_lane, lane, &worker->busy_lanes, busy_link) {
        if (lane->window_used == 0 || lane->broken) {
            gw_dlist_remove(&lane->busy_link);
            continue;
        }
        check_progress(lane, now);
        period = check_period(lane->peer->node);
        worker->next_lane_check = now + period;
    }
    return period;
}

static int take_slice(struct gw_lane *lane)
{
    if (lane->window_used >= WINDOW || lane->own_frames >= UNSENT_FRAMES)
        return -EAGAIN;
    struct gw_slice *slice = gw_slice_take(&lane->intake);
    if (!slice)
        return -EAGAIN;

    if (slice->mapping) {
        gw_mapping_move(slice);
        return 0;
    }
    int slot = 0;
    while (lane->slots[slot].slice)
        slot++;
    lane->slots[slot].slice = slice;
    lane->window_used += weight(slice);
    watch_progress(lane);
    return gw_send_slice(lane, slot);
}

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
    gw_peer *peer = lane->peer;

    lane->broken = true;
    gw_loop_unwatch(&lane->worker->loop, lane->stream.fd, &lane->watch);
    gw_socket_close(lane->stream.fd);
    gw_records_close(lane->stream.records);
    gw_dlist_remove(&lane->busy_link);
    gw_lane_discard_inbox(lane);
    gw_lock(peer->node);
    gw_dlist_remove(&lane->write_waiter.link);
    gw_unlock(peer->node);
    gw_bounce_pool_drain(lane->worker->pool);
    gw_receive_discard(lane);
    gw_send_discard(lane);
    for (int slot = 0; slot < GW_FRAME_SLOTS; slot++)
        if (lane->slots[slot].slice)
            gw_slice_lose(lane->slots[slot].slice);
    gw_loop_cancel(&lane->worker->loop, &lane->progress);
    free(lane);
    gw_peer_part_closed(peer);
}

static void resume_writing(struct gw_inbound_waiter *waiter)
{
    gw_lane_schedule(GW_CONTAINER_OF(waiter, struct gw_lane, write_waiter));
}

int gw_lane_open(gw_peer *peer, int index, int fd, bool is_tcp, const struct gw_lane_hello *hello)
{
    gw_node *node = peer->node;
    struct gw_lane *lane = calloc(1, sizeof *lane);
    if (!lane) {
        gw_socket_close(fd);
        return gw_fail_memory();
    }
    lane->peer = peer;
    lane->index = index;
    lane->lifetime = GW_SLICE_LIFETIME;
    /* The random start spreads the first lanes, which carry small requests, over the workers. */
    lane->worker = &node->workers[(peer->connection % GW_MAX_PEERS + index) % node->lanes];
    lane->intake = (struct gw_intake){peer, &peer->for_lanes, GW_IOV_RANGES, UINT32_MAX, true};
    lane->watch.ready = socket_ready;
    lane->progress.run = progress;
    lane->close.run = close_lane;
    lane->read_inbox.run = gw_lane_read_inbox;
    lane->write_waiter.resume = resume_writing;
    lane->stream.fd = fd;

    gw_lock(node);
    peer->lanes[index] = lane;
    peer->open_parts++;
    gw_unlock(node);
    int status = is_tcp && !(peer->features & GW_FEATURE_PLAINTEXT)
                     ? gw_records_open(peer->session, (uint8_t)index, hello != NULL,
                                       &lane->worker->records, &lane->stream.records)
                     : 0;
    if (status == 0 && hello)
        status = gw_send_hello(lane, hello);
    return status ? status : gw_loop_watch(&lane->worker->loop, fd, &lane->watch);
}

/* A lane that is not hungry comes back for more by itself. */
static void wake_lanes(gw_peer *peer, uint64_t slices)
{
    for (int i = 0; i < peer->lane_count && slices; i++) {
        struct gw_lane *lane = peer->lanes[i];
        if (lane->intake.hungry) {
            lane->intake.hungry = false;
            gw_lane_schedule(lane);
            slices--;
        }
    }
}

void gw_lanes_offer(gw_request *request)
{
    if (request->route.by_poster)
        return;
    gw_ready_add(&request->peer->for_lanes, request);
    wake_lanes(request->peer, gw_slices_expected(request));
}

void gw_lanes_offer_slice(struct gw_slice *slice)
{
    gw_peer *peer = slice->request->peer;

    gw_dlist_append(&peer->for_lanes.slices, &slice->link);
    if (peer->state == GW_PEER_CONNECTED)
        wake_lanes(peer, 1);
}

void gw_lanes_disconnect(gw_peer *peer)
{
    struct gw_intake leftovers = {.peer = peer, .ready = &peer->for_lanes};

    for (struct gw_slice *slice; (slice = gw_slice_take(&leftovers));)
        gw_slice_finish(slice, 0);
    for (int i = 0; i < GW_MAX_LANES; i++)
        if (peer->lanes[i])
            gw_loop_post(&peer->lanes[i]->worker->loop, &peer->lanes[i]->close);
}
