/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/signals.h"

#include "base/clock.h"
#include "base/numbers.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef sigev_notify_thread_id
#define sigev_notify_thread_id _sigev_un._tid
#endif

static const int endings[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
static struct sigaction inherited[GW_COUNT(endings)];
static volatile sig_atomic_t caught;

static void note(int signal_number)
{
    caught = signal_number;
}

void signals_catch(void)
{
    for (size_t i = 0; i < GW_COUNT(endings); i++) {
        /* A key pressed again kills, should the driver be stuck. timeout(1) sends its own twice. */
        bool is_key = endings[i] == SIGINT || endings[i] == SIGQUIT;
        struct sigaction action = {.sa_handler = note, .sa_flags = is_key ? SA_RESETHAND : 0};
        sigaction(endings[i], NULL, &inherited[i]);
        if (inherited[i].sa_handler != SIG_IGN)
            sigaction(endings[i], &action, NULL);
    }
}

int signals_caught(void)
{
    return caught;
}

void signals_release(void)
{
    for (size_t i = 0; i < GW_COUNT(endings); i++)
        sigaction(endings[i], &inherited[i], NULL);
    if (caught)
        signals_die_of(caught);
}

static void unblock(int signal_number, sigset_t *before)
{
    sigset_t one;

    sigemptyset(&one);
    sigaddset(&one, signal_number);
    pthread_sigmask(SIG_UNBLOCK, &one, before);
}

void signals_die_of(int signal_number)
{
    prctl(PR_SET_DUMPABLE, 0);
    signal(signal_number, SIG_DFL);
    unblock(signal_number, NULL);
    raise(signal_number);
    /* The first process of a container survives that. */
    _exit(128 + signal_number);
}

void signals_nap(int64_t nanoseconds)
{
    struct timespec time = gw_timespec(GW_MAX(nanoseconds, 0));
    nanosleep(&time, NULL);
}

static void interrupt(int signal_number)
{
    (void)signal_number;
}

void signals_nap_on_lock(int fd, int64_t nanoseconds)
{
    /* Not alarm(), which the caller may have set for the job. It repeats, so none is missed. */
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGRTMIN};
    struct timespec period = gw_timespec(GW_MAX(nanoseconds, GW_MS));
    struct sigaction wake = {.sa_handler = interrupt};
    struct sigaction action;
    sigset_t mask;
    timer_t timer;

    event.sigev_notify_thread_id = (pid_t)syscall(SYS_gettid);
    if (timer_create(CLOCK_MONOTONIC, &event, &timer)) {
        signals_nap(nanoseconds);
        return;
    }
    sigaction(SIGRTMIN, &wake, &action);
    unblock(SIGRTMIN, &mask);
    timer_settime(timer, 0, &(struct itimerspec){period, period}, NULL);
    if (fcntl(fd, F_SETLKW, &(struct flock){.l_type = F_RDLCK}) && errno != EINTR)
        signals_nap(nanoseconds);
    timer_delete(timer);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    sigaction(SIGRTMIN, &action, NULL);
}
