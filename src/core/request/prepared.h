/* SPDX-License-Identifier: Apache-2.0 */
/* A list or a layout: a plan, or what makes one from pages, and the regions behind its pairs. */
#ifndef GW_CORE_REQUEST_PREPARED_H
#define GW_CORE_REQUEST_PREPARED_H

#include "base/dlist.h"
#include "core/node/transport.h"
#include "core/plan/plan.h"
#include "gpuwire.h"

/* The plan's offsets count from these. */
struct gw_pair {
    gw_region *local;
    struct gw_target *remote;
    uint64_t local_offset;
    uint64_t remote_offset;
    /* The end of the neighbours whose memory is of the same devices, and so takes the same route.
     */
    size_t section_end;
};

/* Fixed once made, but for `link` and `references`. */
struct gw_prepared {
    gw_peer *peer;
    struct gw_dlist_node link;
    size_t references;
    struct gw_plan plan;      /* a list's */
    struct gw_paging *layers; /* a layout's, one for each pair */
    void *transport_state[GW_TRANSPORTS];
    /* Its path calls gw_slice_validate on each slice, so a post validates no region. */
    bool validated_by_slice;
    size_t pair_count;
    struct gw_pair pairs[];
};

int gw_prepared_of_segments(gw_region *local, gw_remote *remote, const struct gw_segment *segments,
                            size_t count, struct gw_prepared **prepared);
int gw_prepared_of_blocks(const struct gw_block *blocks, size_t count,
                          struct gw_prepared **prepared);
int gw_prepared_of_layers(const struct gw_layer *layers, size_t count,
                          struct gw_prepared **prepared);

/* Drops the reference that making it gave. NULL is allowed. */
void gw_prepared_free(struct gw_prepared *prepared);

/* With the lock held. */
void gw_prepared_release(struct gw_prepared *prepared);

#endif
