/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/fit.h"

#include "base/numbers.h"
#include "base/quantity.h"

/* What a hold uses of a card beyond the memory that it was asked for: its context and its load. */
#define HOLD_OVERHEAD (1024 * GW_MIB)

int fit_narrow(struct gpu_set *gpu_set, const struct need *need)
{
    uint64_t largest = 0;
    int kept = 0;
    struct fit fit;

    if (need->count > gpu_set->count)
        return gw_fail(-ENODEV, "%d GPUs were asked for, but there %s only %d to choose from (%s)",
                       need->count, gpu_set->count == 1 ? "is" : "are", gpu_set->count,
                       gpu_set_names(gpu_set, gpu_set_all(gpu_set)).text);
    for (int i = 0; i < gpu_set->count; i++) {
        struct gw_card_memory memory = {gpu_set->cards[i].info.total_bytes, 0};
        gw_card_memory(&gpu_set->cards[i], &memory);
        largest = GW_MAX(largest, memory.free + memory.used);
        if (memory.free + memory.used >= need->memory)
            gpu_set->cards[kept++] = gpu_set->cards[i];
    }
    gpu_set->count = kept;
    if (kept == 0)
        return gw_fail(-ENOMEM, "no GPU here has %s of memory: the largest has %s",
                       gw_format_size(need->memory).text, gw_format_size(largest).text);
    if (kept < need->count)
        return gw_fail(-ENOMEM, "%d GPUs were asked for, but %s of memory is only on %s",
                       need->count, gw_format_size(need->memory).text,
                       gpu_set_names(gpu_set, gpu_set_all(gpu_set)).text);
    fit_read(gpu_set, gpu_set_all(gpu_set), need, (const uint64_t[GW_MAX_DEVICES]){0}, &fit);
    return fit_check_readable(gpu_set, need, &fit);
}

static struct gw_card_memory without_hold(struct gw_card *card, struct gw_card_memory memory,
                                          uint64_t held_bytes, bool *alone)
{
    struct gw_card_users users;

    gw_card_users(card, &users);
    uint64_t freed = GW_MIN(held_bytes, memory.used);
    *alone = users.count <= 1 && memory.used - freed <= HOLD_OVERHEAD;
    return (struct gw_card_memory){memory.free + freed, memory.used - freed};
}

static int read_card(struct gw_card *card, const struct need *need, uint64_t held_bytes,
                     uint64_t *used, bool *ready)
{
    struct gw_card_memory memory;
    struct gw_card_users users;

    int status = gw_card_memory(card, &memory);
    if (status)
        return status;
    if (held_bytes)
        memory = without_hold(card, memory, held_bytes, ready);
    if (*ready)
        return 0;
    *used = card_is_empty(memory) ? 0 : memory.used;
    if (need->memory) {
        *ready = memory.free >= need->memory + (*used ? need->headroom : 0);
        return 0;
    }
    /* A container may hide other processes, so memory counts too. It is also cheaper to read. */
    if (*used)
        return 0;
    status = gw_card_users(card, &users);
    if (status)
        return gw_fail(status, "%s (--memory does without the list of processes)", gw_error());
    *ready = users.count == 0;
    return 0;
}

void fit_read(struct gpu_set *gpu_set, uint64_t cards, const struct need *need,
              const uint64_t held_bytes[GW_MAX_DEVICES], struct fit *fit)
{
    *fit = (struct fit){.read = cards};
    for (int i = 0; i < gpu_set->count; i++) {
        bool ready = false;
        int status = cards & card_bit(i)
                         ? read_card(&gpu_set->cards[i], need, held_bytes[i], &fit->used[i], &ready)
                         : 0;
        if (status && !fit->unreadable)
            gw_status_save(&fit->fault, status);
        fit->unreadable |= status ? card_bit(i) : 0;
        fit->ready |= ready ? card_bit(i) : 0;
    }
}

int fit_check_readable(const struct gpu_set *gpu_set, const struct need *need,
                       const struct fit *fit)
{
    if (gpu_set->count - card_count(fit->unreadable) >= need->count)
        return 0;
    return gw_fail(-EIO, "cannot tell whether %s is free: %s",
                   gpu_set_names(gpu_set, fit->unreadable).text, fit->fault.message);
}

uint64_t fit_pick(const struct fit *fit, uint64_t preferred, int count)
{
    uint64_t picked = 0;

    while (card_count(picked) < count) {
        uint64_t left = fit->ready & ~picked;
        int best = -1;
        if (left & preferred)
            left &= preferred;
        for (int i = 0; i < GW_MAX_DEVICES; i++)
            if (left & card_bit(i) && (best < 0 || fit->used[i] < fit->used[best]))
                best = i;
        if (best < 0)
            return 0;
        picked |= card_bit(best);
    }
    return picked;
}
