/* SPDX-License-Identifier: Apache-2.0 */
/* HIP's calls, as vendor.h wants them. */
#include "memory/hip/calls.h"

#include "memory/hip/dmabuf.h"
#include "memory/hip/runtime.h"
#include "memory/vendor/stream_wait.h"

#include <string.h>

#define USUAL_QUEUES 4
#define LEGACY_STREAM ((void *)1)

/*
 * hipStreamLegacy is the null stream by another name, which HIP 5 lacks and later versions only
 * half know: hipStreamGetPriority crashes on it, and hipStreamQuery overlooks the blocking streams.
 */
static gw_hip_stream plain(void *stream)
{
    return stream == LEGACY_STREAM ? NULL : stream;
}

static int enter_stream(enum gw_memory kind, int index, void *stream)
{
    gw_hip_enum capturing = 0;

    int status = gw_hip_enter(kind, index);
    if (status)
        return status;
    if (gw_hip->hipStreamIsCapturing)
        status = GW_HIP(hipStreamIsCapturing, plain(stream), &capturing);
    if (status == 0 && capturing)
        status = gw_fail_capturing();
    if (status)
        gw_hip_leave();
    return status;
}

static int alloc(uint64_t length, void **memory)
{
    return GW_HIP(hipMalloc, memory, length);
}

static int release(void *memory)
{
    return GW_HIP(hipFree, memory);
}

static int range(const void *address, char **base, size_t *size)
{
    void *start = NULL;
    int status = GW_HIP(hipMemGetAddressRange, &start, size, (void *)address);
    *base = start;
    return status;
}

static int pin(void *memory, uint64_t length)
{
    return GW_HIP(hipHostRegister, memory, length, GW_HIP_HOST_PORTABLE | GW_HIP_HOST_MAPPED);
}

static int unpin(void *memory)
{
    return GW_HIP(hipHostUnregister, memory);
}

static int stream_open(void **stream)
{
    gw_hip_stream made = NULL;
    int lowest;
    int highest;

    int status = GW_HIP(hipDeviceGetStreamPriorityRange, &lowest, &highest);
    if (status == 0)
        status = GW_HIP(hipStreamCreateWithPriority, &made, GW_HIP_STREAM_NON_BLOCKING, highest);
    *stream = made;
    return status;
}

static int stream_close(void *stream)
{
    return GW_HIP(hipStreamDestroy, stream);
}

static int stream_wait(void *stream)
{
    return GW_HIP(hipStreamSynchronize, stream);
}

static bool stream_is_idle(void *stream)
{
    return gw_hip->hipStreamQuery(plain(stream)) == 0;
}

static int copy(void *to, const void *from, uint64_t length, void *stream)
{
    return GW_HIP(hipMemcpyAsync, to, from, length, GW_HIP_COPY_INFERRED, stream);
}

static int copy_2d(const struct gw_copy_2d *copy, void *stream)
{
    if (!gw_hip->hipMemcpy2DAsync)
        return -ENOTSUP;
    int result = gw_hip->hipMemcpy2DAsync(copy->to, copy->to_pitch, copy->from, copy->from_pitch,
                                          copy->width, copy->height, GW_HIP_COPY_INFERRED, stream);
    return result == GW_HIP_INVALID_VALUE ? -ENOTSUP : gw_hip_check(result, "hipMemcpy2DAsync");
}

static int zero(void *to, uint64_t length, void *stream)
{
    return GW_HIP(hipMemsetAsync, to, 0, length, stream);
}

static int event_open(void **event)
{
    gw_hip_event made = NULL;
    int status = GW_HIP(hipEventCreateWithFlags, &made, GW_HIP_EVENT_DISABLE_TIMING);
    *event = made;
    return status;
}

static int event_close(void *event)
{
    return GW_HIP(hipEventDestroy, event);
}

static int event_record(void *event, void *stream)
{
    return GW_HIP(hipEventRecord, event, plain(stream));
}

static int event_test(void *event)
{
    int result = gw_hip->hipEventQuery(event);
    return result == GW_HIP_NOT_READY ? -EINPROGRESS : gw_hip_check(result, "queued work");
}

/* Each priority has hardware queues of its own, and our streams have the highest. */
static int wait_limit(void *stream, int *limit, const char **rule)
{
    int lowest;
    int highest;
    int priority;

    *limit = gw_hardware_queues("GPU_MAX_HW_QUEUES", USUAL_QUEUES);
    *rule = "as many as GPU_MAX_HW_QUEUES";
    int status = GW_HIP(hipDeviceGetStreamPriorityRange, &lowest, &highest);
    /* Some versions will not say for a default stream, whose priority is the normal one. */
    if (status || gw_hip->hipStreamGetPriority(plain(stream), &priority) || priority != highest)
        return status;
    return gw_fail(-ENOTSUP, "a HIP stream of the highest priority cannot wait for a transfer, "
                             "whose copies may queue behind it; use gw_wait instead");
}

/* Older versions refuse any word that is not an HSA signal. */
static bool wait_word(void *stream, void *word, uint32_t value)
{
    void *address;
    return gw_hip->hipStreamWaitValue32 && !gw_hip->hipHostGetDevicePointer(&address, word, 0) &&
           !gw_hip->hipStreamWaitValue32(plain(stream), address, value, GW_HIP_WAIT_VALUE_GTE,
                                         UINT32_MAX);
}

static void call_back(gw_hip_stream stream, gw_hip_enum status, void *wait)
{
    (void)stream;
    (void)status;
    gw_stream_wait_block(wait);
}

static int wait_in_call(void *stream, struct gw_stream_wait *wait)
{
    return GW_HIP(hipStreamAddCallback, plain(stream), call_back, wait, 0);
}

static int ipc_export(void *base, size_t size, void *handle)
{
    (void)size;
    return GW_HIP(hipIpcGetMemHandle, handle, base);
}

/* The one flag that it takes is 1 from HIP 6, and 0 before. */
static int ipc_open(const void *handle, char **base)
{
    gw_hip_ipc_handle whole;
    void *address = NULL;

    memcpy(&whole, handle, sizeof whole);
    int result = gw_hip->hipIpcOpenMemHandle(&address, whole, 1);
    if (result == GW_HIP_INVALID_VALUE)
        result = gw_hip->hipIpcOpenMemHandle(&address, whole, 0);
    *base = address;
    return gw_hip_check(result, "hipIpcOpenMemHandle");
}

static int ipc_close(void *base)
{
    return GW_HIP(hipIpcCloseMemHandle, base);
}

static int reach(int other_index)
{
    int result = gw_hip->hipDeviceEnablePeerAccess(other_index, 0);
    return gw_hip_check(result == GW_HIP_PEER_ACCESS_ALREADY_ENABLED ? 0 : result,
                        "hipDeviceEnablePeerAccess");
}

static uint64_t buffer_id(const void *address)
{
    uint64_t id = 0; /* some versions write only 32 bits */

    if (gw_hip->hipPointerGetAttribute)
        gw_hip->hipPointerGetAttribute(&id, GW_HIP_POINTER_BUFFER_ID, (void *)address);
    return id;
}

/* A runtime without the attribute has nothing to turn on. */
static int sync_memops(void *memory)
{
    const unsigned on = 1;

    if (!gw_hip->hipPointerSetAttribute)
        return 0;
    int result = gw_hip->hipPointerSetAttribute(&on, GW_HIP_POINTER_SYNC_MEMOPS, memory);
    return gw_hip_check(result == GW_HIP_NOT_SUPPORTED ? 0 : result, "hipPointerSetAttribute");
}

#define DEFINE_VENDOR(name, its_kind)                       \
    static int name##_enter(int index)                      \
    {                                                       \
        return gw_hip_enter(its_kind, index);               \
    }                                                       \
    static int name##_enter_stream(int index, void *stream) \
    {                                                       \
        return enter_stream(its_kind, index, stream);       \
    }                                                       \
    const struct gw_vendor gw_##name##_vendor = {           \
        .kind = (its_kind),                                 \
        .enter = name##_enter,                              \
        .enter_stream = name##_enter_stream,                \
        .leave = gw_hip_leave,                              \
        .alloc = alloc,                                     \
        .free = release,                                    \
        .range = range,                                     \
        .pin = pin,                                         \
        .unpin = unpin,                                     \
        .stream_open = stream_open,                         \
        .stream_close = stream_close,                       \
        .stream_wait = stream_wait,                         \
        .stream_is_idle = stream_is_idle,                   \
        .copy = copy,                                       \
        .copy_2d = copy_2d,                                 \
        .zero = zero,                                       \
        .event_open = event_open,                           \
        .event_close = event_close,                         \
        .event_record = event_record,                       \
        .event_test = event_test,                           \
        .wait_limit = wait_limit,                           \
        .wait_word = wait_word,                             \
        .wait_in_call = wait_in_call,                       \
        .ipc_export = ipc_export,                           \
        .ipc_open = ipc_open,                               \
        .ipc_close = ipc_close,                             \
        .reach = reach,                                     \
        .buffer_id = buffer_id,                             \
        .sync_memops = sync_memops,                         \
        .export_dmabuf = gw_##name##_export_dmabuf,         \
    };

DEFINE_VENDOR(rocm, GW_MEMORY_ROCM)
DEFINE_VENDOR(dcu, GW_MEMORY_DCU)
