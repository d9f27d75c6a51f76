/* SPDX-License-Identifier: Apache-2.0 */
/* Standing in for a job that has a time limit. The two share a process group and a terminal. */
#ifndef GW_TOOLS_CLAIM_SUPERVISOR_H
#define GW_TOOLS_CLAIM_SUPERVISOR_H

#include "tools/claim/process.h"

/*
 * With every signal blocked. It starts the job by a byte to `go_fd`, and ends as job_run says.
 * `strangers` are descendants that are not the job's, such as the reader of `> >(tee log)`.
 */
int supervise(pid_t job, struct pids strangers, int go_fd, int64_t limit_ns, int64_t grace_ns);

#endif
