/* SPDX-License-Identifier: Apache-2.0 */
/* Waiting for what was asked, and saying so meanwhile. */
#include "tools/cli/run.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "tools/claim/signals.h"
#include "tools/cli/run/watchdog.h"
#include "tools/common/report.h"

#include <stdio.h>
#include <string.h>

#define SENTENCE_SIZE 900

static struct {
    char latest[SENTENCE_SIZE];
    char shown[SENTENCE_SIZE];
    int64_t quiet_until;
} progress;

static void add_cards(const struct gpu_set *gpu_set, uint64_t cards, const char *state)
{
    size_t used = strlen(progress.latest);
    if (cards)
        snprintf(progress.latest + used, SENTENCE_SIZE - used, "; %s %s",
                 gpu_set_names(gpu_set, cards).text, state);
}

/* A line at each change, rather than one that is redrawn: a waiter often runs in the background. */
static void show_standing(const struct claimant *claimant, const struct need *need,
                          const struct standing *standing)
{
    snprintf(progress.latest, SENTENCE_SIZE, "waiting for %s: place %d in the queue",
             need_text(need->count, need->memory).text, standing->place);
    add_cards(&claimant->gpu_set, standing->claimed, "claimed");
    add_cards(&claimant->gpu_set, standing->busy, "in use");
    add_cards(&claimant->gpu_set, standing->unreadable, "unreadable");
    size_t used = strlen(progress.latest);
    if (standing->backfill_ms)
        snprintf(progress.latest + used, SENTENCE_SIZE - used,
                 "; a waiter ahead lets %s is at most %s",
                 !asked_by_gg   ? "jobs pass whose --time"
                 : asked.is_job ? "a job pass if it is started with 'gpuwire run' and its --time"
                                : "holds pass whose HOURS",
                 time_text(GW_MIN(standing->backfill_ms, DAY_MS) * GW_MS).text);
    if (asked.wait_ns == 0 || gw_now() < progress.quiet_until ||
        strcmp(progress.latest, progress.shown) == 0)
        return;
    report_message("%s", progress.latest);
    memcpy(progress.shown, progress.latest, SENTENCE_SIZE);
    progress.quiet_until = gw_now() + GW_SECOND;
}

int claim_as_asked(const char *command, int hung_status, struct claimant *claimant)
{
    asked.command = command;
    asked.waiting = show_standing;
    *claimant = (struct claimant){.folder.fd = -1};
    int status = watchdog_start(asked.wait_ns, hung_status);
    if (status == 0)
        status = queue_claim(&asked, claimant);
    watchdog_stop();
    if (status == -EINTR)
        signals_die_of(signals_caught());
    if (status == -ETIMEDOUT)
        report_cause("gave up %s", progress.latest);
    else if (status == -ECANCELED)
        report_message("leaving the queue, for a release of yours");
    else if (status)
        report_cause("%s", gw_error());
    else if (progress.shown[0])
        report_message("got %s", gpu_set_names(&claimant->gpu_set, claimant->cards).text);
    return status;
}
