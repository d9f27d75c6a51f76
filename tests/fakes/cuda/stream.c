/* SPDX-License-Identifier: Apache-2.0 */
/* Streams and events. */
#include <stdlib.h>

#include "cuda/entry.h"
#include "gpu/work.h"

struct event {
    const struct context *context;
    struct fake_mark mark;
    bool captured;
};

CUresult cuda_find_stream(CUstream handle, struct fake_stream **stream)
{
    if (!handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) {
        TRY(cuda_check_context());
        const struct context *context = cuda_context();
        *stream = fake_default_stream(context, context->device, handle == CU_STREAM_PER_THREAD);
    } else {
        *stream = fake_handle_get(HANDLE_STREAM, (uintptr_t)handle);
    }
    return *stream ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuda_work_stream(CUstream handle, struct fake_stream **stream)
{
    TRY(cuda_find_stream(handle, stream));
    if ((*stream)->owner != cuda_context())
        return CUDA_ERROR_INVALID_HANDLE;
    return cuda_check_capture(*stream, false);
}

static CUresult create_stream(CUstream *handle, unsigned flags)
{
    REQUIRE(handle && !(flags & ~CU_STREAM_NON_BLOCKING));
    const struct context *context = cuda_context();
    struct fake_stream *stream =
        fake_stream_new(context, context->device, flags ? FAKE_NON_BLOCKING : FAKE_BLOCKING);
    *handle = (CUstream)fake_handle_new(HANDLE_STREAM, stream, context);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags)
{
    ENTER(NEEDS_CONTEXT);
    return create_stream(phStream, Flags);
}

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned flags, int priority)
{
    ENTER(NEEDS_CONTEXT);
    (void)priority; /* the real driver clamps any value */
    return create_stream(phStream, flags);
}

CUresult cuStreamDestroy_v2(CUstream hStream)
{
    ENTER(NEEDS_CONTEXT);
    struct fake_stream *stream = fake_handle_get(HANDLE_STREAM, (uintptr_t)hStream);
    if (!stream)
        return CUDA_ERROR_INVALID_HANDLE;
    fake_handle_drop((uintptr_t)hStream);
    fake_stream_close(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream hStream, CUcontext *pctx)
{
    ENTER(NEEDS_INIT);
    REQUIRE(pctx);
    struct fake_stream *stream;
    TRY(cuda_find_stream(hStream, &stream));
    const struct context *context = stream->owner;
    *pctx = context->handle;
    return CUDA_SUCCESS;
}

/* A place in a stream, and the context whose fault is reported in its stead. */
struct point {
    struct fake_mark mark;
    CUcontext context;
};

static CUresult query(struct point point)
{
    TRY(cuda_fault_of(point.context));
    return fake_reached(point.mark) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

static CUresult await(struct point point)
{
    fake_await(point.mark);
    return cuda_fault_of(point.context);
}

static CUresult end_of_stream(CUstream handle, struct point *end)
{
    struct fake_stream *stream;
    TRY(cuda_find_stream(handle, &stream));
    const struct context *context = stream->owner;
    *end = (struct point){fake_end(stream), context->handle};
    return cuda_check_capture(stream, true);
}

CUresult cuStreamQuery(CUstream hStream)
{
    ENTER(NEEDS_CONTEXT | NEEDS_NO_CAPTURE);
    struct point end;
    TRY(end_of_stream(hStream, &end));
    return query(end);
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    ENTER(NEEDS_CONTEXT | NEEDS_NO_CAPTURE);
    struct point end;
    TRY(end_of_stream(hStream, &end));
    return await(end);
}

CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void *userData)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE(fn);
    struct fake_stream *stream;
    TRY(cuda_work_stream(hStream, &stream));
    if (!stream->capture)
        fake_call(stream, fn, userData);
    return CUDA_SUCCESS;
}

/* ---- Words in memory ---- */

/* The comparison is cyclic. */
static bool word_reached(uint32_t word, uint32_t value)
{
    return (int32_t)(word - value) >= 0;
}

static bool word_equals(uint32_t word, uint32_t value)
{
    return word == value;
}

static bool word_and(uint32_t word, uint32_t value)
{
    return (word & value) != 0;
}

static bool word_nor(uint32_t word, uint32_t value)
{
    return ~(word | value) != 0;
}

CUresult cuStreamWaitValue32_v2(CUstream stream, CUdeviceptr addr, cuuint32_t value, unsigned flags)
{
    static fake_word_test *const tests[] = {
        [CU_STREAM_WAIT_VALUE_GEQ] = word_reached,
        [CU_STREAM_WAIT_VALUE_EQ] = word_equals,
        [CU_STREAM_WAIT_VALUE_AND] = word_and,
        [CU_STREAM_WAIT_VALUE_NOR] = word_nor,
    };
    ENTER(NEEDS_CONTEXT | NEEDS_NEW_DRIVER);
    REQUIRE(flags <= CU_STREAM_WAIT_VALUE_NOR);
    struct fake_stream *waiter;
    TRY(cuda_work_stream(stream, &waiter));
    if (waiter->capture)
        return CUDA_SUCCESS;
    return cuda_result(fake_wait_word(waiter, addr, tests[flags], value));
}

CUresult cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr addr, cuuint32_t value,
                                 unsigned flags)
{
    ENTER(NEEDS_CONTEXT | NEEDS_NEW_DRIVER);
    REQUIRE(flags <= CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER);
    struct fake_stream *writer;
    TRY(cuda_work_stream(stream, &writer));
    return writer->capture ? CUDA_SUCCESS : cuda_result(fake_write_word(writer, addr, value));
}

/* ---- Events ---- */

static CUresult find_event(CUevent handle, struct event **event)
{
    *event = fake_handle_get(HANDLE_EVENT, (uintptr_t)handle);
    return *event ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags)
{
    const unsigned known = CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS;
    ENTER(NEEDS_CONTEXT);
    REQUIRE(phEvent && !(Flags & ~known));
    REQUIRE(!(Flags & CU_EVENT_INTERPROCESS) || (Flags & CU_EVENT_DISABLE_TIMING));
    struct event *event = fake_new(sizeof *event);
    event->context = cuda_context();
    *phEvent = (CUevent)fake_handle_new(HANDLE_EVENT, event, event->context);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent hEvent)
{
    ENTER(NEEDS_CONTEXT | NEEDS_NO_FREE);
    struct event *event;
    TRY(find_event(hEvent, &event));
    fake_handle_drop((uintptr_t)hEvent);
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    ENTER(NEEDS_CONTEXT);
    struct event *event;
    struct fake_stream *stream;
    TRY(find_event(hEvent, &event));
    TRY(cuda_find_stream(hStream, &stream));
    if (stream->owner != event->context)
        return CUDA_ERROR_INVALID_HANDLE;
    TRY(cuda_check_capture(stream, false));
    event->captured = stream->capture;
    if (!event->captured)
        event->mark = fake_record(stream);
    return CUDA_SUCCESS;
}

static CUresult point_of_event(CUevent handle, struct point *point)
{
    struct event *event;
    TRY(find_event(handle, &event));
    *point = (struct point){event->mark, event->context->handle};
    return event->captured ? CUDA_ERROR_CAPTURED_EVENT : cuda_check_unsafe();
}

/* Alone among these, it is documented to need no context. */
CUresult cuEventQuery(CUevent hEvent)
{
    ENTER(NEEDS_INIT);
    struct point point;
    TRY(point_of_event(hEvent, &point));
    return query(point);
}

CUresult cuEventSynchronize(CUevent hEvent)
{
    ENTER(NEEDS_CONTEXT);
    struct point point;
    TRY(point_of_event(hEvent, &point));
    return await(point);
}
