/* SPDX-License-Identifier: Apache-2.0 */
/* Waiting in turn for cards, and claiming them all at once. */
#ifndef GW_TOOLS_CLAIM_QUEUE_H
#define GW_TOOLS_CLAIM_QUEUE_H

#include "tools/claim/fit.h"
#include "tools/claim/scan.h"

/* Why a waiter has no cards yet. Behind other waiters, only the place is known. */
struct standing {
    int place;
    uint64_t claimed;
    uint64_t busy;
    uint64_t unreadable;
    int64_t backfill_ms; /* if not 0, a waiter ahead would let a job this short pass */
};

struct request {
    const char *gpus;    /* as gpu_set_choose takes it */
    struct need need;    /* a count of 0 is all of that list, or else 1 */
    int64_t wait_ns;     /* or GW_NEVER */
    int64_t time_ns;     /* how long the claim is to last at most, or GW_NEVER */
    int64_t grace_ns;    /* for a job to end in, after that */
    bool is_job;         /* rather than a hold */
    const char *command; /* shown to other users, unless /proc hides a job's; valid UTF-8 */
    void (*waiting)(const struct claimant *claimant, const struct need *need,
                    const struct standing *standing);
};

/*
 * Gives -ETIMEDOUT at the end of the wait, -EINTR after a signal, and -ECANCELED for a hold that
 * its user releases. It calls signals_catch once it has found the cards, and leaves that in force.
 * Call queue_leave whatever it gives.
 */
int queue_claim(const struct request *request, struct claimant *claimant);

/* Frees the claimant. A claim that has a lock holder lasts on. */
void queue_leave(struct claimant *claimant);

#endif
