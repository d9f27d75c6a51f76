/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What one thread of the scatter kernel does. Threads share nothing, so the tests can also run this
 * on a CPU, one thread after another. No byte outside a piece is read or written.
 */
#ifndef GW_MEMORY_CUDA_KERNEL_SCATTER_H
#define GW_MEMORY_CUDA_KERNEL_SCATTER_H

#include "memory/cuda/kernel/job.h"

#include <stddef.h>

#ifdef __NVPTX__
#define GW_GLOBAL __attribute__((address_space(1)))
#define GW_UNROLL _Pragma("unroll")
#define GW_KEEP_LOOP _Pragma("nounroll")
#else
#define GW_GLOBAL
#define GW_UNROLL
#define GW_KEEP_LOOP
#endif

/* A call would put its arguments, or the job, on each thread's stack. */
#define GW_INLINE __attribute__((always_inline)) static inline

/* NOLINTNEXTLINE(bugprone-macro-parentheses): `type` is a type */
#define GW_AT(type, address) (*(GW_GLOBAL type *)(address))

typedef uint32_t gw_vector __attribute__((vector_size(16), may_alias));
typedef uint64_t gw_long_pair __attribute__((vector_size(16), may_alias));
typedef uint64_t gw_long_word __attribute__((may_alias));
typedef uint32_t gw_word __attribute__((may_alias));
typedef uint16_t gw_half_word __attribute__((may_alias));

static inline void gw_copy_bytes(uint64_t to, uint64_t from, uint32_t length, uint32_t lane)
{
    GW_KEEP_LOOP
    for (uint32_t at = lane; at < length; at += GW_KERNEL_WARP)
        GW_AT(uint8_t, to + at) = GW_AT(uint8_t, from + at);
}

/* Memory is slow to answer, so a thread has several loads in flight before its first store. */
#define GW_COPY_DEEP(type, depth, load)                                  \
    do {                                                                 \
        const uint32_t row = GW_KERNEL_WARP * sizeof(type);              \
        uint32_t next = lane * (uint32_t)sizeof(type);                   \
        GW_KEEP_LOOP                                                     \
        for (; next + ((depth)-1) * row < length; next += (depth)*row) { \
            type held[depth];                                            \
            GW_UNROLL                                                    \
            for (uint64_t i = 0; i < (depth); i++)                       \
                held[i] = load(from + next + i * row);                   \
            GW_UNROLL                                                    \
            for (uint64_t i = 0; i < (depth); i++)                       \
                GW_AT(type, to + next + i * row) = held[i];              \
        }                                                                \
        GW_KEEP_LOOP                                                     \
        for (; next < length; next += row)                               \
            GW_AT(type, to + next) = load(from + next);                  \
    } while (0)

static inline gw_vector gw_load_vector(uint64_t address)
{
    return GW_AT(gw_vector, address);
}

/* Reads the two aligned words around any address. */
static inline uint32_t gw_load_word(uint64_t address)
{
    uint64_t aligned = address & ~UINT64_C(3);
    uint64_t both = GW_AT(gw_word, aligned) | (uint64_t)GW_AT(gw_word, aligned + 4) << 32;
    return (uint32_t)(both >> (address & 3) * 8);
}

static inline void gw_copy_vectors(uint64_t to, uint64_t from, uint32_t length, uint32_t lane)
{
    GW_COPY_DEEP(gw_vector, 8, gw_load_vector);
}

static inline void gw_copy_words(uint64_t to, uint64_t from, uint32_t length, uint32_t lane)
{
    GW_COPY_DEEP(gw_word, 8, gw_load_word);
}

GW_INLINE void gw_copy_piece(uint64_t to, uint64_t from, uint32_t length, uint32_t lane)
{
    uint32_t head = length;
    uint32_t body = 0;

    if (length >= GW_KERNEL_WARP && ((to ^ from) & 15) == 0) {
        head = -to & 15;
        body = (length - head) & ~15U;
        gw_copy_vectors(to + head, from + head, body, lane);
    } else if (length >= GW_KERNEL_WARP) {
        /* A word's margin at each end keeps the aligned reads inside the piece. */
        head = 4 + (-to & 3);
        body = (length - head - 4) & ~3U;
        gw_copy_words(to + head, from + head, body, lane);
    }
    gw_copy_bytes(to, from, head, lane);
    gw_copy_bytes(to + head + body, from + head + body, length - head - body, lane);
}

static inline struct gw_kernel_bases gw_fetch_bases(const struct gw_kernel_job *job, uint32_t item)
{
    struct gw_kernel_bases bases = job->only_bases;

    if (job->bases) {
        uint64_t at = job->bases + item / job->piece_count * sizeof bases;
        bases = (struct gw_kernel_bases){GW_AT(uint64_t, at), GW_AT(uint64_t, at + 8)};
    }
    return bases;
}

static inline struct gw_kernel_piece gw_fetch_piece(const struct gw_kernel_job *job, uint32_t item)
{
    struct gw_kernel_piece piece = job->only_piece;

    if (job->pieces) {
        uint64_t at = job->pieces + item % job->piece_count * sizeof piece;
        piece = (struct gw_kernel_piece){GW_AT(uint64_t, at), GW_AT(uint64_t, at + 8),
                                         GW_AT(uint64_t, at + 16)};
    }
    struct gw_kernel_bases bases = gw_fetch_bases(job, item);
    return (struct gw_kernel_piece){bases.local + piece.local, bases.remote + piece.remote,
                                    piece.length};
}

/* Neighbouring pieces go to different blocks, so that a short job still spreads over the GPU. */
static inline void gw_scatter_thread(const struct gw_kernel_job *job, uint32_t block,
                                     uint32_t blocks, uint32_t thread)
{
    uint32_t items = job->piece_count * job->bases_count;
    uint32_t warps = blocks * (GW_KERNEL_BLOCK / GW_KERNEL_WARP);

    GW_KEEP_LOOP
    for (uint32_t item = thread / GW_KERNEL_WARP * blocks + block; item < items; item += warps) {
        struct gw_kernel_piece piece = gw_fetch_piece(job, item);
        gw_copy_piece(job->put ? piece.remote : piece.local, job->put ? piece.local : piece.remote,
                      (uint32_t)piece.length, thread % GW_KERNEL_WARP);
    }
}

/* ---- Strided jobs ---- */

/* One side of a strided piece. */
struct gw_runs {
    uint64_t start;
    uint64_t gap; /* the stride less the length, modulo 2^64 */
};

/* 2^31 / length, rounded up. Dividing with it is exact while dividend * length is below 2^31. */
static inline uint32_t gw_inverse(uint32_t length)
{
    return INT32_MAX / length + 1;
}

/* `at` counts the bytes of the runs alone, and `inverse` is that of their length. */
static inline uint64_t gw_run_address(struct gw_runs runs, uint32_t at, uint32_t inverse)
{
    uint32_t run = (uint32_t)((uint64_t)(2 * at) * inverse >> 32);
    return runs.start + at + run * runs.gap;
}

/*
 * The lanes share the piece as if its runs were packed, so short runs leave none idle. A lane past
 * the end loads the last unit again: with no branch between them, all its loads are in flight.
 */
#define GW_COPY_RUNS(type, depth)                                                                \
    do {                                                                                         \
        const uint32_t row = GW_KERNEL_WARP * sizeof(type);                                      \
        const uint32_t last = bytes - (uint32_t)sizeof(type);                                    \
        GW_KEEP_LOOP                                                                             \
        for (uint32_t next = lane * (uint32_t)sizeof(type); next <= last; next += (depth)*row) { \
            type held[depth];                                                                    \
            GW_UNROLL                                                                            \
            for (uint32_t i = 0; i < (depth); i++) {                                             \
                uint32_t at = next + i * row;                                                    \
                held[i] = GW_AT(type, gw_run_address(from, at < last ? at : last, inverse));     \
            }                                                                                    \
            GW_UNROLL                                                                            \
            for (uint32_t i = 0; i < (depth); i++)                                               \
                if (next + i * row <= last)                                                      \
                    GW_AT(type, gw_run_address(to, next + i * row, inverse)) = held[i];          \
        }                                                                                        \
    } while (0)

GW_INLINE void gw_copy_runs(struct gw_runs to, struct gw_runs from, uint32_t length, uint32_t bytes,
                            uint32_t lane)
{
    const uint32_t inverse = gw_inverse(length);
    const uint32_t bits = (uint32_t)(to.start | to.gap | from.start | from.gap) | length;

    if (bits % sizeof(gw_vector) == 0)
        GW_COPY_RUNS(gw_vector, 8);
    else if (bits % sizeof(gw_long_word) == 0)
        GW_COPY_RUNS(gw_long_word, 8);
    else if (bits % sizeof(gw_word) == 0)
        GW_COPY_RUNS(gw_word, 8);
    else if (bits % sizeof(gw_half_word) == 0)
        GW_COPY_RUNS(gw_half_word, 8);
    else
        GW_COPY_RUNS(uint8_t, 8);
}

GW_INLINE void gw_strided_thread(const struct gw_kernel_job *job, uint32_t block, uint32_t blocks,
                                 uint32_t thread)
{
    uint32_t items = job->piece_count * job->bases_count;
    uint32_t warps = blocks * (GW_KERNEL_BLOCK / GW_KERNEL_WARP);

    GW_KEEP_LOOP
    for (uint32_t item = thread / GW_KERNEL_WARP * blocks + block; item < items; item += warps) {
        struct gw_kernel_bases bases = gw_fetch_bases(job, item);
        /* The table may be across the bus, so a row is read in as few loads as a plain one. */
        uint64_t row = job->pieces + item % job->piece_count * sizeof(struct gw_piece);
        gw_long_pair offsets = GW_AT(gw_long_pair, row + offsetof(struct gw_piece, local));
        gw_long_pair shape = GW_AT(gw_long_pair, row + offsetof(struct gw_piece, length));
        gw_long_pair strides = GW_AT(gw_long_pair, row + offsetof(struct gw_piece, local_stride));
        uint32_t length = (uint32_t)shape[0], count = (uint32_t)shape[1];
        struct gw_runs local = {bases.local + offsets[0], strides[0] - length};
        struct gw_runs remote = {bases.remote + offsets[1], strides[1] - length};
        struct gw_runs to = job->put ? remote : local, from = job->put ? local : remote;

        /* Testing the count instead would put off the load of the strides until it had arrived. */
        if ((to.gap | from.gap) == 0)
            gw_copy_piece(to.start, from.start, length * count, thread % GW_KERNEL_WARP);
        else
            gw_copy_runs(to, from, length, length * count, thread % GW_KERNEL_WARP);
    }
}

#endif
