/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Host pages may have to come from a disk, a file server or a userfaultfd, for as long as that
 * takes. A worker serves many peers, so it touches only pages that were present a moment ago, and
 * has a thread of their own fault the others in.
 */
#ifndef GW_CORE_STAGING_PAGE_IN_H
#define GW_CORE_STAGING_PAGE_IN_H

#include "base/loop.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Zeroed at first. */
struct gw_page_in {
    struct gw_page_job *job;
    bool done;
};

struct gw_host_pages {
    const struct gw_iov *iov; /* whose ranges have addresses */
    pid_t pid;                /* 0 for this process */
    bool written;
};

/* True too where the kernel does not say. */
bool gw_pages_are_present(struct gw_host_pages pages);

/* For a new region, which may lie where memory was that has since been unmapped. */
void gw_pages_forget(pid_t pid, uint64_t address, uint64_t length);

/* Whether the pages may be touched. If not, the task is posted when it is time to ask again. */
bool gw_page_in(struct gw_page_in *page_in, struct gw_host_pages pages, struct gw_loop *loop,
                struct gw_task *task);

/* Afterwards the task is posted no more, and the state is as at first. */
void gw_page_in_reset(struct gw_page_in *page_in);

#endif
