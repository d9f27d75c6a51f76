/* SPDX-License-Identifier: Apache-2.0 */
/* The part of ROCm SMI that gpuwire uses. Hygon's library has the same name and calls. */
#ifndef GW_MEMORY_HIP_MONITOR_API_H
#define GW_MEMORY_HIP_MONITOR_API_H

#include <stdint.h>

/* Else a stopped process can hold a lock that all share. Older libraries ignore the flag. */
#define GW_RSMI_LOCK_THREADS_ONLY UINT64_C(0x400000000000000)
#define GW_RSMI_VRAM 0

struct gw_rsmi_process {
    uint32_t pid;
    uint64_t bytes; /* on all its cards together */
    uint64_t unused[2];
};

struct gw_rsmi_errors {
    uint64_t corrected;
    uint64_t uncorrected;
};

enum { GW_RSMI_PAGE_PENDING = 1, GW_RSMI_PAGE_UNRESERVABLE = 2 };

struct gw_rsmi_page {
    uint64_t address;
    uint64_t bytes;
    int status;
};

/* X(symbol, parameters, optional) */
#define GW_RSMI_CALLS(X)                                                                       \
    X(rsmi_init, (uint64_t), false)                                                            \
    X(rsmi_status_string, (int, const char **), false)                                         \
    X(rsmi_num_monitor_devices, (uint32_t *), false)                                           \
    X(rsmi_dev_pci_id_get, (uint32_t, uint64_t *), false)                                      \
    X(rsmi_dev_memory_total_get, (uint32_t, int, uint64_t *), false)                           \
    X(rsmi_dev_memory_usage_get, (uint32_t, int, uint64_t *), false)                           \
    X(rsmi_dev_busy_percent_get, (uint32_t, uint32_t *), true)                                 \
    X(rsmi_dev_power_ave_get, (uint32_t, uint32_t, uint64_t *), true)                          \
    X(rsmi_dev_current_socket_power_get, (uint32_t, uint64_t *), true)                         \
    X(rsmi_dev_ecc_enabled_get, (uint32_t, uint64_t *), true)                                  \
    X(rsmi_dev_ecc_count_get, (uint32_t, uint64_t, struct gw_rsmi_errors *), true)             \
    X(rsmi_dev_memory_reserved_pages_get, (uint32_t, uint32_t *, struct gw_rsmi_page *), true) \
    X(rsmi_compute_process_info_get, (struct gw_rsmi_process *, uint32_t *), true)             \
    X(rsmi_compute_process_info_by_pid_get, (uint32_t, struct gw_rsmi_process *), true)        \
    X(rsmi_compute_process_gpus_get, (uint32_t, uint32_t *, uint32_t *), true)

#endif
