/* SPDX-License-Identifier: Apache-2.0 */
#include "gpu/runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/work.h"

enum { HANDLE_STREAM = 1, HANDLE_EVENT };

struct event {
    const struct fake_context *context;
    struct fake_mark mark;
};

static bool started;
static _Thread_local int refusal; /* of the call under way: an errno, or an injected code */

/* ---- Entering and leaving ---- */

const char *fake_result_text(int code)
{
    const struct fake_result *row = fake_results;
    while (row->text && row->code != code)
        row++;
    return code ? row->text : "no error";
}

bool fake_call_begin(const char *symbol)
{
    pthread_mutex_lock(&fake_lock);
    return fake_call_refused(fake_injected_error(symbol));
}

bool fake_call_refused(int error)
{
    refusal = error;
    return error;
}

int fake_call_end(int error)
{
    pthread_mutex_unlock(&fake_lock);
    error = refusal ? refusal : error;
    if (error >= 0)
        return error;
    const struct fake_result *row = fake_results;
    while (row->text && row->error != -error)
        row++;
    return row->text ? row->code : fake_results->code;
}

int fake_start(enum fake_vendor vendor)
{
    if (started)
        return fake_check_started();
    fake_read_settings(vendor);
    if (fake_settings.init_error || fake_settings.devices == 0)
        return fake_settings.init_error ? fake_settings.init_error : -ENODEV;
    int error = fake_memory_start();
    started = error == 0;
    if (started)
        fake_watch_forks();
    return error;
}

int fake_check_started(void)
{
    if (fake_on_stream_thread())
        return -EPERM;
    return started && !fake_forked() ? 0 : -ESHUTDOWN;
}

int fake_check_device(int64_t device)
{
    int error = fake_check_started();
    return error || (device >= 0 && device < fake_settings.devices) ? error : -ENXIO;
}

void fake_open_context(struct fake_context *context, int device)
{
    if (!context->open)
        fake_count_contexts(device, 1);
    *context = (struct fake_context){device, true};
}

struct fake_context *fake_context_of(int device)
{
    static struct fake_context contexts[FAKE_MAX_DEVICES];
    fake_open_context(&contexts[device], device);
    return &contexts[device];
}

int fake_give_int(int *to, int value)
{
    if (to)
        *to = value;
    return fake_require(to);
}

int fake_give_text(char *to, int64_t size, const char *text)
{
    if (!to || size <= 0)
        return -EINVAL;
    snprintf(to, (size_t)size, "%s", text);
    return 0;
}

static int give_word(void *to, uint64_t word)
{
    if (to)
        memcpy(to, &word, sizeof word);
    return 0;
}

/* ---- Graph capture ---- */

enum { MODE_GLOBAL = 0, MODE_RELAXED = 2 };
enum { CAPTURE_ACTIVE = 1, CAPTURE_SPOILT };

static _Thread_local unsigned capture_mode;

int fake_begin_capture(const struct fake_context *context, void *handle, unsigned mode)
{
    struct fake_stream *stream;
    int error = handle && mode == MODE_GLOBAL ? fake_stream_in(context, handle, &stream) : -EINVAL;
    return error ? error : fake_give_int(&stream->capture, CAPTURE_ACTIVE);
}

int fake_end_capture(const struct fake_context *context, void *handle, void *graph)
{
    struct fake_stream *stream;
    int error = graph ? fake_stream_in(context, handle, &stream) : -EINVAL;
    if (error)
        return error;
    bool intact = stream->capture == CAPTURE_ACTIVE;
    stream->capture = 0;
    return intact ? give_word(graph, 0) : -EPERM;
}

int fake_exchange_capture_mode(unsigned *mode)
{
    if (!mode || *mode > MODE_RELAXED)
        return -EINVAL;
    unsigned before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return 0;
}

static bool spoils_a_capture(void)
{
    bool spoilt = false;

    for (struct fake_stream *at = fake_streams; at && capture_mode != MODE_RELAXED; at = at->next) {
        if (at->capture) {
            at->capture = CAPTURE_SPOILT;
            spoilt = true;
        }
    }
    return spoilt;
}

/* ---- Memory ---- */

int fake_alloc_in(const struct fake_context *context, enum fake_kind kind, size_t size, void *start)
{
    struct fake_range *range;
    if (spoils_a_capture())
        return -EPERM;
    int error = start ? fake_allocate(kind, context, context->device, size, &range) : -EINVAL;
    return error ? error : give_word(start, range->start);
}

int fake_free_at(enum fake_kind kind, uintptr_t start)
{
    struct fake_range *range = fake_find(start);
    if (spoils_a_capture())
        return -EPERM;
    if (!range || range->start != start ||
        (range->kind == FAKE_MANAGED ? FAKE_DEVICE : range->kind) != kind)
        return -EINVAL;
    fake_release(range);
    return 0;
}

int fake_extent(uintptr_t address, void *base, void *size)
{
    const struct fake_range *range = fake_find(address);
    if (!range)
        return -EFAULT;
    give_word(base, range->start);
    return give_word(size, range->size);
}

/* ---- Streams ---- */

struct fake_stream *fake_any_stream(void *handle)
{
    return fake_handle_get(HANDLE_STREAM, (uintptr_t)handle);
}

int fake_stream_in(const struct fake_context *context, void *handle, struct fake_stream **stream)
{
    bool per_thread = (uintptr_t)handle == fake_per_thread_handle;
    bool is_default = !handle || per_thread || (uintptr_t)handle == fake_legacy_handle;
    *stream = is_default ? fake_default_stream(context, context->device, per_thread)
                         : fake_any_stream(handle);
    return *stream && (*stream)->owner == context ? 0 : -EBADF;
}

int fake_create_stream(const struct fake_context *context, enum fake_order order, int priority,
                       void *handle)
{
    if (!handle)
        return -EINVAL;
    struct fake_stream *stream = fake_stream_new(context, context->device, order);
    stream->priority = priority;
    return give_word(handle, fake_handle_new(HANDLE_STREAM, stream, context));
}

int fake_destroy_stream(void *handle)
{
    struct fake_stream *stream = fake_any_stream(handle);
    if (!stream)
        return -EBADF;
    fake_handle_drop((uintptr_t)handle);
    fake_stream_close(stream);
    return 0;
}

int fake_finish_stream(const struct fake_context *context, void *handle, bool waits)
{
    struct fake_stream *stream;
    int error = spoils_a_capture() ? -EPERM : fake_stream_in(context, handle, &stream);
    if (error)
        return error;
    struct fake_mark end = fake_end(stream);
    if (waits)
        fake_await(end);
    return fake_reached(end) ? 0 : -EINPROGRESS;
}

int fake_copy_in(const struct fake_context *context, void *handle, uintptr_t to, uintptr_t from,
                 size_t size)
{
    struct fake_stream *stream;
    int error = fake_stream_in(context, handle, &stream);
    return error ? error : fake_copy(stream, to, from, size, false);
}

int fake_copy_2d_in(const struct fake_context *context, void *handle, uintptr_t to, size_t to_pitch,
                    uintptr_t from, size_t from_pitch, size_t width, size_t height)
{
    struct fake_stream *stream;
    int error = fake_stream_in(context, handle, &stream);
    return error ? error : fake_copy_2d(stream, to, to_pitch, from, from_pitch, width, height);
}

int fake_fill_in(const struct fake_context *context, void *handle, uintptr_t to, int value,
                 size_t size)
{
    struct fake_stream *stream;
    int error = fake_stream_in(context, handle, &stream);
    return error ? error : fake_fill(stream, to, (unsigned char)value, size);
}

int fake_call_in(const struct fake_context *context, void *handle, void (*function)(void *),
                 void *argument)
{
    struct fake_stream *stream;
    int error = function ? fake_stream_in(context, handle, &stream) : -EINVAL;
    if (error == 0)
        fake_call(stream, function, argument);
    return error;
}

/* ---- Events ---- */

int fake_create_event(const struct fake_context *context, void *event)
{
    if (!event)
        return -EINVAL;
    struct event *made = fake_new(sizeof *made);
    made->context = context;
    return give_word(event, fake_handle_new(HANDLE_EVENT, made, context));
}

int fake_destroy_event(void *event)
{
    struct event *found = fake_handle_get(HANDLE_EVENT, (uintptr_t)event);
    if (!found)
        return -EBADF;
    fake_handle_drop((uintptr_t)event);
    free(found);
    return 0;
}

int fake_record_event(void *event, void *handle)
{
    struct event *found = fake_handle_get(HANDLE_EVENT, (uintptr_t)event);
    struct fake_stream *stream;
    int error = found ? fake_stream_in(found->context, handle, &stream) : -EBADF;
    if (error == 0)
        found->mark = fake_record(stream);
    return error;
}

int fake_query_event(void *event)
{
    const struct event *found = fake_handle_get(HANDLE_EVENT, (uintptr_t)event);
    if (!found)
        return -EBADF;
    if (spoils_a_capture())
        return -EPERM;
    return fake_reached(found->mark) ? 0 : -EINPROGRESS;
}
