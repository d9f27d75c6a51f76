/* SPDX-License-Identifier: Apache-2.0 */
#include "core/plan/cursor.h"

#include "base/numbers.h"
#include "base/piece.h"
#include "core/plan/plan.h"

struct gw_cursor gw_cursor_at(const struct gw_plan *plan, size_t part)
{
    return (struct gw_cursor){
        .part = part, .pair = part < plan->part_count ? plan->parts[part].first_pair : SIZE_MAX};
}

/* Moves the piece to the cursor's run, and adds the runs that follow in the first dimension. */
static void add_dimensions(struct gw_piece *piece, const struct gw_part *part, uint64_t run,
                           uint64_t *runs)
{
    const struct gw_dimension *first = part->dimensions;

    piece->count = first->count - run % first->count;
    piece->local_stride = first->local_stride;
    piece->remote_stride = first->remote_stride;
    for (const struct gw_dimension *each = first; each < first + part->dimension_count; each++) {
        piece->local += run % each->count * (uint64_t)each->local_stride;
        piece->remote += run % each->count * (uint64_t)each->remote_stride;
        run /= each->count;
        *runs *= each->count;
    }
}

static inline struct gw_piece next_piece(struct gw_cursor *cursor, const struct gw_plan *plan,
                                         bool repeats, uint64_t most_bytes, uint64_t most_runs)
{
    const struct gw_part *part = &plan->parts[cursor->part];
    const struct gw_segment segment = part->segments[cursor->segment];
    struct gw_piece piece = {.local = segment.local_offset + cursor->offset,
                             .remote = segment.remote_offset + cursor->offset,
                             .length = GW_MIN(segment.length - cursor->offset, most_bytes),
                             .count = 1};
    uint64_t runs = 1;

    if (part->dimension_count) {
        add_dimensions(&piece, part, cursor->run, &runs);
        uint64_t fitting = piece.length == segment.length ? most_bytes / piece.length : 1;
        piece.count = GW_MIN(piece.count, GW_MIN(fitting, most_runs));
    }
    if ((cursor->offset += piece.length) < segment.length)
        return piece;
    cursor->offset = 0;
    if ((cursor->run += piece.count) < runs)
        return piece;
    cursor->run = 0;
    if (++cursor->segment < part->segment_count)
        return piece;
    cursor->segment = 0;
    if (repeats || ++cursor->pair == part->end_pair)
        *cursor = gw_cursor_at(plan, cursor->part + 1);
    return piece;
}

/*
 * Counts the segments from the cursor on that are pieces as they stand, and fit. A part's last is
 * left to next_piece, which knows what follows it.
 */
static inline size_t count_whole_segments(const struct gw_stretch *stretch,
                                          const struct gw_cursor *cursor, uint64_t most,
                                          uint64_t most_bytes, uint64_t *bytes)
{
    const struct gw_part *part = &stretch->plan->parts[cursor->part];
    const struct gw_segment *segments = part->segments + cursor->segment;
    uint64_t sum = 0;
    size_t count = 0;

    if (part->dimension_count || cursor->offset || stretch->piece_bytes)
        most = 0;
    most = GW_MIN(most, part->segment_count - 1 - cursor->segment);
    while (count < most && sum + segments[count].length < most_bytes)
        sum += segments[count++].length;
    *bytes = sum;
    return count;
}

static uint64_t piece_limit(const struct gw_stretch *stretch, uint64_t bytes)
{
    return stretch->piece_bytes ? GW_MIN(bytes, stretch->piece_bytes) : bytes;
}

/* The usual case needs no pass over the pieces. */
static bool take_all(struct gw_stretch *stretch, const struct gw_limits *limits)
{
    const struct gw_plan *plan = stretch->plan;
    const struct gw_cursor *start = &stretch->start;
    const size_t end_pair = plan->parts[plan->part_count - 1].end_pair;
    const uint64_t repeats = GW_MAX(stretch->repeats, 1);
    const uint64_t pieces = plan->pieces / repeats;

    if (start->part || start->pair != plan->parts->first_pair || start->segment || start->run ||
        start->offset || limits->piece_bytes || end_pair > limits->end_pair ||
        plan->bytes > limits->bytes || plan->runs / repeats > limits->runs ||
        pieces * (1 + plan->strided) + end_pair - start->pair > limits->entries)
        return false;
    stretch->bytes = plan->bytes / repeats;
    stretch->runs = plan->runs / repeats;
    stretch->pieces = pieces;
    stretch->end_pair = end_pair;
    return true;
}

struct gw_stretch gw_cursor_cut(struct gw_cursor *cursor, const struct gw_plan *plan,
                                struct gw_limits limits)
{
    const struct gw_part *only = plan->parts;
    struct gw_cursor at = *cursor;
    struct gw_stretch stretch = {.plan = plan, .start = at, .piece_bytes = limits.piece_bytes};

    if (limits.repeats && plan->part_count == 1 && at.pair == only->first_pair &&
        only->end_pair <= limits.end_pair)
        stretch.repeats = only->end_pair - only->first_pair;
    if (take_all(&stretch, &limits)) {
        *cursor = gw_cursor_at(plan, plan->part_count);
        return stretch;
    }

    const uint64_t most_bytes = GW_MAX(limits.bytes / GW_MAX(stretch.repeats, 1), 1);
    uint64_t entries = 0;
    do {
        entries += 1 + (stretch.end_pair != at.pair + 1);
        stretch.end_pair = at.pair + 1;
        uint64_t room = GW_MIN(limits.runs - stretch.runs - 1,
                               limits.entries - GW_MIN(limits.entries, entries + 2));
        uint64_t bytes;
        size_t whole =
            count_whole_segments(&stretch, &at, room, most_bytes - stretch.bytes, &bytes);
        at.segment += whole;
        entries += whole;
        stretch.bytes += bytes;
        stretch.runs += whole;
        stretch.pieces += whole;
        struct gw_piece piece = next_piece(&at, plan, stretch.repeats,
                                           piece_limit(&stretch, most_bytes - stretch.bytes),
                                           limits.runs - stretch.runs);
        entries += piece.count > 1;
        stretch.bytes += piece.length * piece.count;
        stretch.runs += piece.count;
        stretch.pieces++;
    } while (at.pair < limits.end_pair && stretch.bytes < most_bytes &&
             stretch.runs < limits.runs && entries + 3 <= limits.entries);
    if (stretch.repeats)
        stretch.end_pair = only->end_pair;
    *cursor = at;
    return stretch;
}

struct gw_piece gw_stretch_next(struct gw_stretch *rest)
{
    struct gw_piece piece = next_piece(&rest->start, rest->plan, rest->repeats,
                                       piece_limit(rest, rest->bytes), UINT64_MAX);

    rest->bytes -= piece.length * piece.count;
    return piece;
}

size_t gw_stretch_list(struct gw_stretch *rest, uint64_t local_base, uint64_t remote_base,
                       struct gw_piece *pieces)
{
    struct gw_piece *piece = pieces;

    for (size_t pair = rest->start.pair; rest->bytes && rest->start.pair == pair; piece++) {
        const struct gw_segment *segment =
            &rest->plan->parts[rest->start.part].segments[rest->start.segment];
        uint64_t bytes;
        size_t whole = count_whole_segments(rest, &rest->start, SIZE_MAX, rest->bytes, &bytes);
        for (const struct gw_piece *end = piece + whole; piece < end; piece++, segment++)
            *piece = (struct gw_piece){local_base + segment->local_offset,
                                       remote_base + segment->remote_offset,
                                       segment->length,
                                       1,
                                       0,
                                       0};
        rest->start.segment += whole;
        rest->bytes -= bytes;
        *piece = gw_stretch_next(rest);
        piece->local += local_base;
        piece->remote += remote_base;
    }
    return (size_t)(piece - pieces);
}
