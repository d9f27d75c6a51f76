/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Occupying claimed cards. Each has a process of its own, since one can use only one MIG instance.
 */
#ifndef GW_TOOLS_CLAIM_HOLD_H
#define GW_TOOLS_CLAIM_HOLD_H

#include "tools/claim/duty.h"
#include "tools/claim/scan.h"

struct hold {
    uint64_t bytes; /* on each card */
    int64_t time_ns;
    double load; /* 0 for none */
    /* Called once the memory is allocated on every card, which is when the time starts. */
    void (*holding)(const struct claimant *claimant, const struct hold *hold);
    /* Called for cards that a job of the same user takes over, or that the user releases. */
    void (*yielding)(const struct claimant *claimant, uint64_t cards);
};

struct hold_result {
    int64_t held_ns;
    /* By place in the GPU set. */
    int64_t card_held_ns[GW_MAX_DEVICES];
    struct duty duties[GW_MAX_DEVICES];
};

/* Returns at the end, on a signal, once no card is left, or if one fails. It fills the result. */
int hold_cards(struct claimant *claimant, const struct hold *hold, struct hold_result *result);

#endif
