/* SPDX-License-Identifier: Apache-2.0 */
#include "base/descriptors.h"

#include "base/error.h"
#include "base/numbers.h"

#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool *is_ours; /* by descriptor */
static size_t capacity;

static void take_lock(void)
{
    pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
    pthread_mutex_unlock(&lock);
}

static void close_in_child(void)
{
    for (size_t fd = 0; fd < capacity; fd++) {
        if (is_ours[fd])
            close((int)fd);
        is_ours[fd] = false;
    }
    drop_lock();
}

static void watch_forks(void)
{
    pthread_atfork(take_lock, drop_lock, close_in_child);
}

void gw_fd_opening(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, watch_forks);
    take_lock();
}

static bool make_room(size_t fd)
{
    if (fd < capacity)
        return true;
    size_t larger = GW_MAX(2 * fd, 1024);
    bool *grown = realloc(is_ours, larger * sizeof *grown);
    if (!grown)
        return false;
    memset(grown + capacity, 0, (larger - capacity) * sizeof *grown);
    is_ours = grown;
    capacity = larger;
    return true;
}

int gw_fd_opened(int fd)
{
    if (fd >= 0 && make_room((size_t)fd)) {
        is_ours[fd] = true;
    } else if (fd >= 0) {
        close(fd);
        fd = -1;
        errno = ENOMEM;
    }
    drop_lock();
    return fd;
}

void gw_fd_close(int fd)
{
    take_lock();
    if ((size_t)fd < capacity)
        is_ours[fd] = false;
    close(fd);
    drop_lock();
}

static int descriptor_limit(void)
{
    struct rlimit limit = {0};

    getrlimit(RLIMIT_NOFILE, &limit);
    return (int)GW_MIN(limit.rlim_cur, INT_MAX);
}

/* From the limit down, since descriptors are given out from the bottom. */
bool gw_fds_available(int wanted)
{
    struct pollfd fds[128];

    for (int next = descriptor_limit(); wanted > 0 && next > 0;) {
        nfds_t count = 0;
        while (count < GW_COUNT(fds) && next > 0)
            fds[count++] = (struct pollfd){.fd = --next};
        poll(fds, count, 0);
        while (count--)
            wanted -= fds[count].revents == POLLNVAL;
    }
    return wanted <= 0;
}

int gw_fail_no_descriptors(void)
{
    return gw_fail(-EMFILE,
                   "the process is out of file descriptors: raise its limit of %d (ulimit -n), or "
                   "use fewer lanes",
                   descriptor_limit());
}
