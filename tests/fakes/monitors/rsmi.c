/* SPDX-License-Identifier: Apache-2.0 */
/* A stand-in for ROCm SMI, which numbers cards against HIP's order. OLD has only average power. */
#include "monitors/monitor.h"

enum {
    INVALID_ARGS = 1,
    NOT_SUPPORTED = 2,
    FILE_ERROR = 3,
    INIT_ERROR = 8,
    NOT_FOUND = 10,
    INSUFFICIENT_SIZE = 11,
};

struct process {
    uint32_t pid, pasid;
    uint64_t vram, sdma;
    uint32_t occupancy;
};

static uint32_t cards(void)
{
    return (uint32_t)fake_card_count();
}

static int physical_of(uint32_t index)
{
    return (int)(cards() - 1 - index);
}

static int enter(const void *result)
{
    return !monitor_started() ? INIT_ERROR : result ? 0 : INVALID_ARGS;
}

static int enter_reading(uint32_t index, const void *result)
{
    TRY(enter(index < cards() ? result : NULL));
    return monitor_lost(physical_of(index)) ? FILE_ERROR : 0;
}

int rsmi_init(uint64_t flags)
{
    /* Bit 0 would bring in other vendors' cards. */
    return flags & 1 ? INVALID_ARGS : monitor_start();
}

int rsmi_status_string(int status, const char **text)
{
    *text = status == FILE_ERROR ? "Problem accessing a file" : "An unknown error occurred";
    return 0;
}

int rsmi_num_monitor_devices(uint32_t *count)
{
    TRY(enter(count));
    *count = cards();
    return 0;
}

int rsmi_dev_pci_id_get(uint32_t index, uint64_t *id)
{
    TRY(enter(index < cards() ? id : NULL));
    struct fake_card card = fake_card(VENDOR, physical_of(index));
    *id = (uint64_t)card.pci_domain << 32 | card.pci_bus << 8;
    return 0;
}

int rsmi_dev_memory_total_get(uint32_t index, int type, uint64_t *total)
{
    TRY(enter_reading(index, type == 0 ? total : NULL));
    *total = fake_card(VENDOR, physical_of(index)).total_bytes;
    return 0;
}

int rsmi_dev_memory_usage_get(uint32_t index, int type, uint64_t *used)
{
    TRY(enter_reading(index, type == 0 ? used : NULL));
    *used = fake_card_used_bytes(VENDOR, physical_of(index));
    return 0;
}

int rsmi_dev_busy_percent_get(uint32_t index, uint32_t *percent)
{
    TRY(enter_reading(index, percent));
    *percent = monitor_percent(physical_of(index));
    return 0;
}

/* Memory is block 1. Block 4 has ECC too, but no counters. */
int rsmi_dev_ecc_enabled_get(uint32_t index, uint64_t *blocks)
{
    TRY(enter_reading(index, blocks));
    *blocks = 1 | 4;
    return 0;
}

/* Corrected, uncorrected. */
int rsmi_dev_ecc_count_get(uint32_t index, uint64_t block, uint64_t errors[2])
{
    TRY(enter_reading(index, errors));
    errors[0] = 99;
    errors[1] = monitor_health(physical_of(index), "FAKE_ECC_ERRORS", 0);
    return block == 1 ? 0 : NOT_SUPPORTED;
}

struct page {
    uint64_t address, size;
    unsigned status;
};

int rsmi_dev_memory_reserved_pages_get(uint32_t index, uint32_t *count, struct page *pages)
{
    TRY(enter_reading(index, count));
    uint32_t room = *count;
    *count = monitor_health(physical_of(index), "FAKE_RETIRED", 0);
    for (uint32_t i = 0; pages && i < *count && i < room; i++)
        pages[i] = (struct page){
            i * UINT64_C(4096), 4096,
            i + 1 == *count ? monitor_health(physical_of(index), "FAKE_RETIREMENT", 0) : 0};
    return pages && *count > room ? INSUFFICIENT_SIZE : 0;
}

static int power(uint32_t index, uint64_t *microwatts)
{
    TRY(enter_reading(index, microwatts));
    *microwatts = monitor_watts(physical_of(index)) * UINT64_C(1000000);
    return 0;
}

int rsmi_dev_power_ave_get(uint32_t index, uint32_t sensor, uint64_t *microwatts)
{
    TRY(power(index, sensor == 0 ? microwatts : NULL));
#ifndef OLD
    *microwatts = 0;
    return NOT_SUPPORTED;
#else
    return 0;
#endif
}

#ifndef OLD
int rsmi_dev_current_socket_power_get(uint32_t index, uint64_t *microwatts)
{
    return power(index, microwatts);
}
#endif

static bool uses(uint32_t pid, uint32_t index, uint64_t *bytes)
{
    struct fake_user users[MONITOR_MAX_USERS];

    for (unsigned i = monitor_users(physical_of(index), users); i-- > 0;) {
        if ((uint32_t)users[i].pid == pid) {
            *bytes += users[i].bytes;
            return true;
        }
    }
    return false;
}

/* Like the real one, it fills in only the pid. */
int rsmi_compute_process_info_get(struct process *processes, uint32_t *count)
{
    struct fake_user users[MONITOR_MAX_USERS];
    uint32_t found = 0;

    TRY(enter(processes ? count : NULL));
    for (int physical = 0; physical < fake_card_count(); physical++) {
        for (unsigned i = monitor_users(physical, users); i-- > 0;) {
            uint32_t at = 0;
            while (at < found && processes[at].pid != (uint32_t)users[i].pid)
                at++;
            if (at == *count)
                return INSUFFICIENT_SIZE;
            processes[at].pid = (uint32_t)users[i].pid;
            found += at == found;
        }
    }
    *count = found;
    return 0;
}

int rsmi_compute_process_info_by_pid_get(uint32_t pid, struct process *process)
{
    bool found = false;

    TRY(enter(process));
    *process = (struct process){.pid = pid};
    for (uint32_t index = 0; index < cards(); index++)
        found |= uses(pid, index, &process->vram);
    return found ? 0 : NOT_FOUND;
}

int rsmi_compute_process_gpus_get(uint32_t pid, uint32_t *indices, uint32_t *count)
{
    uint64_t bytes = 0;

    TRY(enter(indices ? count : NULL));
    if (*count < cards())
        return INSUFFICIENT_SIZE;
    *count = 0;
    for (uint32_t index = 0; index < cards(); index++)
        if (uses(pid, index, &bytes))
            indices[(*count)++] = index;
    return 0;
}
