/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/rma/work.h"

#include "base/numbers.h"
#include "core/node/remote.h"
#include "transports/rma/flush.h"
#include "transports/rma/rkeys.h"

/* One end of a move, as the NIC sees it: a region's ranges, or the one run of a buffer. */
struct end {
    uint64_t base;
    const struct gw_chunks *chunks; /* NULL for a buffer */
    bool remote;
    const struct gw_range *next;
    uint64_t offset;
    uint64_t left; /* of the range at that offset */
    uint32_t key;
};

/* How many bytes from here on are unbroken. Sets their key. */
static uint64_t run_length(struct end *end)
{
    if (!end->chunks)
        return end->left;
    if (end->left == 0) {
        end->offset = end->next->offset;
        end->left = end->next++->length;
    }
    const struct gw_chunk *chunk = gw_chunk_at(end->chunks, end->offset);
    end->key = end->remote ? chunk->mr.remote_key : chunk->mr.local_key;
    return GW_MIN(end->left, chunk->end - end->offset);
}

static uint64_t advance(struct end *end, uint64_t length)
{
    end->left -= length;
    end->offset += length;
    return end->base + end->offset - length;
}

static struct end local_end(const struct gw_move *move)
{
    const struct gw_slice *slice = move->slice;
    int port = move->rail->port;

    if (move->stages_here)
        return (struct end){.base = (uintptr_t)move->buffer->bytes,
                            .left = slice->local.bytes,
                            .key =
                                move->conn->verbs->staging_mrs[GW_INITIATOR_POOL][port].local_key};
    return (struct end){.base = (uintptr_t)slice->local.base,
                        .chunks = gw_mrs_for_us(slice->region, port),
                        .next = slice->local.ranges.at};
}

static struct end remote_end(const struct gw_move *move)
{
    const struct gw_slice *slice = move->slice;
    const struct gw_rkeys *rkeys = slice->target->rkeys;

    if (move->stages_there)
        return (struct end){
            .base = move->bounce.address, .left = slice->local.bytes, .key = move->bounce.key};
    return (struct end){.base = rkeys->address,
                        .chunks = &rkeys->ports[move->rail->far_port].chunks,
                        .remote = true,
                        .next = slice->remote.at};
}

/* With no queue pair it only counts. */
static uint32_t walk(const struct gw_move *move, struct end local, struct end remote,
                     struct gw_qp *qp)
{
    struct gw_rdma_work work = {.write = move->slice->put};
    uint32_t count = 0;

    for (uint64_t left = move->slice->local.bytes; left; left -= work.length, count++) {
        uint64_t here = run_length(&local);
        uint64_t there = run_length(&remote);
        work.length = GW_MIN(here, there);
        work.local = advance(&local, work.length);
        work.remote = advance(&remote, work.length);
        work.local_key = local.key;
        work.remote_key = remote.key;
        if (qp)
            gw_qp_add(qp, work);
    }
    return count;
}

static bool has_joints(struct end end)
{
    return end.chunks && end.chunks->count > 1;
}

uint32_t gw_work_count(const struct gw_move *move)
{
    struct end local = local_end(move);
    struct end remote = remote_end(move);
    return has_joints(local) || has_joints(remote) ? walk(move, local, remote, NULL)
                                                   : move->slice->pieces;
}

void gw_work_add(const struct gw_move *move)
{
    walk(move, local_end(move), remote_end(move), move->rail->qp);
}

struct gw_flush_read gw_work_flush_read(const struct gw_move *move)
{
    const struct gw_slice *slice = move->slice;
    const struct gw_flush_buffer *flush_buffer = gw_mrs_flush_buffer(slice->region);
    struct gw_flush_read flush_read = {.put = slice->put};

    if (slice->put && !move->stages_there)
        flush_read.spot = slice->target->rkeys->ports[move->rail->far_port].flush;
    else if (!slice->put && !move->stages_here && flush_buffer)
        flush_read.spot = gw_flush_buffer_for_us(flush_buffer, move->rail->port);
    return flush_read;
}

bool gw_same_flush_read(struct gw_flush_read a, struct gw_flush_read b)
{
    return a.spot.address == b.spot.address &&
           (a.spot.address == 0 || (a.put == b.put && a.spot.key == b.spot.key));
}

int gw_work_post(struct gw_rail *rail, struct gw_flush_read flush_read, uint64_t *ticket)
{
    if (flush_read.spot.address)
        (flush_read.put ? gw_qp_flush_writes : gw_qp_flush_reads)(rail->qp, flush_read.spot);
    gw_rail_watch(rail);
    return gw_qp_post(rail->qp, ticket);
}
