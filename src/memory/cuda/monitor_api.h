/* SPDX-License-Identifier: Apache-2.0 */
/* The part of NVML that gpuwire uses. */
#ifndef GW_MEMORY_CUDA_MONITOR_API_H
#define GW_MEMORY_CUDA_MONITOR_API_H

typedef struct nvmlDevice_st *gw_nvml_device;

/* Where the driver also has the second form, `used` here includes what it reserves. */
struct gw_nvml_memory {
    unsigned long long total, free, used;
};

struct gw_nvml_memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};
#define GW_NVML_MEMORY_V2 ((unsigned)sizeof(struct gw_nvml_memory_v2) | 2U << 24)

struct gw_nvml_utilization {
    unsigned gpu, memory;
};

/* The record of the unversioned call. Those of _v2 and _v3 have changed size between drivers. */
struct gw_nvml_process {
    unsigned pid;
    unsigned long long bytes;
};

struct gw_nvml_pci {
    char address[16];
    unsigned numbers[5];
    char long_address[32];
};

enum {
    GW_NVML_INSUFFICIENT_SIZE = 7,
    GW_NVML_UNCORRECTED = 1,
    GW_NVML_VOLATILE = 0,
    GW_NVML_RETIREMENT_CAUSES = 2, /* many single-bit errors, and a double-bit one */
    GW_NVML_MOST_NVLINKS = 64,     /* more than any card has; the rest give an error */
};

/* Why the clocks are low. */
enum {
    GW_NVML_POWER_CAP = 0x4,
    GW_NVML_HARDWARE_SLOWDOWN = 0x8,
    GW_NVML_THERMAL = 0x20 | 0x40, /* by software, and by hardware */
    GW_NVML_POWER_BRAKE = 0x80,
};

/* X(symbol, parameters, optional). The first are in driver 418. */
#define GW_NVML_CALLS(X)                                                                           \
    X(nvmlInit_v2, (void), false)                                                                  \
    X(nvmlDeviceGetCount_v2, (unsigned *), false)                                                  \
    X(nvmlDeviceGetHandleByIndex_v2, (unsigned, gw_nvml_device *), false)                          \
    X(nvmlDeviceGetHandleByPciBusId_v2, (const char *, gw_nvml_device *), false)                   \
    X(nvmlDeviceGetHandleByUUID, (const char *, gw_nvml_device *), false)                          \
    X(nvmlDeviceGetUUID, (gw_nvml_device, char *, unsigned), false)                                \
    X(nvmlDeviceGetName, (gw_nvml_device, char *, unsigned), false)                                \
    X(nvmlDeviceGetPciInfo_v3, (gw_nvml_device, struct gw_nvml_pci *), false)                      \
    X(nvmlDeviceGetMemoryInfo, (gw_nvml_device, struct gw_nvml_memory *), false)                   \
    X(nvmlDeviceGetUtilizationRates, (gw_nvml_device, struct gw_nvml_utilization *), false)        \
    X(nvmlDeviceGetPowerUsage, (gw_nvml_device, unsigned *), false)                                \
    X(nvmlDeviceGetComputeRunningProcesses,                                                        \
      (gw_nvml_device, unsigned *, struct gw_nvml_process *), true)                                \
    X(nvmlDeviceGetMemoryInfo_v2, (gw_nvml_device, struct gw_nvml_memory_v2 *), true)              \
    X(nvmlDeviceGetTotalEccErrors, (gw_nvml_device, int, int, unsigned long long *), true)         \
    X(nvmlDeviceGetRetiredPages, (gw_nvml_device, int, unsigned *, unsigned long long *), true)    \
    X(nvmlDeviceGetRetiredPagesPendingStatus, (gw_nvml_device, int *), true)                       \
    X(nvmlDeviceGetRemappedRows, (gw_nvml_device, unsigned *, unsigned *, unsigned *, unsigned *), \
      true)                                                                                        \
    X(nvmlDeviceGetCurrentClocksThrottleReasons, (gw_nvml_device, unsigned long long *), true)     \
    X(nvmlDeviceGetCurrPcieLinkWidth, (gw_nvml_device, unsigned *), true)                          \
    X(nvmlDeviceGetMaxPcieLinkWidth, (gw_nvml_device, unsigned *), true)                           \
    X(nvmlDeviceGetNvLinkState, (gw_nvml_device, unsigned, int *), true)                           \
    X(nvmlDeviceGetMigMode, (gw_nvml_device, unsigned *, unsigned *), true)                        \
    X(nvmlDeviceGetMaxMigDeviceCount, (gw_nvml_device, unsigned *), true)                          \
    X(nvmlDeviceGetMigDeviceHandleByIndex, (gw_nvml_device, unsigned, gw_nvml_device *), true)

#endif
