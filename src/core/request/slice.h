/* SPDX-License-Identifier: Apache-2.0 */
/* Requests are cut into slices, which carriers take whenever they have room. */
#ifndef GW_CORE_REQUEST_SLICE_H
#define GW_CORE_REQUEST_SLICE_H

#include "core/node/node.h"

/* Bytes of one local and one remote region. Until it is given back, it keeps both alive. */
struct gw_slice {
    gw_request *request;
    struct gw_dlist_node link;
    bool put;
    bool packed; /* as the request's route */
    const gw_region *region;
    struct gw_iov local;
    struct gw_target *target;
    struct gw_mapping *mapping; /* set if the remote bytes are reached by cross-memory attach */
    struct gw_ranges remote;
    uint32_t pieces; /* runs that are unbroken on both sides */
    struct gw_range ranges[];
};

/* What a carrier, or one lane of it, takes slices with. */
struct gw_intake {
    gw_peer *peer;
    struct gw_ready *ready;
    uint32_t max_pieces;
    uint64_t max_bytes;
    bool hungry; /* under the lock: it found nothing, and needs waking */
};

/* With the lock held. */
uint64_t gw_slices_expected(const gw_request *request);
/* All of a request that is so small that the thread that posts it had best move it; else NULL. */
struct gw_slice *gw_slice_for_poster(gw_request *request);
/* The bookkeeping of any part of a request that goes out, and comes back. */
void gw_slice_out(gw_request *request, uint64_t bytes);
void gw_slice_back(gw_request *request, uint64_t bytes, int status);

struct gw_slice *gw_slice_take(struct gw_intake *intake);

/*
 * The peer has answered for the slice, or never heard of it. A failure takes gw_error's message.
 */
void gw_slice_finish(struct gw_slice *slice, int status);

/* Fails the slice's request now, though the slice stays out. */
void gw_slice_fail(struct gw_slice *slice, int status);

/* The connection is closing with the slice unanswered. */
void gw_slice_lose(struct gw_slice *slice);

#endif
