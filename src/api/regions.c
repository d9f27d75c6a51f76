/* SPDX-License-Identifier: Apache-2.0 */
/* Registering, exposing and deregistering memory. */
#include "base/clock.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/sized.h"
#include "core/node/export.h"
#include "core/node/gate.h"
#include "core/node/node.h"
#include "core/node/region.h"
#include "core/node/remote.h"
#include "core/node/stream_event.h"
#include "core/node/transport.h"
#include "core/node/validity.h"
#include "core/staging/page_in.h"
#include "core/staging/staging.h"
#include "memory/memory.h"

#include <inttypes.h>
#include <stdlib.h>

static void gate_emptied(struct gw_gate *gate)
{
    gw_node *node = GW_CONTAINER_OF(gate, gw_region, gate)->node;

    gw_lock(node);
    gw_announce_locked(node);
    gw_unlock(node);
}

static int check_options(const struct gw_region_options *options)
{
    if (options->flags & ~(uint64_t)GW_REGION_READ_ONLY)
        return gw_fail(-EINVAL, "the region flags 0x%" PRIx64 " are unknown", options->flags);
    if (options->guard_count > GW_MAX_GUARDS)
        return gw_fail(-E2BIG, "%zu guards are more than the limit of %d", options->guard_count,
                       GW_MAX_GUARDS);
    for (size_t i = 0; i < options->guard_count; i++)
        if (!options->guards || !options->guards[i].word)
            return gw_fail(-EINVAL, "guard %zu, or its word, is NULL", i);
    return options->device.kind == GW_MEMORY_AUTO ? 0 : gw_device_check(options->device);
}

static int place(void *memory, uint64_t length, const struct gw_region_options *options,
                 struct gw_placement *placement)
{
    if (length == 0)
        return gw_fail(-EINVAL, "a region cannot have a length of 0");
    int status = gw_memory_locate(memory, length, placement);
    if (status)
        return status;
    if (options->device.kind != GW_MEMORY_AUTO &&
        !gw_same_device(placement->device, options->device))
        return gw_fail(-EINVAL, "the memory at %p is on %s, not on %s", memory,
                       GW_DEVICE_TEXT(placement->device), GW_DEVICE_TEXT(options->device));
    placement->writable &= !(options->flags & GW_REGION_READ_ONLY);
    return 0;
}

static int attach(gw_region *region)
{
    int status = gw_region_identify(region);

    GW_EACH_TRANSPORT (ops, region->node->transports) {
        if (ops->register_region && status == 0)
            status = ops->register_region(region);
    }
    return status;
}

static void detach_and_release(gw_region *region)
{
    gw_node *node = region->node;

    GW_EACH_TRANSPORT (ops, node->transports) {
        if (region->transport_state[ops->id])
            ops->deregister_region(region);
    }
    gw_lock(node);
    gw_region_release(region);
    gw_unlock(node);
}

/* A node's first region on a GPU says where to map them. That goes on while more are registered. */
static void warm_up_remotes_locked(const gw_node *node, enum gw_memory kind)
{
    GW_EACH (gw_remote, remote, &node->remotes, link) {
        if (kind != GW_MEMORY_HOST && remote->target->device.kind == kind)
            gw_target_warm_up(remote->target);
    }
}

int gw_register(gw_node *node, void *memory, uint64_t length,
                const struct gw_region_options *options, gw_region **region)
{
    struct gw_region_options wanted;
    struct gw_placement placement;

    if (!node || !region)
        return gw_fail_null(node ? "region" : "node");
    int status = gw_sized_read(&wanted, sizeof wanted, options, "gw_region_options");
    if (status || (status = check_options(&wanted)) ||
        (status = place(memory, length, &wanted, &placement)) ||
        (status = gw_staging_prepare(node->staging, placement.device)))
        return status;
    gw_region *made = malloc(sizeof *made + wanted.guard_count * sizeof *made->guards);
    if (!made)
        return gw_fail_memory();
    *made = (gw_region){.node = node,
                        .base = memory,
                        .length = length,
                        .placement = placement,
                        .gate.emptied = gate_emptied,
                        .references = 1,
                        .guard_count = wanted.guard_count};
    for (size_t i = 0; i < wanted.guard_count; i++)
        made->guards[i] = wanted.guards[i];
    if ((status = attach(made))) {
        detach_and_release(made);
        return status;
    }
    if (placement.device.kind == GW_MEMORY_HOST)
        gw_pages_forget(0, (uintptr_t)memory, length);
    gw_lock(node);
    made->id = ++node->last_region_id;
    bool first_of_its_kind = node->latest_device[placement.device.kind].kind == GW_MEMORY_AUTO;
    node->latest_device[placement.device.kind] = placement.device;
    gw_dlist_append(&node->regions, &made->link);
    if (first_of_its_kind)
        warm_up_remotes_locked(node, placement.device.kind);
    gw_unlock(node);
    *region = made;
    return 0;
}

int gw_region_extent(const void *memory, uint64_t length, uint64_t *extent)
{
    struct gw_placement placement;

    if (!extent)
        return gw_fail_null("extent");
    if (length == 0)
        return gw_fail(-EINVAL, "a region cannot have a length of 0");
    int status = gw_memory_locate_start(memory, length, &placement);
    if (status == 0)
        *extent = placement.extent;
    return status;
}

int gw_region_info(gw_region *region, struct gw_region_info *info)
{
    if (!region)
        return gw_fail_null("region");
    gw_lock(region->node);
    struct gw_region_info ours = {
        .device = region->placement.device, .length = region->length, .access = region->access};
    gw_unlock(region->node);
    return gw_sized_write(info, &ours, sizeof ours, "gw_region_info");
}

/* ---- Exposing ---- */

static int check_name_locked(gw_region *region, const char *name, bool replaces)
{
    if (region->withdrawn)
        return gw_region_check(region);
    if (region->name || region->exposing)
        return gw_fail(-EEXIST, "the region is exposed as \"%s\" already",
                       GW_SHOWN(region->name ? region->name : name));
    const gw_region *holder = gw_region_named(region->node, name);
    if (holder && !holder->why_stale && !replaces)
        return gw_fail(-EEXIST, "another region is exposed as \"%s\"", GW_SHOWN(name));
    return 0;
}

static void stream_reached(void *owner, int status)
{
    gw_region *region = owner;

    region->stream_event = NULL;
    region->ready_status = status;
    gw_waiters_resume(&region->node->name_waiters);
}

static int publish_locked(gw_region *region, const char *name, unsigned access, bool replaces)
{
    gw_region *holder = gw_region_named(region->node, name);

    int status = check_name_locked(region, name, replaces);
    if (status || (status = gw_region_take_name(region, name)))
        return status;
    if (holder)
        gw_region_withdraw(holder);
    region->access = access;
    gw_waiters_resume(&region->node->name_waiters);
    return 0;
}

/* The name is checked before the transports make their keys, which is slow, and taken after. */
static int expose(gw_region *region, const char *name, unsigned access, bool replaces,
                  struct gw_stream_event *stream_event)
{
    gw_node *node = region->node;

    gw_region_validate(region, GW_END_MAPPINGS);
    gw_lock(node);
    gw_region_validate_locked(gw_region_named(node, name));
    int status = check_name_locked(region, name, replaces);
    region->exposing |= status == 0;
    gw_unlock(node);
    if (status)
        return status;
    GW_EACH_TRANSPORT (ops, node->transports) {
        if (ops->expose_region)
            ops->expose_region(region, access);
    }
    gw_lock(node);
    region->exposing = false;
    status = publish_locked(region, name, access, replaces);
    if (status == 0 && stream_event) {
        region->stream_event = stream_event;
        region->ready_status = -EINPROGRESS;
        gw_stream_event_watch_locked(node, stream_event, region, stream_reached);
    }
    gw_unlock(node);
    return status;
}

static int check_and_expose(gw_region *region, const char *name, unsigned access, bool replaces,
                            const struct gw_stream *stream)
{
    struct gw_stream_event *stream_event = NULL;

    if (!region)
        return gw_fail(-EINVAL, "the region to expose is NULL");
    if (access == 0 || access & ~(unsigned)(GW_READ | GW_WRITE))
        return gw_fail(-EINVAL, "access must be GW_READ, GW_WRITE or both, not %u", access);
    if (access & GW_WRITE && !region->placement.writable)
        return gw_fail(-EACCES, "the region is read-only, so peers cannot have GW_WRITE");
    int status = gw_name_check(name);
    if (status == 0 && stream)
        status = gw_stream_event_record(stream, &region->placement.device, &stream_event);
    if (status == 0)
        status = expose(region, name, access, replaces, stream_event);
    if (status)
        gw_stream_event_free(stream_event);
    return status;
}

int gw_expose(gw_region *region, const char *name, unsigned access)
{
    return check_and_expose(region, name, access, false, NULL);
}

int gw_expose_after(gw_region *region, const char *name, unsigned access,
                    const struct gw_stream *stream)
{
    return check_and_expose(region, name, access, false, stream);
}

int gw_expose_replace(gw_region *region, const char *name, unsigned access,
                      const struct gw_stream *stream)
{
    return check_and_expose(region, name, access, true, stream);
}

/* ---- Deregistering ---- */

static const char *still_used_by(gw_region *region)
{
    if (region->requests)
        return "requests of this node";
    if (region->exports.first)
        return "a peer that has not let go of it";
    return gw_gate_is_empty(&region->gate) ? NULL : "a copy under way";
}

int gw_deregister(gw_region *region, int timeout_ms)
{
    if (!region)
        return gw_fail_null("region");
    gw_node *node = region->node;
    int64_t deadline = gw_deadline(timeout_ms);
    const char *user;

    if (gw_timeout_check(timeout_ms))
        return -EINVAL;
    gw_lock(node);
    gw_region_withdraw(region);
    gw_region_forget_name(region);
    if (region->stream_event) {
        region->stream_event->owner = NULL;
        stream_reached(region, -ECANCELED);
    }
    while ((user = still_used_by(region)) && gw_wait_locked(node, deadline))
        continue;
    if (!user)
        gw_dlist_remove(&region->link);
    gw_unlock(node);
    if (user)
        return gw_fail(-EBUSY, "the region is withdrawn, but still in use by %s", user);
    detach_and_release(region);
    return 0;
}

static bool is_stale_region_exported(const gw_node *node)
{
    GW_EACH (gw_region, region, &node->watched, watch_link) {
        if (region->why_stale)
            return true;
    }
    return false;
}

int gw_check_regions(gw_node *node, int timeout_ms)
{
    if (!node)
        return gw_fail_null("node");
    const int64_t deadline = gw_deadline(timeout_ms);
    bool exported;

    if (gw_timeout_check(timeout_ms))
        return -EINVAL;
    const int status = gw_exported_regions_validate(node, GW_EVERY_MAPPING);
    if (status)
        return status;
    gw_lock(node);
    while ((exported = is_stale_region_exported(node)) && gw_wait_locked(node, deadline))
        continue;
    gw_unlock(node);
    return exported ? gw_fail(-EBUSY, "a peer has not let go of a stale region") : 0;
}
