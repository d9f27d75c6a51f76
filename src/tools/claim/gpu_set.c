/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/gpu_set.h"

#include "base/error.h"
#include "base/numbers.h"
#include "tools/claim/process.h"

#include <ctype.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

_Static_assert(GW_MAX_DEVICES <= 64, "a set of cards is 64 bits");

#define CUDA_LIST "CUDA_VISIBLE_DEVICES"
#define CUDA_ORDER "CUDA_DEVICE_ORDER"

struct answer {
    struct gpu_set gpu_set;
    struct gw_saved_status outcome;
    bool given;
};

static const char *const lists[] = {CUDA_LIST, "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
                                    "MLU_VISIBLE_DEVICES", "CN_VISIBLE_DEVICES"};

static void show_whole_host(void)
{
    for (size_t i = 0; i < GW_COUNT(lists); i++)
        unsetenv(lists[i]);
    setenv(CUDA_ORDER, "PCI_BUS_ID", 1);
}

static int ask_child(enum gw_memory kind, bool whole_host, struct answer *answer)
{
    pid_t child = fork();
    if (child < 0)
        return gw_fail_system("cannot start a process");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        /* Stuck in the kernel it would outlive SIGKILL, and keep the caller's pipes open. */
        int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
        dup2(nowhere, STDOUT_FILENO);
        dup2(nowhere, STDERR_FILENO);
        if (whole_host)
            show_whole_host();
        gw_status_save(&answer->outcome,
                       gw_cards_list(kind, answer->gpu_set.cards, &answer->gpu_set.count));
        answer->given = true;
        _exit(0);
    }
    int ending = process_collect(child);
    if (!answer->given)
        return gw_fail(-EIO, "the %s driver crashed while listing its cards: %s",
                       gw_memory_name(kind),
                       WIFSIGNALED(ending) ? strsignal(WTERMSIG(ending)) : "it exited");
    return gw_status_restore(&answer->outcome);
}

static int list_cards(enum gw_memory kind, bool whole_host, struct gpu_set *gpu_set)
{
    struct answer *answer =
        mmap(NULL, sizeof *answer, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (answer == MAP_FAILED)
        return gw_fail_memory();
    int status = ask_child(kind, whole_host, answer);
    if (status == 0)
        *gpu_set = answer->gpu_set;
    munmap(answer, sizeof *answer);
    return status;
}

int gpu_set_open(enum gw_memory kind, struct gpu_set *gpu_set)
{
    return list_cards(kind, false, gpu_set);
}

int gpu_set_open_host(enum gw_memory kind, struct gpu_set *gpu_set)
{
    return list_cards(kind, true, gpu_set);
}

/* With GW_MEMORY_AUTO, the first vendor that has cards. A broken driver is not passed over. */
static int open_vendor(enum gw_memory named, struct gpu_set *gpu_set)
{
    char causes[GW_ERROR_SIZE] = "";

    for (enum gw_memory kind = GW_MEMORY_HOST + 1; gw_memory_name(kind); kind++) {
        if (named && kind != named)
            continue;
        int status = gpu_set_open(kind, gpu_set);
        if (status != -ENODEV)
            return status;
        snprintf(causes + strlen(causes), sizeof causes - strlen(causes), "%s%s: %s",
                 causes[0] ? "; " : "", gw_memory_name(kind), gw_error());
    }
    for (size_t i = 0; i < GW_COUNT(lists); i++) {
        const char *list = getenv(lists[i]);
        if (list)
            return gw_fail(-ENODEV, "there is no GPU here with %s set to '%s' (%s)", lists[i],
                           GW_SHOWN(list), causes);
    }
    return gw_fail(-ENODEV, "there is no GPU here (%s)", causes);
}

/* ---- The job's visible-devices list ---- */

static bool has_only_whole_gpus(const struct gpu_set *gpu_set)
{
    for (int i = 0; i < gpu_set->count; i++)
        if (strncmp(gpu_set->cards[i].id, "GPU-", strlen("GPU-")) != 0)
            return false;
    return true;
}

/*
 * Whether each card of the GPU set has the same number in NVML as in `host`, which is CUDA's list.
 */
static bool numbers_agree(const struct gpu_set *gpu_set, const struct gpu_set *host)
{
    for (int i = 0; i < gpu_set->count; i++) {
        int number = gpu_set->cards[i].monitor_index;
        if (number < 0 || number >= host->count ||
            strcmp(host->cards[number].id, gpu_set->cards[i].id) != 0)
            return false;
    }
    return has_only_whole_gpus(host);
}

/*
 * Launchers parse CUDA_VISIBLE_DEVICES as numbers, and hand those to NVML too. The two libraries do
 * not promise the same numbers, so the UUIDs are replaced only where they are seen to agree.
 */
static void select_by_number(struct gpu_set *gpu_set, const struct gpu_set *visible)
{
    struct gpu_set host;

    if (!has_only_whole_gpus(visible))
        return;
    if (getenv(CUDA_LIST) || !numbers_agree(visible, visible)) {
        if (gpu_set_open_host(GW_MEMORY_CUDA, &host) || !numbers_agree(gpu_set, &host))
            return;
        gpu_set->in_pci_order = true;
    }
    for (int i = 0; i < gpu_set->count; i++)
        snprintf(gpu_set->cards[i].selector, GW_CARD_ID_SIZE, "%d",
                 gpu_set->cards[i].monitor_index);
}

int gpu_set_show_only(const struct gpu_set *gpu_set, uint64_t cards)
{
    if (gpu_set->in_pci_order && setenv(CUDA_ORDER, "PCI_BUS_ID", 1))
        return gw_fail_system("cannot set " CUDA_ORDER);
    return gw_cards_show_only(gpu_set->cards, cards);
}

/* ---- Lists ---- */

/* Takes "rocm:" or "gpu:", or a lone "rocm", off the front. */
static enum gw_memory take_vendor(const char **item)
{
    size_t length = strcspn(*item, ":");
    enum gw_memory kind;

    if (!gw_memory_named(*item, length, &kind) || kind == GW_MEMORY_HOST)
        return GW_MEMORY_AUTO;
    *item = (*item)[length] ? *item + length + 1 : "all";
    return kind;
}

static int vendor_of_list(const char *list, enum gw_memory *vendor)
{
    char text[GW_CARD_ID_SIZE];

    while (gw_next_selector(&list, text)) {
        const char *item = text;
        enum gw_memory kind = take_vendor(&item);
        if (kind && *vendor && kind != *vendor)
            return gw_fail(-EINVAL, "a job's GPUs must all be of one vendor");
        if (kind)
            *vendor = kind;
    }
    return 0;
}

static bool read_range(const char *item, long *first, long *last)
{
    char *end;

    if (!isdigit((unsigned char)*item))
        return false;
    *first = *last = strtol(item, &end, 10);
    if (*end == '-' && isdigit((unsigned char)end[1]))
        *last = strtol(end + 1, &end, 10);
    return !*end;
}

/* nvidia-smi writes eight digits of a PCI domain, and lspci often none. */
static bool is_address(const char *item, const char *address)
{
    size_t length = GW_MIN(strlen(item), strlen(address));
    size_t extra = strlen(item) - length;

    return length >= strlen("00:00.0") && strspn(item, "0") >= extra &&
           strcasecmp(item + extra, address + strlen(address) - length) == 0;
}

static int match(const struct gpu_set *all, const char *item, uint64_t *cards)
{
    long first;
    long last;

    *cards = 0;
    if (strcasecmp(item, "all") == 0) {
        *cards = gpu_set_all(all);
    } else if (read_range(item, &first, &last)) {
        for (long i = first; i <= last && last < all->count; i++)
            *cards |= card_bit((int)i);
    } else {
        for (int i = 0; i < all->count; i++)
            if ((strlen(item) > strlen("GPU-") &&
                 strncasecmp(item, all->cards[i].id, strlen(item)) == 0) ||
                is_address(item, all->cards[i].info.pci_address))
                *cards |= card_bit(i);
        if (card_count(*cards) > 1)
            return gw_fail(-EINVAL, "'%s' could be any of %s", GW_SHOWN(item),
                           gpu_set_names(all, *cards).text);
    }
    if (!*cards)
        return gw_fail(
            -ENODEV,
            "there is no GPU '%s': this process sees %s, counted within any visible-devices list",
            GW_SHOWN(item), gpu_set_names(all, gpu_set_all(all)).text);
    return 0;
}

int gpu_set_choose(const char *list, struct gpu_set *gpu_set)
{
    enum gw_memory vendor = GW_MEMORY_AUTO;
    char text[GW_CARD_ID_SIZE];
    struct gpu_set all;
    uint64_t chosen = 0;

    int status = vendor_of_list(list, &vendor);
    if (status == 0)
        status = open_vendor(vendor, &all);
    if (status)
        return status;
    gpu_set->count = 0;
    gpu_set->in_pci_order = false;
    for (list = list ? list : "all"; gw_next_selector(&list, text);) {
        const char *item = text;
        uint64_t cards;
        take_vendor(&item);
        status = match(&all, item, &cards);
        if (status)
            return status;
        if (cards & chosen)
            return gw_fail(-EINVAL, "the list names %s twice",
                           gpu_set_names(&all, cards & chosen).text);
        chosen |= cards;
        for (int i = 0; i < all.count; i++)
            if (cards & card_bit(i))
                gpu_set->cards[gpu_set->count++] = all.cards[i];
    }
    if (!chosen)
        return gw_fail(-EINVAL, "the list of GPUs is empty");
    select_by_number(gpu_set, &all);
    return 0;
}

struct gpu_set_text gpu_set_names(const struct gpu_set *gpu_set, uint64_t cards)
{
    struct gpu_set_text names = {""};
    char *at = names.text;

    for (int i = 0; i < gpu_set->count; i++) {
        struct gw_device device = gpu_set->cards[i].info.device;
        if (cards & card_bit(i))
            at += at == names.text ? sprintf(at, "%s:%d", gw_memory_name(device.kind), device.index)
                                   : sprintf(at, ",%d", device.index);
    }
    return names;
}

json_t *gpu_set_ids(const struct gpu_set *gpu_set, uint64_t cards)
{
    json_t *ids = json_array();

    for (int i = 0; i < gpu_set->count; i++)
        if (cards & card_bit(i))
            json_array_append_new(ids, json_string(gpu_set->cards[i].id));
    return ids;
}

/* What drivers use themselves grows with the card, and stays below the size of one context. */
bool card_is_empty(struct gw_card_memory memory)
{
    return memory.used <= GW_MAX(48 * GW_MIB, (memory.free + memory.used) / 512);
}
