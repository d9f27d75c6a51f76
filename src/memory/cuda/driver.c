/* SPDX-License-Identifier: Apache-2.0 */
#include "memory/cuda/driver.h"

#include "base/error.h"
#include "base/library.h"
#include "base/numbers.h"
#include "memory/vendor/pci.h"
#include "memory/vendor/vendor.h"

#include <dlfcn.h>
#include <stdatomic.h>

#define SONAME "libcuda.so.1"

struct gw_cu_driver gw_cu;

static atomic_bool started;

/* Retained for the life of the process: the last release would free the application's memory. */
static _Atomic(gw_cu_context) primary_contexts[GW_MAX_DEVICES];

static const char *stands_on_hip(void *handle, const char *path)
{
    (void)path;
    return dlsym(handle, "hipInit") ? "imitates CUDA on top of HIP, and is not NVIDIA's" : NULL;
}

static int bind_driver(bool load)
{
    static const struct gw_library library = {.sonames = {SONAME}, .foreign = stands_on_hip};
    static struct gw_binding binding = GW_UNBOUND;
#define REQUIRED(symbol, parameters) {#symbol, &gw_cu.symbol, false},
#define OPTIONAL(symbol, parameters) {#symbol, &gw_cu.symbol, true},
    static const struct gw_symbol symbols[] = {GW_CU_REQUIRED(REQUIRED) GW_CU_OPTIONAL(OPTIONAL)};

    return gw_library_find_once(&binding, &library, symbols, GW_COUNT(symbols), load);
}

bool gw_cu_loaded(void)
{
    return bind_driver(false) == 0;
}

static bool drives_a_dcu(void)
{
    char address[32];
    int device;
    return !gw_cu.cuDeviceGet(&device, 0) &&
           !gw_cu.cuDeviceGetPCIBusId(address, sizeof address, device) &&
           gw_pci_vendor(address) == GW_PCI_HYGON;
}

int gw_cu_start(void)
{
    if (started)
        return 0;
    int status = bind_driver(true);
    if (status)
        return status;
    int result = gw_cu.cuInit(0);
    if (result == GW_CU_NO_DEVICE)
        return gw_fail(-ENODEV, "the CUDA driver sees no GPU");
    if (result == GW_CU_STUB_LIBRARY)
        return gw_fail(-ENODEV, SONAME " is the toolkit's stub, not a driver");
    if (result == 0 && drives_a_dcu())
        return gw_fail(-ENODEV, SONAME " imitates CUDA on a Hygon DCU, and is not NVIDIA's");
    started = result == 0;
    return gw_cu_check(result, "cuInit");
}

int gw_cu_check(int result, const char *call)
{
    const char *text = NULL;

    if (result == 0)
        return 0;
    gw_cu.cuGetErrorString(result, &text);
    return gw_fail(result == GW_CU_OUT_OF_MEMORY   ? -ENOMEM
                   : result == GW_CU_NOT_SUPPORTED ? -ENOTSUP
                                                   : -EIO,
                   "the CUDA driver's %s failed: %s (error %d)", call, text ? text : "unknown",
                   result);
}

int gw_cu_progress(int result)
{
    return result == GW_CU_NOT_READY ? -EINPROGRESS : gw_cu_check(result, "queued work");
}

int gw_cu_primary_context(int index, gw_cu_context *context)
{
    int device;

    *context = primary_contexts[index];
    if (*context)
        return 0;
    int status = GW_CU(cuDeviceGet, &device, index);
    if (status == 0)
        status = GW_CU(cuDevicePrimaryCtxRetain, context, device);
    if (status == 0)
        primary_contexts[index] = *context;
    return status;
}

/*
 * While the application captures a graph, most calls from a thread in another mode would spoil it.
 */
static _Thread_local int callers_capture_mode;

static int enter_context(gw_cu_context context)
{
    int status = GW_CU(cuCtxPushCurrent_v2, context);
    if (status == 0) {
        callers_capture_mode = GW_CU_CAPTURE_MODE_RELAXED;
        gw_cu.cuThreadExchangeStreamCaptureMode(&callers_capture_mode);
    }
    return status;
}

int gw_cu_enter(int index)
{
    gw_cu_context context;
    int status = gw_cu_primary_context(index, &context);
    return status ? status : enter_context(context);
}

int gw_cu_enter_stream(int index, void *stream)
{
    gw_cu_context context;
    int capturing;

    /* A default stream belongs to whichever context is current. */
    int status = gw_cu_enter(index);
    if (status)
        return status;
    status = GW_CU(cuStreamIsCapturing, stream, &capturing);
    if (status == 0 && capturing)
        status = gw_fail_capturing();
    if (status == 0)
        status = GW_CU(cuStreamGetCtx, stream, &context);
    gw_cu_leave();
    return status ? status : enter_context(context);
}

void gw_cu_leave(void)
{
    gw_cu_context ours;
    gw_cu.cuThreadExchangeStreamCaptureMode(&callers_capture_mode);
    gw_cu.cuCtxPopCurrent_v2(&ours);
}

int gw_cu_open_stream(gw_cu_stream *stream)
{
    int lowest;
    int highest;
    int status = GW_CU(cuCtxGetStreamPriorityRange, &lowest, &highest);
    return status ? status
                  : GW_CU(cuStreamCreateWithPriority, stream, GW_CU_STREAM_NON_BLOCKING, highest);
}
