/* SPDX-License-Identifier: Apache-2.0 */
/* The table of memory kinds, and the public calls that only pick a row of it. */
#include "memory/memory.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/sized.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const struct gw_memory_ops *const kinds[GW_MEMORY_KINDS] = {
    [GW_MEMORY_HOST] = &gw_host_memory, [GW_MEMORY_CUDA] = &gw_cuda_memory,
    [GW_MEMORY_ROCM] = &gw_rocm_memory, [GW_MEMORY_DCU] = &gw_dcu_memory,
    [GW_MEMORY_MLU] = &gw_mlu_memory,
};

#define FIRST_ACCELERATOR (GW_MEMORY_HOST + 1)

const struct gw_memory_ops *gw_memory_ops(enum gw_memory kind)
{
    return (unsigned)kind < GW_MEMORY_KINDS ? kinds[kind] : NULL;
}

const char *gw_memory_name(enum gw_memory kind)
{
    const struct gw_memory_ops *ops = gw_memory_ops(kind);
    return ops ? ops->name : NULL;
}

const char *gw_device_format(char *text, size_t size, struct gw_device device)
{
    const char *name = gw_memory_name(device.kind);
    if (device.kind == GW_MEMORY_HOST && device.index == 0)
        snprintf(text, size, "%s", name);
    else
        snprintf(text, size, "%s:%d", name ? name : "device", device.index);
    return text;
}

static int count_devices(enum gw_memory kind, int *count)
{
    const struct gw_memory_ops *ops = gw_memory_ops(kind);
    if (!ops)
        return gw_fail(-EINVAL, "%d is not a kind of memory that this gpuwire has", (int)kind);
    int status = ops->count(count);
    if (status == 0)
        *count = GW_MIN(*count, GW_MAX_DEVICES);
    return status;
}

int gw_device_count(enum gw_memory kind, int *count)
{
    int found = 0;

    if (!count)
        return gw_fail(-EINVAL, "the count to fill is NULL");
    int status = count_devices(kind, &found);
    if (status && status != -ENODEV)
        return status;
    *count = found;
    return 0;
}

int gw_device_check(struct gw_device device)
{
    int count;
    int status = count_devices(device.kind, &count);
    if (status == -ENODEV)
        return gw_fail(status, "there is no device %s: %s", GW_DEVICE_TEXT(device), gw_error());
    if (status)
        return status;
    if (device.index < 0 || device.index >= count)
        return gw_fail(-ENODEV, "there is no device %s: this process sees %d of that kind",
                       GW_DEVICE_TEXT(device), count);
    return 0;
}

int gw_device_info(struct gw_device device, struct gw_device_info *info)
{
    struct gw_device_info ours = {.device = device};
    int status = gw_device_check(device);
    if (status == 0)
        status = kinds[device.kind]->describe(device.index, &ours);
    /* As sysfs writes it, whichever way the runtime does. */
    for (char *at = ours.pci_address; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return status ? status : gw_sized_write(info, &ours, sizeof ours, "gw_device_info");
}

static int find_default(struct gw_device *device)
{
    struct gw_saved_status broken = {0};

    for (int kind = FIRST_ACCELERATOR; kind < GW_MEMORY_KINDS; kind++) {
        int count = 0;
        int status = gw_device_count(kind, &count);
        if (status && !broken.status)
            gw_status_save(&broken, status);
        if (count) {
            *device = (struct gw_device){kind, 0};
            return 0;
        }
    }
    /* A broken driver must not pass for a machine without a GPU. */
    if (broken.status)
        return gw_status_restore(&broken);
    *device = (struct gw_device){GW_MEMORY_HOST, 0};
    return 0;
}

static int refuse_name(const char *text)
{
    char names[128] = "";
    for (int kind = GW_MEMORY_HOST; kind < GW_MEMORY_KINDS; kind++)
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s, ", kinds[kind]->name);
    return gw_fail(-EINVAL,
                   "\"%s\" is not a device; this gpuwire has %scpu and gpu, each with an "
                   "optional :N",
                   GW_SHOWN(text), names);
}

static bool is_word(const char *text, size_t length, const char *word)
{
    return strlen(word) == length && strncasecmp(text, word, length) == 0;
}

bool gw_memory_named(const char *name, size_t length, enum gw_memory *kind)
{
    *kind = is_word(name, length, "cpu") ? GW_MEMORY_HOST : GW_MEMORY_AUTO;
    for (int each = GW_MEMORY_HOST; each < GW_MEMORY_KINDS; each++)
        if (is_word(name, length, kinds[each]->name))
            *kind = each;
    return *kind != GW_MEMORY_AUTO || is_word(name, length, "gpu");
}

static int find_gpu_kind(enum gw_memory *kind)
{
    struct gw_device first;

    int status = find_default(&first);
    if (status)
        return status;
    *kind = first.kind;
    return *kind == GW_MEMORY_HOST ? gw_fail(-ENODEV, "this process sees no GPU") : 0;
}

int gw_device_find(const char *text, struct gw_device *device)
{
    if (!device)
        return gw_fail(-EINVAL, "the device to fill is NULL");
    if (!text)
        return find_default(device);

    const char *name = text + strspn(text, " \t");
    size_t name_length = strcspn(name, ": \t\r\n");
    struct gw_device found = {GW_MEMORY_AUTO, 0};
    const char *rest = name + name_length;
    if (rest[0] == ':' && isdigit((unsigned char)rest[1])) {
        char *end;
        long index = strtol(rest + 1, &end, 10);
        found.index = (int)GW_MIN(index, INT32_MAX);
        rest = end;
    }
    if (!gw_memory_named(name, name_length, &found.kind) || rest[strspn(rest, " \t\r\n")])
        return refuse_name(text);

    int status = found.kind == GW_MEMORY_AUTO ? find_gpu_kind(&found.kind) : 0;
    if (status == 0)
        status = gw_device_check(found);
    if (status == 0)
        *device = found;
    return status;
}

/* Fails unless the extent is at least `needed`. */
static int locate(const void *memory, uint64_t length, uint64_t needed,
                  struct gw_placement *placement)
{
    struct gw_placement found;
    int status = -ENOENT;

    if (!memory)
        return gw_fail(-EFAULT, "the memory's address is NULL");
    if (!gw_within((uintptr_t)memory, needed, UINTPTR_MAX))
        return gw_fail(-EFAULT, "%" PRIu64 " bytes at %p run past the last address", length,
                       memory);
    length = GW_MIN(length, UINTPTR_MAX - (uintptr_t)memory);
    for (int kind = FIRST_ACCELERATOR; kind < GW_MEMORY_KINDS && status == -ENOENT; kind++)
        status = kinds[kind]->locate(memory, length, &found);
    if (status == -ENOENT)
        status = gw_host_memory.locate(memory, length, &found);
    if (status)
        return status;
    if (found.extent < needed)
        return gw_fail(-EFAULT, "only %" PRIu64 " of the %" PRIu64 " bytes at %p are %s",
                       found.extent, length, memory,
                       found.device.kind == GW_MEMORY_HOST ? "readable" : "in its GPU allocation");
    *placement = found;
    return 0;
}

int gw_memory_locate(const void *memory, uint64_t length, struct gw_placement *placement)
{
    return locate(memory, length, length, placement);
}

int gw_memory_locate_start(const void *memory, uint64_t length, struct gw_placement *placement)
{
    return locate(memory, length, GW_MIN(length, 1), placement);
}

int gw_alloc(struct gw_device device, uint64_t length, void **memory)
{
    if (!memory)
        return gw_fail(-EINVAL, "the pointer to fill is NULL");
    if (length == 0)
        return gw_fail(-EINVAL, "cannot allocate a length of 0");
    int status = gw_device_check(device);
    return status ? status : kinds[device.kind]->alloc(device.index, length, memory);
}

int gw_free(struct gw_device device, void *memory)
{
    int status = gw_device_check(device);
    return status || !memory ? status : kinds[device.kind]->free(device.index, memory);
}

static int check_copy_end(struct gw_device device, const void *memory, uint64_t length,
                          bool written)
{
    struct gw_placement placement;
    int status = gw_memory_locate(memory, length, &placement);
    if (status)
        return status;
    if (placement.device.kind != GW_MEMORY_HOST && !gw_same_device(placement.device, device))
        return gw_fail(-EINVAL, "%p is on %s, not on %s or the host", memory,
                       GW_DEVICE_TEXT(placement.device), GW_DEVICE_TEXT(device));
    if (written && !placement.writable)
        return gw_fail(-EACCES, "the memory at %p is read-only", memory);
    return 0;
}

int gw_copy(struct gw_device device, void *to, const void *from, uint64_t length)
{
    int status = gw_device_check(device);
    if (status || length == 0)
        return status;
    status = check_copy_end(device, to, length, true);
    if (status == 0)
        status = check_copy_end(device, from, length, false);
    return status ? status : kinds[device.kind]->copy(device.index, to, from, length);
}
