/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/keeper.h"

#include "base/error.h"
#include "base/numbers.h"
#include "tools/claim/background.h"
#include "tools/claim/signals.h"
#include "tools/claim/tag.h"
#include "tools/claim/takeover.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

#define RENEW_PERIOD GW_SECOND
#define LOOK_MS 50 /* before Linux 5.3, which cannot wait for a process that is not a child */
#define WATCH_DELAY (250 * GW_MS) /* a job that is over by then needs no watcher */
/* Searching /proc gets one part in this many of a core, but happens at least this often. */
#define SEARCH_SHARE 300
#define LONGEST_SEARCH_PERIOD (10 * GW_SECOND)
#define USUAL_DESCRIPTORS 1024

struct keeper {
    struct claimant *claimant;
    struct keeper_task task;
    struct process supervisor;
    /* The process that it waits for: the task's, and then any one of that one's descendants. */
    pid_t awaited;
    struct process process;
    int exit_fd;
    int ready_fd;
    int first_fd;   /* a hold's file as it was first made, in which the hold records changes */
    int watcher_fd; /* -1 while there is no watcher */
    pid_t watcher;
    bool detached;
    bool task_ended;
    struct background background;
    int64_t next_renewal;
    int64_t deadline;
    int next_signal;
};

/* ---- Leaving the job's surroundings ---- */

static void close_unless_needed(int fd, void *context)
{
    const struct keeper *keeper = context;

    if (fd != keeper->exit_fd && fd != keeper->ready_fd && fd != keeper->first_fd &&
        fd != keeper->watcher_fd && fd != keeper->claimant->claim.fd &&
        fd != keeper->claimant->folder.fd && (fd != STDERR_FILENO || keeper->detached))
        close(fd);
}

static void close_others(struct keeper *keeper)
{
    if (!process_each_descriptor(close_unless_needed, keeper))
        for (int fd = 0; fd < USUAL_DESCRIPTORS; fd++)
            close_unless_needed(fd, keeper);
}

static void start_watcher(struct keeper *keeper)
{
    pid_t parent = getpid();
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends))
        return;
    keeper->watcher = fork();
    if (keeper->watcher == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() == parent && dup2(ends[1], STDIN_FILENO) == 0 &&
            fcntl(STDIN_FILENO, F_SETFD, 0) == 0)
            execv("/proc/self/exe", keeper->task.watcher);
        _exit(1);
    }
    close(ends[1]);
    keeper->watcher_fd = ends[0];
}

/* Passes the job's stderr and working folder on to the watcher, and gives them up. */
static void detach(struct keeper *keeper)
{
    if (keeper->detached)
        return;
    if (keeper->task.watcher && *process_space())
        start_watcher(keeper);
    keeper->detached = true;
    close_others(keeper);
    if (chdir("/"))
        _exit(1);
}

/* ---- While it waits ---- */

static bool is_supervised(const struct keeper *keeper)
{
    pid_t pid = keeper->task.supervisor;
    struct process process;

    return pid && !process_has_ended(pid, keeper->supervisor.started) &&
           !(process_read(pid, &process) && process.stopped);
}

static void signal_all(const struct keeper *keeper, int signal_number)
{
    struct pids tagged = tag_processes(keeper->claimant->tag);

    for (size_t i = 0; i < tagged.count; i++)
        if (keeper->task_ended || !process_is_within(tagged.at[i], keeper->task.pid))
            kill(tagged.at[i], signal_number);
    free(tagged.at);
    if (!keeper->task_ended)
        process_signal_tree(keeper->task.pid, NULL, signal_number);
}

static void progress(struct keeper *keeper)
{
    struct claimant *claimant = keeper->claimant;
    int64_t now = gw_now();
    char use;

    while (keeper->watcher_fd >= 0 && read(keeper->watcher_fd, &use, 1) == 1)
        background_note(&keeper->background, (enum card_use)use);
    if (now >= keeper->next_renewal) {
        if (keeper->first_fd >= 0)
            entry_follow(&claimant->claim, keeper->first_fd);
        entry_renew(&claimant->folder, &claimant->claim);
        keeper->next_renewal = now + RENEW_PERIOD;
    }
    if (now < keeper->deadline)
        return;
    if (keeper->next_signal == SIGKILL || !is_supervised(keeper)) {
        signal_all(keeper, keeper->next_signal);
        signal_all(keeper, SIGCONT);
    }
    keeper->next_signal = SIGKILL;
    keeper->deadline = now + GW_MAX(keeper->task.grace_ns, RENEW_PERIOD);
}

static void choose_awaited(struct keeper *keeper, pid_t pid)
{
    if (keeper->exit_fd >= 0)
        close(keeper->exit_fd);
    keeper->awaited = pid;
    keeper->exit_fd = (int)syscall(SYS_pidfd_open, pid, 0);
    keeper->process = (struct process){.started = 0};
    process_read(pid, &keeper->process);
}

/* Whether the awaited process has ended by the deadline. */
static bool await_end(struct keeper *keeper, int64_t deadline)
{
    struct pollfd end = {.fd = keeper->exit_fd, .events = POLLIN};

    for (int64_t left; (left = deadline - gw_now()) > 0;) {
        int timeout_ms = end.fd < 0 ? LOOK_MS : (int)(GW_MIN(left, RENEW_PERIOD) / GW_MS + 1);
        if (poll(&end, 1, timeout_ms) > 0 ||
            (end.fd < 0 && process_has_ended(keeper->awaited, keeper->process.started)))
            return true;
        progress(keeper);
    }
    return false;
}

/* ---- Its life ---- */

/* Other claimants wait for this lock, or for the claim's end, once the job's process has ended. */
static void take_jobs_place(struct keeper *keeper)
{
    entry_lock(&keeper->claimant->claim, HOLDER_CLAIMANT);
    detach(keeper);
    shutdown(keeper->watcher_fd, SHUT_WR);
}

static void keep_for_background(struct keeper *keeper)
{
    int64_t now = gw_now();

    keeper->task_ended = true;
    keeper->background = (struct background){.last_use = now, .last_activity = now};
    for (bool first = true;; first = false) {
        int64_t before = gw_cpu_time();
        struct pids left = tag_processes(keeper->claimant->tag);
        bool needed = background_needs_claim(&keeper->background, &left);
        if (needed)
            choose_awaited(keeper, left.at[0]);
        free(left.at);
        if (!needed)
            return;
        if (first)
            take_jobs_place(keeper);
        int64_t period = GW_MIN((gw_cpu_time() - before) * SEARCH_SHARE, LONGEST_SEARCH_PERIOD);
        await_end(keeper, gw_now() + GW_MAX(period, RENEW_PERIOD));
    }
}

/* The exit status cannot decide this: a script that starts a typo with nohup exits with 0. */
static void keep_as_hold(struct keeper *keeper)
{
    sigset_t none;

    if (!takeover_revert(keeper->claimant))
        return;
    keeper->task.watcher = NULL;
    detach(keeper);
    if (keeper->watcher > 0 && waitpid(keeper->watcher, NULL, WNOHANG) == 0)
        kill(keeper->watcher, SIGKILL);
    signal(SIGCHLD, SIG_IGN);
    /* The claim now names this process, so a signal ends it as it would a hold. */
    signals_catch();
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    takeover_keep_reverted(keeper->claimant);
}

static _Noreturn void keep(struct keeper *keeper)
{
    struct claimant *claimant = keeper->claimant;
    bool is_job = keeper->task.watcher;
    int64_t started = gw_now();
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    prctl(PR_SET_NAME, "gw-keeper");
    close_others(keeper);
    if (!is_job)
        keeper->first_fd = dup(claimant->claim.fd);
    if (entry_lock(&claimant->claim, is_job ? HOLDER_JOB_KEEPER : HOLDER_KEEPER) ||
        write(keeper->ready_fd, "", 1) != 1)
        _exit(1);
    close(keeper->ready_fd);
    keeper->ready_fd = -1;
    if (!is_job || !await_end(keeper, gw_now() + WATCH_DELAY)) {
        detach(keeper);
        await_end(keeper, GW_NEVER);
    }
    keep_for_background(keeper);
    if (is_job && gw_now() - started < TAKEOVER_SHORT_JOB)
        keep_as_hold(keeper);
    entry_remove(&claimant->folder, &claimant->claim);
    _exit(0);
}

int keeper_start(struct claimant *claimant, const struct keeper_task *task)
{
    int64_t now = gw_now();
    struct keeper keeper = {.claimant = claimant,
                            .task = *task,
                            .exit_fd = -1,
                            .first_fd = -1,
                            .watcher_fd = -1,
                            .next_renewal = now + RENEW_PERIOD,
                            .deadline = GW_NEVER,
                            .next_signal = SIGTERM};
    int ready[2];
    char byte;

    /* A second late, so that a supervisor goes first. */
    if (task->limit_ns != GW_NEVER)
        keeper.deadline = now + task->limit_ns + (task->supervisor ? GW_SECOND : 0);
    if (pipe2(ready, O_CLOEXEC))
        return gw_fail_system("cannot make a pipe");
    keeper.ready_fd = ready[1];
    choose_awaited(&keeper, task->pid);
    process_read(task->supervisor, &keeper.supervisor);

    pid_t middle = fork();
    if (middle == 0) {
        if (fork() == 0)
            keep(&keeper);
        _exit(0);
    }
    close(ready[1]);
    if (middle > 0)
        process_collect(middle);
    bool started = TEMP_FAILURE_RETRY(read(ready[0], &byte, 1)) == 1;
    close(ready[0]);
    if (keeper.exit_fd >= 0)
        close(keeper.exit_fd);
    return started ? 0 : gw_fail(-EAGAIN, "cannot start the process that keeps the claim");
}
