/* SPDX-License-Identifier: Apache-2.0 */
#include "core/node/validity.h"

#include "base/clock.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/numbers.h"
#include "core/node/export.h"
#include "core/node/gate.h"
#include "core/node/node.h"
#include "core/node/region.h"
#include "memory/memory.h"

#include <stdlib.h>

#define WATCH_PERIOD (100 * GW_MS)
/* However many regions there are, watching them takes at most one part in this many of a core. */
#define WATCH_SHARE 300

/*
 * Mixes the ids at every `stride` bytes and at the last byte, each id once: regions in the same
 * mappings get the same result. False if the driver fails.
 */
static bool read_ids(const gw_region *region, uint64_t stride, uint64_t *mixed)
{
    struct gw_device device = region->placement.device;
    const struct gw_memory_ops *ops = gw_memory_ops(device.kind);
    uint64_t last = region->placement.smallest_mapping ? region->length - 1 : 0;

    *mixed = 0;
    for (uint64_t offset = 0, id, previous = UINT64_MAX; ops->buffer_id;
         offset = GW_MIN(offset + stride, last), previous = id) {
        if (ops->buffer_id(device.index, region->base + offset, &id))
            return false;
        if (id != previous)
            *mixed = *mixed * UINT64_C(0x100000001b3) + id;
        if (offset == last)
            break;
    }
    return true;
}

int gw_region_identify(gw_region *region)
{
    return read_ids(region, region->length, &region->end_ids) &&
                   read_ids(region, region->placement.smallest_mapping, &region->allocation)
               ? 0
               : gw_fail(-EIO, "cannot identify the memory: %s", gw_error());
}

static const char *guards_failure(const gw_region *region)
{
    uint64_t changed = 0;

    for (size_t i = 0; i < region->guard_count; i++)
        changed |=
            __atomic_load_n(region->guards[i].word, __ATOMIC_RELAXED) ^ region->guards[i].value;
    return changed ? "its tensor was moved, or a module that held it was changed" : NULL;
}

static const char *ids_failure(const gw_region *region, enum gw_mappings which)
{
    bool every = which == GW_EVERY_MAPPING;
    uint64_t found;

    /* A failing driver says nothing about the memory, and fails any transfer by itself. */
    if (!read_ids(region, every ? region->placement.smallest_mapping : region->length, &found) ||
        found == (every ? region->allocation : region->end_ids))
        return NULL;
    return "its GPU memory has been freed or remapped";
}

static void invalidate(gw_region *region, const char *why)
{
    gw_lock(region->node);
    if (!region->withdrawn) {
        region->why_stale = why;
        gw_region_withdraw(region);
        gw_region_check(region);
        gw_log(GW_LOG_WARN, "%s", gw_error());
    }
    gw_unlock(region->node);
}

static bool in_same_allocation(const gw_region *a, const gw_region *b)
{
    return gw_same_device(a->placement.device, b->placement.device) &&
           a->allocation == b->allocation;
}

static const char *failure_of(const gw_region *region, enum gw_mappings which,
                              const gw_region **valid)
{
    const char *why = guards_failure(region);

    if (!why && !(*valid && in_same_allocation(region, *valid)))
        why = ids_failure(region, which);
    if (!why)
        *valid = region;
    return why;
}

void gw_region_validate_next(gw_region *region, enum gw_mappings which, const gw_region **valid)
{
    /* The gate keeps the guards' words alive. */
    if (region == *valid || !gw_region_can_go_stale(region) || !gw_gate_enter(&region->gate))
        return;
    const char *why = failure_of(region, which, valid);
    gw_gate_leave(&region->gate);
    if (why)
        invalidate(region, why);
}

int gw_region_validate_in_use(gw_region *region, const gw_region **valid)
{
    const char *why = region == *valid ? NULL : failure_of(region, GW_END_MAPPINGS, valid);

    if (!why)
        return 0;
    invalidate(region, why);
    return gw_fail(-ESTALE, "a local region is stale: %s", why);
}

void gw_region_validate(gw_region *region, enum gw_mappings which)
{
    gw_region_validate_next(region, which, &(const gw_region *){NULL});
}

void gw_region_validate_locked(gw_region *region)
{
    if (!region || !gw_region_can_go_stale(region))
        return;
    gw_node *node = region->node;

    region->references++;
    gw_unlock(node);
    gw_region_validate(region, GW_EVERY_MAPPING);
    gw_lock(node);
    gw_region_release(region);
}

int gw_exported_regions_validate(gw_node *node, enum gw_mappings which)
{
    const gw_region *valid = NULL;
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

    for (size_t i = 0; i < count; i++)
        gw_region_validate_next(regions[i], which, &valid);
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
