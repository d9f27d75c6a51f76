/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/lanes/lane.h"

#include "base/loop.h"
#include "core/node/peer.h"
#include "core/request/slice.h"
#include "core/staging/iov.h"
#include "core/staging/page_in.h"
#include "core/staging/worker.h"

void gw_lane_schedule(struct gw_lane *lane)
{
    gw_loop_post(&lane->worker->loop, &lane->progress);
}

void gw_lane_break(struct gw_lane *lane, int status)
{
    lane->broken = true;
    gw_peer_fail_soon(lane->peer, status);
}

int gw_lane_fill_slot(struct gw_lane *lane, struct gw_slice *slice)
{
    struct gw_window *window = &lane->windows[slice->put];
    int slot = 0;

    while (lane->slots[slot].slice)
        slot++;
    lane->slots[slot].slice = slice;
    window->bytes += slice->bytes;
    window->slices++;
    return slot;
}

void gw_lane_finish_slot(struct gw_lane *lane, int slot, int status)
{
    struct gw_slice *slice = lane->slots[slot].slice;
    struct gw_window *window = &lane->windows[slice->put];

    window->bytes -= slice->bytes;
    window->slices--;
    lane->slots[slot] = (struct gw_slot){0};
    gw_slice_finish(slice, status);
}

bool gw_lane_page_in(struct gw_lane *lane, struct gw_page_in *page_in, const struct gw_iov *iov,
                     bool written)
{
    return gw_page_in(page_in, (struct gw_host_pages){iov, 0, written}, &lane->worker->loop,
                      &lane->progress);
}
