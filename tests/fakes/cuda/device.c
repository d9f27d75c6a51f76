/* SPDX-License-Identifier: Apache-2.0 */
/* Starting the driver, the checks that open every call, errors and devices. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "cuda/constants.h"
#include "cuda/entry.h"
#include "gpu/memory.h"

#define OLD_VERSION 10010

static bool initialized;

bool cuda_is_old(void)
{
    return fake_settings.old_driver || cuda_built_version == OLD_VERSION;
}

CUresult cuda_enter(const char *symbol, unsigned needs)
{
    pthread_mutex_lock(&fake_lock);
    TRY((CUresult)fake_injected_error(symbol));
    if (needs == NEEDS_NOTHING)
        return CUDA_SUCCESS;
    if (fake_on_stream_thread())
        return CUDA_ERROR_NOT_PERMITTED;
    if (!initialized || fake_forked())
        return CUDA_ERROR_NOT_INITIALIZED;
    if ((needs & NEEDS_NEW_DRIVER) && cuda_is_old())
        return CUDA_ERROR_NOT_SUPPORTED;
    if ((needs & NEEDS_CONTEXT) == NEEDS_CONTEXT)
        TRY(cuda_check_context());
    while (needs & NEEDS_NO_FREE && cuda_context()->frees)
        fake_await_progress();
    return needs & NEEDS_NO_CAPTURE ? cuda_check_unsafe() : CUDA_SUCCESS;
}

void cuda_leave(const CUresult *entered)
{
    (void)entered;
    pthread_mutex_unlock(&fake_lock);
}

CUresult cuda_result(int error)
{
    switch (error) {
    case 0:
        return CUDA_SUCCESS;
    case -ENOMEM:
        return CUDA_ERROR_OUT_OF_MEMORY;
    case -ENOTSUP:
        return CUDA_ERROR_NOT_SUPPORTED;
    case -EDEADLK:
        return CUDA_ERROR_INVALID_CONTEXT;
    case -EBADF:
        return CUDA_ERROR_INVALID_HANDLE;
    case -EXDEV:
        return CUDA_ERROR_PEER_ACCESS_UNSUPPORTED;
    case -EALREADY:
        return CUDA_ERROR_ALREADY_MAPPED;
    case -EEXIST:
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuda_check_device(CUdevice device)
{
    return device >= 0 && device < fake_settings.devices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuInit(unsigned Flags)
{
    ENTER(NEEDS_NOTHING);
    REQUIRE(Flags == 0);
    if (initialized)
        return fake_forked() ? CUDA_ERROR_NOT_INITIALIZED : CUDA_SUCCESS;
    fake_read_settings(FAKE_CUDA);
    TRY((CUresult)fake_settings.init_error);
    if (fake_settings.devices == 0)
        return CUDA_ERROR_NO_DEVICE;
    TRY(cuda_result(fake_memory_start()));
    fake_watch_forks();
    initialized = true;
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *driverVersion)
{
    ENTER(NEEDS_NOTHING);
    REQUIRE(driverVersion);
    if (!initialized)
        fake_read_settings(FAKE_CUDA);
    *driverVersion = cuda_is_old() ? OLD_VERSION : cuda_built_version;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
#define ROW(name, value, text) {name, text},
    static const struct {
        CUresult result;
        const char *text;
    } rows[] = {FAKE_CUDA_RESULTS(ROW)};

    ENTER(NEEDS_NOTHING);
    REQUIRE(pStr);
    *pStr = NULL;
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
        if (rows[i].result == error)
            *pStr = rows[i].text;
    return *pStr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *count)
{
    ENTER(NEEDS_INIT);
    REQUIRE(count);
    *count = fake_settings.devices;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    ENTER(NEEDS_INIT);
    REQUIRE(device);
    TRY(cuda_check_device(ordinal));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    ENTER(NEEDS_INIT);
    REQUIRE(name && len > 0);
    TRY(cuda_check_device(dev));
    snprintf(name, (size_t)len, "%s", fake_device_card(dev).name);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
    ENTER(NEEDS_INIT);
    REQUIRE(pciBusId && len > 0);
    TRY(cuda_check_device(dev));
    snprintf(pciBusId, (size_t)len, "%s", fake_device_card(dev).pci_address);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice dev)
{
    ENTER(NEEDS_INIT);
    REQUIRE(bytes);
    TRY(cuda_check_device(dev));
    *bytes = fake_device_card(dev).total_bytes;
    return CUDA_SUCCESS;
}

static CUresult give_uuid(CUuuid *uuid, CUdevice device, bool of_instance)
{
    REQUIRE(uuid);
    TRY(cuda_check_device(device));
    int physical = fake_settings.physical[device];
    if (fake_is_mig(FAKE_CUDA) && !of_instance)
        physical /= 2;
    memcpy(uuid->bytes, fake_card(FAKE_CUDA, physical).uuid, sizeof uuid->bytes);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev)
{
    ENTER(NEEDS_INIT);
    return give_uuid(uuid, dev, false);
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice dev)
{
    ENTER(NEEDS_INIT | NEEDS_NEW_DRIVER);
    return give_uuid(uuid, dev, true);
}

static CUresult describe_rdma(CUdevice_attribute attribute, int *value)
{
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS:
        *value = fake_settings.flush == FAKE_FLUSH_BY_READ
                     ? 0
                     : CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST;
        break;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
        *value = fake_settings.flush == FAKE_FLUSH_NEEDLESS
                     ? CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER
                     : 0;
        break;
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
        *value = fake_settings.dmabuf;
        break;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    ENTER(NEEDS_INIT);
    REQUIRE(pi);
    TRY(cuda_check_device(dev));
    switch (attrib) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        *pi = 1024;
        break;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
        *pi = 32;
        break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        *pi = 20;
        break;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
        *pi = 1;
        break;
    default:
        return cuda_is_old() ? CUDA_ERROR_INVALID_VALUE : describe_rdma(attrib, pi);
    }
    return CUDA_SUCCESS;
}
