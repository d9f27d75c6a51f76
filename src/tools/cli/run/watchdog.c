/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/cli/run/watchdog.h"

#include "base/clock.h"
#include "base/thread.h"
#include "tools/common/report.h"

#include <unistd.h>

/* Even `--wait 0` has to start the driver, which takes seconds on a machine of many cards. */
#define GRACE_SECONDS 15

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t stopped;
    pthread_t thread;
    bool running;
    int64_t deadline;
    int exit_status;
} dog = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static void sleep_until(int64_t deadline)
{
    while (dog.running && gw_condition_wait(&dog.stopped, &dog.mutex, deadline))
        continue;
}

static void *watch(void *unused)
{
    pthread_mutex_lock(&dog.mutex);
    sleep_until(dog.deadline);
    /* Counted one by one, so that time spent suspended is not held against the driver. */
    for (int second = 0; second < GRACE_SECONDS; second++)
        sleep_until(gw_now() + GW_SECOND);
    if (dog.running) {
        report_cause("gave up: the GPU driver has not answered %d s after the end of --wait; give "
                     "a longer one if it is only slow, or try 'gpuwire doctor'",
                     GRACE_SECONDS);
        _exit(report_finish(dog.exit_status));
    }
    pthread_mutex_unlock(&dog.mutex);
    return unused;
}

int watchdog_start(int64_t wait_ns, int exit_status)
{
    if (wait_ns == GW_NEVER)
        return 0;
    gw_condition_init(&dog.stopped);
    dog.deadline = gw_now() + wait_ns;
    dog.exit_status = exit_status;
    dog.running = true;
    int status = gw_thread_start("gw-watchdog", watch, NULL, &dog.thread);
    if (status)
        dog.running = false;
    return status;
}

void watchdog_stop(void)
{
    if (!dog.running)
        return;
    pthread_mutex_lock(&dog.mutex);
    dog.running = false;
    pthread_cond_signal(&dog.stopped);
    pthread_mutex_unlock(&dog.mutex);
    pthread_join(dog.thread, NULL);
}
