/* SPDX-License-Identifier: Apache-2.0 */
/* Allocating, pinning, asking about pointers, copying and IPC. */
#include "gpu/ipc.h"
#include "hip/entry.h"

#define PINNING_FLAGS (GW_HIP_HOST_PORTABLE | GW_HIP_HOST_MAPPED)
#define ARENA_START 0x100

int hipMalloc(void **memory, size_t size)
{
    return HIP_CALL(fake_alloc_in(HIP_CONTEXT, FAKE_DEVICE, size, memory));
}

int hipMallocManaged(void **memory, size_t size, unsigned flags)
{
    return HIP_CALL(flags == 1 ? fake_alloc_in(HIP_CONTEXT, FAKE_MANAGED, size, memory) : -EINVAL);
}

int hipFree(void *memory)
{
    return HIP_CALL(memory ? fake_free_at(FAKE_DEVICE, (uintptr_t)memory) : 0);
}

int hipHostMalloc(void **memory, size_t size, unsigned flags)
{
    return HIP_CALL(flags & ~PINNING_FLAGS ? -EINVAL
                                           : fake_alloc_in(HIP_CONTEXT, FAKE_PINNED, size, memory));
}

int hipHostFree(void *memory)
{
    return HIP_CALL(memory ? fake_free_at(FAKE_PINNED, (uintptr_t)memory) : 0);
}

/* Registered memory is always mapped, and at an address of its own. */
static int pin(uintptr_t start, size_t size)
{
    struct fake_range *range;
    int error = fake_register(HIP_CONTEXT, hip_device, start, size, FAKE_READ | FAKE_WRITE, &range);
    if (error == 0 && (error = fake_add_window(range)))
        fake_release(range);
    return error;
}

int hipHostRegister(void *memory, size_t size, unsigned flags)
{
    return HIP_CALL(flags & ~PINNING_FLAGS ? -EINVAL : pin((uintptr_t)memory, size));
}

int hipHostUnregister(void *memory)
{
    return HIP_CALL(fake_free_at(FAKE_REGISTERED, (uintptr_t)memory));
}

static void *on_device(const struct fake_range *range, uintptr_t address)
{
    return (void *)(range->kind == FAKE_REGISTERED ? range->twin->start + (address - range->start)
                                                   : address);
}

static int find_window(void **window, uintptr_t address)
{
    const struct fake_range *range = fake_find(address);
    if (!window || !range || !fake_on_host(range))
        return -EINVAL;
    *window = on_device(range, address);
    return 0;
}

int hipHostGetDevicePointer(void **window, void *memory, unsigned flags)
{
    return HIP_CALL(flags ? -EINVAL : find_window(window, (uintptr_t)memory));
}

/* With HSA_XNACK=1, HIP 5 takes any address that it does not know for device memory. */
static bool is_in_arena(uintptr_t address)
{
    return hip_major < 6 && !fake_find(address) && fake_setting("HSA_XNACK", 0, 1);
}

/* HIP 6 renumbered the types, and no longer refuses an address that it does not know. */
static int describe(gw_hip_pointer *pointer, uintptr_t address)
{
    const struct fake_range *range = fake_find(address);

    if (pointer && address && is_in_arena(address)) {
        *pointer = (gw_hip_pointer){.type = 1, .on_device = (void *)address};
        return 0;
    }
    if (!pointer || !address || (!range && hip_major < 6))
        return -EINVAL;
    *pointer = (gw_hip_pointer){.device = -2};
    if (!range)
        return 0;
    bool managed = range->kind == FAKE_MANAGED;
    bool has_host_address = managed || fake_on_host(range);
    int type = hip_major < 6 ? !has_host_address : managed ? 3 : has_host_address ? 1 : 2;
    *pointer = (gw_hip_pointer){
        .type = type,
        .device = range->device,
        .on_device = on_device(range, address),
        .on_host = has_host_address ? range->bytes + (address - range->start) : NULL,
        .managed = managed};
    return 0;
}

int hipPointerGetAttributes(gw_hip_pointer *pointer, const void *memory)
{
    return HIP_CALL(describe(pointer, (uintptr_t)memory));
}

static int identify(void *result, gw_hip_enum attribute, uintptr_t address)
{
    const struct fake_range *range = fake_find(address);

    if (!range || !result || attribute != GW_HIP_POINTER_BUFFER_ID)
        return -EINVAL;
    *(uint32_t *)result = (uint32_t)range->id;
    return 0;
}

int hipPointerGetAttribute(void *result, gw_hip_enum attribute, void *memory)
{
    return HIP_CALL(identify(result, attribute, (uintptr_t)memory));
}

static int extent(void **base, size_t *size, uintptr_t address)
{
    if (!is_in_arena(address))
        return fake_extent(address, base, size);
    *base = (void *)ARENA_START;
    *size = SIZE_MAX;
    return 0;
}

int hipMemGetAddressRange(void **base, size_t *size, void *memory)
{
    return HIP_CALL(base && size ? extent(base, size, (uintptr_t)memory) : -EINVAL);
}

/* A kind that is given must be the true one. */
static bool suits(gw_hip_enum kind, const void *to, const void *from)
{
    return kind == GW_HIP_COPY_INFERRED ||
           kind == !fake_on_host(fake_find((uintptr_t)to)) +
                       2U * !fake_on_host(fake_find((uintptr_t)from));
}

int hipMemcpyAsync(void *to, const void *from, size_t size, gw_hip_enum kind, gw_hip_stream stream)
{
    return HIP_CALL(suits(kind, to, from)
                        ? fake_copy_in(HIP_CONTEXT, stream, (uintptr_t)to, (uintptr_t)from, size)
                        : -EINVAL);
}

int hipMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
                     size_t height, gw_hip_enum kind, gw_hip_stream stream)
{
    return HIP_CALL(suits(kind, to, from)
                        ? fake_copy_2d_in(HIP_CONTEXT, stream, (uintptr_t)to, to_pitch,
                                          (uintptr_t)from, from_pitch, width, height)
                        : -EINVAL);
}

int hipMemsetAsync(void *to, int value, size_t size, gw_hip_stream stream)
{
    return HIP_CALL(fake_fill_in(HIP_CONTEXT, stream, (uintptr_t)to, value, size));
}

int hipIpcGetMemHandle(gw_hip_ipc_handle *handle, void *base)
{
    return HIP_CALL(fake_ipc_export((uintptr_t)base, handle));
}

static int open_handle(void **memory, const gw_hip_ipc_handle *handle, unsigned flags)
{
    struct fake_opener opener = {HIP_CONTEXT, hip_device, false, true};
    uintptr_t address;

    if (!memory || flags != (hip_major >= 6))
        return -EINVAL;
    int error = fake_ipc_open(handle, opener, &address);
    if (error == 0)
        *memory = (void *)address;
    return error;
}

int hipIpcOpenMemHandle(void **memory, gw_hip_ipc_handle handle, unsigned flags)
{
    return HIP_CALL(open_handle(memory, &handle, flags));
}

int hipIpcCloseMemHandle(void *memory)
{
    return HIP_CALL(fake_ipc_close(HIP_CONTEXT, (uintptr_t)memory));
}
