/* SPDX-License-Identifier: Apache-2.0 */
/* NVIDIA cards, through NVML. It numbers them otherwise than CUDA, so they go by UUID. */
#include "memory/monitor.h"

#include "base/error.h"
#include "base/library.h"
#include "base/numbers.h"
#include "memory/cuda/driver.h"
#include "memory/cuda/monitor_api.h"

#include <ctype.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define VISIBLE "CUDA_VISIBLE_DEVICES"
#define WHOLE "GPU-"
#define INSTANCE "MIG-"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are declarators */
#define FIELD(symbol, parameters, optional) int(*symbol) parameters;
static struct {
    const char *(*nvmlErrorString)(int);
    GW_NVML_CALLS(FIELD)
} nvml;

static int check(int result, const char *call)
{
    return result ? gw_fail(-EIO, "NVML's %s failed: %s (error %d)", call,
                            nvml.nvmlErrorString(result), result)
                  : 0;
}
#define NVML(call, ...) \
    (nvml.call ? check(nvml.call(__VA_ARGS__), #call) : gw_fail(-ENOTSUP, "NVML lacks " #call))

static struct gw_saved_status started;

static void start_once(void)
{
#define SYMBOL(symbol, parameters, optional) {#symbol, &nvml.symbol, optional},
    static const struct gw_symbol symbols[] = {SYMBOL(nvmlErrorString, (), false)
                                                   GW_NVML_CALLS(SYMBOL)};

    int status = gw_library_bind("libnvidia-ml.so.1", symbols, GW_COUNT(symbols));
    gw_status_save(&started, status ? status : check(nvml.nvmlInit_v2(), "nvmlInit_v2"));
}

static int start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, start_once);
    return gw_status_restore(&started);
}

static bool begins(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* ---- Which cards there are ---- */

static bool is_split(gw_nvml_device gpu)
{
    unsigned now = 0;
    unsigned pending;
    return NVML(nvmlDeviceGetMigMode, gpu, &now, &pending) == 0 && now;
}

static int index_of(const char *id)
{
    char uuid[GW_CARD_ID_SIZE];
    gw_nvml_device gpu;
    unsigned gpus = 0;

    if (start() == 0)
        nvml.nvmlDeviceGetCount_v2(&gpus);
    for (unsigned i = 0; i < GW_MIN(gpus, GW_MAX_DEVICES); i++)
        if (NVML(nvmlDeviceGetHandleByIndex_v2, i, &gpu) == 0 &&
            NVML(nvmlDeviceGetUUID, gpu, uuid, sizeof uuid) == 0 && strcmp(uuid, id) == 0)
            return (int)i;
    return -1;
}

static int cuda_identify(struct gw_card *card)
{
    gw_cu_uuid uuid;
    gw_nvml_device gpu;
    int device;

    int status = GW_CU(cuDeviceGet, &device, card->info.device.index);
    if (status == 0)
        status = gw_cu.cuDeviceGetUuid_v2 ? GW_CU(cuDeviceGetUuid_v2, &uuid, device)
                                          : GW_CU(cuDeviceGetUuid, &uuid, device);
    if (status)
        return status;
    bool split = start() == 0 &&
                 NVML(nvmlDeviceGetHandleByPciBusId_v2, card->info.pci_address, &gpu) == 0 &&
                 is_split(gpu);
    char *at = stpcpy(card->id, split ? INSTANCE : WHOLE);
    for (size_t i = 0; i < sizeof uuid; i++)
        at += sprintf(at, "%s%02x", i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "",
                      (unsigned char)uuid.bytes[i]);
    memcpy(card->selector, card->id, sizeof card->selector);
    return 0;
}

struct census {
    struct gw_card cards[GW_MAX_DEVICES];
    int count;
};

static void count_in(struct census *census, gw_nvml_device gpu, gw_nvml_device unit)
{
    struct gw_card card = {.info.size = sizeof card.info};
    struct gw_nvml_memory memory = {0};
    struct gw_nvml_pci pci = {0};

    if (census->count == GW_MAX_DEVICES || NVML(nvmlDeviceGetUUID, unit, card.id, sizeof card.id))
        return;
    memcpy(card.selector, card.id, sizeof card.selector);
    nvml.nvmlDeviceGetName(unit, card.info.name, sizeof card.info.name);
    nvml.nvmlDeviceGetPciInfo_v3(gpu, &pci);
    for (size_t i = 0; i < sizeof pci.address; i++)
        card.info.pci_address[i] = (char)tolower((unsigned char)pci.address[i]);
    nvml.nvmlDeviceGetMemoryInfo(unit, &memory);
    card.info.total_bytes = memory.total;
    census->cards[census->count++] = card;
}

static void take_census(struct census *census)
{
    unsigned gpus = 0;

    census->count = 0;
    nvml.nvmlDeviceGetCount_v2(&gpus);
    for (unsigned i = 0; i < GW_MIN(gpus, GW_MAX_DEVICES); i++) {
        gw_nvml_device gpu;
        gw_nvml_device instance;
        unsigned slots = 0;
        if (NVML(nvmlDeviceGetHandleByIndex_v2, i, &gpu))
            continue;
        if (!is_split(gpu))
            count_in(census, gpu, gpu);
        else if (NVML(nvmlDeviceGetMaxMigDeviceCount, gpu, &slots))
            continue;
        for (unsigned slot = 0; slot < GW_MIN(slots, GW_MAX_DEVICES); slot++)
            if (NVML(nvmlDeviceGetMigDeviceHandleByIndex, gpu, slot, &instance) == 0)
                count_in(census, gpu, instance);
    }
}

static const struct gw_card *named(const struct census *census, const char *prefix)
{
    for (int i = 0; i < census->count; i++)
        if (begins(census->cards[i].id, prefix))
            return &census->cards[i];
    return NULL;
}

static void add_once(struct census *census, const struct gw_card *card)
{
    if (census->count < GW_MAX_DEVICES && !named(census, card->id))
        census->cards[census->count++] = *card;
}

/* CUDA shows a process one MIG instance and hides every other card, so NVML has to name them. */
static void cuda_complete(struct gw_card *cards, int *count)
{
    const char *list = getenv(VISIBLE);
    char selector[GW_CARD_ID_SIZE];
    struct census all;
    struct census visible = {.count = 0};

    for (int i = 0; i < *count; i++)
        cards[i].monitor_index = index_of(cards[i].id);
    if (start())
        return;
    take_census(&all);
    if (!named(&all, INSTANCE))
        return;
    if (!list)
        visible = all;
    while (gw_next_selector(&list, selector)) {
        const struct gw_card *card = named(&all, selector);
        if (card)
            add_once(&visible, card);
        else if (!isdigit((unsigned char)selector[0]) && !begins(selector, WHOLE))
            break;
    }
    for (int i = 0; i < *count; i++)
        if (named(&all, cards[i].id))
            add_once(&visible, &cards[i]);
    if (visible.count) {
        memcpy(cards, visible.cards, (size_t)visible.count * sizeof *cards);
        *count = visible.count;
    }
}

/* ---- Readings ---- */

static int cuda_find(struct gw_card *card)
{
    gw_nvml_device device = NULL;

    int status = start();
    if (status == 0)
        status = begins(card->id, INSTANCE)
                     ? NVML(nvmlDeviceGetHandleByUUID, card->id, &device)
                     : NVML(nvmlDeviceGetHandleByPciBusId_v2, card->info.pci_address, &device);
    card->handle = (uintptr_t)device;
    return status;
}

static int cuda_memory(const struct gw_card *card, struct gw_card_memory *memory)
{
    struct gw_nvml_memory_v2 exact = {.version = GW_NVML_MEMORY_V2};
    struct gw_nvml_memory plain = {0};

    if (NVML(nvmlDeviceGetMemoryInfo_v2, (gw_nvml_device)card->handle, &exact) == 0) {
        *memory = (struct gw_card_memory){exact.free, exact.used};
        return 0;
    }
    int status = NVML(nvmlDeviceGetMemoryInfo, (gw_nvml_device)card->handle, &plain);
    *memory = (struct gw_card_memory){plain.free, plain.used};
    return status;
}

static int cuda_users(const struct gw_card *card, struct gw_card_users *users)
{
    /* Twice the room, should a driver write one of the longer records after all. */
    struct gw_nvml_process found[2 * GW_MAX_CARD_USERS] = {{0}};
    unsigned count = GW_MAX_CARD_USERS;

    int status =
        NVML(nvmlDeviceGetComputeRunningProcesses, (gw_nvml_device)card->handle, &count, found);
    for (unsigned i = 0; status == 0 && i < GW_MIN(count, GW_MAX_CARD_USERS); i++)
        users->at[users->count++] = (struct gw_card_user){found[i].pid, found[i].bytes};
    return status;
}

static void cuda_activity(const struct gw_card *card, struct gw_card_activity *activity)
{
    struct gw_nvml_utilization rates;
    unsigned milliwatts;

    if (nvml.nvmlDeviceGetUtilizationRates((gw_nvml_device)card->handle, &rates) == 0)
        activity->utilisation = (int)rates.gpu;
    if (nvml.nvmlDeviceGetPowerUsage((gw_nvml_device)card->handle, &milliwatts) == 0)
        activity->watts = milliwatts / 1e3;
}

/* ---- Health ---- */

static void read_retired_pages(gw_nvml_device gpu, struct gw_card_health *health)
{
    int pending;

    for (int cause = 0; nvml.nvmlDeviceGetRetiredPages && cause < GW_NVML_RETIREMENT_CAUSES;
         cause++) {
        unsigned long long address;
        unsigned count = 0; /* with no room for addresses, it only counts them */
        int result = nvml.nvmlDeviceGetRetiredPages(gpu, cause, &count, &address);
        if (result == 0 || result == GW_NVML_INSUFFICIENT_SIZE)
            health->retired_pages = GW_MAX(health->retired_pages, 0) + (int)count;
    }
    if (NVML(nvmlDeviceGetRetiredPagesPendingStatus, gpu, &pending) == 0)
        health->retirement_pending = pending != 0;
}

static void read_remapped_rows(gw_nvml_device gpu, struct gw_card_health *health)
{
    unsigned corrected, uncorrected, pending, failed;

    if (NVML(nvmlDeviceGetRemappedRows, gpu, &corrected, &uncorrected, &pending, &failed))
        return;
    health->remapped_rows = (int)(corrected + uncorrected);
    health->retirement_pending = pending != 0;
    health->retirement_failed = failed != 0;
}

static void read_links(gw_nvml_device gpu, struct gw_card_health *health)
{
    unsigned lanes, most;
    int active;

    if (NVML(nvmlDeviceGetCurrPcieLinkWidth, gpu, &lanes) == 0 &&
        NVML(nvmlDeviceGetMaxPcieLinkWidth, gpu, &most) == 0) {
        health->pcie_lanes = (int)lanes;
        health->most_pcie_lanes = (int)most;
    }
    for (unsigned link = 0; link < GW_NVML_MOST_NVLINKS; link++) {
        if (NVML(nvmlDeviceGetNvLinkState, gpu, link, &active))
            continue;
        health->nvlinks = GW_MAX(health->nvlinks, 0) + 1;
        health->nvlinks_up = GW_MAX(health->nvlinks_up, 0) + (active != 0);
    }
}

static void cuda_health(const struct gw_card *card, struct gw_card_health *health)
{
    gw_nvml_device gpu = (gw_nvml_device)card->handle;
    unsigned long long errors, reasons;

    if (NVML(nvmlDeviceGetTotalEccErrors, gpu, GW_NVML_UNCORRECTED, GW_NVML_VOLATILE, &errors) == 0)
        health->uncorrected_errors = (int64_t)errors;
    if (NVML(nvmlDeviceGetCurrentClocksThrottleReasons, gpu, &reasons) == 0)
        health->throttle = (reasons & GW_NVML_POWER_CAP ? GW_THROTTLE_POWER_CAP : 0) |
                           (reasons & GW_NVML_THERMAL ? GW_THROTTLE_HEAT : 0) |
                           (reasons & GW_NVML_POWER_BRAKE ? GW_THROTTLE_POWER_BRAKE : 0) |
                           (reasons & GW_NVML_HARDWARE_SLOWDOWN ? GW_THROTTLE_HARDWARE : 0);
    read_retired_pages(gpu, health);
    read_remapped_rows(gpu, health);
    read_links(gpu, health);
}

const struct gw_monitor_ops gw_cuda_monitor = {
    .visible = VISIBLE,
    .identify = cuda_identify,
    .complete = cuda_complete,
    .find = cuda_find,
    .memory = cuda_memory,
    .users = cuda_users,
    .activity = cuda_activity,
    .health = cuda_health,
};
