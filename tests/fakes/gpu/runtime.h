/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Whole calls, with their handles and checks, for runtimes that have one context a device. Beside
 * the core's errors they give -EBADF for a bad handle and -EINPROGRESS for unfinished work.
 */
#ifndef FAKE_GPU_RUNTIME_H
#define FAKE_GPU_RUNTIME_H

#include <errno.h>

#include "gpu/memory.h"
#include "gpu/stream.h"

struct fake_context {
    int device;
    bool open;
};

/* A positive errno, as the vendor says it. The first row stands for any error that has none. */
struct fake_result {
    int error, code;
    const char *text;
};

/* The vendor's layer defines this. It ends with a row of zeroes. */
extern const struct fake_result fake_results[];
const char *fake_result_text(int code);

/*
 * The body of an entry point: takes the lock, evaluates the call unless an injected failure or
 * `ready` stops it, and gives the vendor's code. `ready` and the call give 0 or a negative errno.
 */
#define FAKE_CALL(ready, call) \
    fake_call_end(fake_call_begin(__func__) || fake_call_refused(ready) ? 0 : (call))
bool fake_call_begin(const char *symbol);
bool fake_call_refused(int error);
int fake_call_end(int error);

/* -ENODEV with no card. FAKE_INIT_ERROR comes back as it is, a positive code of the vendor's. */
int fake_start(enum fake_vendor vendor);
/* -ESHUTDOWN before that and in a forked child, and -EPERM from a stream's own thread. */
int fake_check_started(void);
/* -ENXIO. */
int fake_check_device(int64_t device);

/* Counts as open from the first call. */
struct fake_context *fake_context_of(int device);
void fake_open_context(struct fake_context *context, int device);

static inline int fake_require(bool condition)
{
    return condition ? 0 : -EINVAL;
}

int fake_give_int(int *to, int value);
int fake_give_text(char *to, int64_t size, const char *text);

int fake_alloc_in(const struct fake_context *context, enum fake_kind kind, size_t size,
                  void *start);
/* Takes the start of a range of that kind; managed memory counts as FAKE_DEVICE. */
int fake_free_at(enum fake_kind kind, uintptr_t start);
/* Both results are 64 bits wide. -EFAULT for an unknown address. */
int fake_extent(uintptr_t address, void *base, void *size);

/* The vendor's layer defines these: the handles of a context's default streams, beside NULL. */
extern const uintptr_t fake_legacy_handle, fake_per_thread_handle;
/* Any other stream must be of the context. */
int fake_stream_in(const struct fake_context *context, void *handle, struct fake_stream **stream);
struct fake_stream *fake_any_stream(void *handle);
int fake_create_stream(const struct fake_context *context, enum fake_order order, int priority,
                       void *handle);
int fake_destroy_stream(void *handle);
int fake_finish_stream(const struct fake_context *context, void *handle, bool waits);

int fake_copy_in(const struct fake_context *context, void *handle, uintptr_t to, uintptr_t from,
                 size_t size);
int fake_copy_2d_in(const struct fake_context *context, void *handle, uintptr_t to, size_t to_pitch,
                    uintptr_t from, size_t from_pitch, size_t width, size_t height);
int fake_fill_in(const struct fake_context *context, void *handle, uintptr_t to, int value,
                 size_t size);
int fake_call_in(const struct fake_context *context, void *handle, void (*function)(void *),
                 void *argument);

/*
 * Only as much of graph capture as it takes to see that a library keeps clear. Allocating, freeing,
 * waiting and polling spoil every capture and give -EPERM, unless the thread's mode is relaxed.
 */
int fake_begin_capture(const struct fake_context *context, void *handle, unsigned mode);
int fake_end_capture(const struct fake_context *context, void *handle, void *graph);
int fake_exchange_capture_mode(unsigned *mode);

int fake_create_event(const struct fake_context *context, void *event);
int fake_destroy_event(void *event);
int fake_record_event(void *event, void *handle);
int fake_query_event(void *event);

#endif
