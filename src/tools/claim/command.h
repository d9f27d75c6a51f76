/* SPDX-License-Identifier: Apache-2.0 */
/* Finding out before the wait that a command cannot run, rather than after hours in the queue. */
#ifndef GW_TOOLS_CLAIM_COMMAND_H
#define GW_TOOLS_CLAIM_COMMAND_H

#include <stdbool.h>

/* As timeout(1) has them. Functions give these negated, with a cause, unlike the job's own. */
enum { JOB_TIMED_OUT = 124, JOB_FAILED = 125, JOB_CANNOT_RUN = 126, JOB_NOT_FOUND = 127 };

/* Checks the program, its interpreter, and the script if that is a shell's. */
int command_check(char *const *words);

/* The same for a program alone. */
int command_check_program(const char *command);

/* By the last part of its path. */
bool command_is_shell(const char *program);

/* Gives the status for a command that failed with that errno. */
int command_refuse(const char *command, int error);

#endif
