/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/doctor/isolate.h"

#include "base/clock.h"
#include "base/numbers.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define TICK_MS 100
/* A longer tick means that the doctor was suspended, and its child with it. */
#define LONGEST_TICK GW_SECOND
/* A process that is stuck in the kernel outlives SIGKILL, and is then left behind. */
#define DYING_TIME (2 * GW_SECOND)
#define UNFINISHED "What else this step would have tried is unknown."

struct child {
    pid_t pid;
    int output; /* -1 once it is closed */
    int end;
    int64_t ticked_at;
    bool was_suspended;
};

static _Noreturn void be_child(doctor_step *step, struct checks *checks, struct findings *findings,
                               pid_t parent, int output)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(EXIT_FAILURE);
    /* A stuck child must not hold the caller's pipes open, nor a driver's talk spoil the JSON. */
    if (dup2(output, STDOUT_FILENO) < 0 || dup2(output, STDERR_FILENO) < 0)
        _exit(EXIT_FAILURE);
    /* Leave neither a core file nor a compiled kernel behind. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setenv("CUDA_CACHE_DISABLE", "1", 1);
    step(checks);
    findings->finished = true;
    _exit(EXIT_SUCCESS); /* some runtimes crash in their exit handlers */
}

/* Waits a little, and passes on what the child prints. */
static void relay(struct child *child)
{
    struct pollfd readable = {.fd = child->output, .events = POLLIN};
    char bytes[4096];

    if (poll(&readable, 1, child->output < 0 ? 1 : TICK_MS) <= 0)
        return;
    ssize_t length = read(child->output, bytes, sizeof bytes);
    if (length > 0) {
        fwrite(bytes, 1, (size_t)length, stderr);
    } else {
        close(child->output);
        child->output = -1;
    }
}

static bool has_ended(struct child *child)
{
    relay(child);
    bool ended = waitpid(child->pid, &child->end, WNOHANG) != 0;
    if (ended && child->output >= 0)
        relay(child);
    int64_t now = gw_now();
    child->was_suspended |= now - child->ticked_at > LONGEST_TICK;
    child->ticked_at = now;
    return ended;
}

/* False if the child ran out of time. */
static bool await(struct child *child, const struct doctor_options *options,
                  const struct findings *findings)
{
    char action[sizeof findings->action] = "";

    while (gw_now() - findings->action_began < options->timeout_ms * GW_MS) {
        if (has_ended(child))
            return true;
        memcpy(action, findings->action, sizeof action - 1);
        options->progress(action);
    }
    kill(child->pid, SIGKILL);
    int64_t deadline = gw_now() + DYING_TIME;
    while (!has_ended(child) && gw_now() < deadline)
        continue;
    return false;
}

/* A driver that ran wild may have written anywhere. */
static void mend(struct findings *findings)
{
    findings->count = GW_MAX(0, GW_MIN(findings->count, FINDINGS_A_STEP));
    findings->action[sizeof findings->action - 1] = '\0';
    for (struct finding *at = findings->all; at < findings->all + findings->count; at++) {
        at->level = GW_MIN((unsigned)at->level, LEVEL_FAULT);
        at->check[sizeof at->check - 1] = '\0';
        at->saw[FINDING_TEXT_SIZE - 1] = '\0';
        at->cost[FINDING_TEXT_SIZE - 1] = '\0';
        at->fix[FINDING_TEXT_SIZE - 1] = '\0';
    }
}

static void report_hang(const char *action, int timeout_ms)
{
    doctor_saw(LEVEL_FAULT, "step.hung", "%s did not end within %g s", action, timeout_ms / 1e3);
    doctor_cost("A program that does the same hangs too. " UNFINISHED);
    doctor_fix("sudo dmesg | tail -n 50  # look for the driver's errors; if it is only slow, give "
               "a longer --timeout");
}

static void report_crash(const char *action, int end)
{
    if (WIFSIGNALED(end))
        doctor_saw(LEVEL_FAULT, "step.crashed", "%s ended the process: %s", action,
                   strsignal(WTERMSIG(end)));
    else
        doctor_saw(LEVEL_FAULT, "step.crashed", "%s ended the process with status %d", action,
                   WEXITSTATUS(end));
    doctor_cost("A program that does the same dies too. " UNFINISHED);
    doctor_fix("env -u LD_LIBRARY_PATH -u LD_PRELOAD gpuwire doctor  # if that passes, one of them "
               "brings a library that does not fit; else reinstall the driver");
}

static void report_no_process(void)
{
    doctor_saw(LEVEL_FAULT, "step.no-process", "cannot start a process: %s", strerror(errno));
    doctor_cost("This step was not tried, and gpuwire's threads would not start either.");
    doctor_fix("ulimit -u hard -n hard  # or raise the container's limit on processes");
}

bool doctor_isolate(doctor_step *step, struct checks *checks, struct findings *findings)
{
    const struct doctor_options *options = checks->options;
    pid_t parent = getpid();
    int ends[2];

    findings_begin(findings);
    doctor_trying("reading the machine's settings");
    signal(SIGCHLD, SIG_DFL); /* if inherited as ignored, the child's end would be lost */
    if (pipe2(ends, O_CLOEXEC) < 0) {
        report_no_process();
        return true;
    }
    struct child child = {.output = ends[0], .ticked_at = findings->action_began};
    child.pid = fork();
    if (child.pid == 0)
        be_child(step, checks, findings, parent, ends[1]);
    if (child.pid < 0)
        report_no_process();
    close(ends[1]);
    if (child.pid > 0) {
        bool in_time = await(&child, options, findings);
        mend(findings);
        if (!findings->finished && in_time)
            report_crash(findings->action, child.end);
        else if (!findings->finished)
            report_hang(findings->action, options->timeout_ms);
    }
    if (child.output >= 0)
        close(child.output);
    return !child.was_suspended;
}
