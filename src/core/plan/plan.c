/* SPDX-License-Identifier: Apache-2.0 */
#include "core/plan/plan.h"

#include "base/numbers.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/remote.h"
#include "core/request/route.h"

#include <inttypes.h>
#include <stdlib.h>

static int reserve(struct gw_segments *segments, size_t count, const char *what)
{
    if (count > GW_MAX_SEGMENTS)
        return gw_fail(-E2BIG, "%zu %s are more than the limit of %d", count, what,
                       GW_MAX_SEGMENTS);
    *segments = (struct gw_segments){.at = malloc(GW_MAX(count, 1) * sizeof *segments->at)};
    return segments->at ? 0 : gw_fail_memory();
}

/*
 * The last segment stays out here while it may still grow. In locals, the loops run on registers.
 */
struct builder {
    struct gw_segments made;
    struct gw_segment open;
    bool too_many_bytes;
};

static inline void append(struct builder *builder, struct gw_segment segment)
{
    struct gw_segment *open = &builder->open;

    if (segment.length == 0)
        return;
    bool follows_remotely =
        open->length && open->remote_offset + open->length == segment.remote_offset;
    builder->made.bytes += segment.length;
    builder->too_many_bytes |=
        (builder->made.bytes | segment.length) > UINT64_MAX / GW_MAX_LAYOUT_REGIONS;
    builder->made.remote_runs += !follows_remotely;
    if (follows_remotely && open->local_offset + open->length == segment.local_offset) {
        open->length += segment.length;
        return;
    }
    if (open->length)
        builder->made.at[builder->made.count++] = *open;
    *open = segment;
}

static inline int finish(struct builder *builder, struct gw_segments *segments)
{
    if (builder->open.length)
        builder->made.at[builder->made.count++] = builder->open;
    *segments = builder->made;
    if (builder->too_many_bytes)
        return gw_fail(-E2BIG, "the segments add up to more bytes than can be counted");
    return 0;
}

static int refuse_range(size_t index, const char *side, uint64_t offset, uint64_t length,
                        uint64_t limit)
{
    return gw_fail(-ERANGE,
                   "segment %zu, of %" PRIu64 " bytes at %s offset %" PRIu64
                   ", lies outside that region's %" PRIu64 " bytes",
                   index, length, side, offset, limit);
}

static int read_segments(struct gw_plan *plan, const struct gw_segment *given, size_t count)
{
    uint64_t local_length = plan->pairs[0].local->length;
    uint64_t remote_length = plan->pairs[0].remote->length;

    if (count && !given)
        return gw_fail(-EINVAL, "the segments are NULL");
    int status = reserve(&plan->segments, count, "segments");
    if (status)
        return status;
    struct builder builder = {.made = plan->segments};
    for (size_t i = 0; i < count; i++) {
        struct gw_segment segment = given[i];
        if (!gw_within(segment.local_offset, segment.length, local_length))
            return refuse_range(i, "local", segment.local_offset, segment.length, local_length);
        if (!gw_within(segment.remote_offset, segment.length, remote_length))
            return refuse_range(i, "remote", segment.remote_offset, segment.length, remote_length);
        append(&builder, segment);
    }
    return finish(&builder, &plan->segments);
}

static int check_page(size_t index, const char *side, uint32_t page, uint64_t pages)
{
    if (page < pages)
        return 0;
    return gw_fail(-ERANGE,
                   "%s page %" PRIu32 " (entry %zu) lies outside a region of %" PRIu64 " pages",
                   side, page, index, pages);
}

int gw_plan_pages(const struct gw_plan *plan, const uint32_t *local_pages,
                  const uint32_t *remote_pages, size_t count, struct gw_segments *segments)
{
    uint64_t size = plan->page_size;

    if (count && (!local_pages || !remote_pages))
        return gw_fail(-EINVAL, "the page indices are NULL");
    int status = reserve(segments, count, "pages");
    if (status)
        return status;
    struct builder builder = {.made = *segments};
    for (size_t i = 0; i < count && status == 0; i++) {
        uint32_t local = local_pages[i];
        uint32_t remote = remote_pages[i];
        status = check_page(i, "local", local, plan->local_pages);
        if (status == 0)
            status = check_page(i, "remote", remote, plan->remote_pages);
        append(&builder, (struct gw_segment){local * size, remote * size, size});
    }
    if (status == 0)
        status = finish(&builder, segments);
    if (status)
        free(segments->at);
    return status;
}

static int check_pair(gw_region *local, gw_remote *remote, const gw_remote *first)
{
    if (!local || !remote)
        return gw_fail(-EINVAL, "a %s is NULL", local ? "remote" : "local region");
    if (local->node != remote->target->peer->node)
        return gw_fail(-EINVAL, "the local region and the remote belong to different nodes");
    if (remote->target->peer != first->target->peer)
        return gw_fail(-EINVAL, "the remotes belong to different peers");
    return 0;
}

static int create(gw_region *const *locals, gw_remote *const *remotes, size_t count,
                  struct gw_plan **plan)
{
    for (size_t i = 0; i < count; i++) {
        int status = check_pair(locals[i], remotes[i], remotes[0]);
        if (status)
            return status;
    }
    struct gw_plan *made = malloc(sizeof *made + count * sizeof *made->pairs);
    if (!made)
        return gw_fail_memory();
    *made =
        (struct gw_plan){.peer = remotes[0]->target->peer, .references = 1, .pair_count = count};
    for (size_t i = 0; i < count; i++)
        made->pairs[i] = (struct gw_pair){locals[i], remotes[i]->target};
    *plan = made;
    return 0;
}

/* Keeps the plan if `status` is 0; else frees it. */
static int adopt(struct gw_plan *made, int status, struct gw_plan **plan)
{
    gw_node *node = made->peer->node;

    if (status) {
        free(made->segments.at);
        free(made);
        return status;
    }
    gw_lock(node);
    for (size_t i = 0; i < made->pair_count; i++) {
        made->pairs[i].local->references++;
        made->pairs[i].remote->references++;
    }
    gw_dlist_append(&node->plans, &made->link);
    gw_unlock(node);
    *plan = made;
    return 0;
}

int gw_plan_list(gw_region *local, gw_remote *remote, const struct gw_segment *segments,
                 size_t count, struct gw_plan **plan)
{
    struct gw_plan *made;
    int status = create(&local, &remote, 1, &made);
    return status ? status : adopt(made, read_segments(made, segments, count), plan);
}

int gw_prepare_list(gw_region *local, gw_remote *remote, const struct gw_segment *segments,
                    size_t count, gw_list **list)
{
    struct gw_plan *plan;

    if (!list)
        return gw_fail_null("list");
    int status = gw_plan_list(local, remote, segments, count, &plan);
    if (status)
        return status;
    gw_route_prepare(plan);
    *list = (gw_list *)plan;
    return 0;
}

static int count_pages(struct gw_plan *plan, uint64_t page_size)
{
    plan->page_size = page_size;
    plan->local_pages = plan->remote_pages = UINT64_MAX;
    for (size_t i = 0; i < plan->pair_count; i++) {
        plan->local_pages = GW_MIN(plan->local_pages, plan->pairs[i].local->length / page_size);
        plan->remote_pages = GW_MIN(plan->remote_pages, plan->pairs[i].remote->length / page_size);
        if (plan->local_pages == 0 || plan->remote_pages == 0)
            return gw_fail(-ERANGE,
                           "a region of pair %zu is shorter than a page of %" PRIu64 " bytes", i,
                           page_size);
    }
    return 0;
}

int gw_prepare_layout(gw_region *const *locals, gw_remote *const *remotes, size_t count,
                      uint64_t page_size, gw_layout **layout)
{
    struct gw_plan *plan;

    if (!locals || !remotes || !layout)
        return gw_fail_null(!locals ? "locals" : !remotes ? "remotes" : "layout");
    if (count == 0 || page_size == 0)
        return gw_fail(-EINVAL, "a layout needs at least one pair of regions, and a page size");
    if (count > GW_MAX_LAYOUT_REGIONS)
        return gw_fail(-E2BIG, "%zu pairs of regions are more than the limit of %d", count,
                       GW_MAX_LAYOUT_REGIONS);
    int status = create(locals, remotes, count, &plan);
    if (status == 0)
        status = adopt(plan, count_pages(plan, page_size), &plan);
    if (status)
        return status;
    gw_route_prepare(plan);
    *layout = (gw_layout *)plan;
    return 0;
}

int gw_plan_check(const struct gw_plan *plan, bool put, bool verifies)
{
    for (size_t i = 0; i < plan->pair_count; i++) {
        const struct gw_pair *pair = &plan->pairs[i];
        if (pair->local->why_stale)
            return gw_region_check(pair->local);
        if (pair->local->withdrawn)
            return gw_fail(-ESTALE, "the local region has been deregistered");
        if (pair->remote->stale)
            return gw_fail_revoked();
        if (!(pair->remote->access & (put ? GW_WRITE : GW_READ)))
            return gw_fail(-EACCES, "the peer's region is not exposed for %s",
                           put ? "writing" : "reading");
        if (verifies && !(pair->remote->access & GW_READ))
            return gw_fail(-EACCES,
                           "verifying reads the peer's region, which is not exposed for reading");
        if (!put && !pair->local->placement.writable)
            return gw_fail(-EACCES, "the local region is read-only");
    }
    return 0;
}

void gw_plan_release(struct gw_plan *plan)
{
    if (--plan->references)
        return;
    if (plan->table)
        gw_memory_ops(plan->pairs[0].local->placement.device.kind)->table_close(plan->table);
    for (size_t i = 0; i < plan->pair_count; i++) {
        gw_region_release(plan->pairs[i].local);
        gw_target_release(plan->pairs[i].remote);
    }
    free(plan->segments.at);
    free(plan);
}

void gw_plan_free(struct gw_plan *plan)
{
    if (!plan)
        return;
    gw_node *node = plan->peer->node;
    gw_lock(node);
    gw_dlist_remove(&plan->link);
    gw_plan_release(plan);
    gw_unlock(node);
}

void gw_list_free(gw_list *list)
{
    gw_plan_free((struct gw_plan *)list);
}

void gw_layout_free(gw_layout *layout)
{
    gw_plan_free((struct gw_plan *)layout);
}
