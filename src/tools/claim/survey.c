/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/survey.h"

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
static bool relock_if_same(struct entry *own, struct rival *rival)
{
    if (!own->record || rival->file.st_dev != own->device || rival->file.st_ino != own->inode)
        return false;
    rival_close(rival);
    entry_lock(own, own->holder);
    return true;
}

static bool is_foreign(const struct claimant *claimant, struct rival *rival, enum entry_kind kind)
{
    if (!claimant->enclosing)
        return true;
    pid_t pid = rival_process(rival);
    /* Claims around this process are its to share, and waiters outside wait for the whole job. */
    return kind == ENTRY_CLAIM ? !pid || !process_is_within(getpid(), pid)
                               : process_is_within(pid, claimant->enclosing);
}

static int open_rival(struct claimant *claimant, const struct entry_name *name, struct rival *rival)
{
    int status = rival_open(&claimant->folder, name, rival);

    if (relock_if_same(&claimant->wait, rival) || relock_if_same(&claimant->claim, rival))
        return -ENOENT;
    if (status == -ESRCH)
        unlinkat(claimant->folder.fd, name->text, 0);
    return status;
}

/* Opens an entry and notes which cards it stands in the way of: none, if it is dead. */
static int visit(struct claimant *claimant, struct listed *listed, struct rival *rival)
{
    int status = open_rival(claimant, &listed->name, rival);
    if (status && !rival_is_absent(status))
        return status;
    listed->cards = status == 0 && is_foreign(claimant, rival, listed->name.kind)
                        ? rival_cards(rival, "cards", &claimant->deck)
                        : 0;
    /* A record may be caught while it is being rewritten. */
    listed->known |= status || !listed->cards || rival->record;
    return 0;
}

int survey_arrive(struct claimant *claimant)
{
    int status = folder_list(&claimant->folder, true);

    for (size_t i = 0; status == 0 && i < claimant->folder.count; i++) {
        const struct entry_name *name = &claimant->folder.listed[i].name;
        struct rival rival;
        if (name->kind == ENTRY_WAIT ||
            (name->kind == ENTRY_DRAFT && name->arrival_ns > wall_clock_ns() - DRAFT_LIFE))
            continue;
        int found = open_rival(claimant, name, &rival);
        pid_t pid = found == 0 && rival.file.st_uid == geteuid() ? rival_process(&rival) : 0;
        if (pid && process_is_within(getpid(), pid) &&
            rival_cards(&rival, "cards", &claimant->deck) &&
            (!claimant->enclosing || process_is_within(pid, claimant->enclosing)))
            claimant->enclosing = pid;
        rival_close(&rival);
    }
    return status;
}

int survey_check_enclosing(struct claimant *claimant)
{
    if (!claimant->enclosing || process_is_within(getpid(), claimant->enclosing))
        return 0;
    claimant->enclosing = 0;
    survey_forget(claimant);
    return survey_arrive(claimant);
}

static bool leaves_too_few(const struct claimant *claimant, uint64_t cards, int count)
{
    return card_count(deck_all(&claimant->deck) & ~cards) < count;
}

/* Gives the cards that an earlier waiter keeps from a job of that length. */
static uint64_t note_reservation(const struct claimant *claimant, struct rival *rival,
                                 uint64_t cards, int64_t time_ns, struct survey *survey)
{
    int64_t backfill_ms = json_integer_value(rival_field(rival, "backfill_ms"));
    if (!backfill_ms)
        return cards;
    uint64_t busy = cards & rival_cards(rival, "busy", &claimant->deck);
    if (backfill_admits(backfill_ms, time_ns))
        cards = busy;
    else if (cards != busy && backfill_ms > 0)
        survey->backfill_ms = backfill_ms;
    survey->stalled |= cards;
    return cards;
}

/*
 * From the nearest back, and only until they block this one. So a long queue costs each waiter one
 * look at a file, and each is woken by the one before it.
 */
int survey_queue(struct claimant *claimant, int count, int64_t time_ns, uint64_t held,
                 struct survey *survey)
{
    bool blocked = false;

    *survey = (struct survey){.place = 1, .ahead.fd = -1};
    int status = folder_list(&claimant->folder, false);
    for (size_t i = claimant->folder.count; status == 0 && i-- > 0;) {
        struct listed *listed = &claimant->folder.listed[i];
        struct rival rival;
        if (listed->name.kind != ENTRY_WAIT ||
            strcmp(listed->name.text, claimant->wait.name.text) >= 0)
            continue;
        if (listed->known && (!listed->cards || blocked)) {
            survey->place += listed->cards != 0;
            continue;
        }
        status = visit(claimant, listed, &rival);
        if (status == 0 && listed->cards && (blocked || !rival_is_suspended(&rival))) {
            uint64_t cards = note_reservation(claimant, &rival, listed->cards, time_ns, survey);
            survey->place++;
            survey->reserved |= cards;
            survey->youngest_ns = GW_MAX(survey->youngest_ns, listed->name.arrival_ns);
            bool blocks_alone = !blocked && leaves_too_few(claimant, cards & ~held, count);
            blocked = leaves_too_few(claimant, survey->reserved & ~held, count);
            if (blocks_alone) {
                survey->ahead = rival;
                continue;
            }
        }
        rival_close(&rival);
    }
    if (blocked)
        survey->reserved = deck_all(&claimant->deck);
    return status;
}

static bool is_own_with(struct rival *rival, const char *flag)
{
    return rival->file.st_uid == geteuid() && json_is_true(rival_field(rival, flag));
}

static void note_claim(const struct claimant *claimant, const struct listed *listed,
                       struct rival *rival, struct claims *claims)
{
    /* A new hold may replace one that has no memory, and would otherwise wait behind it. */
    if (!is_own_with(rival, claimant->takes_over ? "hold" : "reverted")) {
        claims->claimed |= listed->cards;
        if (json_is_true(rival_field(rival, "hold")))
            claims->by_holds |= listed->cards;
        if (listed->name.arrival_ns > claimant->wait.name.arrival_ns)
            claims->by_later |= listed->cards;
        return;
    }
    pid_t pid = rival_process(rival);
    int64_t limit_ms = json_integer_value(rival_field(rival, "limit_ms"));
    int64_t room_ms = (INT64_MAX - GW_MAX(listed->name.arrival_ns, 0)) / GW_MS;
    int64_t until_ns = listed->name.arrival_ns + GW_MIN(GW_MAX(limit_ms, 0), room_ms) * GW_MS;
    claims->held |= listed->cards;
    for (int i = 0; i < claimant->deck.count; i++) {
        if (listed->cards & card_bit(i)) {
            claims->held_bytes[i] = (uint64_t)json_integer_value(rival_field(rival, "memory"));
            claims->held_until_ns[i] = until_ns;
            claims->holders[i] = pid;
        }
    }
}

int survey_claims(struct claimant *claimant, bool certain, struct claims *claims)
{
    int status = folder_list(&claimant->folder, certain);

    *claims = (struct claims){.claimed = 0};
    for (size_t i = 0; status == 0 && i < claimant->folder.count; i++) {
        struct listed *listed = &claimant->folder.listed[i];
        struct rival rival;
        if (listed->name.kind != ENTRY_CLAIM || has_name(&claimant->claim, listed))
            continue;
        listed->known &= !certain;
        if (listed->known && !listed->cards)
            continue;
        status = visit(claimant, listed, &rival);
        if (status == 0 && listed->cards)
            note_claim(claimant, listed, &rival, claims);
        rival_close(&rival);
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
        struct rival rival;
        if (listed->name.kind != ENTRY_CLAIM || has_name(&claimant->claim, listed))
            continue;
        if (open_rival(claimant, &listed->name, &rival) == 0 && is_own_with(&rival, flag))
            cards |= rival_cards(&rival, list, &claimant->deck);
        rival_close(&rival);
    }
    return cards;
}

uint64_t survey_takeovers(struct claimant *claimant)
{
    /* The folder may have been deleted and made again. */
    folder_close(&claimant->folder);
    if (folder_open(&claimant->folder, false))
        return 0;
    return requested_cards(claimant, "takeover", "cards");
}

bool survey_is_released(struct claimant *claimant)
{
    return requested_cards(claimant, "release", "released") != 0;
}

int survey_pending_holds(struct claimant *claimant, struct pending_holds *pending)
{
    int status = folder_list(&claimant->folder, true);

    *pending = (struct pending_holds){0, 0};
    for (size_t i = 0; status == 0 && i < claimant->folder.count; i++) {
        const struct listed *listed = &claimant->folder.listed[i];
        struct rival rival;
        if (listed->name.kind == ENTRY_DRAFT || has_name(&claimant->claim, listed))
            continue;
        if (open_rival(claimant, &listed->name, &rival) == 0 && is_own_with(&rival, "for_hold") &&
            !is_own_with(&rival, "hold") && rival_cards(&rival, "cards", &claimant->deck)) {
            pid_t pid = rival_process(&rival);
            ++*(listed->name.kind == ENTRY_WAIT ? &pending->queued : &pending->allocating);
            if (pid && rival_is_suspended(&rival))
                process_signal_tree(pid, NULL, SIGCONT);
        }
        rival_close(&rival);
    }
    return status;
}

void survey_forget(struct claimant *claimant)
{
    for (size_t i = 0; i < claimant->folder.count; i++)
        claimant->folder.listed[i].known = false;
}
