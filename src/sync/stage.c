/* SPDX-License-Identifier: Apache-2.0 */
#include "sync/stage.h"

#include "base/clock.h"
#include "base/error.h"
#include "memory/tile/view.h"

#include <string.h>

#define MOST_PIECES 256

static const struct gw_device host = {GW_MEMORY_HOST, 0};

static int prepare(struct gw_stage *stage, struct gw_device device)
{
    const struct gw_memory_ops *ops = gw_memory_ops(device.kind);
    struct gw_queue **queue = &stage->queues[device.kind][device.index];

    int status = stage->host ? 0 : gw_alloc(host, GW_STAGE_BYTES, (void **)&stage->host);
    if (status || device.kind == GW_MEMORY_HOST || *queue)
        return status;
    if (stage->pinned_by[device.kind].kind == GW_MEMORY_AUTO) {
        if ((status = ops->pin(device.index, stage->host, GW_STAGE_BYTES)))
            return status;
        stage->pinned_by[device.kind] = device;
    }
    const struct gw_queue_shape shape = {1, MOST_PIECES, 1, GW_STAGE_BYTES, false};
    return ops->queue_open(device.index, shape, queue);
}

static int copy_batch(struct gw_stage *stage, struct gw_device device, const struct gw_batch *batch)
{
    const struct gw_memory_ops *ops = gw_memory_ops(device.kind);
    struct gw_queue *queue = stage->queues[device.kind][device.index];
    const int64_t began = gw_now();

    int status = ops->queue_copy(queue, 0, batch);
    if (status)
        return status;
    while ((status = ops->queue_test(queue, 0)) == -EINPROGRESS)
        gw_sleep(gw_backoff(gw_now() - began));
    return status;
}

/* False if the run does not continue the piece. */
static bool extend(struct gw_piece *piece, uint64_t address, uint64_t length)
{
    if (length != piece->length)
        return false;
    if (piece->count == 1)
        piece->local_stride = (int64_t)(address - piece->local);
    if (address != piece->local + piece->count * (uint64_t)piece->local_stride)
        return false;
    piece->count++;
    return true;
}

/* Between the tensor and the host's buffer. */
static int copy_range(struct gw_stage *stage, struct gw_stage_range range, bool gathers)
{
    struct gw_piece pieces[MOST_PIECES];
    const struct gw_bases bases = {NULL, stage->host};
    struct gw_batch batch = {.pieces = pieces,
                             .bases = &bases,
                             .bases_count = 1,
                             .put = gathers,
                             .strided = true,
                             .remote_is_staging = true,
                             .copies_only = true};
    struct gw_view own = *range.view;
    int status = 0;

    for (struct gw_axis *axis = own.axes; axis < own.axes + own.axis_count; axis++)
        *axis = (struct gw_axis){axis->count, 0, axis->count, axis->stride};
    for (uint64_t at = 0, run = 0; range.start + at < range.end && status == 0; at += run) {
        const uint64_t address = gw_view_find(&own, range.start + at, &run);

        run = GW_MIN(run, range.end - range.start - at);
        if (range.device.kind == GW_MEMORY_HOST) {
            /* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): `own` has every byte */
            memcpy(gathers ? stage->host + at : (char *)address,
                   gathers ? (char *)address : stage->host + at, run);
            continue;
        }
        if (batch.count == 0 || !extend(&pieces[batch.count - 1], address, run))
            pieces[batch.count++] = (struct gw_piece){address, at, run, 1, 0, (int64_t)run};
        batch.bytes += run;
        if (batch.count == MOST_PIECES || range.start + at + run == range.end) {
            status = copy_batch(stage, range.device, &batch);
            batch.count = batch.bytes = 0;
        }
    }
    return status;
}

int gw_stage_in(struct gw_stage *stage, struct gw_device device, struct gw_stage_range range,
                bool fills, struct gw_view *packed)
{
    const bool on_gpu = device.kind != GW_MEMORY_HOST;
    uint64_t stride = 1;

    stage->device = device;
    int status = prepare(stage, range.device);
    if (status == 0 && on_gpu && !stage->there)
        status = gw_alloc(device, GW_STAGE_BYTES, (void **)&stage->there);
    if (status == 0 && fills)
        status = copy_range(stage, range, true);
    if (status == 0 && fills && on_gpu && range.start < range.end)
        status = gw_memory_ops(device.kind)
                     ->copy(device.index, stage->there, stage->host, range.end - range.start);
    *packed = *range.view;
    packed->address = (uintptr_t)(on_gpu ? stage->there : stage->host) - range.start;
    for (uint32_t i = packed->axis_count; i-- > 0; stride *= packed->axes[i].count)
        packed->axes[i].stride = (int64_t)stride;
    return status;
}

int gw_stage_out(struct gw_stage *stage, struct gw_stage_range range)
{
    int status = 0;

    if (stage->there && range.start < range.end)
        status =
            gw_memory_ops(stage->device.kind)
                ->copy(stage->device.index, stage->host, stage->there, range.end - range.start);
    return status ? status : copy_range(stage, range, false);
}

void gw_stage_close(struct gw_stage *stage)
{
    for (int kind = 0; kind < GW_MEMORY_KINDS; kind++) {
        for (int index = 0; index < GW_MAX_DEVICES; index++)
            if (stage->queues[kind][index])
                gw_memory_ops(kind)->queue_close(stage->queues[kind][index]);
        if (stage->pinned_by[kind].kind != GW_MEMORY_AUTO)
            gw_memory_ops(kind)->unpin(stage->pinned_by[kind].index, stage->host);
    }
    if (stage->host)
        gw_free(host, stage->host);
    if (stage->there)
        gw_free(stage->device, stage->there);
}
