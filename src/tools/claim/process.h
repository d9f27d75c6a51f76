/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What /proc says of processes. Where it is missing, or another PID namespace's, nothing is known.
 */
#ifndef GW_TOOLS_CLAIM_PROCESS_H
#define GW_TOOLS_CLAIM_PROCESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct process {
    pid_t parent;
    int64_t started; /* clock ticks since boot, which tell two uses of a pid apart */
    int64_t cpu_ticks;
    bool stopped;
};

/* False if it has ended, even if nobody has collected it yet. */
bool process_read(pid_t pid, struct process *process);

/* The start of a file of /proc/PID, and its command as ps shows it. Both give the length, or 0. */
size_t process_file(pid_t pid, const char *name, char *text, size_t size);
size_t process_command(pid_t pid, char *line, size_t size);

/* Whether every user can read every process's command, which the mount option hidepid prevents. */
bool process_commands_are_public(void);

/* True only if that is certain, for /proc may hide a process. `started` is 0 if unknown. */
bool process_has_ended(pid_t pid, int64_t started);

/* Equal for processes that mean the same by a pid: the boot and the PID namespace. Or "". */
const char *process_space(void);

/* A process is within itself. */
bool process_is_within(pid_t pid, pid_t ancestor);

struct pids {
    pid_t *at; /* to be freed */
    size_t count;
};

/* It leaves out the caller. */
struct pids process_select(bool (*wanted)(pid_t pid, const void *context), const void *context);

/* Here and below, NULL is no processes. */
bool process_is_within_any(pid_t pid, const struct pids *ancestors);

/* Both leave out the caller, and all that are within `spared`. The second signals `root` too. */
struct pids process_descendants(pid_t root, const struct pids *spared);
void process_signal_tree(pid_t root, const struct pids *spared, int signal_number);

/* Visits the caller's open descriptors. False if they cannot be listed. */
bool process_each_descriptor(void (*visit)(int fd, void *context), void *context);

/* waitpid, whatever signals come. Gives the wait status, or 0 if the caller ignores SIGCHLD. */
int process_collect(pid_t child);

#endif
