/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A process that holds a claim's lock until another has ended, whatever that does with its
 * descriptors, and then for as long as that one's descendants need the claim. It is nobody's child,
 * has a session of its own, and never calls a driver, which could hang.
 */
#ifndef GW_TOOLS_CLAIM_LOCK_HOLDER_H
#define GW_TOOLS_CLAIM_LOCK_HOLDER_H

#include "base/clock.h"
#include "tools/claim/scan.h"

struct lock_holder_task {
    pid_t pid;
    int64_t limit_ns; /* from now, or GW_NEVER: then it and its descendants get SIGTERM */
    int64_t grace_ns; /* from that to SIGKILL */
    pid_t supervisor; /* if not 0, it sends the SIGTERM, unless it has been killed or stopped */
    /*
     * A job's watcher: the arguments with which the lock holder runs this program again. It gets
     * the job's stderr, and as stdin a socket that takes each card_use and ends when the job does.
     */
    char *const *watcher;
};

int lock_holder_start(struct claimant *claimant, const struct lock_holder_task *task);

#endif
