/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Runs kernel jobs with no driver call, while a stream of the device is held.
 *
 * Loading a kernel lazily, or freeing memory, waits for every stream and blocks all launches and
 * copies meanwhile. Behind a held stream that is a deadlock, unless our kernel is queued already.
 * So a persistent kernel is queued first, asleep behind a stream wait of its own, which takes jobs
 * from a ring in pinned memory. Once woken it keeps multiprocessors from the application, so a
 * thread queues its successor and then lets it exit. If the driver blocks that thread, the kernel
 * stays.
 */
#ifndef GW_MEMORY_CUDA_PERSISTENT_H
#define GW_MEMORY_CUDA_PERSISTENT_H

#include "memory/cuda/kernel.h"

/* In the device's context. Without stream waits, as before CUDA 11.7, it does nothing. */
int gw_cu_persistent_prepare(int index, const struct gw_cu_kernel *kernel);

/* Around each stream wait. The second makes no driver call. */
int gw_cu_persistent_acquire(int index);
void gw_cu_persistent_release(int index);

/* If so, the shared stream may be asleep: launch nothing on it, and never synchronize it. */
bool gw_cu_persistent_exists(int index);

/* False if the job has to be launched instead. */
bool gw_cu_persistent_submit(int index, const struct gw_ring_job *job, uint32_t *position);
bool gw_cu_persistent_is_done(int index, uint32_t position);

#endif
