/* SPDX-License-Identifier: Apache-2.0 */
/* What a transfer moves between, checked once: the inside of a list and of a layout. */
#ifndef GW_CORE_PLAN_PLAN_H
#define GW_CORE_PLAN_PLAN_H

#include "core/node/node.h"

struct gw_pair {
    gw_region *local;
    struct gw_target *remote;
};

/* None is empty, and none follows on from the one before on both sides. */
struct gw_segments {
    struct gw_segment *at;
    size_t count;
    uint64_t bytes;
    size_t remote_runs; /* how many are left if only the remote side is merged */
};

/* Fixed once made, but for `link` and `references`. */
struct gw_plan {
    gw_peer *peer;
    struct gw_dlist_node link;
    size_t references;

    struct gw_segments segments; /* a list's */
    struct gw_table *table;      /* the same on its device, if it was prepared there */
    uint64_t page_size;          /* a layout's */
    uint64_t local_pages;        /* in its shortest local region */
    uint64_t remote_pages;

    size_t pair_count;
    struct gw_pair pairs[];
};

int gw_plan_list(gw_region *local, gw_remote *remote, const struct gw_segment *segments,
                 size_t count, struct gw_plan **plan);

/* The segments, the same in every pair, for a layout's transfer. The caller frees `at`. */
int gw_plan_pages(const struct gw_plan *plan, const uint32_t *local_pages,
                  const uint32_t *remote_pages, size_t count, struct gw_segments *segments);

/* Drops the reference that making the plan gave. */
void gw_plan_free(struct gw_plan *plan);

/* With the lock held. */
int gw_plan_check(const struct gw_plan *plan, bool put, bool verifies);
void gw_plan_release(struct gw_plan *plan);

#endif
