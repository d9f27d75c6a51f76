/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Sockets that a forked child must not inherit. A child's copy would keep a dead parent's
 * connections open and its port taken, so the child closes them as it starts.
 */
#ifndef GW_BASE_DESCRIPTORS_H
#define GW_BASE_DESCRIPTORS_H

#include <stdbool.h>

/* Evaluates a call that gives a new descriptor, or -1 and errno, with no fork in between. */
#define GW_CLOSED_ON_FORK(call) (gw_fd_opening(), gw_fd_opened(call))
void gw_fd_opening(void);
int gw_fd_opened(int fd);

/* Such a descriptor must be closed by this. */
void gw_fd_close(int fd);

/* Whether the process can open this many more descriptors. */
bool gw_fds_available(int wanted);

/* Names RLIMIT_NOFILE as the cause, and gives -EMFILE. */
int gw_fail_no_descriptors(void);

#endif
