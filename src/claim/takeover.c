/* SPDX-License-Identifier: Apache-2.0 */
#include "claim/takeover.h"

#include "base/clock.h"
#include "base/error.h"
#include "claim/process.h"
#include "claim/signals.h"

#include <signal.h>

#define LOOK_PERIOD (10 * GW_MS)
#define LONGEST_SECONDS 60

static int ask(struct claimant *claimant, bool asking)
{
    return entry_update(&claimant->claim, json_pack("{sb}", "takeover", asking));
}

/* Ctrl-Z is how many people get their prompt back from a hold. */
static void resume_holds(const struct claimant *claimant, const struct claims *claims)
{
    pid_t last = 0;

    for (int i = 0; i < claimant->deck.count; i++) {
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

    int status = survey_claims(claimant, true, &claims);
    if (status || !(claims.held & claimant->cards))
        return status;
    status = ask(claimant, true);
    resume_holds(claimant, &claims);
    /* Twice running, since a hold's record may be caught while it is being rewritten. */
    for (int clear = 0; status == 0 && clear < 2;) {
        signals_nap(LOOK_PERIOD);
        status = signals_caught() ? -EINTR : survey_claims(claimant, true, &claims);
        uint64_t kept = claims.held & claimant->cards;
        clear = kept ? 0 : clear + 1;
        if (status == 0 && kept && gw_now() > deadline)
            status = gw_fail(-EBUSY, "your hold has not let go of %s after %d s",
                             deck_names(&claimant->deck, kept).text, LONGEST_SECONDS);
    }
    return status ? status : ask(claimant, false);
}

int takeover_release(struct claimant *claimant)
{
    struct claims claims;

    claimant->takes_over = true;
    claimant->cards = 0;
    int status = folder_open(&claimant->folder, false);
    if (status == 0)
        status = survey_claims(claimant, true, &claims);
    if (status == 0)
        claimant->cards = claims.held;
    if (claimant->cards) {
        json_t *record = json_pack("{so ss}", "cards", deck_ids(&claimant->deck, claimant->cards),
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
