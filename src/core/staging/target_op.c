/* SPDX-License-Identifier: Apache-2.0 */
#include "core/staging/target_op.h"

#include "base/codec.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/numbers.h"
#include "core/node/gate.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/validity.h"
#include "core/node/wire.h"
#include "core/plan/block.h"
#include "core/staging/iov.h"
#include "memory/memory.h"

#include <stdlib.h>

/* `ids` gets the region of each range. */
static int read_ranges(struct gw_iov *iov, struct gw_reader *reader, uint64_t *ids,
                       uint64_t most_bytes)
{
    uint64_t runs = 0;

    for (uint32_t i = 0; i < iov->count && !reader->failed; i++) {
        struct gw_range *range = &iov->ranges[i];
        uint8_t flags = gw_read_u8(reader);
        ids[i] = flags & GW_RANGE_NEW_REGION || i == 0 ? gw_read_u64(reader) : ids[i - 1];
        range->start = gw_read_u64(reader);
        range->length = gw_read_u32(reader);
        range->count = flags & GW_RANGE_STRIDED ? gw_read_u32(reader) : 1;
        range->stride = flags & GW_RANGE_STRIDED ? (int64_t)gw_read_u64(reader) : 0;
        reader->failed |= gw_range_bytes(range) == 0;
        runs += range->count;
        if (gw_range_bytes(range) > most_bytes - iov->bytes || runs > GW_IOV_RUNS)
            return gw_fail(-EPROTO, "the peer asked for more at once than was agreed");
        iov->bytes += gw_range_bytes(range);
    }
    return reader->failed ? gw_fail(-EPROTO, "the peer's ranges are empty, or cut short") : 0;
}

static bool lies_within(const struct gw_range *range, uint64_t length)
{
    if (range->count == 1)
        return gw_within(range->start, range->length, length);
    struct gw_block block = {.local_offset = range->start,
                             .length = range->length,
                             .dimension_count = 1,
                             .dimensions = {{range->count, range->stride, 0}}};
    struct gw_block_ends ends;
    return gw_block_check(&block, (struct gw_block_ends){length, length}, &ends) == 0;
}

static int add_region_locked(struct gw_target_op *op, struct gw_gate **gates, gw_region *region,
                             enum gw_access access)
{
    struct gw_iov *iov = &op->iov;

    if (!region || region->withdrawn)
        return gw_region_check(region);
    if (!(region->access & access) || region->ready_status)
        return gw_fail(-EACCES, "the region is not exposed for %s",
                       access == GW_READ ? "reading" : "writing");
    if (iov->gate_count && !gw_same_device(iov->device, region->placement.device))
        return gw_fail_protocol("one slice has regions on several devices");
    region->references++;
    gates[iov->gate_count++] = &region->gate;
    iov->device = region->placement.device;
    iov->copies_only |= region->placement.copies_only != NULL;
    op->inbound.start = GW_MIN(op->inbound.start, (uintptr_t)region->base);
    op->inbound.end = GW_MAX(op->inbound.end, (uintptr_t)region->base + region->length);
    return 0;
}

static int admit(struct gw_target_op *op, const uint64_t *ids, enum gw_access access)
{
    gw_node *node = op->inbound.peer->node;
    struct gw_gate **gates = (struct gw_gate **)(op->ranges + op->iov.count);
    gw_region *region = NULL;
    int status = 0;

    op->iov.gates = gates;
    gw_lock(node);
    for (uint32_t i = 0; i < op->iov.count && status == 0; i++) {
        struct gw_range *range = &op->ranges[i];
        /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): one id a range */
        if (!region || region->id != ids[i]) {
            region = gw_region_numbered(node, ids[i]);
            status = add_region_locked(op, gates, region, access);
        }
        if (status || !region)
            break;
        if (!lies_within(range, region->length))
            status = gw_fail(-ERANGE, "a range lies outside the region");
        range->start += (uintptr_t)region->base;
        range->region = region;
    }
    gw_unlock(node);
    return status;
}

static gw_region *region_of(const struct gw_target_op *op, uint32_t gate)
{
    return GW_CONTAINER_OF(op->iov.gates[gate], gw_region, gate);
}

static int validate(const struct gw_target_op *op)
{
    const gw_region *valid = NULL;

    for (uint32_t i = 0; i < op->iov.gate_count; i++) {
        gw_region *region = region_of(op, i);
        gw_region_validate_next(region, GW_END_MAPPINGS, &valid);
        if (gw_gate_is_closed(&region->gate)) {
            gw_lock(region->node);
            int status = gw_region_check(region);
            gw_unlock(region->node);
            return status;
        }
    }
    return 0;
}

int gw_target_op_open(gw_peer *peer, enum gw_access access, struct gw_reader *wire_iov,
                      struct gw_target_op **op)
{
    uint64_t ids[GW_IOV_RANGES];
    uint32_t count = gw_read_u16(wire_iov);

    if (count == 0 || count > GW_IOV_RANGES)
        return gw_fail(-EPROTO, "the peer asked for no range, or for more than was agreed");
    struct gw_target_op *made =
        malloc(sizeof *made + count * (sizeof *made->ranges + sizeof(void *)));
    if (!made)
        return gw_fail_memory();
    *made = (struct gw_target_op){.iov = {.ranges = made->ranges, .count = count},
                                  .inbound = {.peer = peer, .start = UINTPTR_MAX}};
    int status = read_ranges(&made->iov, wire_iov, ids, peer->node->slice_bytes);
    if (status || (status = admit(made, ids, access)) || (status = validate(made)))
        gw_target_op_close(made);
    else
        *op = made;
    return status;
}

void gw_target_op_close(struct gw_target_op *op)
{
    if (!op)
        return;
    gw_node *node = op->inbound.peer->node;

    gw_lock(node);
    for (uint32_t i = 0; i < op->iov.gate_count; i++)
        gw_region_release(region_of(op, i));
    gw_unlock(node);
    free(op);
}
