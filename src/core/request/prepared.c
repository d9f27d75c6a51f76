/* SPDX-License-Identifier: Apache-2.0 */
#include "core/request/prepared.h"

#include "base/dlist.h"
#include "base/error.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/remote.h"
#include "core/node/transport.h"
#include "core/plan/block.h"
#include "core/plan/plan.h"
#include "memory/memory.h"

#include <stdlib.h>

static int check_pair(const gw_region *local, const gw_remote *remote, const gw_remote *first)
{
    if (!local || !remote)
        return gw_fail(-EINVAL, "a %s is NULL", local ? "remote" : "local region");
    if (local->node != remote->target->peer->node)
        return gw_fail(-EINVAL, "the local region and the remote belong to different nodes");
    if (remote->target->peer != first->target->peer)
        return gw_fail(-EINVAL, "the remotes belong to different peers");
    return 0;
}

static struct gw_block_ends lengths_of(const gw_region *local, const gw_remote *remote)
{
    return (struct gw_block_ends){local->length, remote->target->length};
}

static int check_block(const struct gw_block *block, const gw_remote *first, unsigned known_flags,
                       struct gw_block_ends *ends)
{
    int status = check_pair(block->local, block->remote, first);

    if (status == 0 && block->flags & ~known_flags)
        status = gw_fail(-EINVAL, "the flags 0x%x do not apply here", block->flags);
    return status ? status : gw_block_check(block, lengths_of(block->local, block->remote), ends);
}

static struct gw_prepared *create(size_t most_pairs)
{
    struct gw_prepared *made = malloc(sizeof *made + most_pairs * sizeof *made->pairs);

    if (made)
        *made = (struct gw_prepared){.references = 1};
    return made;
}

static void destroy(struct gw_prepared *prepared)
{
    gw_plan_free(&prepared->plan);
    free(prepared->layers);
    free(prepared);
}

static bool take_one_route(const struct gw_pair *a, const struct gw_pair *b)
{
    return gw_same_device(a->local->placement.device, b->local->placement.device) &&
           !a->local->placement.copies_only == !b->local->placement.copies_only &&
           gw_same_device(a->remote->device, b->remote->device);
}

/* Keeps it if `status` is 0; else frees it. */
static int adopt(struct gw_prepared *made, int status, struct gw_prepared **prepared)
{
    if (status) {
        destroy(made);
        return status;
    }
    struct gw_pair *const end = made->pairs + made->pair_count;
    for (struct gw_pair *pair = end; pair-- > made->pairs;)
        pair->section_end = pair + 1 < end && take_one_route(pair, pair + 1)
                                ? pair[1].section_end
                                : (size_t)(pair + 1 - made->pairs);
    made->peer = made->pairs->remote->peer;

    gw_node *node = made->peer->node;
    gw_lock(node);
    for (struct gw_pair *pair = made->pairs; pair < end; pair++) {
        pair->local->references++;
        pair->remote->references++;
    }
    gw_dlist_append(&node->prepared, &made->link);
    gw_unlock(node);
    *prepared = made;
    return 0;
}

/* Gives its index. */
static size_t pair_for(struct gw_prepared *prepared, gw_region *local, const gw_remote *remote)
{
    struct gw_pair *end = &prepared->pairs[prepared->pair_count];

    if (!prepared->pair_count || end[-1].local != local || end[-1].remote != remote->target) {
        *end = (struct gw_pair){.local = local, .remote = remote->target};
        prepared->pair_count++;
    }
    return prepared->pair_count - 1;
}

int gw_prepared_of_segments(gw_region *local, gw_remote *remote, const struct gw_segment *segments,
                            size_t count, struct gw_prepared **prepared)
{
    int status = check_pair(local, remote, remote);
    struct gw_prepared *made = status ? NULL : create(1);

    if (!made)
        return status ? status : gw_fail_memory();
    pair_for(made, local, remote);
    return adopt(made, gw_plan_segments(&made->plan, segments, count, lengths_of(local, remote)),
                 prepared);
}

static int add_blocks(struct gw_prepared *made, const struct gw_block *blocks, size_t count,
                      unsigned flags)
{
    int status = 0;

    for (const struct gw_block *block = blocks; block < blocks + count && status == 0; block++)
        if (block->flags == flags && !gw_block_is_empty(block))
            status =
                gw_plan_add_block(&made->plan, pair_for(made, block->local, block->remote), *block);
    return status;
}

int gw_prepared_of_blocks(const struct gw_block *blocks, size_t count,
                          struct gw_prepared **prepared)
{
    struct gw_block_ends ends;

    if (!blocks || count == 0)
        return gw_fail(-EINVAL, "there is no block to say which peer is meant");
    if (count > GW_MAX_BLOCKS)
        return gw_fail(-E2BIG, "%zu blocks are more than the limit of %d", count, GW_MAX_BLOCKS);
    for (size_t i = 0; i < count; i++) {
        int status = check_block(&blocks[i], blocks->remote, GW_VERIFY, &ends);
        if (status)
            return gw_fail(status, "block %zu: %s", i, gw_error());
    }
    struct gw_prepared *made = create(count);
    if (!made)
        return gw_fail_memory();
    int status = gw_plan_reserve(&made->plan, count, count);
    if (status == 0 && (status = add_blocks(made, blocks, count, 0)) == 0)
        status = add_blocks(made, blocks, count, GW_VERIFY);
    if (made->pair_count == 0)
        pair_for(made, blocks->local, blocks->remote);
    return adopt(made, status, prepared);
}

static int add_layer(struct gw_prepared *made, struct gw_layer layer, const gw_remote *first)
{
    struct gw_block *page = &layer.page;
    struct gw_block_ends ends;

    int status = check_block(page, first, 0, &ends);
    if (status)
        return status;
    if (gw_block_is_empty(page) || !layer.local_page_stride || !layer.remote_page_stride)
        return gw_fail(-EINVAL, "its page is empty, or a page stride is 0");
    gw_block_simplify(page);
    const struct gw_target *remote = page->remote->target;
    made->layers[made->pair_count] =
        (struct gw_paging){layer, (page->local->length - ends.local) / layer.local_page_stride + 1,
                           (remote->length - ends.remote) / layer.remote_page_stride + 1};
    made->pairs[made->pair_count++] = (struct gw_pair){page->local, page->remote->target,
                                                       page->local_offset, page->remote_offset, 0};
    return 0;
}

int gw_prepared_of_layers(const struct gw_layer *layers, size_t count,
                          struct gw_prepared **prepared)
{
    struct gw_prepared *made = create(count);

    if (!made)
        return gw_fail_memory();
    made->layers = malloc(count * sizeof *made->layers);
    int status = made->layers ? 0 : gw_fail_memory();
    for (size_t i = 0; i < count && status == 0; i++)
        if ((status = add_layer(made, layers[i], layers->page.remote)))
            gw_error_set("page 0 of layer %zu: %s", i, gw_error());
    return adopt(made, status, prepared);
}

void gw_prepared_release(struct gw_prepared *prepared)
{
    if (--prepared->references)
        return;
    GW_EACH_TRANSPORT (ops, prepared->peer->transports) {
        if (prepared->transport_state[ops->id])
            ops->unprepare(prepared);
    }
    for (size_t i = 0; i < prepared->pair_count; i++) {
        gw_region_release(prepared->pairs[i].local);
        gw_target_release(prepared->pairs[i].remote);
    }
    destroy(prepared);
}

void gw_prepared_free(struct gw_prepared *prepared)
{
    if (!prepared)
        return;
    gw_node *node = prepared->peer->node;

    gw_lock(node);
    gw_dlist_remove(&prepared->link);
    gw_prepared_release(prepared);
    gw_unlock(node);
}
