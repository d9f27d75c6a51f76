/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/backfill.h"

#include "base/clock.h"
#include "base/numbers.h"

/* The memory of a job that has just ended looks like an outside process for a moment. */
#define SETTLE_TIME GW_SECOND
#define SHORT_JOB_MS 3600000
/* Only a stall that has lasted this long is worth the risk of a job that has no near end. */
#define LONG_STALL (600 * GW_SECOND)

void backfill_update(struct backfill *backfill, bool stalled, bool passed)
{
    int64_t now = gw_now();

    /*
     * Backfill has cost the waiter its turn. An outside process that comes and goes could make it
     * miss every one, so each miss doubles the time for which the cards are kept free.
     */
    if (!stalled && backfill->limit_ms && passed)
        backfill->delay = GW_MAX(2 * backfill->delay, LONG_STALL);
    if (stalled && !backfill->stalled)
        backfill->stalled_since = now;
    backfill->stalled = stalled;

    int64_t offered_for = now - backfill->stalled_since - GW_MAX(backfill->delay, SETTLE_TIME);
    backfill->limit_ms = !stalled || offered_for < 0 ? 0
                         : offered_for < LONG_STALL  ? SHORT_JOB_MS
                                                     : BACKFILL_ANY;
}

bool backfill_admits(int64_t limit_ms, int64_t time_ns)
{
    return limit_ms == BACKFILL_ANY ||
           (limit_ms > 0 && time_ns != GW_NEVER && time_ns / GW_MS <= limit_ms);
}
