/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Which later jobs a waiter lets onto the cards that it reserves. It lets them while it is stalled:
 * it could not start even if every job ended, since holds or outside processes are in its way.
 */
#ifndef GW_TOOLS_CLAIM_BACKFILL_H
#define GW_TOOLS_CLAIM_BACKFILL_H

#include <stdbool.h>
#include <stdint.h>

#define BACKFILL_ANY (-1)

/* Starts zeroed. */
struct backfill {
    bool stalled;
    int64_t stalled_since;
    int64_t delay;    /* from a stall to the start of backfill; it grows with each missed turn */
    int64_t limit_ms; /* the longest time limit of a job that may pass: 0 for none, or any */
};

/* Brings `limit_ms` up to date. `passed`: a later job has one of the waiter's cards. */
void backfill_update(struct backfill *backfill, bool stalled, bool passed);

/* Whether a waiter with that `limit_ms` lets a job pass that may last so long, or GW_NEVER. */
bool backfill_admits(int64_t limit_ms, int64_t time_ns);

#endif
