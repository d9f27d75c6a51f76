/* SPDX-License-Identifier: Apache-2.0 */
/* A stand-in for NVML, which numbers cards in PCI order. OLD is driver 418. */
#include <stdio.h>
#include <string.h>

#include "monitors/monitor.h"

enum {
    UNINITIALIZED = 1,
    INVALID_ARGUMENT = 2,
    NOT_SUPPORTED = 3,
    NO_PERMISSION = 4,
    NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7,
    DRIVER_NOT_LOADED = 9,
    GPU_IS_LOST = 15,
    LIB_RM_VERSION_MISMATCH = 18,
    ARGUMENT_VERSION_MISMATCH = 25,
};

#ifdef OLD
#define RESERVED UINT64_C(0)
#else
#define RESERVED (UINT64_C(480) << 20)
#endif

/* A handle is one of these and a physical number. A split card has that of its first instance. */
enum { WHOLE = 0x1000, SPLIT = 0x2000, INSTANCE = 0x3000, NUMBER = 0xff };
typedef uintptr_t handle;

static int per_card(void)
{
    return fake_is_mig(VENDOR) ? 2 : 1;
}

static int physical_of(handle device)
{
    return (int)(device & NUMBER);
}

static handle kind_of(handle device)
{
    return device & ~(handle)NUMBER;
}

static handle card_at(int physical)
{
    return (fake_is_mig(VENDOR) ? SPLIT : WHOLE) + (handle)physical;
}

static int enter(const void *result)
{
    return !monitor_started() ? UNINITIALIZED : result ? 0 : INVALID_ARGUMENT;
}

static int enter_with(handle device, const void *result)
{
    TRY(enter(result));
    bool known =
        kind_of(device) == WHOLE || kind_of(device) == SPLIT || kind_of(device) == INSTANCE;
    return known && physical_of(device) < fake_card_count() ? 0 : INVALID_ARGUMENT;
}

static int enter_reading(handle device, const void *result)
{
    TRY(enter_with(device, result));
    if (kind_of(device) == SPLIT)
        return NO_PERMISSION;
    return monitor_lost(physical_of(device)) ? GPU_IS_LOST : 0;
}

static int give_text(char *to, unsigned room, const char *text)
{
    return (unsigned)snprintf(to, room, "%s", text) < room ? 0 : INSUFFICIENT_SIZE;
}

const char *nvmlErrorString(int result)
{
    switch (result) {
    case DRIVER_NOT_LOADED:
        return "Driver Not Loaded";
    case GPU_IS_LOST:
        return "GPU is lost";
    case LIB_RM_VERSION_MISMATCH:
        return "Driver/library version mismatch";
    default:
        return "Unknown Error";
    }
}

int nvmlInit_v2(void)
{
    return monitor_start();
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
    TRY(enter(count));
    *count = (unsigned)((fake_card_count() + per_card() - 1) / per_card());
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, handle *device)
{
    TRY(enter(device));
    if (index * (unsigned)per_card() >= (unsigned)fake_card_count())
        return INVALID_ARGUMENT;
    *device = card_at((int)index * per_card());
    return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *address, handle *device)
{
    TRY(enter(device));
    int physical = monitor_at_address(address);
    if (physical < 0)
        return NOT_FOUND;
    *device = card_at(physical);
    return 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, handle *device)
{
    TRY(enter(device));
    for (int physical = 0; physical < fake_card_count(); physical++) {
        struct fake_card card = fake_card(VENDOR, physical);
        if (strcmp(uuid, card.uuid_text) == 0) {
            *device = (fake_is_mig(VENDOR) ? INSTANCE : WHOLE) + (handle)physical;
            return 0;
        }
    }
    return NOT_FOUND;
}

int nvmlDeviceGetUUID(handle device, char *uuid, unsigned room)
{
    TRY(enter_with(device, uuid));
    struct fake_card card = fake_card(VENDOR, physical_of(device));
    if (kind_of(device) == SPLIT)
        snprintf(card.uuid_text, sizeof card.uuid_text, "GPU-5b11%04x", physical_of(device));
    return give_text(uuid, room, card.uuid_text);
}

int nvmlDeviceGetName(handle device, char *name, unsigned room)
{
    TRY(enter_with(device, name));
    return give_text(name, room, fake_card(VENDOR, physical_of(device)).name);
}

int nvmlDeviceGetPciInfo_v3(handle device, char info[68])
{
    TRY(enter_with(device, info));
    struct fake_card card = fake_card(VENDOR, physical_of(device));
    memset(info, 0, 68);
    snprintf(info + 36, 32, "0000%s", card.pci_address);
    return give_text(info, 16, card.pci_address);
}

/* Total, free, used. */
int nvmlDeviceGetMemoryInfo(handle device, uint64_t memory[3])
{
    TRY(enter_reading(device, memory));
    memory[0] = fake_card(VENDOR, physical_of(device)).total_bytes + RESERVED;
    memory[2] = fake_card_used_bytes(VENDOR, physical_of(device)) + RESERVED;
    memory[1] = memory[0] - memory[2];
    return 0;
}

int nvmlDeviceGetUtilizationRates(handle device, unsigned rates[2])
{
    TRY(enter_reading(device, rates));
    if (kind_of(device) != WHOLE)
        return NOT_SUPPORTED;
    rates[0] = monitor_percent(physical_of(device));
    rates[1] = 0;
    return 0;
}

int nvmlDeviceGetPowerUsage(handle device, unsigned *milliwatts)
{
    TRY(enter_reading(device, milliwatts));
    if (kind_of(device) != WHOLE)
        return NOT_SUPPORTED;
    *milliwatts = monitor_watts(physical_of(device)) * 1000;
    return 0;
}

/* Corrected errors, and those of the card's whole life, are there to be mistaken for the others. */
int nvmlDeviceGetTotalEccErrors(handle device, int type, int counter, uint64_t *count)
{
    TRY(enter_with(device, count));
    *count =
        type == 1 && counter == 0 ? monitor_health(physical_of(device), "FAKE_ECC_ERRORS", 0) : 99;
    return 0;
}

/* An idle card always gives that as a reason. */
int nvmlDeviceGetCurrentClocksThrottleReasons(handle device, uint64_t *reasons)
{
    TRY(enter_with(device, reasons));
    *reasons = 1 | monitor_health(physical_of(device), "FAKE_THROTTLE", 0);
    return 0;
}

int nvmlDeviceGetCurrPcieLinkWidth(handle device, unsigned *lanes)
{
    TRY(enter_with(device, lanes));
    *lanes = monitor_health(physical_of(device), "FAKE_PCIE_LANES", 16);
    return 0;
}

int nvmlDeviceGetMaxPcieLinkWidth(handle device, unsigned *lanes)
{
    TRY(enter_with(device, lanes));
    *lanes = 16;
    return 0;
}

int nvmlDeviceGetNvLinkState(handle device, unsigned link, int *active)
{
    TRY(enter_with(device, active));
    if (link >= 12)
        return link < 18 ? NOT_SUPPORTED : INVALID_ARGUMENT;
    *active = link >= monitor_health(physical_of(device), "FAKE_NVLINKS_DOWN", 0);
    return 0;
}

#ifdef OLD
/* The first page is for a double-bit error, which is cause 1. */
int nvmlDeviceGetRetiredPages(handle device, int cause, unsigned *count, uint64_t *addresses)
{
    TRY(enter_with(device, addresses ? count : NULL));
    unsigned all = monitor_health(physical_of(device), "FAKE_RETIRED", 0);
    unsigned room = *count;
    *count = cause == 1 ? all > 0 : all - (all > 0);
    if (*count > room)
        return INSUFFICIENT_SIZE;
    memset(addresses, 0, *count * sizeof *addresses);
    return 0;
}

int nvmlDeviceGetRetiredPagesPendingStatus(handle device, int *pending)
{
    TRY(enter_with(device, pending));
    *pending = monitor_health(physical_of(device), "FAKE_RETIREMENT", 0) == 1;
    return 0;
}
#else
int nvmlDeviceGetRemappedRows(handle device, unsigned *corrected, unsigned *uncorrected,
                              unsigned *pending, unsigned *failed)
{
    TRY(enter_reading(device, corrected && uncorrected && pending ? failed : NULL));
    unsigned all = monitor_health(physical_of(device), "FAKE_RETIRED", 0);
    *uncorrected = all > 0;
    *corrected = all - *uncorrected;
    *pending = monitor_health(physical_of(device), "FAKE_RETIREMENT", 0) == 1;
    *failed = monitor_health(physical_of(device), "FAKE_RETIREMENT", 0) == 2;
    return 0;
}
#endif

#ifndef NO_PROCESS_CALL
struct process {
    unsigned pid;
    uint64_t bytes;
};

int nvmlDeviceGetComputeRunningProcesses(handle device, unsigned *count, struct process *processes)
{
    struct fake_user users[MONITOR_MAX_USERS];

    TRY(enter_reading(device, count));
    unsigned room = *count;
    *count = monitor_users(physical_of(device), users);
    if (*count > room)
        return INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++)
        processes[i] = (struct process){(unsigned)users[i].pid, users[i].bytes};
    return 0;
}
#endif

#ifndef OLD
struct memory_v2 {
    unsigned version;
    uint64_t total, reserved, free, used;
};

int nvmlDeviceGetMemoryInfo_v2(handle device, struct memory_v2 *memory)
{
    uint64_t plain[3];

    TRY(enter(memory));
    if (memory->version != 0x02000028)
        return ARGUMENT_VERSION_MISMATCH;
    TRY(nvmlDeviceGetMemoryInfo(device, plain));
    *memory =
        (struct memory_v2){memory->version, plain[0], RESERVED, plain[1], plain[2] - RESERVED};
    return 0;
}

int nvmlDeviceGetMigMode(handle device, unsigned *now, unsigned *pending)
{
    TRY(enter_with(device, now ? pending : NULL));
    *now = *pending = 1;
    return kind_of(device) == SPLIT ? 0 : NOT_SUPPORTED;
}

int nvmlDeviceGetMaxMigDeviceCount(handle device, unsigned *count)
{
    TRY(enter_with(device, count));
    *count = kind_of(device) == SPLIT ? 7 : 0;
    return 0;
}

/* The instances are in slots 0 and 2: a real card has holes too. */
int nvmlDeviceGetMigDeviceHandleByIndex(handle device, unsigned slot, handle *instance)
{
    TRY(enter_with(device, instance));
    int physical = physical_of(device) + (slot == 2);
    if (kind_of(device) != SPLIT || (slot != 0 && slot != 2) || physical >= fake_card_count())
        return NOT_FOUND;
    *instance = INSTANCE + (handle)physical;
    return 0;
}
#endif
