/* SPDX-License-Identifier: Apache-2.0 */
/* The signal has no handler, since only a fatal one ends most waits inside a driver. */
#include "tools/check/alarm.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/thread.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

/* However short --timeout is, a healthy driver takes seconds to start. */
#define LEAST_NS (15 * GW_SECOND)
#define STEP_NS (GW_SECOND / 2)
/* A busy CPU may delay a step by less than this. */
#define LEAST_SUSPENSION_NS (3 * GW_SECOND)

static _Atomic int64_t left_ns = GW_NEVER;
static _Atomic int64_t stepped_at;
static _Atomic int64_t longest_step_ns;

/* A kernel timer would run on while the process is suspended, and end it as soon as it resumes. */
static void *count_down(void *unused)
{
    do {
        gw_sleep(STEP_NS);
        int64_t now = gw_now();
        gw_raise_to(&longest_step_ns, now - stepped_at);
        stepped_at = now;
    } while (atomic_fetch_sub(&left_ns, STEP_NS) > 0);
    kill(getpid(), SIGALRM);
    return unused;
}

int alarm_start(void)
{
    pthread_t thread;

    stepped_at = gw_now();
    return gw_thread_start("gw-alarm", count_down, NULL, &thread);
}

void alarm_set(int64_t ns)
{
    left_ns = GW_MAX(ns, LEAST_NS);
}

void alarm_clear(void)
{
    left_ns = GW_NEVER;
}

int alarm_longest_suspension_s(void)
{
    /* Just after a suspension, the thread may not have ended its step yet. */
    int64_t now = gw_now();
    int64_t current = now - stepped_at;
    int64_t longest = longest_step_ns;

    longest = GW_MAX(longest, current);
    return longest < LEAST_SUSPENSION_NS ? 0 : (int)(longest / GW_SECOND);
}
