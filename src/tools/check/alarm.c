/* SPDX-License-Identifier: Apache-2.0 */
/* The signal has no handler, since only a fatal one ends most waits inside a driver. */
#include "tools/check/alarm.h"

#include "base/clock.h"
#include "base/numbers.h"

/* However short --timeout is, a healthy driver takes seconds to start. */
#define LEAST_NS (15 * GW_SECOND)

static void set_timer(int64_t ns)
{
    static timer_t timer;
    static bool made;

    made = made || timer_create(CLOCK_MONOTONIC, NULL, &timer) == 0;
    if (made)
        timer_settime(timer, 0, &(struct itimerspec){.it_value = gw_timespec(ns)}, NULL);
}

void alarm_set(int64_t ns)
{
    set_timer(GW_MAX(ns, LEAST_NS));
}

void alarm_clear(void)
{
    set_timer(0);
}
