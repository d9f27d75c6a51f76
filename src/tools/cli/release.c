/* SPDX-License-Identifier: Apache-2.0 */
/* gpuwire release: end one's own holds. */
#include "tools/claim/takeover.h"
#include "tools/cli/run.h"
#include "tools/common/report.h"

static int release_gpu_set(struct claimant *claimant, json_t *released, int *queued)
{
    int status = takeover_release(claimant, queued);
    if (status || !claimant->cards)
        return status;
    report_text("released %s\n", gpu_set_names(&claimant->gpu_set, claimant->cards).text);
    for (int i = 0; i < claimant->gpu_set.count; i++)
        if (claimant->cards & card_bit(i))
            json_array_append_new(released, card_fields(&claimant->gpu_set.cards[i]));
    return 0;
}

static int release_all(struct claimant *claimant, json_t *released, int *queued)
{
    for (enum gw_memory kind = GW_MEMORY_HOST + 1; gw_memory_name(kind); kind++) {
        int status = gpu_set_open(kind, &claimant->gpu_set);
        if (status == 0)
            status = release_gpu_set(claimant, released, queued);
        if (status && status != -ENODEV)
            return status;
    }
    return 0;
}

static int run(const struct options *options)
{
    struct claimant claimant = {.folder.fd = -1};
    json_t *released = json_array();
    int queued = 0;

    (void)options;
    int status = asked.gpus ? gpu_set_choose(asked.gpus, &claimant.gpu_set) : 0;
    if (status == 0)
        status = (asked.gpus ? release_gpu_set : release_all)(&claimant, released, &queued);
    size_t count = json_array_size(released);
    if (status == 0 && queued)
        report_text("ended %d queued hold%s\n", queued, plural(queued));
    report_fields(json_pack("{so si}", "gpus", released, "queued", queued));
    if (status)
        return FAIL("%s", gw_error());
    if (count == 0 && queued == 0)
        return FAIL("you have no hold on %s; 'gpuwire status' shows who has what, and the pid of "
                    "each job and waiter",
                    asked.gpus
                        ? gpu_set_names(&claimant.gpu_set, gpu_set_all(&claimant.gpu_set)).text
                        : "any GPU that this process sees");
    return STATUS_OK;
}

const struct command release_command = {
    .name = "release",
    .summary = "end your own holds",
    .description =
        "Ends your holds, queued ones too, and returns once their memory is free. It never ends a\n"
        "job, or another user's hold. To use a held GPU, give 'gpuwire run' the job: it takes the\n"
        "hold over.\n",
    .options =
        (const struct option_use[]){
            {&option_gpus, "only these; the others stay held (default: all)"},
            {NULL, NULL},
        },
    .run = run,
};
