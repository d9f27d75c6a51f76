/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The library's threads keep nothing on their stacks while they wait. So each can be started afresh
 * for every turn, and left by a jump where it would wait. They run while the caller waits.
 */
#include "base/clock.h"
#include "world.h"

#include <poll.h>
#include <setjmp.h>
#include <sys/epoll.h>

#define MOST_THREADS 256
/* After this many turns time runs faster, so that a busy wait reaches its deadline. */
#define USUAL_TURNS 2000
#define HANG_TURNS 20000

static struct thread {
    void *(*run)(void *);
    void *argument;
    bool polled, dozing;
} threads[MOST_THREADS], *running;
static size_t thread_count;
static jmp_buf between_turns;
static int64_t now, next_alarm;
static bool busy;
static int turns;

void turns_reset(void)
{
    for (size_t i = 0; i < thread_count; i++)
        must(!threads[i].run);
    thread_count = 0;
    turns = 0;
    now = GW_SECOND;
}

void take_turns(void)
{
    must(++turns < HANG_TURNS);
    now += turns < USUAL_TURNS ? 10 * GW_US : 100 * GW_MS;
    busy = false;
    next_alarm = GW_NEVER;
    for (running = threads; running < threads + thread_count; running++) {
        running->polled = running->dozing = false;
        if (running->run && _setjmp(between_turns) == 0) {
            running->run(running->argument);
            running->run = NULL;
        }
    }
    running = NULL;
}

INSTEAD_OF(int, gw_thread_start,
           (const char *name, void *(*run)(void *), void *argument, pthread_t *thread))
{
    (void)name;
    for (*thread = 0; *thread < thread_count && threads[*thread].run;)
        ++*thread;
    must(*thread < MOST_THREADS);
    threads[*thread] = (struct thread){.run = run, .argument = argument};
    thread_count += *thread == thread_count;
    busy = true;
    return 0;
}

INSTEAD_OF(int, pthread_detach, (pthread_t thread))
{
    (void)thread;
    return 0;
}

INSTEAD_OF(int, pthread_join, (pthread_t thread, void **result))
{
    (void)result;
    while (threads[thread].run)
        take_turns();
    return 0;
}

/* On few CPUs the library does not spin. */
INSTEAD_OF(int, gw_cpu_count, (void))
{
    return 1;
}

INSTEAD_OF(int, clock_gettime, (clockid_t clock, struct timespec *time))
{
    if (clock == CLOCK_REALTIME)
        return __real_clock_gettime(clock, time);
    *time = gw_timespec(now += GW_US);
    return 0;
}

INSTEAD_OF(int, nanosleep, (const struct timespec *duration, struct timespec *left))
{
    (void)left;
    now += duration->tv_sec * GW_SECOND + duration->tv_nsec;
    return 0;
}

INSTEAD_OF(int, ppoll,
           (struct pollfd * fds, nfds_t count, const struct timespec *timeout, const void *signals))
{
    (void)fds, (void)count, (void)signals;
    next_alarm = GW_MIN(next_alarm, now + timeout->tv_sec * GW_SECOND + timeout->tv_nsec);
    running->dozing = true;
    return 0;
}

INSTEAD_OF(int, epoll_wait, (int fd, struct epoll_event *events, int capacity, int timeout_ms))
{
    int count = running->polled ? 0 : __real_epoll_wait(fd, events, capacity, 0);

    busy |= count > 0 || (timeout_ms == 0 && !running->dozing);
    if (count <= 0)
        _longjmp(between_turns, 1);
    running->polled = true;
    return count;
}

INSTEAD_OF(bool, gw_condition_wait,
           (pthread_cond_t * condition, pthread_mutex_t *mutex, int64_t deadline))
{
    static int quiet_turns;

    (void)condition;
    if (now >= deadline)
        return false;
    pthread_mutex_unlock(mutex);
    if (running) {
        next_alarm = GW_MIN(next_alarm, deadline);
        _longjmp(between_turns, 1);
    }
    /* The caller has seen the last turn's results, and still waits. */
    const bool stuck = quiet_turns >= 2;
    const int64_t alarm_before = next_alarm;
    take_turns();
    busy |= alarm_before <= now && next_alarm > alarm_before; /* a timer has fired */
    quiet_turns = busy || stuck ? 0 : quiet_turns + 1;
    if (stuck && !busy) {
        const bool something_is_due = GW_MIN(next_alarm, deadline) != GW_NEVER;
        must(something_is_due);
        now = GW_MAX(now, GW_MIN(next_alarm, deadline));
    }
    pthread_mutex_lock(mutex);
    return true;
}
