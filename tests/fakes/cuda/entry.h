/* SPDX-License-Identifier: Apache-2.0 */
/* What the CUDA entry points share. Their parameters keep the names that cuda.h gives them. */
#ifndef FAKE_CUDA_ENTRY_H
#define FAKE_CUDA_ENTRY_H

#include "cuda/api.h"
#include "gpu/core.h"
#include "gpu/stream.h"

enum handle_kind {
    HANDLE_CONTEXT = 1,
    HANDLE_STREAM,
    HANDLE_EVENT,
    HANDLE_GRAPH,
    HANDLE_BLOCK,
    HANDLE_MODULE,
    HANDLE_FUNCTION
};

enum needs {
    NEEDS_NOTHING = 0,
    NEEDS_INIT = 1,
    NEEDS_CONTEXT = 2 | NEEDS_INIT,
    NEEDS_NEW_DRIVER = 4, /* came after CUDA 10.1; name it in cuda-10.1.map too */
    NEEDS_NO_CAPTURE = 8, /* what cuda.h calls potentially unsafe during a capture */
    NEEDS_NO_FREE = 16,   /* it blocks while another thread's cuMemFree waits for the streams */
};

struct context {
    CUcontext handle;
    int device;
    unsigned flags;
    int references; /* 0 for a primary context that is not active */
    int frees;
    CUresult fault;                    /* a kernel's, which every later call reports */
    CUcontext peers[FAKE_MAX_DEVICES]; /* whose memory its kernels reach, by device */
};

/* Which of the two libraries this is, as cuDriverGetVersion counts. */
extern const int cuda_built_version;

#define TRY(call)                  \
    do {                           \
        CUresult tried = (call);   \
        if (tried != CUDA_SUCCESS) \
            return tried;          \
    } while (0)

#define REQUIRE(condition) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE)

/* Opens every entry point: holds the lock until it returns, and refuses what is out of turn. */
#define ENTER(needs)                                                                           \
    __attribute__((cleanup(cuda_leave))) const CUresult entered = cuda_enter(__func__, needs); \
    TRY(entered)

CUresult cuda_enter(const char *symbol, unsigned needs);
void cuda_leave(const CUresult *entered);

/* Translates a result from gpu/. */
CUresult cuda_result(int error);
CUresult cuda_check_device(CUdevice device);
bool cuda_is_old(void);

CUresult cuda_check_context(void);
/* For calls that wait, or that use a context which is not the current one. */
CUresult cuda_fault_of(CUcontext handle);
/* Not NULL once cuda_check_context has passed. */
struct context *cuda_context(void);

/* Any live stream. The default streams are the current context's. */
CUresult cuda_find_stream(CUstream handle, struct fake_stream **stream);
/* A stream of the current context that can take work. If it is capturing, queue nothing. */
CUresult cuda_work_stream(CUstream handle, struct fake_stream **stream);

/* Refuses, and spoils the capture, if the stream may not take work or be waited for now. */
CUresult cuda_check_capture(struct fake_stream *stream, bool waits);
/* Refuses, and spoils them, if open captures forbid this thread unsafe calls. */
CUresult cuda_check_unsafe(void);

#endif
