/* SPDX-License-Identifier: Apache-2.0 */
/* What a GPU says of its own health: memory errors, throttling and its links. */
#include "base/numbers.h"
#include "memory/monitor.h"
#include "tools/doctor/pci.h"
#include "tools/doctor/vendor.h"

#include <inttypes.h>

struct reading {
    struct gw_device_info info;
    struct gw_card_health health;
    char name[32];
    char sound[FINDING_TEXT_SIZE]; /* the figures that gave no finding */
    bool has_finding;
};

/* Adds a finding about the GPU, whose text goes on after its name. */
static void report(struct reading *gpu, enum level level, const char *check, struct page text)
{
    doctor_saw(level, check, "%s %s", gpu->name, text.text);
    gpu->has_finding = true;
}

/* `section` is nvidia-smi's, and `option` is that of rocm-smi and hy-smi. */
static void fix_by_looking(const struct reading *gpu, const char *section, const char *option,
                           const char *advice)
{
    if (gpu->info.device.kind == GW_MEMORY_CUDA)
        doctor_fix("nvidia-smi -q -d %s -i %s  # %s", section,
                   doctor_quote(gpu->info.pci_address).text, advice);
    else
        doctor_fix("%s %s  # %s", vendor_of(gpu->info.device.kind)->tool, option, advice);
}

static void judge_errors(struct reading *gpu)
{
    int64_t errors = gpu->health.uncorrected_errors;

    if (errors == 0)
        doctor_append(gpu->sound, ", ", "0 uncorrected ECC errors");
    if (errors <= 0)
        return;
    report(gpu, LEVEL_FAULT, "gpu.ecc",
           path_of("has had %" PRId64 " uncorrected ECC error%s since its driver was loaded",
                   errors, errors == 1 ? "" : "s"));
    doctor_cost("The jobs that met them failed, and the next may too.");
    fix_by_looking(gpu, "ECC", "--showrasinfo",
                   "drain the host and reboot it; if the errors return, replace the card");
}

static void judge_retired_memory(struct reading *gpu)
{
    const struct gw_card_health *health = &gpu->health;
    int count = GW_MAX(health->remapped_rows, health->retired_pages);
    struct page amount = path_of("%d %s%s", GW_MAX(count, 0),
                                 count == health->remapped_rows ? "remapped row" : "retired page",
                                 count == 1 ? "" : "s");
    const char *advice = "if the number grows, replace the card";

    if (health->retirement_failed > 0) {
        report(gpu, LEVEL_FAULT, "gpu.retired",
               path_of("has bad memory that it failed to take out of use, and %s", amount.text));
        doctor_cost("Jobs that use that memory fail.");
        advice = "replace the card";
    } else if (health->retirement_pending > 0) {
        report(gpu, LEVEL_WARNING, "gpu.retired",
               path_of("has bad memory that waits for a reset, and %s", amount.text));
        doctor_cost("Until the reset, that memory is not replaced and may fail again.");
        advice = "drain the host and reboot it";
    } else if (count > 0) {
        report(gpu, LEVEL_NOTE, "gpu.retired", path_of("has %s", amount.text));
        doctor_cost("None now: that memory went bad, and is no longer used.");
    } else {
        if (count == 0)
            doctor_append(gpu->sound, ", ", "%s", amount.text);
        return;
    }
    fix_by_looking(gpu, health->remapped_rows >= 0 ? "ROW_REMAPPER" : "PAGE_RETIREMENT",
                   "--showpagesinfo", advice);
}

static void judge_throttle(struct reading *gpu)
{
    int throttle = gpu->health.throttle;

    if (throttle == 0)
        doctor_append(gpu->sound, ", ", "no throttling");
    if (throttle <= 0)
        return;
    const char *cause = throttle & GW_THROTTLE_HEAT          ? "heat"
                        : throttle & GW_THROTTLE_POWER_BRAKE ? "the power supply's brake"
                        : throttle & GW_THROTTLE_HARDWARE    ? "its hardware slowdown"
                                                             : "its power cap";
    /* Any GPU under full load meets its power cap. */
    report(gpu, throttle == GW_THROTTLE_POWER_CAP ? LEVEL_NOTE : LEVEL_WARNING, "gpu.throttle",
           path_of("is throttled by %s", cause));
    doctor_cost("Its clocks are lowered, and a job's other GPUs wait for it.");
    fix_by_looking(gpu, "PERFORMANCE,TEMPERATURE,POWER", "--showtemp --showpower",
                   "check its cooling, its power cables and its power limit");
}

/* The driver knows the width also where a container or virtual machine hides the bus. */
static void judge_width(struct checks *checks, struct reading *gpu)
{
    int lanes = gpu->health.pcie_lanes;
    int most = gpu->health.most_pcie_lanes;

    if (lanes <= 0)
        return;
    if (lanes >= most) {
        doctor_append(gpu->sound, ", ", "%d PCIe lanes", lanes);
        return;
    }
    pci_report_narrow(gpu->name, gpu->info.pci_address, lanes, most);
    gpu->has_finding = true;
    for (int i = 0; i < checks->gpu_count; i++)
        checks->gpus[i].narrow |= gw_same_device(checks->gpus[i].info.device, gpu->info.device);
}

static void judge_nvlinks(struct reading *gpu, bool any_is_up)
{
    int links = gpu->health.nvlinks;
    int down = links - gpu->health.nvlinks_up;

    if (links > 0 && down == 0)
        doctor_append(gpu->sound, ", ", "%d NVLinks up", links);
    if (down == 0)
        return;
    /* With none up on the host, the cards may have no bridges, or be alone in a virtual machine. */
    report(gpu, any_is_up ? LEVEL_WARNING : LEVEL_NOTE, "gpu.nvlink",
           path_of("has %d of its %d NVLinks down", down, links));
    doctor_cost("Transfers with other GPUs %s.",
                down < links ? "lose that share of the bandwidth" : "go over PCIe");
    doctor_fix("nvidia-smi nvlink -s -i %s; sudo dmesg | grep -i nvlink  # if it should have them, "
               "reboot; then reseat the card or its bridges",
               doctor_quote(gpu->info.pci_address).text);
}

/* Also of GPUs that are busy or do not work, since this may say why. */
void examine_health(struct checks *checks)
{
    static struct reading gpus[GW_MAX_DEVICES];
    bool any_nvlink_is_up = false;
    int count = 0;

    for (struct gw_device device = {checks->subject, 0}; device.index < checks->shown[device.kind];
         device.index++) {
        struct reading *gpu = &gpus[count];
        *gpu = (struct reading){.info.size = sizeof gpu->info};
        gw_device_format(gpu->name, sizeof gpu->name, device);
        doctor_trying("asking about the health of %s", gpu->name);
        if (gw_device_info(device, &gpu->info) || gw_card_health(&gpu->info, &gpu->health)) {
            doctor_saw(LEVEL_NOTE, "gpu.health", "the health of %s is unknown: %s", gpu->name,
                       gw_error());
            continue;
        }
        any_nvlink_is_up |= gpu->health.nvlinks_up > 0;
        count++;
    }
    for (struct reading *gpu = gpus; gpu < gpus + count; gpu++) {
        judge_errors(gpu);
        judge_retired_memory(gpu);
        judge_throttle(gpu);
        judge_width(checks, gpu);
        judge_nvlinks(gpu, any_nvlink_is_up);
        if (gpu->sound[0])
            doctor_saw(LEVEL_OK, "gpu.health", "%s has %s", gpu->name, gpu->sound);
        else if (!gpu->has_finding)
            doctor_saw(
                LEVEL_NOTE, "gpu.health",
                "the health of %s is unknown: gpuwire gets no figures from its monitoring library",
                gpu->name);
    }
}
