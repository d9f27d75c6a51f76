/* SPDX-License-Identifier: Apache-2.0 */
/* Whether cards have the memory that a request asks for. Claims are not its business. */
#ifndef GW_TOOLS_CLAIM_FIT_H
#define GW_TOOLS_CLAIM_FIT_H

#include "base/error.h"
#include "tools/claim/gpu_set.h"

struct need {
    int count;
    uint64_t memory;   /* free on each card; 0 for cards that are idle */
    uint64_t headroom; /* asked of a card that is in use, on top of that */
};

struct fit {
    uint64_t read;
    uint64_t ready;
    uint64_t unreadable;
    uint64_t used[GW_MAX_DEVICES]; /* 0 for an empty card */
    struct gw_saved_status fault;  /* of the first unreadable card */
};

/* Drops the cards that are too small. Fails, with the cause, if the need can never be met. */
int fit_narrow(struct gpu_set *gpu_set, const struct need *need);

/* Reads those cards now, as they will be once each is rid of a hold of its `held_bytes`, if any. */
void fit_read(struct gpu_set *gpu_set, uint64_t cards, const struct need *need,
              const uint64_t held_bytes[GW_MAX_DEVICES], struct fit *fit);

/* Fails, with the driver's cause, if too few cards are left that can be read. */
int fit_check_readable(const struct gpu_set *gpu_set, const struct need *need,
                       const struct fit *fit);

/* Of the ready cards the `preferred`, then the least used, then the first; 0 if too few. */
uint64_t fit_pick(const struct fit *fit, uint64_t preferred, int count);

#endif
