/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A random number by which a job's descendants are known after their parents have ended. It is kept
 * as the soft RLIMIT_LOCKS, which Linux does not enforce. Every child inherits that, and unlike a
 * variable or a descriptor it survives `env -i`, setproctitle and closing every file.
 */
#ifndef GW_TOOLS_CLAIM_TAG_H
#define GW_TOOLS_CLAIM_TAG_H

#include "tools/claim/process.h"

/* 0 if the hard limit leaves no room for one. */
int64_t tag_make(void);

/* Tags the caller and its future children. 0 takes an inherited tag off. */
void tag_set(int64_t tag);

/* 0 if /proc does not show it. */
int64_t tag_of(pid_t pid);

/* Whether it has a tag, rather than a limit that somebody meant as one. */
bool tag_is_on(pid_t pid);

/* The living processes that have it. */
struct pids tag_processes(int64_t tag);

#endif
