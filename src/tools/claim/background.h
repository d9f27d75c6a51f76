/* SPDX-License-Identifier: Apache-2.0 */
/* Whether what a job has left running in the background still needs its claim. */
#ifndef GW_TOOLS_CLAIM_BACKGROUND_H
#define GW_TOOLS_CLAIM_BACKGROUND_H

#include "tools/claim/process.h"

/* What the watcher tells the lock holder of the claimed cards, a byte for each reading. */
enum card_use {
    USE_BY_JOB = 'j',
    USE_BY_UNKNOWN = 'u', /* in a container, drivers give the host's pids or none */
};

/* Starts zeroed but for the two times, which are the job's end. */
struct background {
    int64_t last_use;
    int64_t last_activity;
    int64_t cpu_ticks;
    bool unknown_use; /* since the last look */
};

void background_note(struct background *background, enum card_use use);

/* Takes a look at the processes that are left. */
bool background_needs_claim(struct background *background, const struct pids *left);

#endif
