/* SPDX-License-Identifier: Apache-2.0 */
/* Signals that gpuwire borrows while it waits, and gives back as the caller had them. */
#ifndef GW_TOOLS_CLAIM_SIGNALS_H
#define GW_TOOLS_CLAIM_SIGNALS_H

#include <stdint.h>

/* Catches requests to end. Those that the caller ignores stay ignored. */
void signals_catch(void);
/* The signal that came, or 0. */
int signals_caught(void);

/* Gives them back. If one came, the process dies of it. */
void signals_release(void);

/* Ends the process as that signal would, but dumps no core. */
_Noreturn void signals_die_of(int signal_number);

/* Sleeps, unless a signal comes first. */
void signals_nap(int64_t nanoseconds);

/* The same, but it also ends as soon as nobody has a write lock on the file. */
void signals_nap_on_lock(int fd, int64_t nanoseconds);

#endif
