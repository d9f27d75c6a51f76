/* SPDX-License-Identifier: Apache-2.0 */
/* gpuwire run: wait for GPUs, and run a command on them. */
#include "tools/cli/run.h"

#include "tools/claim/job.h"
#include "tools/claim/signals.h"
#include "tools/claim/takeover.h"
#include "tools/cli/run/watcher.h"
#include "tools/common/report.h"
#include "tools/common/system.h"

#include <stdio.h>
#include <string.h>

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789%+,-./:=@_"

struct escaped command_line(char *const *words)
{
    char line[1024];
    size_t used = 0;

    for (; *words && used + sizeof " ''" < sizeof line; words++) {
        bool quoted = !**words || (*words)[strspn(*words, PLAIN)];
        used += (size_t)sprintf(line + used, "%s%s", used ? " " : "", quoted ? "'" : "");
        for (const char *at = *words; *at && used + sizeof "'\\'''" < sizeof line; at++)
            used += (size_t)(*at == '\'' ? sprintf(line + used, "'\\''")
                                         : sprintf(line + used, "%c", *at));
        if (quoted)
            line[used++] = '\'';
    }
    return escape(line, used);
}

static void report_cards(const struct claimant *claimant)
{
    json_t *cards = json_array();

    for (int i = 0; i < claimant->gpu_set.count; i++)
        if (claimant->cards & card_bit(i))
            json_array_append_new(cards, card_fields(&claimant->gpu_set.cards[i]));
    report_fields(json_pack("{so}", "gpus", cards));
}

/* Before any harm is done, and even in a container, where the watcher may see no pids. */
static void warn_of_own_cards(const struct claimant *claimant, char *const *words)
{
    struct card_line line = card_line_outside(words, &claimant->gpu_set, claimant->cards);
    char warning[sizeof line + 256];

    if (!line.text[0])
        return;
    snprintf(warning, sizeof warning,
             "this job names a GPU that it has not claimed; gpuwire already selects the job's "
             "GPUs, so take the visible-devices variable out of %s",
             line.text);
    report_warning(warning);
}

static void announce_takeover(const struct claimant *claimant)
{
    if (claimant->taken_over)
        report_message("took over your hold on %s; if this job ends within %s, you keep the claim "
                       "until the hold's time is up, or 'gpuwire release'",
                       gpu_set_names(&claimant->gpu_set, claimant->taken_over).text,
                       time_text(TAKEOVER_SHORT_JOB).text);
}

static int start(struct claimant *claimant, char *const *words)
{
    struct watcher_command watcher;
    struct job job = {words, asked.time_ns, asked.grace_ns, watcher.words};

    watcher_command(claimant, words, &watcher);
    announce_takeover(claimant);
    warn_of_own_cards(claimant, words);
    /* From here on the output is the job's. */
    report_cards(claimant);
    if (report_finish(STATUS_OK))
        return JOB_FAILED;
    restore_broken_pipes();
    signals_release();
    int status = job_run(claimant, &job);
    if (status >= 0)
        return status;
    ignore_broken_pipes();
    report_cause("%s", gw_error());
    return -status;
}

int run_job(char *const *words)
{
    struct claimant claimant;

    int status = job_prepare(words);
    if (status) {
        report_cause("%s", gw_error());
        return -status;
    }
    asked.is_job = true;
    status = claim_as_asked(command_line(words).text, JOB_TIMED_OUT, &claimant);
    if (status)
        status = status == -ETIMEDOUT ? JOB_TIMED_OUT : JOB_FAILED;
    else
        status = start(&claimant, words);
    queue_leave(&claimant);
    return status;
}

static int run(const struct options *options)
{
    if (options->operands[0])
        return run_job(options->operands);
    report_cause("no command given; try 'gpuwire run -- python train.py'");
    return JOB_FAILED;
}

const struct command run_command = {
    .name = "run",
    .summary = "wait for free GPUs, and run a command on them",
    .description =
        "Waits in turn until enough GPUs are unclaimed and free, claims them, and runs the\n"
        "command with only those visible. It takes over GPUs that you hold. The claim lasts as\n"
        "long as the command's process, and then while what that left running needs the GPUs.\n\n"
        "The exit status is the command's, or 124 if --wait or --time ran out, 125 if gpuwire\n"
        "failed, 126 if the command cannot be run, and 127 if it was not found.\n",
    .options =
        (const struct option_use[]){
            CLAIM_OPTIONS,
            {&option_memory, "free on each GPU (default: the GPU is idle)"},
            {&option_time, "end the job after this (default: never)"},
            {&option_grace, "from SIGTERM to SIGKILL at that end (default: 2m)"},
            {&option_quiet, "say nothing while waiting"},
            {NULL, NULL},
        },
    .operands = "[--] COMMAND [ARG]...",
    .usage_status = JOB_FAILED,
    .run = run,
};
