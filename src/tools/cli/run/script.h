/* SPDX-License-Identifier: Apache-2.0 */
/* What gg's SCRIPT [ARG]... stands for: a script, a command, or either as one quoted word. */
#ifndef GW_TOOLS_CLI_RUN_SCRIPT_H
#define GW_TOOLS_CLI_RUN_SCRIPT_H

/* Runs it as a job, and gives the exit status. */
int run_script(char *const *words);

#endif
