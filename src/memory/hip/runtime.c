/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Finds ROCm's HIP and DTK's. The PCI vendor of a runtime's cards says which kind of memory it has.
 * Where sysfs does not show them, as in some containers, the library's own name does.
 */
#include "memory/hip/runtime.h"

#include "base/error.h"
#include "base/library.h"
#include "base/numbers.h"
#include "memory/vendor/pci.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DTK_NAME "libgalaxyhip"
#define DRIVER_FILE "/dev/kfd"

struct runtime {
    const struct gw_library *library;
    enum gw_memory usual_kind;
    struct gw_hip_calls calls;
    struct gw_binding binding;
    _Atomic(enum gw_memory) kind; /* once started */
};

/* DTK has its library under AMD's name too, as a link or as a copy. */
static const char *is_dtks(void *handle, const char *path)
{
    char real[PATH_MAX];
    bool named_so = realpath(path, real) && strstr(strrchr(real, '/'), DTK_NAME);
    return named_so || handle == dlopen(DTK_NAME ".so.5", RTLD_LAZY | RTLD_NOLOAD)
               ? "belongs to Hygon's DTK, not to ROCm"
               : NULL;
}

static const struct gw_library rocm_library = {
    .sonames = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", "libamdhip64.so"},
    .variables = {"ROCM_PATH"},
    .roots = {"/opt/rocm", "/opt/rocm-*"},
    .folders = {"lib", "lib64", "hip/lib"},
    .foreign = is_dtks,
};

static const struct gw_library dtk_library = {
    .sonames = {DTK_NAME ".so.5", DTK_NAME ".so"},
    /* DTK's env.sh sets the second. */
    .variables = {"DTK_HOME", "ROCM_PATH"},
    .roots = {"/opt/dtk", "/opt/dtk-*"},
    .folders = {"lib", "hip/lib", "lib64", "hsa/lib", "/opt/hyhal/lib", "/opt/hyhal/lib64"},
};

static struct runtime rocm = {
    .library = &rocm_library, .usual_kind = GW_MEMORY_ROCM, .binding = GW_UNBOUND};
static struct runtime dtk = {
    .library = &dtk_library, .usual_kind = GW_MEMORY_DCU, .binding = GW_UNBOUND};

_Thread_local const struct gw_hip_calls *gw_hip;

static _Thread_local struct {
    bool had_error;
    int device; /* GW_HIP_ANY_DEVICE if it was not changed */
    gw_hip_enum capture_mode;
} callers;

static int bind_runtime(struct runtime *runtime, bool load)
{
#define REQUIRED(symbol, parameters) {#symbol, &runtime->calls.symbol, false},
#define OPTIONAL(symbol, parameters) {#symbol, &runtime->calls.symbol, true},
    if (runtime->binding.bound)
        return 0;
    const struct gw_symbol symbols[] = {GW_HIP_REQUIRED(REQUIRED) REQUIRED(hipGetErrorString, ())
                                            GW_HIP_ALL_OPTIONAL(OPTIONAL)};

    return gw_library_find_once(&runtime->binding, runtime->library, symbols, GW_COUNT(symbols),
                                load);
}

int gw_hip_check(int result, const char *call)
{
    if (result == 0)
        return 0;
    const char *text = gw_hip->hipGetErrorString(result);
    int status = result == GW_HIP_OUT_OF_MEMORY   ? -ENOMEM
                 : result == GW_HIP_NOT_SUPPORTED ? -ENOTSUP
                                                  : -EIO;
    return gw_fail(status, "the HIP runtime's %s failed: %s (error %d)", call,
                   text ? text : "unknown", result);
}

/*
 * While the application captures a graph, most calls from a thread in another mode would spoil it.
 */
static void exchange_capture_mode(void)
{
    if (gw_hip->hipThreadExchangeStreamCaptureMode)
        gw_hip->hipThreadExchangeStreamCaptureMode(&callers.capture_mode);
}

static void begin(const struct runtime *runtime)
{
    gw_hip = &runtime->calls;
    callers.had_error = gw_hip->hipPeekAtLastError();
    callers.device = GW_HIP_ANY_DEVICE;
    callers.capture_mode = GW_HIP_CAPTURE_MODE_RELAXED;
    exchange_capture_mode();
}

void gw_hip_leave(void)
{
    if (callers.device != GW_HIP_ANY_DEVICE)
        gw_hip->hipSetDevice(callers.device);
    exchange_capture_mode();
    /* From HIP 7 an error of ours would stay, and fail the application's next check. */
    if (!callers.had_error)
        gw_hip->hipGetLastError();
}

static int explain_no_device(void)
{
    if (access(DRIVER_FILE, R_OK | W_OK) && errno == EACCES)
        return gw_fail(-EACCES, "this user may not open " DRIVER_FILE
                                ": join its group, usually render or video");
    return gw_fail(-ENODEV, "the HIP runtime sees no GPU");
}

static int learn_kind(struct runtime *runtime)
{
    char address[32];
    int count = 0;

    int result = gw_hip->hipInit(0);
    /* With no card, hipInit calls device 0 invalid. */
    if (result && result != GW_HIP_NO_DEVICE && result != GW_HIP_INVALID_DEVICE)
        return gw_hip_check(result, "hipInit");
    result = gw_hip->hipGetDeviceCount(&count);
    if (result == GW_HIP_NO_DEVICE || (result == 0 && count == 0))
        return explain_no_device();
    int status = gw_hip_check(result, "hipGetDeviceCount");
    if (status || (status = GW_HIP(hipDeviceGetPCIBusId, address, sizeof address, 0)))
        return status;
    unsigned maker = gw_pci_vendor(address);
    runtime->kind = maker == GW_PCI_HYGON ? GW_MEMORY_DCU
                    : maker == GW_PCI_AMD ? GW_MEMORY_ROCM
                                          : runtime->usual_kind;
    return 0;
}

static int start(struct runtime *runtime)
{
    if (runtime->kind != GW_MEMORY_AUTO)
        return 0;
    /* Both have an HSA library of one name, and the one that is loaded first serves both. */
    if (runtime == &rocm &&
        (access("/sys/module/hycu", F_OK) == 0 || access("/sys/module/hydcu", F_OK) == 0))
        bind_runtime(&dtk, true);
    int status = bind_runtime(runtime, true);
    if (status)
        return status;
    begin(runtime);
    status = learn_kind(runtime);
    gw_hip_leave();
    return status;
}

/* The first to be started with such cards keeps the kind, so device numbers never change. */
static _Atomic(struct runtime *) *runtime_of(enum gw_memory kind)
{
    static _Atomic(struct runtime *) chosen[2];
    return &chosen[kind == GW_MEMORY_DCU];
}

static int choose(struct runtime *runtime, enum gw_memory kind)
{
    struct runtime *none = NULL;

    int status = start(runtime);
    if (status)
        return status;
    if (runtime->kind != kind)
        return gw_fail(-ENODEV, "by their PCI vendor, the HIP runtime's cards are of the kind %s",
                       gw_memory_name(runtime->kind));
    atomic_compare_exchange_strong(runtime_of(kind), &none, runtime);
    return 0;
}

int gw_hip_start(enum gw_memory kind)
{
    struct gw_saved_status usual;

    if (*runtime_of(kind))
        return 0;
    gw_status_save(&usual, choose(kind == GW_MEMORY_DCU ? &dtk : &rocm, kind));
    if (usual.status && choose(kind == GW_MEMORY_DCU ? &rocm : &dtk, kind) == 0)
        return 0;
    return gw_status_restore(&usual);
}

/* The numbers of memory types differ between versions. Only host memory has a host address. */
static bool claims(struct runtime *runtime, const void *memory, gw_hip_pointer *pointer)
{
    /* DTK's structure cannot be checked against a header, so it gets room to be longer. */
    gw_hip_pointer answer[4] = {{0}};

    if (bind_runtime(runtime, false))
        return false;
    begin(runtime);
    int result = gw_hip->hipPointerGetAttributes(answer, memory);
    gw_hip_leave();
    *pointer = answer[0];
    return result == 0 && (pointer->managed || (pointer->on_device && !pointer->on_host));
}

bool gw_hip_owns(enum gw_memory kind, const void *memory, gw_hip_pointer *pointer)
{
    struct runtime *chosen = *runtime_of(kind);

    if (chosen)
        return claims(chosen, memory, pointer);
    return (claims(&rocm, memory, pointer) && choose(&rocm, kind) == 0) ||
           (claims(&dtk, memory, pointer) && choose(&dtk, kind) == 0);
}

int gw_hip_enter(enum gw_memory kind, int index)
{
    int current;

    begin(*runtime_of(kind));
    if (index == GW_HIP_ANY_DEVICE)
        return 0;
    int status = GW_HIP(hipGetDevice, &current);
    if (status == 0 && current != index && (status = GW_HIP(hipSetDevice, index)) == 0)
        callers.device = current;
    if (status)
        gw_hip_leave();
    return status;
}
