/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/lock_holder.h"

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

struct lock_holder {
    struct claimant *claimant;
    struct lock_holder_task task;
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
    const struct lock_holder *lock_holder = context;

    if (fd != lock_holder->exit_fd && fd != lock_holder->ready_fd && fd != lock_holder->first_fd &&
        fd != lock_holder->watcher_fd && fd != lock_holder->claimant->claim.fd &&
        fd != lock_holder->claimant->folder.fd && (fd != STDERR_FILENO || lock_holder->detached))
        close(fd);
}

static void close_others(struct lock_holder *lock_holder)
{
    if (!process_each_descriptor(close_unless_needed, lock_holder))
        for (int fd = 0; fd < USUAL_DESCRIPTORS; fd++)
            close_unless_needed(fd, lock_holder);
}

static void start_watcher(struct lock_holder *lock_holder)
{
    pid_t parent = getpid();
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends))
        return;
    lock_holder->watcher = fork();
    if (lock_holder->watcher == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() == parent && dup2(ends[1], STDIN_FILENO) == 0 &&
            fcntl(STDIN_FILENO, F_SETFD, 0) == 0)
            execv("/proc/self/exe", lock_holder->task.watcher);
        _exit(1);
    }
    close(ends[1]);
    lock_holder->watcher_fd = ends[0];
}

/* Passes the job's stderr and working folder on to the watcher, and gives them up. */
static void detach(struct lock_holder *lock_holder)
{
    if (lock_holder->detached)
        return;
    if (lock_holder->task.watcher && *process_space())
        start_watcher(lock_holder);
    lock_holder->detached = true;
    close_others(lock_holder);
    if (chdir("/"))
        _exit(1);
}

/* ---- While it waits ---- */

static bool is_supervised(const struct lock_holder *lock_holder)
{
    pid_t pid = lock_holder->task.supervisor;
    struct process process;

    return pid && !process_has_ended(pid, lock_holder->supervisor.started) &&
           !(process_read(pid, &process) && process.stopped);
}

static void signal_all(const struct lock_holder *lock_holder, int signal_number)
{
    struct pids tagged = tag_processes(lock_holder->claimant->tag);

    for (size_t i = 0; i < tagged.count; i++)
        if (lock_holder->task_ended || !process_is_within(tagged.at[i], lock_holder->task.pid))
            kill(tagged.at[i], signal_number);
    free(tagged.at);
    if (!lock_holder->task_ended)
        process_signal_tree(lock_holder->task.pid, NULL, signal_number);
}

static void progress(struct lock_holder *lock_holder)
{
    struct claimant *claimant = lock_holder->claimant;
    int64_t now = gw_now();
    char use;

    while (lock_holder->watcher_fd >= 0 && read(lock_holder->watcher_fd, &use, 1) == 1)
        background_note(&lock_holder->background, (enum card_use)use);
    if (now >= lock_holder->next_renewal) {
        if (lock_holder->first_fd >= 0)
            entry_follow(&claimant->claim, lock_holder->first_fd);
        entry_renew(&claimant->folder, &claimant->claim);
        lock_holder->next_renewal = now + RENEW_PERIOD;
    }
    if (now < lock_holder->deadline)
        return;
    if (lock_holder->next_signal == SIGKILL || !is_supervised(lock_holder)) {
        signal_all(lock_holder, lock_holder->next_signal);
        signal_all(lock_holder, SIGCONT);
    }
    lock_holder->next_signal = SIGKILL;
    lock_holder->deadline = now + GW_MAX(lock_holder->task.grace_ns, RENEW_PERIOD);
}

static void choose_awaited(struct lock_holder *lock_holder, pid_t pid)
{
    if (lock_holder->exit_fd >= 0)
        close(lock_holder->exit_fd);
    lock_holder->awaited = pid;
    lock_holder->exit_fd = (int)syscall(SYS_pidfd_open, pid, 0);
    lock_holder->process = (struct process){.started = 0};
    process_read(pid, &lock_holder->process);
}

/* Whether the awaited process has ended by the deadline. */
static bool await_end(struct lock_holder *lock_holder, int64_t deadline)
{
    struct pollfd end = {.fd = lock_holder->exit_fd, .events = POLLIN};

    for (int64_t left; (left = deadline - gw_now()) > 0;) {
        int timeout_ms = end.fd < 0 ? LOOK_MS : (int)(GW_MIN(left, RENEW_PERIOD) / GW_MS + 1);
        if (poll(&end, 1, timeout_ms) > 0 ||
            (end.fd < 0 && process_has_ended(lock_holder->awaited, lock_holder->process.started)))
            return true;
        progress(lock_holder);
    }
    return false;
}

/* ---- Its life ---- */

/* Other claimants wait for this lock, or for the claim's end, once the job's process has ended. */
static void take_jobs_place(struct lock_holder *lock_holder)
{
    entry_lock(&lock_holder->claimant->claim, HOLDER_CLAIMANT);
    detach(lock_holder);
    shutdown(lock_holder->watcher_fd, SHUT_WR);
}

static void keep_for_background(struct lock_holder *lock_holder)
{
    int64_t now = gw_now();

    lock_holder->task_ended = true;
    lock_holder->background = (struct background){.last_use = now, .last_activity = now};
    for (bool first = true;; first = false) {
        int64_t before = gw_cpu_time();
        struct pids left = tag_processes(lock_holder->claimant->tag);
        bool needed = background_needs_claim(&lock_holder->background, &left);
        if (needed)
            choose_awaited(lock_holder, left.at[0]);
        free(left.at);
        if (!needed)
            return;
        if (first)
            take_jobs_place(lock_holder);
        int64_t period = GW_MIN((gw_cpu_time() - before) * SEARCH_SHARE, LONGEST_SEARCH_PERIOD);
        await_end(lock_holder, gw_now() + GW_MAX(period, RENEW_PERIOD));
    }
}

/* The exit status cannot decide this: a script that starts a typo with nohup exits with 0. */
static void keep_as_hold(struct lock_holder *lock_holder)
{
    sigset_t none;

    if (!takeover_revert(lock_holder->claimant))
        return;
    lock_holder->task.watcher = NULL;
    detach(lock_holder);
    if (lock_holder->watcher > 0 && waitpid(lock_holder->watcher, NULL, WNOHANG) == 0)
        kill(lock_holder->watcher, SIGKILL);
    signal(SIGCHLD, SIG_IGN);
    /* The claim now names this process, so a signal ends it as it would a hold. */
    signals_catch();
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    takeover_keep_reverted(lock_holder->claimant);
}

static _Noreturn void keep(struct lock_holder *lock_holder)
{
    struct claimant *claimant = lock_holder->claimant;
    bool is_job = lock_holder->task.watcher;
    int64_t started = gw_now();
    sigset_t all;

    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    setsid();
    prctl(PR_SET_NAME, "gw-keeper");
    close_others(lock_holder);
    if (!is_job)
        lock_holder->first_fd = dup(claimant->claim.fd);
    if (entry_lock(&claimant->claim, is_job ? HOLDER_JOB_LOCK : HOLDER_LOCK) ||
        write(lock_holder->ready_fd, "", 1) != 1)
        _exit(1);
    close(lock_holder->ready_fd);
    lock_holder->ready_fd = -1;
    if (!is_job || !await_end(lock_holder, gw_now() + WATCH_DELAY)) {
        detach(lock_holder);
        await_end(lock_holder, GW_NEVER);
    }
    keep_for_background(lock_holder);
    if (is_job && gw_now() - started < TAKEOVER_SHORT_JOB)
        keep_as_hold(lock_holder);
    entry_remove(&claimant->folder, &claimant->claim);
    _exit(0);
}

int lock_holder_start(struct claimant *claimant, const struct lock_holder_task *task)
{
    int64_t now = gw_now();
    struct lock_holder lock_holder = {.claimant = claimant,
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
        lock_holder.deadline = now + task->limit_ns + (task->supervisor ? GW_SECOND : 0);
    if (pipe2(ready, O_CLOEXEC))
        return gw_fail_system("cannot make a pipe");
    lock_holder.ready_fd = ready[1];
    choose_awaited(&lock_holder, task->pid);
    process_read(task->supervisor, &lock_holder.supervisor);

    pid_t middle = fork();
    if (middle == 0) {
        if (fork() == 0)
            keep(&lock_holder);
        _exit(0);
    }
    close(ready[1]);
    if (middle > 0)
        process_collect(middle);
    bool started = TEMP_FAILURE_RETRY(read(ready[0], &byte, 1)) == 1;
    close(ready[0]);
    if (lock_holder.exit_fd >= 0)
        close(lock_holder.exit_fd);
    return started ? 0 : gw_fail(-EAGAIN, "cannot start the process that keeps the claim");
}
