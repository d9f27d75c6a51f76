/* SPDX-License-Identifier: Apache-2.0 */
/* A vendor's runtime and each of its GPUs, and why there is none where the bus has a card. */
#include "base/library.h"
#include "base/numbers.h"
#include "base/quantity.h"
#include "memory/memory.h"
#include "tools/doctor/vendor.h"

#include <stdlib.h>
#include <string.h>

#define TRIAL_BYTES (64 * GW_KIB)
#define NO_GPU "No program can use these GPUs, and gpuwire moves only host memory."

/* Where the library looked for the runtime. */
struct search {
    struct page library; /* the file that it used, or failing that one that would not do */
    bool loaded;
    char places[FINDING_TEXT_SIZE];
};

static struct search recall_search(void)
{
    struct search search = {.loaded = false};
    struct gw_library_attempt attempt;

    for (size_t i = 0; !search.loaded && gw_library_attempt(i, &attempt); i++) {
        search.loaded = attempt.result == GW_LIBRARY_USED;
        if (search.loaded || attempt.result == GW_LIBRARY_BROKEN)
            search.library = path_of("%s", attempt.place);
        doctor_append(search.places, "; ", "%s: %s", attempt.place, attempt.detail);
    }
    return search;
}

/* ---- GPUs that the runtime shows ---- */

static int try_memory(struct gw_device device)
{
    static unsigned char sent[TRIAL_BYTES];
    static unsigned char returned[TRIAL_BYTES];
    struct gw_saved_status outcome;
    void *memory;

    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = (unsigned char)(i % 251 + 1);
    memset(returned, 0, sizeof returned);
    int status = gw_alloc(device, sizeof sent, &memory);
    if (status)
        return status;
    status = gw_copy(device, memory, sent, sizeof sent);
    if (status == 0)
        status = gw_copy(device, returned, memory, sizeof returned);
    if (status == 0 && memcmp(sent, returned, sizeof sent) != 0)
        status = gw_fail(-EIO, "its memory gave back other bytes than it was given");
    gw_status_save(&outcome, status);
    status = gw_free(device, memory);
    return outcome.status ? gw_status_restore(&outcome) : status;
}

static void report_failure(const struct vendor *vendor, const char *name, int status)
{
    if (status == -ENOMEM || doctor_means_busy(gw_error())) {
        doctor_saw(LEVEL_WARNING, "gpu.busy", "%s is full or taken: %s", name, gw_error());
        doctor_cost("It was not tried, and no new job can use it now.");
        doctor_fix("%s  # shows who has it", vendor->tool);
        return;
    }
    doctor_saw(LEVEL_FAULT, "gpu.memory", "%s does not work: %s", name, gw_error());
    doctor_cost("Transfers to or from it fail.");
    doctor_fix("%s; sudo dmesg | tail -n 50  # look for its errors; it may need a reset",
               vendor->tool);
}

static void examine_gpu(struct checks *checks, struct gw_device device)
{
    struct checks_gpu gpu = {.info.size = sizeof gpu.info};

    gw_device_format(gpu.name, sizeof gpu.name, device);
    doctor_trying("copying to and from %s", gpu.name);
    int status = gw_device_info(device, &gpu.info);
    if (status == 0)
        status = try_memory(device);
    if (status) {
        report_failure(vendor_of(device.kind), gpu.name, status);
        return;
    }
    doctor_saw(LEVEL_OK, "gpu.memory", "%s keeps data: %s, %s, at %s", gpu.name, gpu.info.name,
               gw_format_size(gpu.info.total_bytes).text, gpu.info.pci_address);
    if (checks->gpu_count < CHECKS_MAX_GPUS)
        checks->gpus[checks->gpu_count++] = gpu;
}

static void examine_monitor(const struct checks_gpu *gpu)
{
    struct gw_device_usage usage = {.size = sizeof usage};
    const struct vendor *vendor = vendor_of(gpu->info.device.kind);

    doctor_trying("asking %s's monitoring library about %s", vendor->name, gpu->name);
    if (gw_device_usage(gpu->info.device, &usage) == 0) {
        doctor_saw(LEVEL_OK, "gpu.monitor", "the monitoring library says that %s has %s free",
                   gpu->name, gw_format_size(usage.free_bytes).text);
        return;
    }
    doctor_saw(LEVEL_WARNING, "gpu.monitor", "%s", gw_error());
    doctor_cost("gpuwire run, hold and status cannot tell which GPUs are free. Transfers work.");
    doctor_fix("%s  # uses the same library: if it is missing, install it; if it fails after a "
               "driver update, reboot",
               vendor->tool);
}

/* ---- Cards that it does not show ---- */

/* The first that is set of the variables that hide cards, or NULL. */
static const char *hiding_variable(const struct vendor *vendor)
{
    const char *const *variable = vendor->visible;

    while (*variable && !getenv(*variable))
        variable++;
    return *variable;
}

static bool cards_may_be_withheld(void)
{
    return doctor_in_slurm_job() || doctor_in_container() || doctor_apptainer();
}

static bool explain_hidden(const struct vendor *vendor, enum level level)
{
    const char *variable = hiding_variable(vendor);

    if (!variable)
        return false;
    doctor_saw(level, "gpu.hidden", "%s's runtime shows no GPU, and %s is \"%s\"", vendor->name,
               variable, getenv(variable));
    doctor_cost("Programs started from here see none of its cards.");
    if (doctor_in_slurm_job())
        doctor_fix("srun --gres=gpu:1 ...  # Slurm sets the variable");
    else
        doctor_fix("unset %s", variable);
    return true;
}

static bool explain_kernel_side(const struct vendor *vendor, const struct vendor_cards *cards)
{
    if (cards->driverless[0]) {
        doctor_saw(LEVEL_FAULT, "gpu.kernel-driver", "%s's kernel driver does not have %s",
                   vendor->name, cards->driverless);
        doctor_cost(NO_GPU);
        doctor_fix("sudo modprobe %s  # blacklist any other driver that is named; after a kernel "
                   "update, sudo dkms autoinstall",
                   vendor->kernel_module);
        return true;
    }
    return !doctor_open_device(vendor->device_file, LEVEL_FAULT, "gpu.permission", NO_GPU);
}

/* Only warnings: a card may be there to drive a screen, or be hidden by MIG or a control group. */
static void look_for_lost_cards(const struct vendor *vendor, const struct vendor_cards *cards,
                                int shown)
{
    if (cards->driverless[0])
        doctor_saw(LEVEL_WARNING, "gpu.kernel-driver", "%s's kernel driver does not have %s",
                   vendor->name, cards->driverless);
    else if (shown < cards->count && !hiding_variable(vendor) && !cards_may_be_withheld())
        doctor_saw(LEVEL_WARNING, "gpu.unseen", "%s's runtime shows only %d of the %d cards at %s",
                   vendor->name, shown, cards->count, cards->addresses);
    else
        return;
    doctor_cost("Programs get fewer GPUs than the machine has.");
    doctor_fix("%s; sudo dmesg | tail -n 50  # unless that is meant, the driver says why it gave a "
               "card up",
               vendor->tool);
}

static void fix_runtime(const struct vendor *vendor)
{
    if (doctor_apptainer())
        doctor_fix("%s exec %s ...  # the container needs the cards' runtime", doctor_apptainer(),
                   vendor->apptainer_option);
    else if (doctor_in_container())
        doctor_fix("docker run %s ...  # the container needs the cards, and their runtime",
                   vendor->docker_option);
    else
        doctor_fix("%s", vendor->runtime_fix);
}

static void explain_breakage(const struct vendor *vendor, const struct search *search,
                             const char *cause)
{
    doctor_saw(LEVEL_FAULT, "gpu.runtime", "%s's runtime is broken: %s", vendor->name, cause);
    doctor_cost(NO_GPU " Commands need -d host.");
    if (search->loaded)
        doctor_fix("%s; sudo dmesg | tail -n 50  # look for the driver's errors; after an update, "
                   "reboot",
                   vendor->tool);
    else if (search->library.text[0] == '/')
        doctor_fix("ldd %s  # shows what it lacks; else update it, or take its folder off "
                   "LD_LIBRARY_PATH",
                   doctor_quote(search->library.text).text);
    else
        doctor_fix("LD_DEBUG=libs gpuwire devices  # shows which file is found; replace it, or "
                   "take its folder off LD_LIBRARY_PATH");
}

static void explain_absence(const struct vendor *vendor, const struct search *search,
                            const struct vendor_cards *cards, const char *cause)
{
    if (cards->count == 0) {
        /* A sandbox may hide the bus. But beside another vendor's cards, the variable is theirs. */
        if (!search->loaded || vendor_any_has_cards() || !explain_hidden(vendor, LEVEL_NOTE))
            doctor_saw(LEVEL_OK, "gpu.none", "there is no %s card, and %s", vendor->name, cause);
    } else if (!search->loaded) {
        /* No fault: it may be there only to drive a screen. */
        doctor_saw(LEVEL_WARNING, "gpu.runtime",
                   "there is a card from %s at %s, but %s. Looked at %s", vendor->name,
                   cards->addresses, cause, search->places);
        doctor_cost(NO_GPU);
        fix_runtime(vendor);
    } else if (!explain_kernel_side(vendor, cards) && !explain_hidden(vendor, LEVEL_WARNING)) {
        bool withheld = cards_may_be_withheld();
        doctor_saw(withheld ? LEVEL_WARNING : LEVEL_FAULT, "gpu.unseen",
                   "there is a card from %s at %s, but %s", vendor->name, cards->addresses, cause);
        doctor_cost(NO_GPU);
        if (doctor_in_slurm_job())
            doctor_fix("srun --gres=gpu:1 ...  # a job sees only the GPUs that it asks for");
        else if (withheld)
            fix_runtime(vendor);
        else
            doctor_fix("%s; sudo dmesg | tail -n 50  # the driver says why it gave the card up",
                       vendor->tool);
    }
}

void examine_runtime(struct checks *checks)
{
    const enum gw_memory kind = checks->subject;
    const struct vendor *vendor = vendor_of(kind);
    const struct vendor_cards cards = vendor_find_cards(vendor);
    struct gw_saved_status start;
    int count = 0;

    doctor_trying("starting %s's runtime", vendor->name);
    int status = gw_memory_ops(kind)->count(&count);
    if (status == 0 && count <= 0)
        status = gw_fail(-ENODEV, "its runtime counts no GPU");
    gw_status_save(&start, status);
    const struct search search = recall_search();

    if (kind == GW_MEMORY_CUDA && nvidia_examine(checks, search.library.text, cards.count > 0))
        return;
    if (status == -ENODEV) {
        explain_absence(vendor, &search, &cards, start.message);
    } else if (status) {
        if (!search.loaded || cards.count == 0 || !explain_kernel_side(vendor, &cards))
            explain_breakage(vendor, &search, start.message);
    } else {
        doctor_saw(LEVEL_OK, "gpu.runtime", "%s starts, and shows %d GPU%s", search.library.text,
                   count, count == 1 ? "" : "s");
        look_for_lost_cards(vendor, &cards, count);
        checks->shown[kind] = GW_MIN(count, GW_MAX_DEVICES);
        for (int index = 0; index < checks->shown[kind]; index++)
            examine_gpu(checks, (struct gw_device){kind, index});
        if (checks_first_gpu(checks, kind))
            examine_monitor(checks_first_gpu(checks, kind));
    }
}
