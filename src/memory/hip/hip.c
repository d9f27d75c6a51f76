/* SPDX-License-Identifier: Apache-2.0 */
/* AMD's and Hygon's memory, both through HIP. */
#include "memory/hip/calls.h"
#include "memory/hip/runtime.h"
#include "memory/vendor/ops.h"

static int count_devices(const struct gw_vendor *vendor, int *count)
{
    int status = gw_hip_start(vendor->kind);
    return status ? status : GW_WITHIN(vendor, GW_HIP_ANY_DEVICE, GW_HIP(hipGetDeviceCount, count));
}

static int describe(int index, struct gw_device_info *info)
{
    size_t total = 0;

    int status = GW_HIP(hipDeviceGetName, info->name, sizeof info->name, index);
    if (status == 0)
        status = GW_HIP(hipDeviceGetPCIBusId, info->pci_address, sizeof info->pci_address, index);
    if (status == 0)
        status = GW_HIP(hipDeviceTotalMem, &total, index);
    info->total_bytes = total;
    return status;
}

/*
 * HIP passes off memory that it did not allocate as one endless allocation of card 0: any other
 * user of HSA's, and in HIP 5 with XNACK on, every address there is.
 */
static int check_origin(const void *memory)
{
    gw_hsa_pointer pointer = {.size = sizeof pointer};
    void *base;
    size_t size;

    if (gw_hip->hipMemGetAddressRange(&base, &size, (void *)memory) || size != SIZE_MAX)
        return 0;
    if (gw_hip->hsa_amd_pointer_info &&
        gw_hip->hsa_amd_pointer_info(memory, &pointer, NULL, NULL, NULL) == 0 &&
        (pointer.type == GW_HIP_HSA_UNKNOWN || pointer.type == GW_HIP_HSA_LOCKED))
        return -ENOENT;
    return gw_fail(-ENOTSUP,
                   "HIP did not allocate the memory at %p, and knows neither its card nor its size",
                   memory);
}

static int locate(const struct gw_vendor *vendor, const void *memory, uint64_t length,
                  struct gw_placement *placement)
{
    gw_hip_pointer pointer;
    uint64_t extent;

    if (!gw_hip_owns(vendor->kind, memory, &pointer))
        return -ENOENT;
    int index = pointer.device < 0 ? 0 : pointer.device;
    int status = GW_WITHIN(vendor, GW_HIP_ANY_DEVICE, check_origin(memory));
    if (status == 0)
        status = gw_vendor_extent(vendor, index, memory, length, &extent);
    if (status == 0)
        *placement = (struct gw_placement){.device = {vendor->kind, index},
                                           .writable = true,
                                           .copies_only = pointer.managed ? GW_MANAGED_MOVES : NULL,
                                           .extent = extent};
    return status;
}

#define DEFINE_MEMORY(kind)                                                                       \
    static int kind##_count(int *count)                                                           \
    {                                                                                             \
        return count_devices(&gw_##kind##_vendor, count);                                         \
    }                                                                                             \
    static int kind##_describe(int index, struct gw_device_info *info)                            \
    {                                                                                             \
        return GW_WITHIN(&gw_##kind##_vendor, GW_HIP_ANY_DEVICE, describe(index, info));          \
    }                                                                                             \
    static int kind##_locate(const void *memory, uint64_t length, struct gw_placement *placement) \
    {                                                                                             \
        return locate(&gw_##kind##_vendor, memory, length, placement);                            \
    }                                                                                             \
    GW_DEFINE_VENDOR_OPS(gw_##kind##_vendor)                                                      \
    GW_DEFINE_COPY_QUEUE_OPS(gw_##kind##_vendor)                                                  \
    const struct gw_memory_ops gw_##kind##_memory = {                                             \
        .name = #kind,                                                                            \
        .count = kind##_count,                                                                    \
        .describe = kind##_describe,                                                              \
        .locate = kind##_locate,                                                                  \
        .rdma_flush = gw_vendor_no_flush,                                                         \
        GW_VENDOR_OPS(gw_##kind##_vendor),                                                        \
        GW_COPY_QUEUE_OPS(gw_##kind##_vendor),                                                    \
    };

DEFINE_MEMORY(rocm)
DEFINE_MEMORY(dcu)
