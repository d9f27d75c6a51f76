/* SPDX-License-Identifier: Apache-2.0 */
#include "memory/cuda/persistent.h"

#include "base/error.h"
#include "base/thread.h"

#include <string.h>

#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_ACQUIRE)
#define STORE(word, value) __atomic_store_n(&(word), value, __ATOMIC_RELEASE)

/* Launches are numbered. At most one is awake: the ring's `started`, if `stopped` is less. */
static struct persistent {
    const struct gw_cu_kernel *kernel;
    struct gw_ring *ring;
    int waits;
    uint32_t begun;  /* the latest launch whose stream wait may have been queued */
    uint32_t queued; /* the latest that is wholly queued */
    bool has_thread;
} devices[GW_MAX_DEVICES];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
/* Held across driver calls, so that a device's launches are queued in order. */
static pthread_mutex_t launching[GW_MAX_DEVICES];

static int launch(const struct persistent *device, uint32_t number)
{
    const struct gw_cu_kernel *kernel = device->kernel;
    struct gw_persistent_job job = {(uintptr_t)device->ring, number};
    void *arguments[] = {&job};

    int status = GW_CU(cuStreamWaitValue32_v2, kernel->shared_stream,
                       (uintptr_t)&device->ring->started, number, GW_CU_WAIT_VALUE_GEQ);
    return status ? status
                  : GW_CU(cuLaunchKernel, kernel->persistent, kernel->blocks, 1, 1, GW_KERNEL_BLOCK,
                          1, 1, 0, kernel->shared_stream, arguments, NULL);
}

static int prepare(int index, const struct gw_cu_kernel *kernel)
{
    struct persistent made = {.kernel = kernel};

    int status =
        GW_CU(cuMemHostAlloc, (void **)&made.ring, sizeof *made.ring, GW_CU_HOST_DEVICEMAP);
    if (status)
        return status;
    memset(made.ring, 0, sizeof *made.ring);
    pthread_mutex_init(&launching[index], NULL);
    /* A first launch finishes the kernel's loading, which must not happen behind a stream wait. */
    status = launch(&made, 0);
    if (status) {
        gw_cu.cuMemFreeHost(made.ring);
        return status == -ENOTSUP ? 0 : status;
    }
    pthread_mutex_lock(&lock);
    devices[index].kernel = kernel;
    devices[index].ring = made.ring;
    pthread_mutex_unlock(&lock);
    return 0;
}

int gw_cu_persistent_prepare(int index, const struct gw_cu_kernel *kernel)
{
    static pthread_mutex_t preparing = PTHREAD_MUTEX_INITIALIZER;

    pthread_mutex_lock(&preparing);
    int status = devices[index].ring || !gw_cu.cuStreamWaitValue32_v2 ? 0 : prepare(index, kernel);
    pthread_mutex_unlock(&preparing);
    return status;
}

static bool needs_successor(const struct persistent *device)
{
    return device->waits && device->ring && device->queued == device->ring->started;
}

static int queue_successor(int index)
{
    struct persistent *device = &devices[index];
    int status = 0;

    pthread_mutex_lock(&launching[index]);
    pthread_mutex_lock(&lock);
    while (status == 0 && needs_successor(device)) {
        uint32_t number = device->begun = device->queued + 1;
        pthread_mutex_unlock(&lock);
        status = GW_ON_DEVICE(index, launch(device, number));
        pthread_mutex_lock(&lock);
        if (status == 0) {
            device->queued = number;
            STORE(device->ring->stopped, device->ring->started);
        }
    }
    pthread_mutex_unlock(&lock);
    pthread_mutex_unlock(&launching[index]);
    return status;
}

static void *keep_one_queued(void *argument)
{
    struct persistent *device = argument;

    pthread_mutex_lock(&lock);
    for (int status = 0; device->waits && status == 0;) {
        if (!needs_successor(device)) {
            pthread_cond_wait(&changed, &lock);
            continue;
        }
        pthread_mutex_unlock(&lock);
        status = queue_successor((int)(device - devices));
        pthread_mutex_lock(&lock);
    }
    device->has_thread = false;
    pthread_mutex_unlock(&lock);
    return NULL;
}

int gw_cu_persistent_acquire(int index)
{
    struct persistent *device = &devices[index];

    pthread_mutex_lock(&lock);
    device->waits++;
    bool needed = needs_successor(device);
    pthread_mutex_unlock(&lock);
    int status = needed ? queue_successor(index) : 0;
    if (status)
        gw_cu_persistent_release(index);
    return status;
}

void gw_cu_persistent_release(int index)
{
    struct persistent *device = &devices[index];

    pthread_mutex_lock(&lock);
    /* Left asleep, a launch would keep the application's device synchronization waiting. */
    if (--device->waits == 0 && device->ring) {
        device->queued = device->begun;
        STORE(device->ring->stopped, device->begun);
        STORE(device->ring->started, device->begun);
        pthread_cond_broadcast(&changed);
    }
    pthread_mutex_unlock(&lock);
}

bool gw_cu_persistent_exists(int index)
{
    pthread_mutex_lock(&lock);
    bool exists = devices[index].ring;
    pthread_mutex_unlock(&lock);
    return exists;
}

bool gw_cu_persistent_is_done(int index, uint32_t position)
{
    const struct persistent *device = &devices[index];

    for (unsigned block = 0; block < device->kernel->blocks; block++)
        if ((int32_t)(LOAD(device->ring->done[block]) - position) <= 0)
            return false;
    return true;
}

static void wake(struct persistent *device)
{
    pthread_t thread;

    STORE(device->ring->started, device->queued);
    pthread_cond_broadcast(&changed);
    if (!device->has_thread &&
        gw_thread_start("gw-launch", keep_one_queued, device, &thread) == 0) {
        pthread_detach(thread);
        device->has_thread = true;
    }
}

bool gw_cu_persistent_submit(int index, const struct gw_ring_job *job, uint32_t *position)
{
    struct persistent *device = &devices[index];

    pthread_mutex_lock(&lock);
    struct gw_ring *ring = device->ring;
    bool awake = ring && ring->started != ring->stopped;
    bool taken = ring && (awake || device->queued != ring->started) &&
                 gw_cu_persistent_is_done(index, ring->head - GW_RING_JOBS);
    if (taken) {
        *position = ring->head;
        ring->jobs[*position % GW_RING_JOBS] = *job;
        STORE(ring->head, *position + 1);
        if (!awake)
            wake(device);
    }
    pthread_mutex_unlock(&lock);
    return taken;
}
