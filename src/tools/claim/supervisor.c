/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/supervisor.h"

#include "base/clock.h"
#include "base/error.h"
#include "tools/claim/command.h"
#include "tools/claim/process.h"
#include "tools/claim/signals.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef PR_SET_CHILD_SUBREAPER
#define PR_SET_CHILD_SUBREAPER 36
#endif

struct watch {
    pid_t job;
    bool ended;
    int ending;
    struct pids strangers;
    bool all_ended; /* but for those */
};

static bool is_stop(int signal_number)
{
    return signal_number == SIGTSTP || signal_number == SIGTTIN || signal_number == SIGTTOU;
}

/* What a terminal sends, or the job sends to its own group, has reached the job already. */
static bool needs_passing_on(const struct watch *watch, const siginfo_t *signal)
{
    int number = signal->si_signo;

    if (watch->ended || number == SIGCHLD)
        return false;
    if (signal->si_code != SI_KERNEL)
        return !process_is_within(signal->si_pid, getpid()) ||
               process_is_within_any(signal->si_pid, &watch->strangers);
    if (number == SIGHUP)
        return getsid(0) == getpid();
    return number != SIGINT && number != SIGQUIT && number != SIGWINCH && !is_stop(number);
}

/* The shell sees only this process, so it has to stop when the job is told to. */
static void stop_too(int signal_number)
{
    sigset_t one;

    sigemptyset(&one);
    sigaddset(&one, signal_number);
    raise(signal_number);
    pthread_sigmask(SIG_UNBLOCK, &one, NULL);
    pthread_sigmask(SIG_BLOCK, &one, NULL);
}

static void forget_stranger(struct pids *strangers, pid_t pid)
{
    for (size_t i = 0; i < strangers->count; i++)
        if (strangers->at[i] == pid)
            strangers->at[i] = strangers->at[--strangers->count];
}

static bool has_only_strangers(const struct watch *watch)
{
    struct pids rest = process_descendants(getpid(), &watch->strangers);

    free(rest.at);
    return rest.count == 0;
}

static void collect(struct watch *watch)
{
    int ending;
    pid_t child;

    while ((child = waitpid(-1, &ending, WNOHANG)) > 0) {
        if (child == watch->job) {
            watch->ended = true;
            watch->ending = ending;
        }
        forget_stranger(&watch->strangers, child);
    }
    watch->all_ended =
        child < 0 || (watch->ended && watch->strangers.count && has_only_strangers(watch));
}

/* Gives `*done`, once that is true or the deadline has passed. */
static bool watch_until(struct watch *watch, const bool *done, int64_t deadline)
{
    sigset_t all;
    siginfo_t signal;

    sigfillset(&all);
    for (;;) {
        collect(watch);
        int64_t left = deadline - gw_now();
        if (*done || left <= 0)
            return *done;
        struct timespec time = gw_timespec(left);
        if (sigtimedwait(&all, &signal, &time) < 0)
            continue;
        if (needs_passing_on(watch, &signal))
            kill(watch->job, signal.si_signo);
        if (is_stop(signal.si_signo))
            stop_too(signal.si_signo);
    }
}

static void signal_all(const struct watch *watch, int signal_number)
{
    /* Without /proc only the job itself is known. */
    if (*process_space())
        process_signal_tree(getpid(), &watch->strangers, signal_number);
    else if (!watch->ended)
        kill(watch->job, signal_number);
}

int supervise(pid_t job, struct pids strangers, int go_fd, int64_t limit_ns, int64_t grace_ns)
{
    struct watch watch = {.job = job, .strangers = strangers};
    int64_t deadline = gw_now() + limit_ns;

    /* The job's orphans come here, so that the limit reaches them too. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    signal(SIGCHLD, SIG_DFL);
    if (write(go_fd, "", 1) != 1)
        return gw_fail(-JOB_FAILED, "cannot start the job: %s", strerror(errno));
    close(go_fd);

    /* If this process was stopped meanwhile, the lock holder may have ended the job. */
    if (watch_until(&watch, &watch.ended, deadline) &&
        (gw_now() < deadline || WIFEXITED(watch.ending))) {
        if (WIFSIGNALED(watch.ending))
            signals_die_of(WTERMSIG(watch.ending));
        return WEXITSTATUS(watch.ending);
    }
    signal_all(&watch, SIGTERM);
    signal_all(&watch, SIGCONT);
    if (!watch_until(&watch, &watch.all_ended, gw_now() + grace_ns)) {
        do
            signal_all(&watch, SIGKILL);
        while (!watch_until(&watch, &watch.ended, gw_now() + GW_SECOND));
        /* For any that were being forked just then. */
        signal_all(&watch, SIGKILL);
        return gw_fail(-JOB_TIMED_OUT, "the job reached its time limit, and was killed as it had "
                                       "not ended after SIGTERM; --grace gives it longer");
    }
    return gw_fail(-JOB_TIMED_OUT, "the job reached its time limit, and was ended");
}
