/* SPDX-License-Identifier: Apache-2.0 */
/* The source of scatter.ptx. After a change here or in the headers, run scripts/make-ptx. */
#pragma clang force_cuda_host_device begin
#include "memory/cuda/kernel/digest.h"
#include "memory/cuda/kernel/scatter.h"
#pragma clang force_cuda_host_device end

extern "C" __attribute__((global, launch_bounds(GW_KERNEL_BLOCK, 2))) void
gw_scatter(const gw_kernel_job job)
{
    gw_scatter_thread(&job, __nvvm_read_ptx_sreg_ctaid_x(), __nvvm_read_ptx_sreg_nctaid_x(),
                      __nvvm_read_ptx_sreg_tid_x());
    if (job.done_address && __nvvm_read_ptx_sreg_tid_x() < GW_KERNEL_WARP) {
        __nvvm_membar_sys();
        __nvvm_bar_warp_sync(~0U);
        if (__nvvm_read_ptx_sreg_tid_x() == 0)
            GW_AT(volatile uint32_t, job.done_address) = job.done_value;
    }
}

/* With room for two blocks a multiprocessor, it would spill registers on sm_120. */
extern "C" __attribute__((global, launch_bounds(GW_KERNEL_BLOCK, 1))) void
gw_scatter_strided(const gw_kernel_job job)
{
    gw_strided_thread(&job, __nvvm_read_ptx_sreg_ctaid_x(), __nvvm_read_ptx_sreg_nctaid_x(),
                      __nvvm_read_ptx_sreg_tid_x());
}

extern "C" __attribute__((global, launch_bounds(GW_DIGEST_BLOCK))) void
gw_digest(const gw_digest_job job)
{
    gw_digest_thread(&job, __nvvm_read_ptx_sreg_ctaid_x() * GW_DIGEST_BLOCK +
                               __nvvm_read_ptx_sreg_tid_x());
}

/* One thread of a block waits for it. False once the launch is stopped, and every job is done. */
static __attribute__((device)) bool wait_for_job(volatile gw_ring *ring, uint32_t launch,
                                                 uint32_t position)
{
    bool stopped, has_job;

    do {
        stopped = (int32_t)(ring->stopped - launch) >= 0;
        __nvvm_membar_sys();
        has_job = ring->head != position;
    } while (!stopped && !has_job);
    /* This also drops what the multiprocessor has cached of the job's tables and sources. */
    __nvvm_membar_sys();
    return has_job;
}

/* Each block goes through the ring by itself, so the blocks need not all be resident at once. */
extern "C" __attribute__((global, launch_bounds(GW_KERNEL_BLOCK))) void
gw_persistent(const gw_persistent_job launch)
{
    volatile gw_ring *ring = (volatile gw_ring *)launch.ring;
    const uint32_t block = __nvvm_read_ptx_sreg_ctaid_x();
    const uint32_t thread = __nvvm_read_ptx_sreg_tid_x();

    for (uint32_t position = ring->done[block];
         __nvvm_bar0_or(thread == 0 && wait_for_job(ring, launch.number, position)); position++) {
        const gw_ring_job *job = (const gw_ring_job *)&ring->jobs[position % GW_RING_JOBS];
        const uint32_t blocks = job->blocks;

        if (block < blocks && job->is_digest) {
            const uint32_t threads = job->digest.piece_count * GW_DIGEST_THREADS_A_PIECE;
            for (uint32_t at = thread * blocks + block; at < threads; at += blocks * GW_KERNEL_BLOCK)
                gw_digest_thread(&job->digest, at);
        } else if (block < blocks) {
            const gw_kernel_job scatter = job->scatter;
            if (scatter.strided)
                gw_strided_thread(&scatter, block, blocks, thread);
            else
                gw_scatter_thread(&scatter, block, blocks, thread);
        }
        __nvvm_bar_sync(0);
        if (thread == 0) {
            __nvvm_membar_sys();
            ring->done[block] = position + 1;
        }
    }
}
