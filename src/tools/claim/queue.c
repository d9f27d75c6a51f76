/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/queue.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "tools/claim/backfill.h"
#include "tools/claim/signals.h"
#include "tools/claim/tag.h"
#include "tools/claim/takeover.h"

#define LOOK_PERIOD (50 * GW_MS)
#define RENEW_PERIOD GW_SECOND
#define RECOUNT_PERIOD (10 * GW_SECOND)
/* Reading cards gets one part in this many of a core, but happens at least this often. */
#define READ_SHARE 300
#define LONGEST_READ_PERIOD (750 * GW_MS)
/* A job's memory may outlast its claim a little, so cards just released are read at every look. */
#define EAGER_TIME GW_SECOND
/* Whoever deleted a waiter's file may have deleted claims too, which are back within a second. */
#define RECOVERY_TIME (3 * GW_SECOND)
#define UNREADABLE_TIME (10 * GW_SECOND)
/* So new a waiter may just be taking other cards, which should not fail a single try. */
#define NEWCOMER_TIME (2 * GW_SECOND)

struct waiter {
    const struct request *request;
    struct need need;
    struct claimant *claimant;
    struct scan scan;
    struct claims claims;
    struct fit fit;
    struct backfill backfill;
    const char *command;
    uint64_t open; /* at the last look: neither claimed nor reserved, or else held for this one */
    uint64_t busy; /* those of them that were not ready, as its record has it */
    int64_t deadline;
    int64_t eager_until;
    int64_t next_read;
    int64_t next_renewal;
    int64_t next_recount;
    int64_t next_scan; /* of claims, while earlier waiters block this one */
    int64_t recovered;
    int64_t unreadable_since; /* or GW_NEVER */
};

static json_t *make_record(const struct waiter *waiter, uint64_t cards)
{
    const struct claimant *claimant = waiter->claimant;
    int64_t time_ns = waiter->request->time_ns;

    return json_pack("{so si sI sI ss sI sb}", "cards", gpu_set_ids(&claimant->gpu_set, cards),
                     "count", waiter->need.count, "memory", (json_int_t)waiter->need.memory,
                     "limit_ms", (json_int_t)(time_ns == GW_NEVER ? 0 : time_ns / GW_MS), "command",
                     waiter->command, "tag", (json_int_t)claimant->tag, "for_hold",
                     !waiter->request->is_job);
}

static int renew(struct waiter *waiter)
{
    int status = entry_renew(&waiter->claimant->folder, &waiter->claimant->wait);

    waiter->next_renewal = gw_now() + RENEW_PERIOD;
    if (status > 0)
        waiter->recovered = gw_now() + RECOVERY_TIME;
    return GW_MIN(status, 0);
}

/*
 * Publishes the claim and only then looks for others. Of two that overlap, the later therefore
 * always sees the earlier. Both may step back, and then the queue decides. -EAGAIN: it stepped
 * back.
 */
static int take(struct waiter *waiter, uint64_t cards)
{
    struct claimant *claimant = waiter->claimant;
    struct claims claims;

    int status = entry_publish(&claimant->folder, ENTRY_CLAIM, wall_clock_ns(),
                               make_record(waiter, cards), &claimant->claim);
    if (status == 0)
        status = scan_claims(claimant, true, &claims);
    if (status == 0 && (claims.claimed & cards))
        status = -EAGAIN;
    if (status)
        entry_remove(&claimant->folder, &claimant->claim);
    else
        claimant->cards = cards;
    return status;
}

static int read_cards(struct waiter *waiter)
{
    struct gpu_set *gpu_set = &waiter->claimant->gpu_set;
    int64_t before = gw_cpu_time();

    fit_read(gpu_set, waiter->open, &waiter->need, waiter->claims.held_bytes, &waiter->fit);
    int64_t now = gw_now();
    waiter->next_read = now + GW_MIN((gw_cpu_time() - before) * READ_SHARE, LONGEST_READ_PERIOD);

    int status = fit_check_readable(gpu_set, &waiter->need, &waiter->fit);
    waiter->unreadable_since = status ? GW_MIN(waiter->unreadable_since, now) : GW_NEVER;
    return status && now - waiter->unreadable_since > UNREADABLE_TIME ? status : 0;
}

static int keep_up(struct waiter *waiter)
{
    int64_t now = gw_now();

    int status = scan_check_enclosing(waiter->claimant);
    if (status)
        return status;
    if (now >= waiter->next_recount) {
        scan_forget(waiter->claimant);
        waiter->next_recount = now + RECOUNT_PERIOD;
    }
    if (now < waiter->next_renewal)
        return 0;
    return !waiter->request->is_job && scan_is_released(waiter->claimant) ? -ECANCELED
                                                                          : renew(waiter);
}

static uint64_t held_for(const struct waiter *waiter)
{
    return waiter->claims.held & ~waiter->claims.claimed;
}

/* Behind other waiters, claims matter only for a hold to take over, so they are read seldom. */
static int scan_other_claims(struct waiter *waiter, bool last)
{
    const struct request *request = waiter->request;
    struct claimant *claimant = waiter->claimant;
    bool due = last || gw_now() >= waiter->next_scan;
    int status = 0;

    if (due) {
        status = scan_claims(claimant, false, &waiter->claims);
        waiter->next_scan = gw_now() + RENEW_PERIOD;
    }
    if (status == 0)
        status =
            scan_queue(claimant, waiter->need.count, GW_MAX(request->time_ns, request->grace_ns),
                       held_for(waiter), &waiter->scan);
    if (status == 0 && !due &&
        (waiter->scan.reserved != gpu_set_all(&claimant->gpu_set) || held_for(waiter)))
        status = scan_claims(claimant, false, &waiter->claims);
    return status;
}

static uint64_t unready(const struct waiter *waiter)
{
    return waiter->open & waiter->fit.read & ~waiter->fit.ready;
}

static int offer_backfill(struct waiter *waiter)
{
    struct claimant *claimant = waiter->claimant;
    struct backfill *backfill = &waiter->backfill;
    int64_t before = backfill->limit_ms;
    uint64_t busy = unready(waiter);
    uint64_t out_of_reach = busy | waiter->claims.by_holds | (waiter->scan.stalled & ~waiter->open);

    backfill_update(
        backfill, card_count(gpu_set_all(&claimant->gpu_set) & ~out_of_reach) < waiter->need.count,
        waiter->claims.by_later);
    if (backfill->limit_ms == before && (!before || busy == waiter->busy))
        return 0;
    waiter->busy = busy;
    return entry_update(&claimant->wait,
                        json_pack("{sI so}", "backfill_ms", (json_int_t)backfill->limit_ms, "busy",
                                  gpu_set_ids(&claimant->gpu_set, busy)));
}

/* Sets `cards` to those to take, if the time has come. */
static int look(struct waiter *waiter, uint64_t *cards)
{
    bool last = gw_now() >= waiter->deadline;
    uint64_t picked = 0;

    int status = keep_up(waiter);
    if (status == 0)
        status = scan_other_claims(waiter, last);
    if (status)
        return status;

    int64_t now = gw_now();
    uint64_t taken = waiter->scan.reserved | waiter->claims.claimed;
    uint64_t open = (gpu_set_all(&waiter->claimant->gpu_set) & ~taken) | held_for(waiter);
    if (open & ~waiter->open)
        waiter->eager_until = now + EAGER_TIME;
    waiter->open = open;
    /* Even if they are too few, since those that are busy tell whether this waiter is stalled. */
    if (open && (last || now < waiter->eager_until || now >= waiter->next_read)) {
        status = read_cards(waiter);
        picked = fit_pick(&waiter->fit, held_for(waiter), waiter->need.count);
    }
    if (status == 0)
        status = picked ? renew(waiter) : offer_backfill(waiter);
    *cards = gw_now() < waiter->recovered ? 0 : picked;
    return status;
}

static void tell(const struct waiter *waiter)
{
    struct standing standing = {waiter->scan.place, waiter->claims.claimed,
                                unready(waiter) & ~waiter->fit.unreadable,
                                unready(waiter) & waiter->fit.unreadable, waiter->scan.backfill_ms};

    waiter->request->waiting(waiter->claimant, &waiter->need, &standing);
}

static bool is_behind_newcomer(const struct waiter *waiter)
{
    const struct scan *scan = &waiter->scan;
    int unclaimed = card_count(gpu_set_all(&waiter->claimant->gpu_set) & ~waiter->claims.claimed);

    return unclaimed >= waiter->need.count && scan->youngest_ns > wall_clock_ns() - NEWCOMER_TIME &&
           gw_now() - waiter->deadline < NEWCOMER_TIME;
}

static int rest(struct waiter *waiter)
{
    const struct scan *scan = &waiter->scan;
    int64_t left = waiter->deadline - gw_now();

    if (left <= 0 && !is_behind_newcomer(waiter)) {
        tell(waiter);
        return -ETIMEDOUT;
    }
    /* Nor is it worth a message. */
    if (left > 0 && scan->youngest_ns < wall_clock_ns() - NEWCOMER_TIME / 4)
        tell(waiter);
    if (left <= 0)
        left = LOOK_PERIOD;
    /* The one ahead wakes this one by leaving. Looking is only to see whether it is suspended. */
    if (scan->ahead.fd >= 0)
        signals_nap_on_lock(scan->ahead.fd, GW_MIN(left, GW_MIN(scan->place, 10) * LOOK_PERIOD));
    else
        signals_nap(GW_MIN(left, LOOK_PERIOD));
    return 0;
}

static int wait_in_turn(struct waiter *waiter)
{
    for (;;) {
        uint64_t cards = 0;
        int status = signals_caught() ? -EINTR : look(waiter, &cards);
        if (status == 0)
            status = cards ? take(waiter, cards) : rest(waiter);
        other_claim_close(&waiter->scan.ahead);
        if (status == -EAGAIN) {
            /* By a time that differs from process to process, so that two do not meet again. */
            signals_nap(gw_now() % 997 * 2 * GW_US);
            waiter->next_read = 0;
        } else if (status || cards) {
            return status;
        }
    }
}

int queue_claim(const struct request *request, struct claimant *claimant)
{
    struct waiter waiter = {
        .request = request,
        .need = request->need,
        .claimant = claimant,
        .command = request->is_job && !process_commands_are_public() ? "" : request->command,
        .scan.ahead.fd = -1,
        .deadline = request->wait_ns == GW_NEVER ? GW_NEVER : gw_now() + request->wait_ns,
        .unreadable_since = GW_NEVER,
    };

    *claimant = (struct claimant){.folder.fd = -1, .takes_over = request->is_job};
    /* A claimant that a job has left behind waits its turn, and must not keep that job's claim. */
    tag_set(0);
    claimant->tag = request->is_job ? tag_make() : 0;
    int status = gpu_set_choose(request->gpus, &claimant->gpu_set);
    if (status)
        return status;
    if (waiter.need.count == 0)
        waiter.need.count = request->gpus ? claimant->gpu_set.count : 1;
    status = fit_narrow(&claimant->gpu_set, &waiter.need);
    if (status == 0)
        status = folder_open(&claimant->folder, true);
    if (status == 0)
        status = scan_arrive(claimant);
    if (status)
        return status;

    signals_catch();
    status = entry_publish(&claimant->folder, ENTRY_WAIT, wall_clock_ns(),
                           make_record(&waiter, gpu_set_all(&claimant->gpu_set)), &claimant->wait);
    if (status == 0)
        status = wait_in_turn(&waiter);
    entry_remove(&claimant->folder, &claimant->wait);
    if (status == 0)
        status = takeover_complete(claimant);
    if (status)
        entry_remove(&claimant->folder, &claimant->claim);
    return status;
}

void queue_leave(struct claimant *claimant)
{
    entry_close(&claimant->claim);
    folder_close(&claimant->folder);
}
