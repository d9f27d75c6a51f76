/* SPDX-License-Identifier: Apache-2.0 */
/* What stands between a waiter and its cards: claims, and those who came earlier. */
#ifndef GW_TOOLS_CLAIM_SCAN_H
#define GW_TOOLS_CLAIM_SCAN_H

#include "tools/claim/other_claim.h"

struct claimant {
    struct folder folder;
    struct gpu_set gpu_set;
    struct entry wait;
    struct entry claim;
    uint64_t cards;  /* of the claim */
    int64_t tag;     /* of its job's processes, or 0 */
    bool takes_over; /* whether its user's holds give way to it */
    /* The cards that they gave, and when the first of those holds was to end, since 1970. */
    uint64_t taken_over;
    int64_t hold_end_ns;
    /* The innermost job that this process is part of, or 0. Its cards are shared out within it. */
    pid_t enclosing;
};

struct scan {
    int place;                /* in the queue for its cards, from 1 */
    uint64_t reserved;        /* for earlier waiters; all, if they leave too few */
    uint64_t stalled;         /* those of them that are reserved for stalled waiters */
    int64_t backfill_ms;      /* if not 0, one of those would let a job this short pass */
    int64_t youngest_ns;      /* the arrival of the last of those waiters */
    struct other_claim ahead; /* with a descriptor, a waiter that blocks this one all by itself */
};

struct claims {
    uint64_t claimed;
    uint64_t by_holds; /* of those */
    uint64_t by_later; /* of those: claimed after this claimant began to wait */
    /* Not among those: by holds that this claimant may take over. */
    uint64_t held;
    uint64_t held_bytes[GW_MAX_DEVICES];
    int64_t held_until_ns[GW_MAX_DEVICES]; /* since 1970 */
    pid_t holders[GW_MAX_DEVICES];         /* 0 for one that cannot be seen from here */
};

/* Finds the enclosing job, and deletes what dead claimants left, where that is allowed. */
int scan_arrive(struct claimant *claimant);

/* A waiter may outlive the job around it, and then has to take its turn with those outside. */
int scan_check_enclosing(struct claimant *claimant);

/*
 * For a claimant that needs `count` cards for `time_ns`, and has those that are `held` to itself.
 * Close `ahead` whatever this gives.
 */
int scan_queue(struct claimant *claimant, int count, int64_t time_ns, uint64_t held,
               struct scan *scan);

/* Others' claims. With `certain`, from a new list and no memory. */
int scan_claims(struct claimant *claimant, bool certain, struct claims *claims);

/* For a hold: the cards that its user's jobs and releases ask of it. */
uint64_t scan_takeovers(struct claimant *claimant);

/* For a hold in the queue: whether its user releases any card that it waits for. */
bool scan_is_released(struct claimant *claimant);

/* The user's holds on the GPU set that are queued, or have yet to allocate. Stopped ones are
 * resumed.
 */
struct pending_holds {
    int queued;
    int allocating;
};
int scan_pending_holds(struct claimant *claimant, struct pending_holds *pending);

/* The next scan reads every entry again, and so counts the queue exactly. */
void scan_forget(struct claimant *claimant);

#endif
