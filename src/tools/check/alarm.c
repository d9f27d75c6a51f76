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
#define STEP_NS GW_SECOND

static _Atomic int64_t left_ns;

/* A kernel timer would run on while the process is stopped, and end it as soon as it continues. */
static void *count_down(void *unused)
{
    do
        gw_sleep(STEP_NS);
    while (atomic_fetch_sub(&left_ns, STEP_NS) > 0);
    kill(getpid(), SIGALRM);
    return unused;
}

void alarm_set(int64_t ns)
{
    static bool started;
    pthread_t thread;

    left_ns = GW_MAX(ns, LEAST_NS);
    started = started || gw_thread_start("gw-alarm", count_down, NULL, &thread) == 0;
}

void alarm_clear(void)
{
    left_ns = GW_NEVER;
}
