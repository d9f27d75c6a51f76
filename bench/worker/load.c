/* SPDX-License-Identifier: Apache-2.0 */
#include "worker/load.h"

#include "memory/cuda/driver.h"
#include "pair.h"
#include "tools/common/system.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>

#define BLOCK_THREADS 256
#define BLOCKS_A_MULTIPROCESSOR 32 /* about four waves */
#define ROUNDS 16384               /* about a millisecond a kernel */
#define QUEUED 16                  /* enough for the thread to sleep between looks */

/* The sum stays positive, so the trap is never reached; it keeps the loop from being dropped. */
static const char ptx[] = ".version 6.0\n"
                          ".target sm_50\n"
                          ".address_size 64\n"
                          ".visible .entry burn(.param .u32 rounds)\n"
                          "{\n"
                          "    .reg .pred %p;\n"
                          "    .reg .u32 %left, %thread;\n"
                          "    .reg .f32 %sum;\n"
                          "    ld.param.u32 %left, [rounds];\n"
                          "    mov.u32 %thread, %tid.x;\n"
                          "    cvt.rn.f32.u32 %sum, %thread;\n"
                          "again:\n"
                          "    fma.rn.f32 %sum, %sum, 0f3F000000, 0f3F800000;\n"
                          "    sub.u32 %left, %left, 1;\n"
                          "    setp.ne.u32 %p, %left, 0;\n"
                          "    @%p bra again;\n"
                          "    setp.lt.f32 %p, %sum, 0f00000000;\n"
                          "    @%p trap;\n"
                          "    ret;\n"
                          "}\n";

static struct {
    int device;
    unsigned blocks;
    gw_cu_function kernel;
    gw_cu_stream stream;
    gw_cu_event events[QUEUED];
    pthread_t thread;
    atomic_bool stopping;
    int64_t start_ns;
    int64_t launched;
} load;

static void set_up(void)
{
    gw_cu_module module;
    int device;
    int multiprocessors;

    check(GW_CU(cuDeviceGet, &device, load.device));
    check(GW_CU(cuDeviceGetAttribute, &multiprocessors, GW_CU_MULTIPROCESSOR_COUNT, device));
    load.blocks = (unsigned)multiprocessors * BLOCKS_A_MULTIPROCESSOR;
    check(GW_CU(cuModuleLoadData, &module, ptx));
    check(GW_CU(cuModuleGetFunction, &load.kernel, module, "burn"));
    /* At the default priority, as an application's streams are. */
    check(GW_CU(cuStreamCreateWithPriority, &load.stream, GW_CU_STREAM_NON_BLOCKING, 0));
    for (int i = 0; i < QUEUED; i++)
        check(GW_CU(cuEventCreate, &load.events[i], GW_CU_EVENT_DISABLE_TIMING));
}

/* False while the queue is full. */
static bool launch(void)
{
    gw_cu_event event = load.events[load.launched % QUEUED];
    unsigned rounds = ROUNDS;
    void *parameters[] = {&rounds};

    int status = gw_cu_progress(gw_cu.cuEventQuery(event));
    if (status == -EINPROGRESS)
        return false;
    check(status);
    check(GW_CU(cuLaunchKernel, load.kernel, load.blocks, 1, 1, BLOCK_THREADS, 1, 1, 0, load.stream,
                parameters, NULL));
    check(GW_CU(cuEventRecord, event, load.stream));
    load.launched++;
    return true;
}

static void *keep_queue_full(void *unused)
{
    check(gw_cu_enter(load.device));
    while (!load.stopping)
        if (!launch())
            poll(NULL, 0, 1);
    check(GW_CU(cuStreamSynchronize, load.stream));
    gw_cu_leave();
    return unused;
}

void load_start(struct gw_device device)
{
    require(device.kind == GW_MEMORY_CUDA, "the load needs a GPU");
    load.device = device.index;
    check(gw_cu_enter(load.device));
    if (!load.kernel)
        set_up();
    load.stopping = false;
    load.launched = 0;
    load.start_ns = gw_now();
    while (load.launched < QUEUED)
        launch();
    gw_cu_leave();
    require(pthread_create(&load.thread, NULL, keep_queue_full, NULL) == 0, "no thread");
}

int64_t load_stop(void)
{
    load.stopping = true;
    pthread_join(load.thread, NULL);
    return load.launched * GW_SECOND / (gw_now() - load.start_ns);
}
