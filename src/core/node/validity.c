/* SPDX-License-Identifier: Apache-2.0 */
#include "core/node/validity.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "core/node/region.h"

#include <stdlib.h>

#define WATCH_PERIOD (100 * GW_MS)
/* However many regions there are, watching them takes at most one part in this many of a core. */
#define WATCH_SHARE 300

/* Mixes the ids at every `stride` bytes and at the last byte. False if the driver fails. */
static bool read_ids(const gw_region *region, uint64_t stride, uint64_t *mixed)
{
    struct gw_device device = region->placement.device;
    const struct gw_memory_ops *ops = gw_memory_ops(device.kind);
    uint64_t last = region->placement.smallest_mapping ? region->length - 1 : 0;

    *mixed = 0;
    for (uint64_t offset = 0, id; ops->buffer_id; offset = GW_MIN(offset + stride, last)) {
        if (ops->buffer_id(device.index, region->base + offset, &id))
            return false;
        *mixed = *mixed * UINT64_C(0x100000001b3) + id;
        if (offset == last)
            break;
    }
    return true;
}

int gw_identity_take(gw_region *region, const struct gw_region_options *options)
{
    struct gw_identity *identity = &region->identity;

    if (options->guard_count > GW_MAX_GUARDS)
        return gw_fail(-E2BIG, "%zu guards are more than the limit of %d", options->guard_count,
                       GW_MAX_GUARDS);
    for (size_t i = 0; i < options->guard_count; i++) {
        if (!options->guards || !options->guards[i].word)
            return gw_fail(-EINVAL, "guard %zu, or its word, is NULL", i);
        identity->guards[identity->guard_count++] = options->guards[i];
    }
    return read_ids(region, region->length, &identity->ends) &&
                   read_ids(region, region->placement.smallest_mapping, &identity->whole)
               ? 0
               : gw_fail(-EIO, "cannot identify the memory: %s", gw_error());
}

static const char *guards_failure(const struct gw_identity *identity)
{
    for (size_t i = 0; i < identity->guard_count; i++)
        if (__atomic_load_n(identity->guards[i].word, __ATOMIC_RELAXED) !=
            identity->guards[i].value)
            return "its tensor has moved to other memory";
    return NULL;
}

static const char *ids_failure(const gw_region *region, enum gw_mappings which)
{
    bool every = which == GW_EVERY_MAPPING;
    uint64_t found;

    /* A failing driver says nothing about the memory, and fails any transfer by itself. */
    if (!read_ids(region, every ? region->placement.smallest_mapping : region->length, &found) ||
        found == (every ? region->identity.whole : region->identity.ends))
        return NULL;
    return "its GPU memory has been freed or remapped";
}

/* Gives whether it is valid. The gate keeps the guards' words alive. */
static bool validate(gw_region *region, bool ids_are_valid, enum gw_mappings which)
{
    if (!gw_gate_enter(&region->gate))
        return false;
    const char *why = guards_failure(&region->identity);
    if (!why && !ids_are_valid)
        why = ids_failure(region, which);
    gw_gate_leave(&region->gate);
    if (why) {
        gw_lock(region->node);
        gw_region_invalidate(region, why);
        gw_unlock(region->node);
    }
    return !why;
}

static bool can_be_validated(const gw_region *region)
{
    return region->identity.guard_count || region->placement.device.kind != GW_MEMORY_HOST;
}

void gw_region_validate(gw_region *region, enum gw_mappings which)
{
    if (can_be_validated(region))
        validate(region, false, which);
}

static bool in_same_allocation(const gw_region *a, const gw_region *b)
{
    return gw_same_device(a->placement.device, b->placement.device) &&
           a->identity.whole == b->identity.whole;
}

int gw_exported_regions_validate(gw_node *node, enum gw_mappings which)
{
    size_t count = 0;

    gw_lock(node);
    size_t watched = node->watched.count;
    gw_region **regions = watched ? malloc(watched * sizeof(void *)) : NULL;
    GW_EACH (gw_region, region, &node->watched, watch_link) {
        if (!regions)
            break;
        region->references++;
        regions[count++] = region;
    }
    gw_unlock(node);
    if (!regions)
        return watched ? gw_fail_memory() : 0;

    /* A model's tensors lie side by side, so most need no driver call of their own. */
    bool valid = false;
    for (size_t i = 0; i < count; i++)
        valid =
            validate(regions[i], valid && in_same_allocation(regions[i], regions[i - 1]), which);
    gw_lock(node);
    while (count)
        gw_region_release(regions[--count]);
    gw_unlock(node);
    free(regions);
    return 0;
}

static void start_watching(struct gw_task *task)
{
    gw_node *node = GW_CONTAINER_OF(task, gw_node, start_watching);

    if (!node->next_watch)
        node->next_watch = gw_now() + WATCH_PERIOD;
}

void gw_validity_init(gw_node *node)
{
    node->start_watching.run = start_watching;
}

void gw_validity_watch(gw_region *region)
{
    gw_node *node = region->node;

    if (!can_be_validated(region))
        return;
    gw_dlist_append(&node->watched, &region->watch_link);
    if (node->watched.count == 1)
        gw_loop_post(&node->control, &node->start_watching);
}

int64_t gw_validity_poll(gw_node *node)
{
    if (!node->next_watch)
        return GW_NEVER;
    int64_t start = gw_now();
    if (start < node->next_watch)
        return node->next_watch - start;

    int64_t used = gw_thread_cpu_time();
    gw_exported_regions_validate(node, GW_EVERY_MAPPING);
    used = gw_thread_cpu_time() - used;
    int64_t pause = GW_MAX(WATCH_PERIOD, WATCH_SHARE * used);
    gw_lock(node);
    node->next_watch = node->watched.first ? gw_now() + pause : 0;
    gw_unlock(node);
    return pause;
}
