/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/ipc/attach.h"

#include "base/dlist.h"
#include "base/error.h"
#include "base/loop.h"
#include "base/numbers.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/remote.h"
#include "core/plan/cursor.h"
#include "core/request/prepared.h"
#include "core/request/request.h"
#include "core/request/slice.h"
#include "core/schedule/ready.h"
#include "core/staging/iov.h"
#include "core/staging/page_in.h"
#include "core/staging/staging.h"
#include "core/staging/worker.h"
#include "transports/ipc/connection.h"
#include "transports/ipc/mapping.h"
#include "transports/ipc/process.h"

#include <stdlib.h>
#include <sys/uio.h>

/* Moving so little takes the poster less time than waking a worker would. */
#define POSTER_BYTES (16 * GW_KIB)
#define POSTER_RUNS 16
#define SLICES_A_PATH 4

/* Its worker's own, but for `intake`. */
struct path {
    struct gw_ipc_conn *conn;
    struct gw_worker *worker;
    struct gw_intake intake;
    struct gw_task progress;
    struct gw_task close;
    struct gw_slice *slice;     /* that waits for pages or a buffer */
    struct gw_page_in pages[2]; /* ours, and the peer's */
    struct gw_buffer_waiter waiter;
};

/* ---- Moving a slice ---- */

/* Turns the remote offsets into addresses, once: a slice may be taken again. */
static struct gw_slice *take(struct gw_ipc_conn *conn, struct gw_intake *intake)
{
    gw_lock(conn->peer->node);
    struct gw_slice *slice = gw_slice_take(intake, GW_BOTH_WAYS);
    for (uint32_t i = 0; slice && i < slice->remote.count; i++) {
        struct gw_range *range = &slice->remote.ranges[i];
        if (range->target)
            range->start += gw_ipc_key_of(range->target)->address;
        range->target = NULL;
    }
    gw_unlock(conn->peer->node);
    return slice;
}

static struct gw_host_pages pages_of(const struct gw_ipc_conn *conn, const struct gw_slice *slice,
                                     bool remote)
{
    return (struct gw_host_pages){remote ? &slice->remote : &slice->local,
                                  remote ? conn->process.pid : 0, remote == slice->put};
}

/* Between the peer's memory and a bounce buffer, or else the slice's own. */
static int cross(const struct gw_slice *slice, const struct gw_buffer *buffer)
{
    struct gw_iov_walk local = gw_iov_walk(&slice->local, 0, slice->bytes);
    struct gw_iov_walk remote = gw_iov_walk(&slice->remote, 0, slice->bytes);
    struct iovec ours[GW_IOV_RANGES];
    struct iovec theirs[GW_IOV_RANGES];

    int status = gw_mappings_enter(slice);
    if (status)
        return status;
    if (buffer)
        ours[0] = (struct iovec){buffer->bytes, slice->bytes};
    status = gw_process_copy(&gw_ipc_conn_of(slice->request->peer)->process, slice->put, ours,
                             buffer ? 1 : gw_iov_parts(&local, ours), theirs,
                             gw_iov_parts(&remote, theirs), slice->bytes);
    gw_mappings_leave(slice);
    return status;
}

static void copied(struct gw_buffer *buffer, int status)
{
    struct gw_slice *slice = buffer->holder;

    if (status == 0 && slice->put)
        status = cross(slice, buffer);
    gw_buffer_return(buffer);
    gw_slice_finish(slice, status);
}

static void stage(struct gw_slice *slice, struct gw_buffer *buffer)
{
    int status = slice->put ? 0 : cross(slice, buffer);

    buffer->holder = slice;
    buffer->copied = copied;
    if (status)
        copied(buffer, status);
    else
        (slice->put ? gw_buffer_gather : gw_buffer_scatter)(buffer, &slice->local, 0, slice->bytes);
}

/* ---- The workers' paths ---- */

static struct gw_slice *release_slice(struct path *path)
{
    struct gw_slice *slice = path->slice;

    path->slice = NULL;
    gw_page_in_reset(&path->pages[0]);
    gw_page_in_reset(&path->pages[1]);
    return slice;
}

static void buffer_ready(struct gw_buffer_waiter *waiter, struct gw_buffer *buffer)
{
    struct path *path = GW_CONTAINER_OF(waiter, struct path, waiter);

    stage(release_slice(path), buffer);
    gw_loop_post(&path->worker->loop, &path->progress);
}

/* One slice a turn, so that the worker's copies and its other peers get theirs. */
static void progress(struct gw_task *task)
{
    struct path *path = GW_CONTAINER_OF(task, struct path, progress);
    struct gw_loop *loop = &path->worker->loop;

    if (!path->slice && !(path->slice = take(path->conn, &path->intake)))
        return;
    for (int remote = 0; remote < 2 && !gw_iov_is_closed(&path->slice->local); remote++)
        if (!gw_page_in(&path->pages[remote], pages_of(path->conn, path->slice, remote), loop,
                        task))
            return;
    if (!gw_iov_on_host(&path->slice->local)) {
        gw_bounce_pool_wait(path->worker->pool, &path->waiter);
        return;
    }
    struct gw_slice *slice = release_slice(path);
    gw_slice_finish(slice, cross(slice, NULL));
    gw_loop_post(loop, task);
}

static void wake(struct gw_ready_path *ready_path, struct gw_ready_entry *entry)
{
    struct path *path = GW_CONTAINER_OF(ready_path, struct path, intake.path);

    (void)entry;
    gw_loop_post(&path->worker->loop, &path->progress);
}

/* One system call takes all of a slice's runs. */
static bool limit(struct gw_intake *intake, const gw_request *request, struct gw_limits *limits)
{
    limits->bytes =
        GW_MIN(limits->bytes, gw_ready_share(intake->ready, request->plan.bytes, SLICES_A_PATH));
    limits->runs = GW_IOV_RANGES;
    return true;
}

static void close_path(struct gw_task *task)
{
    struct path *path = GW_CONTAINER_OF(task, struct path, close);
    gw_peer *peer = path->conn->peer;

    gw_dlist_remove(&path->waiter.link);
    if (path->slice)
        gw_slice_finish(release_slice(path), 0);
    gw_bounce_pool_drain(path->worker->pool);
    gw_lock(peer->node);
    gw_dlist_remove(&path->intake.path.link);
    gw_unlock(peer->node);
    gw_loop_cancel(&path->worker->loop, &path->progress);
    free(path);
    gw_peer_part_closed(peer);
}

/* ---- The poster's ---- */

static bool is_small(const gw_request *request)
{
    return request->plan.bytes <= POSTER_BYTES && request->plan.runs <= POSTER_RUNS &&
           request->prepared->pairs[request->first_pair].section_end >= request->end_pair;
}

/* Any other request has had the workers woken, and they go on until the queue is empty. */
static bool limit_for_poster(struct gw_intake *intake, const gw_request *request,
                             struct gw_limits *limits)
{
    (void)intake;
    return request->route.by_poster && request->plan.bytes <= limits->bytes;
}

static void move_for_poster(struct gw_caller_path *path)
{
    struct gw_ipc_conn *conn = GW_CONTAINER_OF(path, struct gw_ipc_conn, attach_poster);
    struct gw_intake intake = {.ready = &conn->attach_ready, .limit = limit_for_poster};
    struct gw_slice *slice = take(conn, &intake);

    if (!slice)
        return;
    if (gw_pages_are_present(pages_of(conn, slice, false)) &&
        gw_pages_are_present(pages_of(conn, slice, true)))
        gw_slice_finish(slice, cross(slice, NULL));
    else
        gw_slice_retry(slice, NULL);
}

/* ---- The connection ---- */

void gw_attach_route(struct gw_ipc_conn *conn, const gw_request *request, struct gw_route *route)
{
    bool on_host = route->pairs->local->placement.device.kind == GW_MEMORY_HOST;

    route->ready = &conn->attach_ready;
    route->path = on_host ? GW_PATH_DIRECT : GW_PATH_STAGED;
    route->reports_progress = true;
    route->copies = true;
    route->by_poster =
        on_host && is_small(request) && request->plan.bytes <= conn->peer->slice_bytes;
    route->caller_path = route->by_poster ? &conn->attach_poster : NULL;
}

int gw_attach_open(struct gw_ipc_conn *conn)
{
    gw_peer *peer = conn->peer;

    conn->attach_poster.progress = move_for_poster;
    for (int i = 0; i < conn->lanes.count; i++) {
        struct path *path = malloc(sizeof *path);
        if (!path)
            return gw_fail_memory();
        *path = (struct path){.conn = conn,
                              .worker = gw_worker_for(peer, i),
                              .intake = {.path.wake = wake, .limit = limit},
                              .progress.run = progress,
                              .close.run = close_path,
                              .waiter.ready = buffer_ready};
        gw_lock(peer->node);
        gw_intake_open(&path->intake, &conn->attach_ready);
        peer->open_parts++;
        gw_unlock(peer->node);
    }
    return 0;
}

void gw_attach_disconnect(struct gw_ipc_conn *conn)
{
    gw_slices_drop(&conn->attach_ready);
    GW_EACH (struct path, path, &conn->attach_ready.paths, intake.path.link) {
        gw_loop_post(&path->worker->loop, &path->close);
    }
}
