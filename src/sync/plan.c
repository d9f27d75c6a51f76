/* SPDX-License-Identifier: Apache-2.0 */
#include "sync/plan.h"

#include "base/hash.h"
#include "memory/tile/view.h"

#include <stdlib.h>
#include <string.h>

/* Each relay in a chain adds a few chunks' time, so a pass has at least about so many. */
#define CHUNKS_A_PASS 512
#define SMALLEST_CHUNK (64 * GW_KIB)
#define LARGE_CHUNK (8 * GW_MIB)
#define CHUNKS_A_BUFFER 8
#define LARGEST_BUFFER (512 * GW_MIB)

/* ---- Needs ---- */

/* Along each axis, counted from the shard's start and from the part's. */
struct common {
    uint64_t in_shard[GW_MAX_AXES];
    uint64_t count[GW_MAX_AXES];
    uint64_t in_part[GW_MAX_AXES];
    uint64_t bytes;
};

static void intersect(const struct gw_need *need, struct common *common)
{
    const struct gw_tensor *tensor = &need->part->tensor;
    const struct gw_box *box = &need->shard->box;

    common->bytes = box->itemsize;
    for (size_t i = 0; i < box->axis_count; i++) {
        const uint64_t first = tensor->offsets ? tensor->offsets[i] : 0;
        const uint64_t start = GW_MAX(first, box->first[i]);
        const uint64_t end = GW_MIN(first + tensor->shape[i], box->first[i] + box->count[i]);

        common->in_shard[i] = start - box->first[i];
        common->in_part[i] = start - first;
        common->count[i] = start < end ? end - start : 0;
        common->bytes *= common->count[i];
    }
}

static uint64_t offset_of(const uint64_t *indices, const int64_t *strides, size_t axis_count)
{
    uint64_t offset = 0;

    for (size_t i = 0; i < axis_count; i++)
        offset += indices[i] * (uint64_t)strides[i];
    return offset;
}

enum side { IN_SHARD, IN_PART, IN_PART_AS_SHARD };

static bool make_view(const struct gw_need *need, enum side side, struct gw_view *view)
{
    const struct gw_box *whole = &need->shard->box;
    struct common common;
    struct gw_box box = {whole->axis_count, whole->itemsize, NULL, common.count};
    int64_t strides[GW_MAX_AXES];

    intersect(need, &common);
    if (side == IN_SHARD) {
        gw_row_major(whole->count, box.axis_count, box.itemsize, strides);
        const uint64_t offset = offset_of(common.in_shard, strides, box.axis_count);
        return gw_view_make(common.count, box, strides, need->shard->offset + offset, view);
    }
    gw_part_strides(need->part, strides);
    const uint64_t offset = offset_of(common.in_part, strides, box.axis_count);
    box.first = side == IN_PART ? NULL : common.in_shard;
    return gw_view_make(side == IN_PART ? common.count : whole->count, box, strides,
                        (uintptr_t)need->part->tensor.data + offset, view);
}

struct gw_view gw_need_view(const struct gw_need *need, bool within_shard)
{
    struct gw_view view = {0};

    make_view(need, within_shard ? IN_PART_AS_SHARD : IN_PART, &view);
    return view;
}

static int check_match(const struct gw_tensor *tensor, const struct gw_shard *shard)
{
    const size_t axes = tensor->axis_count;
    const uint64_t *whole = tensor->offsets ? tensor->whole_shape : tensor->shape;
    bool alike = axes == shard->box.axis_count && tensor->itemsize == shard->box.itemsize &&
                 strcmp(tensor->dtype, shard->dtype) == 0;

    for (size_t i = 0; i < axes && alike && whole; i++)
        alike = whole[i] == shard->whole_shape[i];
    for (size_t i = 0; i < axes && alike && tensor->offsets; i++)
        alike = gw_within(tensor->offsets[i], tensor->shape[i], shard->whole_shape[i]);
    if (alike)
        return 0;
    if (tensor->itemsize != shard->box.itemsize && strcmp(tensor->dtype, shard->dtype) == 0)
        return gw_fail_tensor(-EINVAL, tensor->name,
                              "its item size is %zu here, and %zu at the publisher",
                              tensor->itemsize, (size_t)shard->box.itemsize);
    const bool placed = !whole && tensor->offsets;
    return gw_fail_tensor(
        -EINVAL, tensor->name, "it is %s %s%s%s here, and %s %s at the publisher",
        GW_SHOWN(tensor->dtype), GW_SHAPE_TEXT(whole ? whole : tensor->shape, axes),
        placed ? " at " : "", placed ? GW_SHAPE_TEXT(tensor->offsets, axes) : "",
        GW_SHOWN(shard->dtype), GW_SHAPE_TEXT(shard->whole_shape, shard->box.axis_count));
}

static uint64_t hash_place(const struct gw_shard *shard, const struct common *common)
{
    const size_t axes = shard->box.axis_count;
    uint64_t words[4 + 3 * GW_MAX_AXES] = {shard->rank, shard->region, shard->offset,
                                           shard->box.itemsize};

    for (size_t i = 0; i < axes; i++) {
        words[4 + 3 * i] = shard->box.count[i];
        words[5 + 3 * i] = common->in_shard[i];
        words[6 + 3 * i] = common->count[i];
    }
    return gw_hash(words, (4 + 3 * axes) * sizeof *words);
}

/* `source` is the same for two parts only if they get the same bytes in the same places. */
static int add_part(const struct gw_shard *shards, size_t count, struct gw_part *part,
                    struct gw_needs *needs, uint64_t *source)
{
    struct common common;
    struct gw_view view;
    uint64_t covered = 0;

    int status = check_match(&part->tensor, shards);
    for (size_t i = 0; i < count && status == 0; i++) {
        struct gw_need need = {part, &shards[i], 0};
        intersect(&need, &common);
        if (common.bytes == 0)
            continue;
        need.hash = hash_place(need.shard, &common);
        *source = *source * 31 + need.hash +
                  gw_hash(common.in_part, need.shard->box.axis_count * sizeof(uint64_t));
        covered += common.bytes;
        /* Its other views have no more axes than this one. */
        if (!make_view(&need, IN_PART_AS_SHARD, &view))
            status = gw_fail_axes(part->tensor.name);
        else if (!GW_APPEND(needs->list, need))
            status = gw_fail_memory();
    }
    if (status == 0 && covered != part->bytes)
        return gw_fail_tensor(-EINVAL, part->tensor.name, "%s",
                              "the publisher's shards leave some of it out");
    return status;
}

static int by_place(const void *first, const void *second)
{
    const struct gw_need *a = first;
    const struct gw_need *b = second;
    const uint64_t ours[] = {a->shard->rank, a->shard->region, a->shard->offset, a->hash};
    const uint64_t theirs[] = {b->shard->rank, b->shard->region, b->shard->offset, b->hash};

    for (size_t i = 0; i < GW_COUNT(ours); i++)
        if (ours[i] != theirs[i])
            return ours[i] < theirs[i] ? -1 : 1;
    return 0;
}

/* For each set of tied parts, at the place of the first. */
struct chosen {
    const struct gw_part *part;
    uint64_t source;
};

int gw_needs_find(const struct gw_catalog *catalog, const struct gw_parts *parts,
                  struct gw_needs *needs,
                  int (*untie)(void *context, struct gw_part **part, const struct gw_part *read),
                  void *context)
{
    struct chosen *chosen = calloc(parts->count + 1, sizeof *chosen);
    int status = chosen ? 0 : gw_fail_memory();

    needs->list.count = needs->bytes = 0;
    for (size_t i = 0, count; i < parts->count && status == 0; i++) {
        struct gw_part *part = &parts->at[i];
        struct chosen *read = &chosen[part->tied - parts->at];
        const struct gw_shard *shards = gw_catalog_find(catalog, part->tensor.name, &count);
        const size_t first = needs->list.count;
        uint64_t source = 0;

        if (!shards || (status = add_part(shards, count, part, needs, &source)))
            continue;
        if (!read->part)
            *read = (struct chosen){part, source};
        else if (read->source == source)
            needs->list.count = first;
        else if ((status = untie(context, &part, read->part)) == 0)
            for (size_t k = first; k < needs->list.count; k++)
                needs->list.at[k].part = part;
        needs->bytes += needs->list.count > first ? part->bytes : 0;
    }
    /* A checkpoint has a tied tensor only once. */
    for (size_t i = 0; i < parts->count && status == 0; i++)
        if (!chosen[parts->at[i].tied - parts->at].part)
            status = gw_fail_tensor(-EINVAL, parts->at[i].tensor.name, "%s",
                                    "the publisher has none of that name");
    free(chosen);
    if (status == 0 && needs->list.count)
        qsort(needs->list.at, needs->list.count, sizeof *needs->list.at, by_place);
    return status;
}

/* ---- Chunks ---- */

uint64_t gw_buffer_size(const struct gw_needs *needs)
{
    const uint64_t largest = needs->largest_buffer ? needs->largest_buffer : LARGEST_BUFFER;

    return GW_MIN(needs->bytes * 5 / 4 / GW_MIB + 1, largest / GW_MIB) * GW_MIB;
}

/* Adds to the last chunk if that is of the same rank, and stays within `most`. */
static bool add_cut(struct gw_chunks *chunks, struct gw_cut cut, uint64_t count, uint64_t most)
{
    struct gw_chunk *last = chunks->list.count ? &chunks->list.at[chunks->list.count - 1] : NULL;
    const uint32_t rank = cut.need->shard->rank;

    if (!last || last->rank != rank || last->count + count > most) {
        const struct gw_chunk next = {rank, last && last->rank == rank ? last->turn + 1 : 0,
                                      (uint32_t)chunks->cuts.count, 0, 0};
        if (!GW_APPEND(chunks->list, next))
            return false;
        last = &chunks->list.at[chunks->list.count - 1];
    }
    last->cut_count++;
    last->count += count;
    return GW_APPEND(chunks->cuts, cut);
}

static int by_turn(const void *first, const void *second, void *salt)
{
    const struct gw_chunk *a = first;
    const struct gw_chunk *b = second;
    const uint64_t ours = gw_hash((uint64_t[]){a->rank, *(uint64_t *)salt}, 2 * sizeof(uint64_t));
    const uint64_t theirs = gw_hash((uint64_t[]){b->rank, *(uint64_t *)salt}, 2 * sizeof(uint64_t));

    return a->turn != b->turn ? (a->turn < b->turn ? -1 : 1) : (ours > theirs) - (ours < theirs);
}

/* The ranks take turns, in an order of this plan's own, so that no one rank gets every reader. */
static int finish(struct gw_chunks *chunks, bool added)
{
    chunks->hash = chunks->hash * 31 + chunks->limit;
    if (added && chunks->list.count)
        qsort_r(chunks->list.at, chunks->list.count, sizeof *chunks->list.at, by_turn,
                &chunks->hash);
    return added ? 0 : gw_fail_memory();
}

/* The axis along which a need is cut, and the bytes behind each of its indices. */
static uint32_t cut_axis(const struct gw_view *source, uint64_t limit, uint64_t *slab)
{
    uint32_t axis = source->axis_count - 1;

    for (*slab = 1; axis > 0 && source->axis_count - axis <= GW_MAX_DIMENSIONS &&
                    *slab * source->axes[axis].count <= limit;
         axis--)
        *slab *= source->axes[axis].count;
    return axis;
}

static bool cut_bytes(struct gw_chunks *chunks, const struct gw_need *need)
{
    struct gw_view source = {0};
    uint64_t slab;

    make_view(need, IN_SHARD, &source);
    const uint64_t line = source.axes[cut_axis(&source, chunks->limit, &slab)].count * slab;
    const uint64_t step = chunks->limit / slab * slab;
    const uint64_t bytes = gw_view_bytes_before(&source, UINT64_MAX);
    for (struct gw_cut cut = {need, 0, 0}; cut.start < bytes; cut.start += cut.count) {
        cut.count = GW_MIN(step, line - cut.start % line);
        if (!add_cut(chunks, cut, gw_round_up(cut.count, GW_VECTOR), chunks->limit))
            return false;
    }
    return true;
}

int gw_chunks_of_tensors(const struct gw_needs *needs, struct gw_chunks *chunks)
{
    uint64_t share = gw_round_up(needs->bytes / CHUNKS_A_PASS, GW_KIB);
    bool added = true;

    /* Where links are fast enough for such models, TCP gains more by longer slices. */
    share *= share >= LARGE_CHUNK ? 2 : 1;
    *chunks = (struct gw_chunks){
        .limit = GW_MIN(GW_MAX(share, SMALLEST_CHUNK), gw_buffer_size(needs) / CHUNKS_A_BUFFER)};
    for (size_t i = 0; i < needs->list.count && added; i++) {
        if (needs->list.at[i].part->intact)
            continue;
        chunks->hash = chunks->hash * 31 + needs->list.at[i].hash;
        added = cut_bytes(chunks, &needs->list.at[i]);
    }
    return finish(chunks, added);
}

void gw_cut_block(const struct gw_chunks *chunks, const struct gw_cut *cut, struct gw_block *block)
{
    struct gw_view source = {0};
    uint64_t slab;
    uint64_t run;

    make_view(cut->need, IN_SHARD, &source);
    const uint32_t outermost = cut_axis(&source, chunks->limit, &slab);
    block->remote_offset = gw_view_find(&source, cut->start, &run);
    source.axes[outermost].count = cut->count / slab;
    slab = block->length = source.axes[source.axis_count - 1].count;
    block->dimension_count = 0;
    for (uint32_t axis = source.axis_count - 1; axis-- > outermost; slab *= source.axes[axis].count)
        block->dimensions[block->dimension_count++] =
            (struct gw_dimension){source.axes[axis].count, (int64_t)slab, source.axes[axis].stride};
}

struct gw_tiling gw_shard_tiling(const struct gw_shard *shard)
{
    return gw_tiling_of(shard->box.count, shard->box.axis_count, shard->box.itemsize, shard->bytes);
}

/* `room` is what the last chunk has left of the limit. */
static bool add_tiles(struct gw_chunks *chunks, struct gw_cut run, uint64_t tile_bytes,
                      uint64_t *room)
{
    while (run.count) {
        struct gw_chunk *last =
            chunks->list.count ? &chunks->list.at[chunks->list.count - 1] : NULL;
        const bool fits = last && last->rank == run.need->shard->rank && *room >= tile_bytes &&
                          last->count < GW_CHUNK_TILES;
        struct gw_cut *before = fits ? &chunks->cuts.at[chunks->cuts.count - 1] : NULL;
        struct gw_cut cut = run;

        *room = fits ? *room : chunks->limit;
        /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): an empty shard has no tiles */
        cut.count = GW_MIN(GW_MIN(run.count, *room / tile_bytes),
                           GW_CHUNK_TILES - (fits ? last->count : 0));
        if (before && before->need == cut.need && before->start + before->count == cut.start) {
            before->count += cut.count;
            last->count += cut.count;
        } else if (!add_cut(chunks, cut, cut.count, fits ? GW_CHUNK_TILES : 0)) {
            return false;
        }
        *room -= cut.count * tile_bytes;
        run.start += cut.count;
        run.count -= cut.count;
    }
    return true;
}

static bool cut_tiles(struct gw_chunks *chunks, const struct gw_need *need, uint64_t *room)
{
    const struct gw_box *box = &need->shard->box;
    const struct gw_tiling tiling = gw_shard_tiling(need->shard);
    const struct gw_view view = gw_need_view(need, true);
    const uint64_t band = tiling.tile_rows * tiling.pitch;
    struct common common;
    uint64_t first = 0;
    uint64_t last = 0;
    bool added = true;

    intersect(need, &common);
    for (size_t i = tiling.first_column_axis; i < box->axis_count; i++) {
        first = first * box->count[i] + common.in_shard[i];
        last = last * box->count[i] + common.in_shard[i] + common.count[i] - 1;
    }
    first = first * box->itemsize / tiling.tile_width;
    last = ((last + 1) * box->itemsize - 1) / tiling.tile_width;
    for (uint64_t i = 0; i < tiling.count / tiling.columns && added; i++)
        if (gw_view_bytes_before(&view, i * band) < gw_view_bytes_before(&view, (i + 1) * band))
            added = add_tiles(chunks,
                              (struct gw_cut){need, i * tiling.columns + first, last + 1 - first},
                              tiling.tile_rows * GW_MIN(tiling.tile_width, tiling.pitch), room);
    return added;
}

int gw_chunks_of_delta(const struct gw_needs *needs, uint64_t ratio, struct gw_chunks *chunks)
{
    const uint64_t wanted =
        GW_MAX(needs->bytes / CHUNKS_A_PASS, SMALLEST_CHUNK * GW_MIN(GW_MAX(ratio, 1), GW_MIB));
    uint64_t room = 0;
    bool added = true;

    /* A chunk fits the buffer even if all its tiles changed throughout. */
    *chunks = (struct gw_chunks){.limit = GW_MIN(wanted, gw_buffer_size(needs) / 4)};
    for (size_t i = 0; i < needs->list.count && added; i++) {
        chunks->hash = chunks->hash * 31 + needs->list.at[i].hash;
        added = cut_tiles(chunks, &needs->list.at[i], &room);
    }
    return finish(chunks, added);
}

void gw_chunks_free(struct gw_chunks *chunks)
{
    free(chunks->cuts.at);
    free(chunks->list.at);
    *chunks = (struct gw_chunks){0};
}
