/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/scan.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "tools/claim/backfill.h"
#include "tools/claim/process.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

/* A draft is unlocked for an instant at its start, so only old ones are deleted. */
#define DRAFT_LIFE (3600 * GW_SECOND)

static bool has_name(const struct entry *entry, const struct listed *listed)
{
    return entry->record && strcmp(entry->name.text, listed->name.text) == 0;
}

/* Another name for our own file is a trap: closing it has dropped our lock. */
static bool relock_if_same(struct entry *own, struct other_claim *other_claim)
{
    if (!own->record || other_claim->file.st_dev != own->device ||
        other_claim->file.st_ino != own->inode)
        return false;
    other_claim_close(other_claim);
    entry_lock(own, own->holder);
    return true;
}

static bool is_foreign(const struct claimant *claimant, struct other_claim *other_claim,
                       enum entry_kind kind)
{
    if (!claimant->enclosing)
        return true;
    pid_t pid = other_claim_process(other_claim);
    /* Claims around this process are its to share, and waiters outside wait for the whole job. */
    return kind == ENTRY_CLAIM ? !pid || !process_is_within(getpid(), pid)
                               : process_is_within(pid, claimant->enclosing);
}

static int open_other_claim(struct claimant *claimant, const struct entry_name *name,
                            struct other_claim *other_claim)
{
    int status = other_claim_open(&claimant->folder, name, other_claim);

    if (relock_if_same(&claimant->wait, other_claim) ||
        relock_if_same(&claimant->claim, other_claim))
        return -ENOENT;
    if (status == -ESRCH)
        unlinkat(claimant->folder.fd, name->text, 0);
    return status;
}

/* Opens an entry and notes which cards it stands in the way of: none, if it is dead. */
static int visit(struct claimant *claimant, struct listed *listed, struct other_claim *other_claim)
{
    int status = open_other_claim(claimant, &listed->name, other_claim);
    if (status && !other_claim_is_absent(status))
        return status;
    listed->cards = status == 0 && is_foreign(claimant, other_claim, listed->name.kind)
                        ? other_claim_cards(other_claim, "cards", &claimant->gpu_set)
                        : 0;
    /* A record may be caught while it is being rewritten. */
    listed->known |= status || !listed->cards || other_claim->record;
    return 0;
}

int scan_arrive(struct claimant *claimant)
{
    int status = folder_list(&claimant->folder, true);

    for (size_t i = 0; status == 0 && i < claimant->folder.count; i++) {
        const struct entry_name *name = &claimant->folder.listed[i].name;
        struct other_claim other_claim;
        if (name->kind == ENTRY_WAIT ||
            (name->kind == ENTRY_DRAFT && name->arrival_ns > wall_clock_ns() - DRAFT_LIFE))
            continue;
        int found = open_other_claim(claimant, name, &other_claim);
        pid_t pid = found == 0 && other_claim.file.st_uid == geteuid()
                        ? other_claim_process(&other_claim)
                        : 0;
        if (pid && process_is_within(getpid(), pid) &&
            other_claim_cards(&other_claim, "cards", &claimant->gpu_set) &&
            (!claimant->enclosing || process_is_within(pid, claimant->enclosing)))
            claimant->enclosing = pid;
        other_claim_close(&other_claim);
    }
    return status;
}

int scan_check_enclosing(struct claimant *claimant)
{
    if (!claimant->enclosing || process_is_within(getpid(), claimant->enclosing))
        return 0;
    claimant->enclosing = 0;
    scan_forget(claimant);
    return scan_arrive(claimant);
}

static bool leaves_too_few(const struct claimant *claimant, uint64_t cards, int count)
{
    return card_count(gpu_set_all(&claimant->gpu_set) & ~cards) < count;
}

/* Gives the cards that an earlier waiter keeps from a job of that length. */
static uint64_t note_reservation(const struct claimant *claimant, struct other_claim *other_claim,
                                 uint64_t cards, int64_t time_ns, struct scan *scan)
{
    int64_t backfill_ms = json_integer_value(other_claim_field(other_claim, "backfill_ms"));
    if (!backfill_ms)
        return cards;
    uint64_t busy = cards & other_claim_cards(other_claim, "busy", &claimant->gpu_set);
    if (backfill_admits(backfill_ms, time_ns))
        cards = busy;
    else if (cards != busy && backfill_ms > 0)
        scan->backfill_ms = backfill_ms;
    scan->stalled |= cards;
    return cards;
}

/*
 * From the nearest back, and only until they block this one. So a long queue costs each waiter one
 * look at a file, and each is woken by the one before it.
 */
int scan_queue(struct claimant *claimant, int count, int64_t time_ns, uint64_t held,
               struct scan *scan)
{
    bool blocked = false;

    *scan = (struct scan){.place = 1, .ahead.fd = -1};
    int status = folder_list(&claimant->folder, false);
    for (size_t i = claimant->folder.count; status == 0 && i-- > 0;) {
        struct listed *listed = &claimant->folder.listed[i];
        struct other_claim other_claim;
        if (listed->name.kind != ENTRY_WAIT ||
            strcmp(listed->name.text, claimant->wait.name.text) >= 0)
            continue;
        if (listed->known && (!listed->cards || blocked)) {
            scan->place += listed->cards != 0;
            continue;
        }
        status = visit(claimant, listed, &other_claim);
        if (status == 0 && listed->cards && (blocked || !other_claim_is_suspended(&other_claim))) {
            uint64_t cards = note_reservation(claimant, &other_claim, listed->cards, time_ns, scan);
            scan->place++;
            scan->reserved |= cards;
            scan->youngest_ns = GW_MAX(scan->youngest_ns, listed->name.arrival_ns);
            bool blocks_alone = !blocked && leaves_too_few(claimant, cards & ~held, count);
            blocked = leaves_too_few(claimant, scan->reserved & ~held, count);
            if (blocks_alone) {
                scan->ahead = other_claim;
                continue;
            }
        }
        other_claim_close(&other_claim);
    }
    if (blocked)
        scan->reserved = gpu_set_all(&claimant->gpu_set);
    return status;
}

static bool is_own_with(struct other_claim *other_claim, const char *flag)
{
    return other_claim->file.st_uid == geteuid() &&
           json_is_true(other_claim_field(other_claim, flag));
}

static void note_claim(const struct claimant *claimant, const struct listed *listed,
                       struct other_claim *other_claim, struct claims *claims)
{
    /* A new hold may replace one that has no memory, and would otherwise wait behind it. */
    if (!is_own_with(other_claim, claimant->takes_over ? "hold" : "reverted")) {
        claims->claimed |= listed->cards;
        if (json_is_true(other_claim_field(other_claim, "hold")))
            claims->by_holds |= listed->cards;
        if (listed->name.arrival_ns > claimant->wait.name.arrival_ns)
            claims->by_later |= listed->cards;
        return;
    }
    pid_t pid = other_claim_process(other_claim);
    int64_t limit_ms = json_integer_value(other_claim_field(other_claim, "limit_ms"));
    int64_t room_ms = (INT64_MAX - GW_MAX(listed->name.arrival_ns, 0)) / GW_MS;
    int64_t until_ns = listed->name.arrival_ns + GW_MIN(GW_MAX(limit_ms, 0), room_ms) * GW_MS;
    claims->held |= listed->cards;
    for (int i = 0; i < claimant->gpu_set.count; i++) {
        if (listed->cards & card_bit(i)) {
            claims->held_bytes[i] =
                (uint64_t)json_integer_value(other_claim_field(other_claim, "memory"));
            claims->held_until_ns[i] = until_ns;
            claims->holders[i] = pid;
        }
    }
}

int scan_claims(struct claimant *claimant, bool certain, struct claims *claims)
{
    int status = folder_list(&claimant->folder, certain);

    *claims = (struct claims){.claimed = 0};
    for (size_t i = 0; status == 0 && i < claimant->folder.count; i++) {
        struct listed *listed = &claimant->folder.listed[i];
        struct other_claim other_claim;
        if (listed->name.kind != ENTRY_CLAIM || has_name(&claimant->claim, listed))
            continue;
        listed->known &= !certain;
        if (listed->known && !listed->cards)
            continue;
        status = visit(claimant, listed, &other_claim);
        if (status == 0 && listed->cards)
            note_claim(claimant, listed, &other_claim, claims);
        other_claim_close(&other_claim);
    }
    return status;
}

/* The cards under `list` in those of the user's other claims that have `flag`. */
static uint64_t requested_cards(struct claimant *claimant, const char *flag, const char *list)
{
    struct folder *folder = &claimant->folder;
    uint64_t cards = 0;

    if (folder_list(folder, false))
        return 0;
    for (size_t i = 0; i < folder->count; i++) {
        const struct listed *listed = &folder->listed[i];
        struct other_claim other_claim;
        if (listed->name.kind != ENTRY_CLAIM || has_name(&claimant->claim, listed))
            continue;
        if (open_other_claim(claimant, &listed->name, &other_claim) == 0 &&
            is_own_with(&other_claim, flag))
            cards |= other_claim_cards(&other_claim, list, &claimant->gpu_set);
        other_claim_close(&other_claim);
    }
    return cards;
}

uint64_t scan_takeovers(struct claimant *claimant)
{
    /* The folder may have been deleted and made again. */
    folder_close(&claimant->folder);
    if (folder_open(&claimant->folder, false))
        return 0;
    return requested_cards(claimant, "takeover", "cards");
}

bool scan_is_released(struct claimant *claimant)
{
    return requested_cards(claimant, "release", "released") != 0;
}

int scan_pending_holds(struct claimant *claimant, struct pending_holds *pending)
{
    int status = folder_list(&claimant->folder, true);

    *pending = (struct pending_holds){0, 0};
    for (size_t i = 0; status == 0 && i < claimant->folder.count; i++) {
        const struct listed *listed = &claimant->folder.listed[i];
        struct other_claim other_claim;
        if (listed->name.kind == ENTRY_DRAFT || has_name(&claimant->claim, listed))
            continue;
        if (open_other_claim(claimant, &listed->name, &other_claim) == 0 &&
            is_own_with(&other_claim, "for_hold") && !is_own_with(&other_claim, "hold") &&
            other_claim_cards(&other_claim, "cards", &claimant->gpu_set)) {
            pid_t pid = other_claim_process(&other_claim);
            ++*(listed->name.kind == ENTRY_WAIT ? &pending->queued : &pending->allocating);
            if (pid && other_claim_is_suspended(&other_claim))
                process_signal_tree(pid, NULL, SIGCONT);
        }
        other_claim_close(&other_claim);
    }
    return status;
}

void scan_forget(struct claimant *claimant)
{
    for (size_t i = 0; i < claimant->folder.count; i++)
        claimant->folder.listed[i].known = false;
}
