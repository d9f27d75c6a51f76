/* SPDX-License-Identifier: Apache-2.0 */
#include "memory/monitor.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/sized.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct gw_monitor_ops *const monitors[] = {
    [GW_MEMORY_CUDA] = &gw_cuda_monitor,
    [GW_MEMORY_ROCM] = &gw_hip_monitor,
    [GW_MEMORY_DCU] = &gw_hip_monitor,
    [GW_MEMORY_MLU] = &gw_mlu_monitor,
};

static const struct gw_monitor_ops *monitor_of(const struct gw_card *card)
{
    return monitors[card->info.device.kind];
}

/* ---- Visible devices ---- */

bool gw_next_selector(const char **list, char selector[GW_CARD_ID_SIZE])
{
    if (!*list)
        return false;
    const char *start = *list + strspn(*list, " ,");
    size_t length = strcspn(start, " ,");
    snprintf(selector, GW_CARD_ID_SIZE, "%.*s", (int)GW_MIN(length, GW_CARD_ID_SIZE), start);
    *list = start + length;
    return length > 0;
}

static const char *inherited_list(const struct gw_monitor_ops *ops)
{
    const char *list = getenv(ops->visible);
    return (list && *list) || !ops->fallback ? list : getenv(ops->fallback);
}

/* The runtime numbers its devices in the order of the list, and passes over repeats. */
static void name_by_place(struct gw_card *card)
{
    const char *list = inherited_list(monitor_of(card));
    char seen[GW_MAX_DEVICES][GW_CARD_ID_SIZE];
    int index = card->info.device.index;
    int count = 0;

    while (count <= index && gw_next_selector(&list, seen[count])) {
        int first = 0;
        while (strcmp(seen[first], seen[count]) != 0)
            first++;
        count += first == count;
    }
    if (count > index)
        memcpy(card->selector, seen[index], sizeof card->selector);
    else
        snprintf(card->selector, sizeof card->selector, "%d", index);
}

static int describe(struct gw_device device, struct gw_card *card)
{
    *card = (struct gw_card){.info.size = sizeof card->info};
    int status = gw_device_info(device, &card->info);
    if (status)
        return status;
    snprintf(card->id, sizeof card->id, "PCI-%s", card->info.pci_address);
    name_by_place(card);
    return monitor_of(card)->identify ? monitor_of(card)->identify(card) : 0;
}

int gw_cards_list(enum gw_memory kind, struct gw_card cards[GW_MAX_DEVICES], int *count)
{
    int found = 0;

    int status = gw_memory_ops(kind)->count(&found);
    if (status == 0 && found <= 0)
        status = gw_fail(-ENODEV, "the driver sees no GPU");
    found = GW_MIN(found, GW_MAX_DEVICES);
    for (int i = 0; i < found && status == 0; i++)
        status = describe((struct gw_device){kind, i}, &cards[i]);
    if (status)
        return status;
    if (monitors[kind]->complete)
        monitors[kind]->complete(cards, &found);
    for (int i = 0; i < found; i++)
        cards[i].info.device = (struct gw_device){kind, i};
    *count = found;
    return 0;
}

int gw_cards_show_only(const struct gw_card *cards, uint64_t mask)
{
    const struct gw_monitor_ops *ops = monitor_of(cards);
    char list[GW_MAX_DEVICES * GW_CARD_ID_SIZE] = "";
    size_t used = 0;

    for (int i = 0; i < GW_MAX_DEVICES; i++)
        if (mask >> i & 1)
            used += (size_t)snprintf(list + used, sizeof list - used, "%s%s", used ? "," : "",
                                     cards[i].selector);
    /* Some frameworks read the other variable, or insist that the two agree. */
    const char *other = ops->fallback ? getenv(ops->fallback) : NULL;
    bool in_step = other && *other && strcmp(other, inherited_list(ops)) == 0;
    if (setenv(ops->visible, list, 1) || (in_step && setenv(ops->fallback, list, 1)))
        return gw_fail_system("cannot set %s", ops->visible);
    return 0;
}

/* ---- Readings ---- */

static int find(struct gw_card *card)
{
    int status = card->found ? 0 : monitor_of(card)->find(card);
    card->found = status == 0;
    return status;
}

int gw_card_memory(struct gw_card *card, struct gw_card_memory *memory)
{
    struct gw_card_memory read = {0};

    int status = find(card);
    if (status == 0)
        status = monitor_of(card)->memory(card, &read);
    if (status)
        return status;
    /* All ones is how drivers say "not available". */
    if ((read.free | read.used) >> 56 || read.free + read.used == 0)
        return gw_fail(-EIO, "the driver's memory figures make no sense");
    *memory = read;
    return 0;
}

int gw_card_users(struct gw_card *card, struct gw_card_users *users)
{
    users->count = 0;
    int status = find(card);
    return status ? status : monitor_of(card)->users(card, users);
}

struct gw_card_activity gw_card_activity(struct gw_card *card)
{
    struct gw_card_activity activity = {-1, -1};

    if (find(card) == 0)
        monitor_of(card)->activity(card, &activity);
    if (activity.utilisation < 0 || activity.utilisation > 100)
        activity.utilisation = -1;
    return activity;
}

int gw_card_health(const struct gw_device_info *info, struct gw_card_health *health)
{
    struct gw_card card = {.info = *info}; /* with no id, a MIG instance stands for its card */

    int status = find(&card);
    if (status)
        return status;
    *health = (struct gw_card_health){-1, -1, -1, -1, -1, -1, -1, -1, -1, -1};
    if (monitor_of(&card)->health)
        monitor_of(&card)->health(&card, health);
    return 0;
}

/* Counts the caches that the kernel would give up, where it says how much that is. */
static uint64_t host_free_bytes(void)
{
    static const char key[] = "MemAvailable:";
    uint64_t bytes = (uint64_t)sysconf(_SC_AVPHYS_PAGES) * gw_page_size();
    char line[128];

    FILE *file = fopen("/proc/meminfo", "re");
    if (!file)
        return bytes;
    while (fgets(line, sizeof line, file))
        if (strncmp(line, key, sizeof key - 1) == 0)
            bytes = strtoull(line + sizeof key - 1, NULL, 10) * GW_KIB;
    fclose(file);
    return bytes;
}

static int card_usage(struct gw_device device, struct gw_device_usage *usage)
{
    struct gw_card card;
    struct gw_card_memory memory;

    int status = describe(device, &card);
    if (status == 0)
        status = gw_card_memory(&card, &memory);
    if (status)
        return gw_fail(status, "cannot read the use of %s: %s", GW_DEVICE_TEXT(device), gw_error());
    usage->free_bytes = GW_MIN(memory.free, card.info.total_bytes);
    usage->utilisation = gw_card_activity(&card).utilisation;
    return 0;
}

int gw_device_usage(struct gw_device device, struct gw_device_usage *usage)
{
    struct gw_device_usage ours = {.utilisation = -1};

    int status = gw_device_check(device);
    if (status == 0 && device.kind == GW_MEMORY_HOST)
        ours.free_bytes = host_free_bytes();
    else if (status == 0)
        status = card_usage(device, &ours);
    return status ? status : gw_sized_write(usage, &ours, sizeof ours, "gw_device_usage");
}
