/* SPDX-License-Identifier: Apache-2.0 */
/* Cambricon memory, through CNDrv. */
#include "memory/mlu/calls.h"
#include "memory/mlu/driver.h"
#include "memory/vendor/ops.h"

static int mlu_count(int *count)
{
    int status = gw_cn_start();
    return status ? status : GW_CN(cnDeviceGetCount, count);
}

static int mlu_describe(int index, struct gw_device_info *info)
{
    gw_cn_device device;

    int status = GW_CN(cnDeviceGet, &device, index);
    if (status == 0)
        status = GW_CN(cnDeviceGetName, info->name, sizeof info->name, device);
    if (status == 0)
        status = GW_CN(cnDeviceGetPCIBusId, info->pci_address, sizeof info->pci_address, device);
    return status ? status : GW_CN(cnDeviceTotalMem, &info->total_bytes, device);
}

static int mlu_locate(const void *memory, uint64_t length, struct gw_placement *placement)
{
    gw_cn_address address = (uintptr_t)memory;
    void *context;
    void *shared;
    uint64_t extent;
    int type = 0;
    int index = 0;

    /* It refuses an address that it does not know, and any address before it is started. */
    if (!gw_cn_loaded() || gw_cn.cnGetMemAttribute(&type, GW_CN_MEMORY_TYPE, address) ||
        type != GW_CN_TYPE_DEVICE)
        return -ENOENT;
    int status = GW_CN(cnGetMemAttribute, &index, GW_CN_MEMORY_DEVICE_ORDINAL, address);
    if (status == 0)
        status = GW_CN(cnGetMemAttribute, &context, GW_CN_MEMORY_CONTEXT, address);
    if (status == 0)
        status = gw_vendor_extent(&gw_mlu_vendor, index, memory, length, &extent);
    if (status || (status = gw_cn_shared_context(index, &shared)))
        return status;
    if (context != shared)
        return gw_fail(-ENOTSUP,
                       "the memory at %p is not of its MLU's shared context, and no other context "
                       "can copy it: allocate it after cnSharedContextAcquire, or with CNRT",
                       memory);
    *placement =
        (struct gw_placement){.device = {GW_MEMORY_MLU, index}, .writable = true, .extent = extent};
    return 0;
}

GW_DEFINE_VENDOR_OPS(gw_mlu_vendor)
GW_DEFINE_COPY_QUEUE_OPS(gw_mlu_vendor)

const struct gw_memory_ops gw_mlu_memory = {
    .name = "mlu",
    .count = mlu_count,
    .describe = mlu_describe,
    .locate = mlu_locate,
    .rdma_flush = gw_vendor_no_flush,
    GW_VENDOR_OPS(gw_mlu_vendor),
    GW_COPY_QUEUE_OPS(gw_mlu_vendor),
};
