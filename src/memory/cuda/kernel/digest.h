/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What one thread of the digest kernel does: two of XXH3's eight sums, over one piece. The CPU
 * merges them. Threads share nothing, so the tests can also run this on a CPU.
 */
#ifndef GW_MEMORY_CUDA_KERNEL_DIGEST_H
#define GW_MEMORY_CUDA_KERNEL_DIGEST_H

#include "memory/cuda/kernel/scatter.h"

#define GW_STRIPE 64
#define GW_STRIPES_A_BLOCK 16

struct gw_sums {
    uint64_t even;
    uint64_t odd;
};

static inline uint64_t gw_read_long(uint64_t address, int aligned)
{
    uint64_t value = 0;

    if (aligned)
        return GW_AT(const gw_long_word, address);
    GW_UNROLL
    for (uint32_t byte = 0; byte < sizeof value; byte++)
        value |= (uint64_t)GW_AT(const uint8_t, address + byte) << 8 * byte;
    return value;
}

static inline uint64_t gw_fold_halves(uint64_t word)
{
    return (word & UINT32_MAX) * (word >> 32);
}

static inline struct gw_sums gw_add_stripe(struct gw_sums sums, uint64_t address, int aligned,
                                           const uint64_t *keys)
{
    uint64_t even = gw_read_long(address, aligned);
    uint64_t odd = gw_read_long(address + sizeof even, aligned);

    sums.even += odd + gw_fold_halves(even ^ keys[0]);
    sums.odd += even + gw_fold_halves(odd ^ keys[1]);
    return sums;
}

static inline uint64_t gw_scramble(uint64_t sum, uint64_t key, uint64_t multiplier)
{
    return (sum ^ sum >> 47 ^ key) * multiplier;
}

/* `lane` is 0, 2, 4 or 6. */
static inline struct gw_sums gw_sum_piece(const struct gw_hash_keys *keys, uint64_t start,
                                          uint64_t length, uint64_t lane)
{
    const uint64_t *secret = keys->secret + lane;
    const uint64_t block = (uint64_t)GW_STRIPES_A_BLOCK * GW_STRIPE;
    struct gw_sums sums = {keys->start[lane], keys->start[lane + 1]};
    uint64_t at = start + lane * sizeof(uint64_t);
    uint64_t last = at + length - GW_STRIPE;
    uint64_t left = length - 1;

    GW_KEEP_LOOP
    for (; left >= block; left -= block, at += block) {
        /* Memory is slow to answer, so the usual case has a whole block's loads in flight. */
        if (start % sizeof(uint64_t) == 0) {
            GW_UNROLL
            for (uint64_t stripe = 0; stripe < GW_STRIPES_A_BLOCK; stripe++)
                sums = gw_add_stripe(sums, at + stripe * GW_STRIPE, 1, secret + stripe);
        } else {
            GW_KEEP_LOOP
            for (uint64_t stripe = 0; stripe < GW_STRIPES_A_BLOCK; stripe++)
                sums = gw_add_stripe(sums, at + stripe * GW_STRIPE, 0, secret + stripe);
        }
        sums.even = gw_scramble(sums.even, secret[GW_STRIPES_A_BLOCK], keys->multiplier);
        sums.odd = gw_scramble(sums.odd, secret[GW_STRIPES_A_BLOCK + 1], keys->multiplier);
    }
    GW_KEEP_LOOP
    for (uint64_t stripe = 0; stripe < left / GW_STRIPE; stripe++)
        sums = gw_add_stripe(sums, at + stripe * GW_STRIPE, 0, secret + stripe);
    return gw_add_stripe(sums, last, 0, keys->last + lane);
}

GW_INLINE void gw_digest_thread(const struct gw_digest_job *job, uint32_t thread)
{
    uint32_t index = thread / GW_DIGEST_THREADS_A_PIECE;
    uint64_t lane = (uint64_t)(thread % GW_DIGEST_THREADS_A_PIECE) * 2;

    if (index >= job->piece_count)
        return;
    uint64_t row = job->pieces + index * sizeof(struct gw_kernel_piece);
    uint64_t from = job->bases.local + GW_AT(const gw_long_word, row);
    uint64_t to = job->bases.remote + GW_AT(const gw_long_word, row + 8) + lane * sizeof(uint64_t);
    struct gw_sums sums = gw_sum_piece(&job->keys, from, GW_AT(const gw_long_word, row + 16), lane);
    GW_AT(gw_long_word, to) = sums.even;
    GW_AT(gw_long_word, to + sizeof sums.even) = sums.odd;
}

#endif
