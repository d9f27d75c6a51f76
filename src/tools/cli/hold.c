/* SPDX-License-Identifier: Apache-2.0 */
/* gpuwire hold: occupy GPUs for a time, with a checked load if asked. */
#include "tools/claim/hold.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/quantity.h"
#include "tools/cli/run.h"
#include "tools/common/report.h"

#include <inttypes.h>
#include <stdio.h>

/* For the context that holds the memory, which takes over 500 MiB on the larger cards. */
#define CONTEXT_BYTES (768 * GW_MIB)

static double load_asked;
static const struct option option_load = {0,           "--load", "FRACTION", value_fraction,
                                          &load_asked, 0,        0};

static const struct gw_load_ops *method_of(const struct claimant *claimant)
{
    return gw_load_method(claimant->gpu_set.cards[0].info.device.kind);
}

static void announce(const struct claimant *claimant, const struct hold *hold)
{
    if (hold->load > 0 && method_of(claimant) == &gw_copy_load)
        report_message("there is no compute kernel for %s, so the load is checked device copies",
                       gw_memory_name(claimant->gpu_set.cards[0].info.device.kind));
    report_message("holding %s on %s for %s", gw_format_size(hold->bytes).text,
                   gpu_set_names(&claimant->gpu_set, claimant->cards).text,
                   time_text(hold->time_ns).text);
}

static void announce_yield(const struct claimant *claimant, uint64_t cards)
{
    report_message("letting go of %s, for a run or a release of yours",
                   gpu_set_names(&claimant->gpu_set, cards).text);
}

static void report_result(const struct claimant *claimant, const struct hold *hold,
                          const struct hold_result *result, bool sound)
{
    json_t *cards = json_array();

    for (int i = 0; i < claimant->gpu_set.count; i++) {
        const struct duty *duty = &result->duties[i];
        if (!(claimant->cards & card_bit(i)))
            continue;
        json_t *card = card_fields(&claimant->gpu_set.cards[i]);
        double load = duty->checked ? (double)duty->busy_ns / (double)duty->elapsed_ns : 0;
        char work[128] = "";
        if (hold->load > 0) {
            snprintf(work, sizeof work,
                     ", at a load of %.2f by %s; all %" PRId64 " bursts were right", load,
                     method_of(claimant)->method, duty->checked);
            json_object_set_new(card, "load", json_real(load));
            json_object_set_new(card, "bursts", json_integer(duty->checked));
        }
        if (sound)
            report_text(
                "%s: held %s for %s%s\n", gpu_set_names(&claimant->gpu_set, card_bit(i)).text,
                gw_format_size(hold->bytes).text, time_text(result->card_held_ns[i]).text, work);
        json_array_append_new(cards, card);
    }
    report_fields(json_pack("{so sI sf ss?}", "gpus", cards, "bytes", (json_int_t)hold->bytes,
                            "seconds", (double)result->held_ns / GW_SECOND, "method",
                            hold->load > 0 ? method_of(claimant)->method : NULL));
}

int run_hold(double load)
{
    struct hold hold = {asked.need.memory, asked.time_ns, load, announce, announce_yield};
    struct hold_result result = {.held_ns = 0};
    struct claimant claimant;
    char command[128];

    int used = snprintf(command, sizeof command, "gpuwire hold --memory '%s' --time %s",
                        gw_format_size(hold.bytes).text, time_text(hold.time_ns).text);
    if (load > 0)
        snprintf(command + used, sizeof command - (size_t)used, " --load %g", load);
    asked.need.headroom = CONTEXT_BYTES;
    int status = claim_as_asked(command, STATUS_FAILED, &claimant);
    bool released = status == -ECANCELED;
    if (released)
        report_result(&claimant, &hold, &result, false);
    if (status == 0) {
        status = hold_cards(&claimant, &hold, &result);
        if (status)
            report_cause("%s", gw_error());
        report_result(&claimant, &hold, &result, status == 0);
    }
    queue_leave(&claimant);
    return status && !released ? STATUS_FAILED : STATUS_OK;
}

static int run(const struct options *options)
{
    (void)options;
    if (!asked.need.memory || asked.time_ns == GW_NEVER)
        return MISUSE("a hold needs --memory and --time; see 'gpuwire hold --help'");
    return run_hold(load_asked);
}

const struct command hold_command = {
    .name = "hold",
    .summary = "occupy GPUs for a time, with a checked load if asked",
    .description =
        "Claims GPUs as 'gpuwire run' does, allocates memory on each, and lets go at the end\n"
        "of the time, on a signal, or for a 'gpuwire run' or 'gpuwire release' of yours.\n"
        "A load checks its own results, and a wrong one is a failure.\n",
    .options =
        (const struct option_use[]){
            CLAIM_OPTIONS,
            {&option_memory, "to allocate on each GPU (required)"},
            {&option_time, "how long to hold (required)"},
            {&option_load, "keep each busy this much of the time, such as 0.5"},
            {&option_quiet, "print only the result"},
            {NULL, NULL},
        },
    .run = run,
};
