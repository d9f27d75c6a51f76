/* SPDX-License-Identifier: Apache-2.0 */
/* Starting processes and threads, and looking at this process and its machine from outside. */
#ifndef TESTS_PROCESS_H
#define TESTS_PROCESS_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* Starts this program again. Both lists end with NULL; `input`, unless -1, becomes its stdin. */
pid_t spawn_self(const char *const *arguments, const char *const *settings, int input);
/* Waits for the process. A signal gives 128 plus its number. */
int exit_status(pid_t pid);
/* So that a test that crashes leaves no stopped process behind. */
void die_with_parent(void);

/* Runs work(item) for all items at once, a thread each. Every one must give 0. */
void run_threads(int (*work)(void *), void *items, size_t count, size_t size);

/* Runs work(item) on a thread after SETTLE_MS, while the test waits in some call. */
struct later *later_start(int (*work)(void *), void *item);
int later_result(struct later *later);

/* These are undone when the test ends. A NULL value unsets the variable. */
void set_variable(const char *name, const char *value);
const char *temporary_folder(void);

/* Sends stdout and stderr to a file. Restoring gives what was written there. */
void capture_output(void);
const char *restore_output(void);

/* The numbered entries of a folder of /proc. */
struct ids {
    size_t count;
    int id[1024];
};
struct ids *thread_ids(void);
struct ids *descriptors(void);
bool ids_have(const struct ids *ids, int id);

/* A small file's text; "" if it cannot be read. */
const char *read_file(const char *path);
/* The number after "NAME:" in a status file of /proc; 0 if there is none. */
long long status_field(const char *status, const char *name);
size_t resident_bytes(void);

bool machine_has_rdma(void);

/* Under Yama's usual setting a parent may reach its child's memory, but not the other way round. */
void let_children_attach(void);
bool machine_allows_attach(void);

/* As for an ordinary user: root may pin any amount. Must come before any thread starts. */
void limit_locked_memory(size_t bytes);

/* Makes two system calls fail from now on, as a container's sandbox may. False without seccomp. */
bool forbid_system_calls(unsigned first, unsigned second);

#endif
