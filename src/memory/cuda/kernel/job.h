/* SPDX-License-Identifier: Apache-2.0 */
/* The arguments of the scatter, digest and persistent kernels. */
#ifndef GW_MEMORY_CUDA_KERNEL_JOB_H
#define GW_MEMORY_CUDA_KERNEL_JOB_H

#include "base/hash.h"
#include "base/piece.h"

#include <stdint.h>

#define GW_KERNEL_NAME "gw_scatter"
#define GW_STRIDED_NAME "gw_scatter_strided"
#define GW_KERNEL_WARP 32
#define GW_KERNEL_BLOCK 512

/* One warp copies one piece, so those with more bytes are cut up to keep the warps level. */
#define GW_KERNEL_PIECE 16384

struct gw_kernel_piece {
    uint64_t local;
    uint64_t remote;
    uint64_t length;
};

struct gw_kernel_bases {
    uint64_t local;
    uint64_t remote;
};

/* Copies every piece within every pair of bases. */
struct gw_kernel_job {
    uint64_t pieces; /* the address of a table, or 0 for `only_piece` */
    uint64_t bases;  /* the address of a table, or 0 for `only_bases` */
    struct gw_kernel_piece only_piece;
    struct gw_kernel_bases only_bases;
    uint32_t piece_count;
    uint32_t bases_count; /* the product of the two counts is below 2^31 */
    uint32_t put;         /* 1: from local to remote; 0: the other way */
    /* For a job of one piece, unless the address is 0: stored there once the piece has landed. */
    uint32_t done_value;
    uint64_t done_address;
    /*
     * The job is for GW_STRIDED_NAME, a kernel of its own so that it costs other jobs no registers.
     * `pieces` is then a table of struct gw_piece, aligned to 16 bytes, and `done_address` is 0.
     */
    uint32_t strided;
};

#define GW_DIGEST_NAME "gw_digest"
#define GW_DIGEST_BLOCK 32
#define GW_DIGEST_THREADS_A_PIECE 4

/* Sums the local bytes of every piece, and stores the sums at its remote place. */
struct gw_digest_job {
    uint64_t pieces;
    struct gw_kernel_bases bases;
    uint64_t piece_count;
    struct gw_hash_keys keys;
};

#define GW_PERSISTENT_NAME "gw_persistent"
#define GW_RING_BLOCKS 256
#define GW_RING_JOBS 1024

struct gw_ring_job {
    uint32_t is_digest;
    uint32_t blocks; /* how many of the kernel's take part */
    union {
        struct gw_kernel_job scatter;
        struct gw_digest_job digest;
    };
};

/* In pinned host memory. Its counters wrap. */
struct gw_ring {
    uint32_t started; /* launches up to this number may start, */
    uint32_t stopped; /* and up to this one exit when they have no job left */
    uint32_t head;    /* jobs submitted */
    uint32_t padding[13];
    uint32_t done[GW_RING_BLOCKS]; /* jobs that each block has finished */
    struct gw_ring_job jobs[GW_RING_JOBS];
};

struct gw_persistent_job {
    uint64_t ring;
    uint32_t number; /* of this launch */
};

#endif
