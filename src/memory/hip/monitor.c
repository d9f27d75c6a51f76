/* SPDX-License-Identifier: Apache-2.0 */
/* AMD and Hygon cards, through each vendor's own ROCm SMI library. */
#include "memory/monitor.h"

#include "base/error.h"
#include "base/library.h"
#include "base/numbers.h"
#include "memory/hip/monitor_api.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SONAME "librocm_smi64.so"

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are declarators */
#define FIELD(symbol, parameters, optional) int(*symbol) parameters;
struct smi {
    GW_RSMI_CALLS(FIELD)
    struct gw_saved_status started;
};

static struct smi amd;
static struct smi hygon;

static const struct gw_library amd_library = {
    .sonames = {SONAME ".7", SONAME ".6", SONAME ".5", SONAME ".1", SONAME},
    .variables = {"ROCM_PATH"},
    .roots = {"/opt/rocm", "/opt/rocm-*"},
    .folders = {"lib", "lib64", "rocm_smi/lib"},
};

static const struct gw_library hygon_library = {
    .sonames = {SONAME ".2", SONAME ".1", SONAME},
    .variables = {"DTK_HOME"},
    .roots = {"/opt/hyhal", "/usr/local/hyhal", "/opt/dtk", "/opt/dtk-*"},
    .folders = {"lib", ".hyhal/rocm_smi/lib", "rocm_smi/lib"},
};

static int check(const struct smi *smi, int result, const char *call)
{
    const char *text = NULL;

    if (result == 0)
        return 0;
    smi->rsmi_status_string(result, &text);
    return gw_fail(-EIO, "%s failed: %s (error %d)", call, text ? text : "unknown", result);
}
#define SMI(smi, call, ...)                                    \
    ((smi)->call ? check(smi, (smi)->call(__VA_ARGS__), #call) \
                 : gw_fail(-ENOTSUP, SONAME " lacks " #call))

static void start(struct smi *smi, const struct gw_library *library, uint64_t flags)
{
#define SYMBOL(symbol, parameters, optional) {#symbol, &smi->symbol, optional},
    const struct gw_symbol symbols[] = {GW_RSMI_CALLS(SYMBOL)};

    int status = gw_library_find(library, symbols, GW_COUNT(symbols));
    gw_status_save(&smi->started, status ? status : SMI(smi, rsmi_init, flags));
}

static void start_amd(void)
{
    start(&amd, &amd_library, GW_RSMI_LOCK_THREADS_ONLY);
}

static void start_hygon(void)
{
    start(&hygon, &hygon_library, 0);
}

static const struct smi *smi_of(const struct gw_card *card)
{
    static pthread_once_t once[] = {PTHREAD_ONCE_INIT, PTHREAD_ONCE_INIT};
    bool is_hygon = card->info.device.kind == GW_MEMORY_DCU;

    pthread_once(&once[is_hygon], is_hygon ? start_hygon : start_amd);
    return is_hygon ? &hygon : &amd;
}

static int hip_find(struct gw_card *card)
{
    const struct smi *smi = smi_of(card);
    uint32_t count = 0;

    int status = gw_status_restore(&smi->started);
    if (status == 0)
        status = SMI(smi, rsmi_num_monitor_devices, &count);
    if (status)
        return status;
    for (uint32_t i = 0; i < count; i++) {
        char address[sizeof card->info.pci_address];
        uint64_t id = 0;
        if (SMI(smi, rsmi_dev_pci_id_get, i, &id))
            continue;
        snprintf(address, sizeof address, "%04x:%02x:%02x.%x", (unsigned)(id >> 32),
                 (unsigned)(id >> 8 & 0xff), (unsigned)(id >> 3 & 0x1f), (unsigned)(id & 7));
        if (strcmp(address, card->info.pci_address) == 0) {
            card->handle = i;
            return 0;
        }
    }
    return gw_fail(-ENODEV, SONAME " knows no card at %s", card->info.pci_address);
}

static int hip_memory(const struct gw_card *card, struct gw_card_memory *memory)
{
    const struct smi *smi = smi_of(card);
    uint64_t total = 0;
    uint64_t used = 0;

    int status = SMI(smi, rsmi_dev_memory_total_get, card->handle, GW_RSMI_VRAM, &total);
    if (status == 0)
        status = SMI(smi, rsmi_dev_memory_usage_get, card->handle, GW_RSMI_VRAM, &used);
    *memory = (struct gw_card_memory){total - GW_MIN(used, total), used};
    return status;
}

/* A process that cannot be looked up has just ended, or uses no card. */
static void add_if_user(const struct gw_card *card, uint32_t pid, struct gw_card_users *users)
{
    const struct smi *smi = smi_of(card);
    struct gw_rsmi_process process[2];
    uint32_t devices[GW_MAX_DEVICES];
    uint32_t count = GW_MAX_DEVICES;
    bool uses = false;

    if (smi->rsmi_compute_process_gpus_get(pid, devices, &count))
        return;
    for (uint32_t i = 0; i < GW_MIN(count, GW_MAX_DEVICES); i++)
        uses |= devices[i] == card->handle;
    if (!uses)
        return;
    bool sized = count == 1 && SMI(smi, rsmi_compute_process_info_by_pid_get, pid, process) == 0;
    users->at[users->count++] = (struct gw_card_user){pid, sized ? process->bytes : UINT64_MAX};
}

static int hip_users(const struct gw_card *card, struct gw_card_users *users)
{
    const struct smi *smi = smi_of(card);
    /* Twice the room, should the record have grown. */
    struct gw_rsmi_process found[2 * GW_MAX_CARD_USERS] = {{0}};
    uint32_t count = GW_MAX_CARD_USERS;

    if (!smi->rsmi_compute_process_gpus_get)
        return gw_fail(-ENOTSUP, SONAME " lacks rsmi_compute_process_gpus_get");
    int status = SMI(smi, rsmi_compute_process_info_get, found, &count);
    for (uint32_t i = 0; status == 0 && i < GW_MIN(count, GW_MAX_CARD_USERS); i++)
        add_if_user(card, found[i].pid, users);
    return status;
}

static void hip_activity(const struct gw_card *card, struct gw_card_activity *activity)
{
    const struct smi *smi = smi_of(card);
    uint32_t percent = 0;
    uint64_t microwatts = 0;

    if (SMI(smi, rsmi_dev_busy_percent_get, card->handle, &percent) == 0)
        activity->utilisation = (int)percent;
    /* A card has one of the two. */
    if (SMI(smi, rsmi_dev_power_ave_get, card->handle, 0, &microwatts) == 0 ||
        SMI(smi, rsmi_dev_current_socket_power_get, card->handle, &microwatts) == 0)
        activity->watts = (double)microwatts / 1e6;
}

static void read_retired_pages(const struct gw_card *card, struct gw_card_health *health)
{
    const struct smi *smi = smi_of(card);
    uint32_t count = 0;

    if (SMI(smi, rsmi_dev_memory_reserved_pages_get, (uint32_t)card->handle, &count, NULL))
        return;
    health->retired_pages = (int)count;
    struct gw_rsmi_page *pages = count > 0 ? calloc(count, sizeof *pages) : NULL;
    if (pages &&
        SMI(smi, rsmi_dev_memory_reserved_pages_get, (uint32_t)card->handle, &count, pages) == 0) {
        health->retirement_pending = health->retirement_failed = 0;
        for (int i = 0; i < health->retired_pages; i++) {
            health->retirement_pending |= pages[i].status == GW_RSMI_PAGE_PENDING;
            health->retirement_failed |= pages[i].status == GW_RSMI_PAGE_UNRESERVABLE;
        }
    }
    free(pages);
}

/* Errors are counted for each of the card's blocks that has ECC, and each block is a bit. */
static void hip_health(const struct gw_card *card, struct gw_card_health *health)
{
    const struct smi *smi = smi_of(card);
    uint64_t blocks;

    read_retired_pages(card, health);
    if (SMI(smi, rsmi_dev_ecc_enabled_get, (uint32_t)card->handle, &blocks))
        return;
    for (uint64_t block = 1; block; block <<= 1) {
        struct gw_rsmi_errors errors;
        if (blocks & block &&
            SMI(smi, rsmi_dev_ecc_count_get, (uint32_t)card->handle, block, &errors) == 0)
            health->uncorrected_errors =
                GW_MAX(health->uncorrected_errors, 0) + (int64_t)errors.uncorrected;
    }
}

const struct gw_monitor_ops gw_hip_monitor = {
    .visible = "HIP_VISIBLE_DEVICES",
    .fallback = "CUDA_VISIBLE_DEVICES",
    .find = hip_find,
    .memory = hip_memory,
    .users = hip_users,
    .activity = hip_activity,
    .health = hip_health,
};
