/* SPDX-License-Identifier: Apache-2.0 */
/* The order of the steps. This process calls no driver: each step has a process of its own. */
#include "tools/doctor/doctor.h"

#include "tools/doctor/isolate.h"

#include <sys/mman.h>

#define MOST_TRIES 3

struct shared {
    struct checks checks;
    struct findings findings;
};

static void take_step(struct shared *shared, const char *area, doctor_step *step)
{
    static struct checks before; /* too large for a small stack */

    before = shared->checks;
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        shared->checks = before;
        if (doctor_isolate(step, &shared->checks, &shared->findings))
            break;
    }
    for (int i = 0; i < shared->findings.count; i++)
        shared->checks.options->show(area, &shared->findings.all[i]);
}

static void repeat_step(struct shared *shared, const char *area, doctor_step *step, int from,
                        int end)
{
    for (int subject = from; subject < end; subject++) {
        shared->checks.subject = subject;
        take_step(shared, area, step);
    }
}

static void take_steps(struct shared *shared)
{
    const struct checks *checks = &shared->checks;
    const int first_vendor = GW_MEMORY_HOST + 1;
    int kinds = first_vendor;

    while (gw_memory_name(kinds))
        kinds++;
    repeat_step(shared, "GPUs", examine_runtime, first_vendor, kinds);
    for (int kind = first_vendor; kind < kinds; kind++)
        if (checks->shown[kind] > 0)
            repeat_step(shared, "GPUs", examine_health, kind, kind + 1);
    take_step(shared, "Modules", examine_modules);
    take_step(shared, "Modules", examine_toolkit);
    take_step(shared, "RDMA", examine_rdma);
    take_step(shared, "RDMA", examine_counters_before);
    if (checks->gpu_count)
        repeat_step(shared, "GPU-direct", examine_gpu_direct, first_vendor, kinds);
    take_step(shared, "PCI", examine_distance);
    take_step(shared, "PCI", examine_pci);
    take_step(shared, "Limits", examine_limits);
    take_step(shared, "Settings", examine_settings);
    take_step(shared, "Key", examine_key);
    repeat_step(shared, "Transfers", test_local_transfer, GW_MEMORY_HOST, kinds);
    if (checks->gpu_count > 1)
        repeat_step(shared, "Transfers", examine_peer_access, first_vendor, kinds);
    repeat_step(shared, "Transfers", test_port_transfer, 0, checks->port_count);
    repeat_step(shared, "Transfers", test_gpu_transfer, 0, checks->gpu_count);
    if (checks->options->peer)
        take_step(shared, "Peer", examine_reach);
    if (checks->peer_answers)
        take_step(shared, "Peer", test_peer_transfer);
    /* Last, so that they have counted the transfers. */
    take_step(shared, "Counters", examine_counters);
}

int doctor_examine(const struct doctor_options *options)
{
    struct shared *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return gw_fail_memory();
    shared->checks.options = options;
    take_steps(shared);
    munmap(shared, sizeof *shared);
    return 0;
}
