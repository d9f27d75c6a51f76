/* SPDX-License-Identifier: Apache-2.0 */
#include "core/node/region.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/numbers.h"
#include "base/sized.h"
#include "core/node/export.h"
#include "core/node/peer.h"
#include "core/node/stream_event.h"
#include "core/node/wire.h"
#include "transports/ipc/copy_engine.h"
#include "transports/rma/mrs.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

static int compare_ids(const void *a, const void *b)
{
    const gw_region *left = a;
    const gw_region *right = b;
    return (left->id > right->id) - (left->id < right->id);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const gw_region *)a)->name, ((const gw_region *)b)->name);
}

static gw_region *find(void *const *tree, const gw_region *key,
                       int (*compare)(const void *, const void *))
{
    gw_region **found = tfind(key, tree, compare);
    return found && ((*found)->access || (*found)->why_stale) ? *found : NULL;
}

gw_region *gw_region_named(gw_node *node, const char *name)
{
    return find(&node->regions_by_name, &(gw_region){.name = (char *)name}, compare_names);
}

gw_region *gw_region_numbered(gw_node *node, uint64_t id)
{
    return find(&node->regions_by_id, &(gw_region){.id = id}, compare_ids);
}

void gw_region_release(gw_region *region)
{
    if (--region->references)
        return;
    free(region->mrs);
    free(region);
}

static void gate_emptied(struct gw_gate *gate)
{
    gw_node *node = GW_CONTAINER_OF(gate, gw_region, gate)->node;
    gw_lock(node);
    gw_announce_locked(node);
    gw_unlock(node);
}

static int place(void *memory, uint64_t length, const struct gw_region_options *options,
                 struct gw_placement *placement)
{
    bool stated = options->device.kind != GW_MEMORY_AUTO;

    if (options->flags & ~(uint64_t)GW_REGION_READ_ONLY)
        return gw_fail(-EINVAL, "the region flags 0x%" PRIx64 " are unknown", options->flags);
    if (length == 0)
        return gw_fail(-EINVAL, "a region cannot have a length of 0");
    int status = stated ? gw_device_check(options->device) : 0;
    if (status == 0)
        status = gw_memory_locate(memory, length, placement);
    if (status)
        return status;
    if (stated && !gw_same_device(placement->device, options->device))
        return gw_fail(-EINVAL, "the memory at %p is on %s, not on %s", memory,
                       GW_DEVICE_TEXT(placement->device), GW_DEVICE_TEXT(options->device));
    placement->writable &= !(options->flags & GW_REGION_READ_ONLY);
    return 0;
}

int gw_register(gw_node *node, void *memory, uint64_t length,
                const struct gw_region_options *options, gw_region **region)
{
    struct gw_region_options wanted;
    struct gw_placement placement;

    if (!node || !region)
        return gw_fail_null(node ? "region" : "node");
    int status = gw_sized_read(&wanted, sizeof wanted, options, "gw_region_options");
    if (status == 0)
        status = place(memory, length, &wanted, &placement);
    if (status == 0)
        status = gw_staging_prepare(&node->staging, placement.device);
    if (status == 0)
        status = gw_ipc_prepare(node, placement.device);
    if (status)
        return status;

    gw_region *made = malloc(sizeof *made);
    if (!made)
        return gw_fail_memory();
    *made = (gw_region){.node = node,
                        .base = memory,
                        .length = length,
                        .placement = placement,
                        .gate.emptied = gate_emptied,
                        .references = 1};
    status = gw_identity_take(made, &wanted);
    if (status == 0)
        status = gw_mrs_open(made);
    if (status) {
        free(made);
        return status;
    }
    gw_lock(node);
    made->id = ++node->last_region_id;
    node->latest_device[placement.device.kind] = placement.device;
    gw_dlist_append(&node->regions, &made->link);
    gw_unlock(node);
    *region = made;
    return 0;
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

static void forget_name_locked(gw_region *region)
{
    if (!region->name)
        return;
    tdelete(region, &region->node->regions_by_name, compare_names);
    tdelete(region, &region->node->regions_by_id, compare_ids);
    free(region->name);
    region->name = NULL;
}

static int reserve_name_locked(gw_region *region, const char *name)
{
    gw_node *node = region->node;

    if (region->withdrawn)
        return gw_region_check(region);
    if (region->name)
        return gw_fail(-EEXIST, "the region is exposed as \"%s\" already", GW_SHOWN(region->name));
    gw_region **holder =
        tfind(&(gw_region){.name = (char *)name}, &node->regions_by_name, compare_names);
    if (holder && !(*holder)->why_stale)
        return gw_fail(-EEXIST, "another region is exposed as \"%s\"", GW_SHOWN(name));
    if (holder)
        forget_name_locked(*holder);
    region->name = strdup(name);
    if (region->name && tsearch(region, &node->regions_by_name, compare_names) &&
        tsearch(region, &node->regions_by_id, compare_ids))
        return 0;
    forget_name_locked(region);
    return gw_fail_memory();
}

int gw_name_check(const char *name)
{
    if (!name || !name[0])
        return gw_fail(-EINVAL, "a region's name cannot be NULL or empty");
    if (strnlen(name, GW_MAX_NAME + 1) > GW_MAX_NAME)
        return gw_fail(-E2BIG, "a region's name has at most %d bytes", GW_MAX_NAME);
    return 0;
}

static void stream_reached(void *owner, int status)
{
    gw_region *region = owner;
    region->stream_event = NULL;
    region->ready_status = status;
}

int gw_expose_after(gw_region *region, const char *name, unsigned access,
                    const struct gw_stream *stream)
{
    struct gw_stream_event *stream_event = NULL;

    if (!region)
        return gw_fail_null("region");
    if (access == 0 || access & ~(unsigned)(GW_READ | GW_WRITE))
        return gw_fail(-EINVAL, "access must be GW_READ, GW_WRITE or both, not %u", access);
    if (access & GW_WRITE && !region->placement.writable)
        return gw_fail(-EACCES, "the region is read-only, so peers cannot have GW_WRITE");
    int status = gw_name_check(name);
    if (status == 0 && stream)
        status = gw_stream_event_record(stream, &region->placement.device, &stream_event);
    if (status)
        return status;

    gw_node *node = region->node;
    gw_region_validate(region, GW_END_MAPPINGS);
    gw_lock(node);
    gw_region_validate_locked(gw_region_named(node, name));
    status = reserve_name_locked(region, name);
    gw_unlock(node);
    if (status) {
        gw_stream_event_free(stream_event);
        return status;
    }
    gw_mrs_expose(region, access);

    gw_lock(node);
    region->access = region->withdrawn ? 0 : access;
    region->stream_event = stream_event;
    if (stream_event) {
        region->ready_status = -EINPROGRESS;
        gw_stream_event_watch_locked(node, stream_event, region, stream_reached);
    }
    gw_unlock(node);
    return 0;
}

int gw_expose(gw_region *region, const char *name, unsigned access)
{
    return gw_expose_after(region, name, access, NULL);
}

static void withdraw_locked(gw_region *region)
{
    if (region->withdrawn)
        return;
    region->withdrawn = true;
    region->access = 0;
    gw_gate_close(&region->gate);
    gw_exports_revoke(region);
}

void gw_region_invalidate(gw_region *region, const char *why)
{
    if (region->withdrawn)
        return;
    region->why_stale = why;
    withdraw_locked(region);
    gw_region_check(region);
    gw_log(GW_LOG_WARN, "%s", gw_error());
}

gw_region *gw_region_validate_locked(gw_region *region)
{
    if (!region)
        return NULL;
    gw_node *node = region->node;

    region->references++;
    gw_unlock(node);
    gw_region_validate(region, GW_EVERY_MAPPING);
    gw_lock(node);
    if (!region->name) {
        gw_region_release(region);
        return NULL;
    }
    region->references--; /* not the last: a region keeps its name until it is deregistered */
    return region;
}

int gw_region_check(const gw_region *region)
{
    if (region && region->why_stale)
        return gw_fail(-ESTALE, "the region%s%s is stale, and has to be registered again: %s",
                       region->name ? " " : "", region->name ? GW_SHOWN(region->name) : "",
                       region->why_stale);
    return !region || region->withdrawn ? gw_target_op_status(-ECANCELED) : 0;
}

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
    withdraw_locked(region);
    forget_name_locked(region);
    if (region->stream_event)
        region->stream_event->owner = NULL;
    region->stream_event = NULL;
    while ((user = still_used_by(region)) &&
           gw_condition_wait(&node->changed, &node->lock, deadline))
        continue;
    if (!user)
        gw_dlist_remove(&region->link);
    gw_unlock(node);
    if (user)
        return gw_fail(-EBUSY, "the region is withdrawn, but still in use by %s", user);

    gw_mrs_close(region);
    gw_lock(node);
    gw_region_release(region);
    gw_unlock(node);
    return 0;
}

int gw_target_op_status(int status)
{
    return status == -ECANCELED ? gw_fail(-ESTALE, "the region has been deregistered") : status;
}

static int admit_locked(struct gw_target_op *op, gw_region *region, enum gw_access access)
{
    if (!region || region->withdrawn)
        return gw_region_check(region);
    if (!(region->access & access) || region->ready_status)
        return gw_fail(-EACCES, "the region is not exposed for %s",
                       access == GW_READ ? "reading" : "writing");
    for (uint32_t i = 0; i < op->iov.ranges.count; i++)
        if (!gw_within(op->ranges[i].offset, op->ranges[i].length, region->length))
            return gw_fail(-ERANGE, "a range lies outside the region");
    region->references++;
    op->region = region;
    op->inbound.region = region;
    op->iov.base = region->base;
    op->iov.placement = region->placement;
    op->iov.gate = &region->gate;
    return 0;
}

static int validate_target_op(struct gw_target_op *op)
{
    gw_region *region = op->region;

    gw_region_validate(region, GW_END_MAPPINGS);
    if (!gw_gate_is_closed(&region->gate))
        return 0;
    gw_node *node = region->node;
    gw_lock(node);
    int status = gw_region_check(region);
    gw_region_release(region);
    gw_unlock(node);
    return status;
}

int gw_target_op_open(gw_peer *peer, uint64_t region, enum gw_access access,
                      struct gw_reader *ranges, uint32_t count, uint64_t bytes,
                      struct gw_target_op **op)
{
    gw_node *node = peer->node;

    if (count > GW_IOV_RANGES || bytes == 0 || bytes > node->staging.buffer_size)
        return gw_fail(-EPROTO, "the peer asked for more at once than was agreed");
    struct gw_target_op *made = malloc(sizeof *made + count * sizeof *made->ranges);
    if (!made)
        return gw_fail_memory();
    *made = (struct gw_target_op){.iov = {.ranges = {made->ranges, count}, .bytes = bytes},
                                  .inbound.peer = peer};

    int status;
    if (gw_read_ranges(ranges, &made->iov.ranges) != bytes || ranges->failed) {
        status = gw_fail(-EPROTO, "the peer's ranges do not add up");
    } else {
        gw_lock(node);
        status = admit_locked(made, gw_region_numbered(node, region), access);
        gw_unlock(node);
    }
    if (status || (status = validate_target_op(made)))
        free(made);
    else
        *op = made;
    return status;
}

int gw_target_op_read(gw_peer *peer, enum gw_access access, struct gw_reader *wire_iov,
                      struct gw_target_op **op)
{
    uint64_t region = gw_read_u64(wire_iov);
    uint32_t bytes = gw_read_u32(wire_iov);
    uint16_t count = gw_read_u16(wire_iov);
    return gw_target_op_open(peer, region, access, wire_iov, count, bytes, op);
}

void gw_target_op_close(struct gw_target_op *op)
{
    if (!op)
        return;
    gw_node *node = op->region->node;
    gw_lock(node);
    gw_region_release(op->region);
    gw_unlock(node);
    free(op);
}
