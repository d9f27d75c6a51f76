/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/takeover.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"
#include "tools/claim/process.h"
#include "tools/claim/signals.h"

#include <signal.h>
#include <unistd.h>

#define LOOK_PERIOD (10 * GW_MS)
#define REVERTED_LOOK_PERIOD (100 * GW_MS)
#define LONGEST_SECONDS 60

static int ask(struct claimant *claimant, bool asking)
{
    return entry_update(&claimant->claim, json_pack("{sb}", "takeover", asking));
}

/* Ctrl-Z is how many people get their prompt back from a hold. */
static void resume_holds(const struct claimant *claimant, const struct claims *claims)
{
    pid_t last = 0;

    for (int i = 0; i < claimant->gpu_set.count; i++) {
        pid_t pid = claims->holders[i];
        if (claimant->cards & card_bit(i) && pid && pid != last) {
            process_signal_tree(pid, NULL, SIGCONT);
            last = pid;
        }
    }
}

int takeover_complete(struct claimant *claimant)
{
    int64_t deadline = gw_now() + LONGEST_SECONDS * GW_SECOND;
    struct claims claims;

    int status = scan_claims(claimant, true, &claims);
    if (status || !(claims.held & claimant->cards))
        return status;
    claimant->taken_over = claims.held & claimant->cards;
    claimant->hold_end_ns = INT64_MAX;
    for (int i = 0; i < claimant->gpu_set.count; i++)
        if (claimant->taken_over & card_bit(i))
            claimant->hold_end_ns = GW_MIN(claimant->hold_end_ns, claims.held_until_ns[i]);
    status = ask(claimant, true);
    resume_holds(claimant, &claims);
    /* Twice running, since a hold's record may be caught while it is being rewritten. */
    for (int clear = 0; status == 0 && clear < 2;) {
        signals_nap(LOOK_PERIOD);
        status = signals_caught() ? -EINTR : scan_claims(claimant, true, &claims);
        uint64_t kept = claims.held & claimant->cards;
        clear = kept ? 0 : clear + 1;
        if (status == 0 && kept && gw_now() > deadline)
            status = gw_fail(-EBUSY, "your hold has not let go of %s after %d s",
                             gpu_set_names(&claimant->gpu_set, kept).text, LONGEST_SECONDS);
    }
    return status ? status : ask(claimant, false);
}

/* ---- After a short job ---- */

static int keep_only(struct claimant *claimant, uint64_t cards)
{
    claimant->cards = cards;
    return entry_update(&claimant->claim,
                        json_pack("{so si}", "cards", gpu_set_ids(&claimant->gpu_set, cards),
                                  "count", card_count(cards)));
}

bool takeover_revert(struct claimant *claimant)
{
    struct entry *claim = &claimant->claim;
    json_int_t limit_ms = (claimant->hold_end_ns - claim->name.arrival_ns) / GW_MS;

    if (!claimant->taken_over || wall_clock_ns() >= claimant->hold_end_ns)
        return false;
    /* The record is a hold's before the lock is taken, since others read it as soon as it is. */
    return keep_only(claimant, claimant->taken_over) == 0 &&
           entry_update(claim,
                        json_pack("{sb sb si si sI ss}", "hold", true, "reverted", true, "memory",
                                  0, "tag", 0, "limit_ms", limit_ms, "command",
                                  "a hold, kept after a short job ('gpuwire release' ends it)")) ==
               0 &&
           entry_assign(claim, getpid()) == 0 && entry_lock(claim, HOLDER_CLAIMANT) == 0;
}

void takeover_keep_reverted(struct claimant *claimant)
{
    while (!signals_caught() && wall_clock_ns() < claimant->hold_end_ns) {
        uint64_t kept = claimant->cards & ~scan_takeovers(claimant);
        if (!kept || (kept != claimant->cards && keep_only(claimant, kept)))
            return;
        entry_renew(&claimant->folder, &claimant->claim);
        signals_nap(REVERTED_LOOK_PERIOD);
    }
}

/* ---- Releases ---- */

/*
 * The request claims no card. A hold that gets its cards meanwhile is awaited until it holds them.
 */
static int end_queued_holds(struct claimant *claimant, int *queued)
{
    int64_t deadline = gw_now() + LONGEST_SECONDS * GW_SECOND;
    struct pending_holds pending;
    int most = 0;

    json_t *record = json_pack("{s[] sb so ss}", "cards", "release", true, "released",
                               gpu_set_ids(&claimant->gpu_set, gpu_set_all(&claimant->gpu_set)),
                               "command", "gpuwire release");
    int status =
        entry_publish(&claimant->folder, ENTRY_CLAIM, wall_clock_ns(), record, &claimant->claim);
    /* Twice running, since one look can miss a hold as it moves from the queue to its claim. */
    for (int clear = 0; status == 0 && clear < 2;) {
        signals_nap(LOOK_PERIOD);
        status = scan_pending_holds(claimant, &pending);
        most = GW_MAX(most, pending.queued);
        clear = pending.queued || pending.allocating ? 0 : clear + 1;
        if (status == 0 && !clear && gw_now() > deadline)
            status = gw_fail(-EBUSY, "your hold is still queued or starting after %d s",
                             LONGEST_SECONDS);
    }
    entry_remove(&claimant->folder, &claimant->claim);
    *queued += most;
    return status;
}

int takeover_release(struct claimant *claimant, int *queued)
{
    struct claims claims;

    claimant->takes_over = true;
    claimant->cards = 0;
    int status = folder_open(&claimant->folder, false);
    /* Those in the queue go first, or they would take the cards that are released. */
    if (status == 0)
        status = end_queued_holds(claimant, queued);
    if (status == 0)
        status = scan_claims(claimant, true, &claims);
    if (status == 0)
        claimant->cards = claims.held;
    if (claimant->cards) {
        json_t *record =
            json_pack("{so ss}", "cards", gpu_set_ids(&claimant->gpu_set, claimant->cards),
                      "command", "gpuwire release");
        status = entry_publish(&claimant->folder, ENTRY_CLAIM, wall_clock_ns(), record,
                               &claimant->claim);
        if (status == 0)
            status = takeover_complete(claimant);
        entry_remove(&claimant->folder, &claimant->claim);
    }
    folder_close(&claimant->folder);
    return status == -ENOENT ? 0 : status;
}
