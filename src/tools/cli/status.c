/* SPDX-License-Identifier: Apache-2.0 */
/* gpuwire status: shows the cards, their claims and the queue, once or every second. */
#include "tools/cli/status.h"

#include "base/clock.h"
#include "base/error.h"
#include "tools/claim/signals.h"
#include "tools/common/options.h"
#include "tools/common/report.h"

#include <unistd.h>

#define CLEAR_SCREEN "\033[H\033[2J"

static bool watching;
static const struct option option_watch = {'w', "--watch", NULL, value_switch, &watching, 0, 0};

/* Once only, since that starts each runtime. */
static int list_cards(struct gpu_set gpu_sets[GW_MEMORY_KINDS])
{
    int status = STATUS_OK;

    for (enum gw_memory kind = GW_MEMORY_HOST + 1; gw_memory_name(kind); kind++) {
        gpu_sets[kind].count = 0;
        int listed = gpu_set_open(kind, &gpu_sets[kind]);
        if (listed && listed != -ENODEV)
            status = FAIL("%s", gw_error());
    }
    return status;
}

static int show(struct gpu_set gpu_sets[GW_MEMORY_KINDS], int status, const char *before)
{
    json_t *cards = json_array();
    json_t *queue = json_array();

    status |= status_gather(gpu_sets, GW_MEMORY_KINDS, cards, queue);
    report_text("%s", before);
    if (status == STATUS_OK || json_array_size(cards))
        status_print(cards, queue);
    report_fields(json_pack("{so so ss}", "gpus", cards, "queue", queue, "folder",
                            escape_string(folder_path()).text));
    return status;
}

static int run(const struct options *options)
{
    static struct gpu_set gpu_sets[GW_MEMORY_KINDS];
    bool redraws = watching && isatty(STDOUT_FILENO);

    int status = show(gpu_sets, list_cards(gpu_sets), redraws ? CLEAR_SCREEN : "");
    while (watching && status == STATUS_OK) {
        if (report_finish(STATUS_OK))
            return STATUS_FAILED;
        signals_nap(GW_SECOND);
        report_configure(options->json, options->quiet);
        status = show(gpu_sets, STATUS_OK, redraws ? CLEAR_SCREEN : "\n");
    }
    return status;
}

const struct command status_command = {
    .name = "status",
    .summary = "show who uses, claims and waits for the GPUs",
    .description =
        "Shows each visible GPU's memory, utilisation, power and processes, who claims it,\n"
        "for what and until when, and then the queue. It opens no context on any GPU.\n",
    .options =
        (const struct option_use[]){
            {&option_watch, "show it again every second, until interrupted"},
            {NULL, NULL},
        },
    .run = run,
};
