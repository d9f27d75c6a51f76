/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Running a command under a claim. With no time limit this process becomes the job, so that its
 * terminal, signals and exit status are the shell's own business.
 */
#ifndef GW_TOOLS_CLAIM_JOB_H
#define GW_TOOLS_CLAIM_JOB_H

#include "tools/claim/command.h"
#include "tools/claim/scan.h"

struct job {
    char *const *words;
    int64_t limit_ns;     /* or GW_NEVER */
    int64_t grace_ns;     /* from SIGTERM to SIGKILL, at the limit */
    char *const *watcher; /* as the lock holder takes it */
};

/* Call it before any driver is loaded. Fails as command_check does. */
int job_prepare(char *const *words);

/* Gives the job's exit status, or dies of the signal that killed it. */
int job_run(struct claimant *claimant, const struct job *job);

#endif
