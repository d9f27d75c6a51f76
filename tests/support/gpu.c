/* SPDX-License-Identifier: Apache-2.0 */
#include "support.h"

#include <dlfcn.h>
#include <libgen.h>
#include <stdlib.h>

enum { NO_DEVICE = 100, STREAM_NON_BLOCKING = 1, HOST_PORTABLE_AND_MAPPED = 3 };

struct gpu_driver cu;
static void *library, *context, *copy_stream;
static void (*fake_fail_call)(const char *symbol, int after_calls, int times, int error);
static long (*fake_call_count)(const char *symbol);
static long (*fake_import_count)(void);
static long (*fake_copied_bytes)(void);
static int chosen;

bool gpu_load(void)
{
    if (!library && (library = dlopen("libcuda.so.1", RTLD_NOW))) {
#define GPU_FIND(symbol, parameters) *(void **)&cu.symbol = dlsym(library, #symbol);
        GPU_CALLS(GPU_FIND)
        *(void **)&fake_fail_call = dlsym(library, "fake_fail_call");
        *(void **)&fake_call_count = dlsym(library, "fake_call_count");
        *(void **)&fake_import_count = dlsym(library, "fake_import_count");
        *(void **)&fake_copied_bytes = dlsym(library, "fake_copied_bytes");
    }
    return library != NULL;
}

bool gpu_is_stand_in(void)
{
    return gpu_load() && fake_fail_call;
}

const char *gpu_driver_folder(void)
{
    Dl_info found;
    require(gpu_load() && dladdr(dlsym(library, "cuInit"), &found));
    return dirname(text("%s", found.dli_fname));
}

int gpu_start(void)
{
    int count = 0;
    require(gpu_load());
    int result = cu.cuInit(0);
    if (result == NO_DEVICE && !getenv("GPUWIRE_TEST_DRIVER"))
        skip_test("needs a GPU");
    if (result != 0 || cu.cuDeviceGetCount(&count) != 0 || count < 1)
        fail_test("the CUDA driver found no card; cuInit gave %d", result);
    return count;
}

bool gpu_has_context(int index)
{
    unsigned flags;
    int active;
    gpu_start();
    require(cu.cuDevicePrimaryCtxGetState(index, &flags, &active) == 0);
    return active;
}

void gpu_choose(int index)
{
    require(!context);
    chosen = index;
}

struct gw_device gpu_device(void)
{
    return (struct gw_device){GW_MEMORY_CUDA, chosen};
}

void gpu_enter(void)
{
    if (!context) {
        gpu_start();
        require(cu.cuDevicePrimaryCtxRetain(&context, chosen) == 0);
    }
    require(cu.cuCtxPushCurrent_v2(context) == 0);
}

void gpu_leave(struct where where, const char *call, int result)
{
    void *left;
    require(cu.cuCtxPopCurrent_v2(&left) == 0);
    if (result != 0)
        fail_at(where, "%s gave CUDA error %d", call, result);
}

void gpu_free(void *memory)
{
    CU(cuMemFree_v2, memory);
}

void *gpu_alloc(size_t length)
{
    return gpu_alloc_as(PLAIN, length);
}

static void free_pinned(void *memory)
{
    CU(cuMemFreeHost, memory);
}

void *gpu_alloc_pinned(size_t length)
{
    void *memory;
    CU(cuMemHostAlloc, &memory, length, HOST_PORTABLE_AND_MAPPED);
    defer(FREE_MEMORY, free_pinned, memory);
    return memory;
}

void gpu_copy(void *to, const void *from, size_t length)
{
    if (!copy_stream) {
        /* The priority keeps it out of the hardware queues of streams that a test holds up. */
        int lowest, highest;
        CU(cuCtxGetStreamPriorityRange, &lowest, &highest);
        CU(cuStreamCreateWithPriority, &copy_stream, STREAM_NON_BLOCKING, highest);
    }
    CU(cuMemcpyAsync, to, from, length, copy_stream);
    CU(cuStreamSynchronize, copy_stream);
}

static void stop_failing(void *symbol)
{
    fake_fail_call(symbol, 0, 0, 0);
}

void gpu_fail_call(const char *symbol, int after_calls, int times, int error)
{
    require(gpu_is_stand_in());
    fake_fail_call(symbol, after_calls, times, error);
    defer(UNBLOCK, stop_failing, (void *)symbol);
}

long gpu_call_count(const char *symbol)
{
    require(gpu_is_stand_in());
    return fake_call_count(symbol);
}

long gpu_copied_bytes(void)
{
    return fake_copied_bytes();
}

long gpu_import_count(void)
{
    return gpu_is_stand_in() ? fake_import_count() : 0;
}
