/* SPDX-License-Identifier: Apache-2.0 */
/* The kernel's own code, run on the CPU one thread after another, against memcpy. */
#include "unit.h"

#include "memory/cuda/kernel/scatter.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)0)
#endif

#define ARENA ((size_t)1 << 20)
#define MARGIN ((size_t)64)
#define UNTOUCHED 0xa5
#define MOST_PIECES 200
#define MOST_BASES 4

static struct fenced source, target, piece_table, bases_table;
static uint8_t expected[ARENA];

static int set_up(__attribute__((unused)) void **state)
{
    source = fenced_new(ARENA);
    target = fenced_new(ARENA);
    piece_table = fenced_new(MOST_PIECES * sizeof(struct gw_piece));
    bases_table = fenced_new(MOST_BASES * sizeof(struct gw_kernel_bases));
    draw_bytes(source.start, ARENA);
    return mprotect(source.start, ARENA, PROT_READ);
}

/*
 * Guard bytes show a stray write. A stray read shows where it reaches a guard page, and under
 * AddressSanitizer also from the first byte past the piece and the word before it.
 */
static void check_piece(size_t to, size_t from, size_t length)
{
    size_t low = to - GW_MIN(to, MARGIN);
    size_t size = GW_MIN(to + length + MARGIN, ARENA) - low;
    memset(target.start + low, UNTOUCHED, size);
    memset(expected + low, UNTOUCHED, size);
    memcpy(expected + to, source.start + from, length);

    struct gw_kernel_job job = {.only_piece = {to, from, length},
                                .only_bases = {(uintptr_t)target.start, (uintptr_t)source.start},
                                .piece_count = 1,
                                .bases_count = 1};
    ASAN_POISON_MEMORY_REGION(source.start + from - MARGIN, MARGIN + length + MARGIN);
    ASAN_UNPOISON_MEMORY_REGION(source.start + from, length);
    for (uint32_t thread = 0; thread < GW_KERNEL_WARP; thread++)
        gw_scatter_thread(&job, 0, 1, thread);
    ASAN_UNPOISON_MEMORY_REGION(source.start + from - MARGIN, MARGIN + length + 2 * MARGIN);

    if (memcmp(target.start + low, expected + low, size) != 0)
        fail_msg("%zu bytes from offset %zu to offset %zu came out wrong", length, from, to);
}

static void check_alignments(size_t shortest, size_t longest)
{
    for (size_t length = shortest; length <= longest; length++)
        for (size_t to = 0; to < 16; to++)
            for (size_t from = 0; from < 16; from++)
                check_piece(MARGIN + to, MARGIN + from, length);
}

TEST(every_alignment_around_every_boundary)
{
    /* Where a row of words or vectors, or eight of them, ends. A head and tail take up to 30. */
    static const size_t rows[] = {512, 1024, 4096};
    check_alignments(0, 160);
    for (size_t i = 0; i < GW_COUNT(rows); i++)
        check_alignments(rows[i] - 1, rows[i] + 31);
    check_alignments(GW_KERNEL_PIECE - 1, GW_KERNEL_PIECE);
}

TEST(every_length_by_vectors_and_by_words)
{
    for (size_t length = 0; length <= GW_KERNEL_PIECE; length++) {
        size_t to = MARGIN + draw_below(16);
        check_piece(to, to, length);
        check_piece(to, to + 1 + draw_below(15), length);
    }
}

static void check_at_guard_pages(size_t length)
{
    for (size_t other = MARGIN; other < MARGIN + 16; other++) {
        check_piece(other, 0, length);
        check_piece(other, ARENA - length, length);
        check_piece(0, other, length);
        check_piece(ARENA - length, other, length);
    }
}

TEST(pieces_may_touch_guard_pages)
{
    for (size_t length = 0; length <= 160; length++)
        check_at_guard_pages(length);
    for (size_t length = GW_KERNEL_PIECE - 16; length <= GW_KERNEL_PIECE; length++)
        check_at_guard_pages(length);
}

/* ---- Whole jobs ---- */

struct shape {
    uint32_t pieces, bases, blocks;
    bool piece_inline, bases_inline, put;
};

/* Each pair of bases has a part of the target to itself, and each piece a slot in that. */
static void check_job(struct shape shape)
{
    struct gw_kernel_piece pieces[MOST_PIECES];
    struct gw_kernel_bases bases[MOST_BASES];
    const size_t part = ARENA / MOST_BASES, slot = (part - 16) / shape.pieces;
    size_t to[MOST_PIECES], from[MOST_PIECES];

    for (size_t i = 0; i < shape.pieces; i++) {
        size_t longest = draw() % 2 ? GW_KERNEL_PIECE : 48;
        size_t length = draw_below(GW_MIN(slot, longest) + 1);
        to[i] = i * slot + draw_below(slot - length + 1);
        from[i] = draw_below(part - length);
        pieces[i] = shape.put ? (struct gw_kernel_piece){from[i], to[i], length}
                              : (struct gw_kernel_piece){to[i], from[i], length};
    }
    memset(target.start, UNTOUCHED, ARENA);
    memset(expected, UNTOUCHED, ARENA);
    for (size_t i = 0; i < shape.bases; i++) {
        size_t offset = i * part + draw_below(16);
        const uint8_t *origin = source.start + draw_below(ARENA - part);
        uint64_t write = (uintptr_t)(target.start + offset), read = (uintptr_t)origin;
        bases[i] = shape.put ? (struct gw_kernel_bases){read, write}
                             : (struct gw_kernel_bases){write, read};
        for (size_t j = 0; j < shape.pieces; j++)
            memcpy(expected + offset + to[j], origin + from[j], pieces[j].length);
    }

    struct gw_kernel_job job = {
        .piece_count = shape.pieces, .bases_count = shape.bases, .put = shape.put};
    if (shape.piece_inline)
        job.only_piece = pieces[0];
    else
        job.pieces = (uintptr_t)at_fence(piece_table, pieces, shape.pieces * sizeof *pieces);
    if (shape.bases_inline)
        job.only_bases = bases[0];
    else
        job.bases = (uintptr_t)at_fence(bases_table, bases, shape.bases * sizeof *bases);
    for (uint32_t block = 0; block < shape.blocks; block++)
        for (uint32_t thread = 0; thread < GW_KERNEL_BLOCK; thread++)
            gw_scatter_thread(&job, block, shape.blocks, thread);

    if (memcmp(target.start, expected, ARENA) != 0)
        fail_msg("%u pieces in %u bases on %u blocks came out wrong", shape.pieces, shape.bases,
                 shape.blocks);
}

TEST(tables_and_inline_forms_on_several_grids)
{
    static const uint32_t grids[] = {1, 2, 3, 7, 132};
    static const uint32_t counts[] = {1, 15, 16, 17, 49, MOST_PIECES};

    for (size_t i = 0; i < 2 * GW_COUNT(grids); i++) {
        uint32_t blocks = grids[i / 2];
        bool put = i % 2;
        check_job((struct shape){1, 1, blocks, true, true, put});
        check_job((struct shape){1, MOST_BASES, blocks, true, false, put});
        for (size_t j = 0; j < GW_COUNT(counts); j++) {
            check_job((struct shape){counts[j], 1, blocks, false, true, put});
            check_job((struct shape){counts[j], 1 + j % MOST_BASES, blocks, false, false, put});
        }
    }
}

TEST(an_empty_job_touches_nothing)
{
    for (uint32_t pieces = 0; pieces < 2; pieces++) {
        struct gw_kernel_job job = {
            .pieces = (uintptr_t)piece_table.end,
            .only_bases = {(uintptr_t)target.start, (uintptr_t)source.start},
            .piece_count = pieces,
            .bases_count = 1 - pieces};
        memcpy(expected, target.start, ARENA);
        for (uint32_t thread = 0; thread < GW_KERNEL_BLOCK; thread++)
            gw_scatter_thread(&job, 0, 1, thread);
        assert_memory_equal(target.start, expected, ARENA);
    }
}

/* ---- Strided jobs ---- */

struct side {
    size_t first; /* the offset of the first run */
    int64_t stride;
};

/* Runs within `room` bytes, often against either end. Only a source's runs may overlap. */
static struct side draw_side(size_t room, size_t unit, size_t length, size_t count, bool is_source)
{
    size_t widest = GW_MIN((room - length) / GW_MAX(count - 1, 1), 3 * length + 64) / unit;
    size_t least = is_source ? 0 : length / unit;
    size_t step = (least + draw_below(widest - least + 1)) * unit;
    size_t span = (count - 1) * step, spare = room - span - length;
    size_t low = draw() % 2 ? draw() % 2 * spare : draw_below(spare / unit + 1) * unit;

    return draw() % 2 ? (struct side){low, (int64_t)step}
                      : (struct side){low + span, -(int64_t)step};
}

static size_t run_offset(struct side side, size_t run)
{
    return side.first + run * (size_t)side.stride;
}

/* The pieces share the target out. Under AddressSanitizer only their runs can be read. */
static void check_strided(struct shape shape, size_t unit, size_t length, size_t count)
{
    struct gw_piece pieces[MOST_PIECES];
    struct gw_kernel_bases bases[MOST_BASES];
    const size_t part = ARENA / shape.bases, slot = part / shape.pieces / 16 * 16;

    memset(target.start, UNTOUCHED, ARENA);
    memset(expected, UNTOUCHED, ARENA);
    ASAN_POISON_MEMORY_REGION(source.start, ARENA);
    for (size_t i = 0; i < shape.pieces; i++) {
        /* One side's start and stride may be less aligned than the rest. */
        struct side to = draw_side(slot, draw() % 8 ? unit : 1, length, count, false);
        struct side from = draw_side(part, draw() % 8 ? unit : 1, length, count, true);
        to.first += i * slot;
        struct side local = shape.put ? from : to, remote = shape.put ? to : from;
        pieces[i] = (struct gw_piece){local.first, remote.first, length,
                                      count,       local.stride, remote.stride};
        for (size_t base = 0; base < ARENA; base += part) {
            for (size_t run = 0; run < count; run++) {
                const uint8_t *bytes = source.start + base + run_offset(from, run);
                ASAN_UNPOISON_MEMORY_REGION(bytes, length);
                memcpy(expected + base + run_offset(to, run), bytes, length);
            }
        }
    }
    for (size_t i = 0; i < shape.bases; i++) {
        uint64_t write = (uintptr_t)target.start + i * part,
                 read = (uintptr_t)source.start + i * part;
        bases[i] = shape.put ? (struct gw_kernel_bases){read, write}
                             : (struct gw_kernel_bases){write, read};
    }
    struct gw_kernel_job job = {
        .pieces = (uintptr_t)at_fence(piece_table, pieces, shape.pieces * sizeof *pieces),
        .bases = shape.bases_inline
                     ? 0
                     : (uintptr_t)at_fence(bases_table, bases, shape.bases * sizeof *bases),
        .only_bases = bases[0],
        .piece_count = shape.pieces,
        .bases_count = shape.bases,
        .put = shape.put,
        .strided = true};
    for (uint32_t block = 0; block < shape.blocks; block++)
        for (uint32_t thread = 0; thread < GW_KERNEL_BLOCK; thread++)
            gw_strided_thread(&job, block, shape.blocks, thread);
    ASAN_UNPOISON_MEMORY_REGION(source.start, ARENA);

    if (memcmp(target.start, expected, ARENA) != 0)
        fail_msg("%u pieces of %zu runs of %zu bytes came out wrong", shape.pieces, count, length);
}

TEST(strided_pieces_of_every_unit)
{
    for (size_t round = 0; round < 2000; round++) {
        size_t unit = (size_t)1 << round % 5;
        size_t length = unit * (1 + draw_below((size_t)1 << draw_below(11)));
        size_t most = GW_KERNEL_PIECE / length;
        check_strided((struct shape){1, 1, 1, .bases_inline = true, .put = round % 2}, unit, length,
                      draw() % 4 ? 1 + draw_below(most) : most);
    }
}

TEST(strided_tables_on_several_grids)
{
    for (uint32_t round = 0; round < 24; round++)
        check_strided((struct shape){49, 1U << round % 3, 1 + round % 7, .put = round % 2}, 16,
                      round % 4 ? 256 : 48, 1 + draw_below(16));
}

TEST(the_run_of_every_byte_is_exact)
{
    for (uint32_t length = 1; length <= GW_KERNEL_PIECE; length++) {
        for (uint32_t at = length; at <= GW_KERNEL_PIECE; at += length) {
            struct gw_runs runs = {0, 1};
            assert_int_equal(gw_run_address(runs, at, gw_inverse(length)), at + at / length);
            assert_int_equal(gw_run_address(runs, at - 1, gw_inverse(length)),
                             at + at / length - 2);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_alignment_around_every_boundary),
        cmocka_unit_test(every_length_by_vectors_and_by_words),
        cmocka_unit_test(pieces_may_touch_guard_pages),
        cmocka_unit_test(tables_and_inline_forms_on_several_grids),
        cmocka_unit_test(an_empty_job_touches_nothing),
        cmocka_unit_test(strided_pieces_of_every_unit),
        cmocka_unit_test(strided_tables_on_several_grids),
        cmocka_unit_test(the_run_of_every_byte_is_exact),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
