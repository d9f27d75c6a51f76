/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/background.h"

#include "base/clock.h"
#include "tools/claim/command.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

/* A daemon such as ssh-agent sleeps, whereas a program that is on its way to the card computes. */
#define LONGEST_SLEEP (30 * GW_SECOND)
/* For loading a data set. It also bounds a daemon that does compute, such as TensorBoard. */
#define LONGEST_START (900 * GW_SECOND)

void background_note(struct background *background, enum card_use use)
{
    if (use == USE_BY_JOB)
        background->last_use = background->last_activity = gw_now();
    else
        background->unknown_use = true;
}

/* A shell with a child, such as sleep, has more to run. An idle one in tmux has no child. */
static bool is_waiting_shell(pid_t parent, const struct pids *left)
{
    char link[32];
    char program[PATH_MAX] = "";

    snprintf(link, sizeof link, "/proc/%d/exe", (int)parent);
    for (size_t i = 0; i < left->count; i++)
        if (left->at[i] == parent)
            return readlink(link, program, sizeof program - 1) > 0 && command_is_shell(program);
    return false;
}

bool background_needs_claim(struct background *background, const struct pids *left)
{
    int64_t now = gw_now();
    int64_t ticks = 0;
    struct process process;

    for (size_t i = 0; i < left->count; i++) {
        if (!process_read(left->at[i], &process))
            continue;
        ticks += process.cpu_ticks;
        if (is_waiting_shell(process.parent, left))
            background->last_activity = now;
    }
    if (ticks != background->cpu_ticks) {
        background->last_activity = now;
        if (background->unknown_use)
            background->last_use = now;
    }
    background->cpu_ticks = ticks;
    background->unknown_use = false;
    return left->count && now - background->last_activity < LONGEST_SLEEP &&
           now - background->last_use < LONGEST_START;
}
