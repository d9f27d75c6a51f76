/* SPDX-License-Identifier: Apache-2.0 */
#include "base/loop.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/thread.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

static void wake_and_unlock(struct gw_loop *loop)
{
    bool was_asleep = loop->asleep;
    loop->asleep = false;
    pthread_mutex_unlock(&loop->mutex);
    if (was_asleep)
        eventfd_write(loop->wake_fd, 1);
}

void gw_loop_post(struct gw_loop *loop, struct gw_task *task)
{
    pthread_mutex_lock(&loop->mutex);
    if (!task->link.list)
        gw_dlist_append(&loop->tasks, &task->link);
    wake_and_unlock(loop);
}

void gw_loop_cancel(struct gw_loop *loop, struct gw_task *task)
{
    pthread_mutex_lock(&loop->mutex);
    gw_dlist_remove(&task->link);
    pthread_mutex_unlock(&loop->mutex);
}

int gw_loop_watch(struct gw_loop *loop, int fd, struct gw_watch *watch)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET,
                                .data.ptr = watch};
    if (epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, fd, &event))
        return gw_fail_system("cannot watch a descriptor");
    return 0;
}

void gw_loop_unwatch(struct gw_loop *loop, int fd, struct gw_watch *watch)
{
    epoll_ctl(loop->epoll_fd, EPOLL_CTL_DEL, fd, NULL);
    for (int i = 0; i < loop->batch_count; i++)
        if (loop->batch[i].data.ptr == watch)
            loop->batch[i].data.ptr = NULL;
}

static void serve_descriptors(struct gw_loop *loop, int64_t sleep)
{
    if (sleep > 0 && sleep != GW_NEVER) {
        /* epoll_wait counts only whole milliseconds. */
        struct pollfd epoll = {.fd = loop->epoll_fd, .events = POLLIN};
        struct timespec timeout = gw_timespec(sleep);
        ppoll(&epoll, 1, &timeout, NULL);
    }
    loop->batch_count =
        epoll_wait(loop->epoll_fd, loop->batch, GW_COUNT(loop->batch), sleep == GW_NEVER ? -1 : 0);
    if (sleep > 0) {
        pthread_mutex_lock(&loop->mutex);
        loop->asleep = false;
        pthread_mutex_unlock(&loop->mutex);
    }
    for (int i = 0; i < loop->batch_count; i++) {
        struct gw_watch *watch = loop->batch[i].data.ptr;
        if (watch)
            watch->ready(watch, loop->batch[i].events);
    }
    if (loop->batch_count > 0)
        loop->awake_until = gw_now() + loop->spin;
    loop->batch_count = 0;
}

/* Only those queued by now, so that a task that posts itself cannot starve the descriptors. */
static void run_tasks(struct gw_loop *loop)
{
    pthread_mutex_lock(&loop->mutex);
    for (size_t left = loop->tasks.count; left && loop->tasks.first; left--) {
        struct gw_task *task = GW_POP(&loop->tasks, struct gw_task, link);
        pthread_mutex_unlock(&loop->mutex);
        task->run(task);
        loop->awake_until = gw_now() + loop->spin;
        pthread_mutex_lock(&loop->mutex);
    }
    pthread_mutex_unlock(&loop->mutex);
}

static void *run(void *argument)
{
    struct gw_loop *loop = argument;

    for (;;) {
        run_tasks(loop);
        int64_t sleep = loop->poll(loop);

        pthread_mutex_lock(&loop->mutex);
        bool finished = !loop->running && !loop->tasks.first;
        if (loop->tasks.first || gw_now() < loop->awake_until)
            sleep = 0;
        loop->asleep = sleep > 0;
        pthread_mutex_unlock(&loop->mutex);
        if (finished)
            return NULL;
        serve_descriptors(loop, sleep);
    }
}

static void release(struct gw_loop *loop)
{
    if (loop->wake_fd >= 0)
        close(loop->wake_fd);
    if (loop->epoll_fd >= 0)
        close(loop->epoll_fd);
    pthread_mutex_destroy(&loop->mutex);
    loop->running = false;
}

int gw_loop_start(struct gw_loop *loop, const char *name, int64_t spin,
                  int64_t (*poll)(struct gw_loop *loop))
{
    *loop = (struct gw_loop){.poll = poll, .spin = spin, .running = true};
    gw_mutex_init(&loop->mutex);
    loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    loop->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    /* Each write is an edge, so the counter never needs reading. */
    struct epoll_event wake = {.events = EPOLLIN | EPOLLET};
    int status;
    if (loop->epoll_fd < 0 || loop->wake_fd < 0 ||
        epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, loop->wake_fd, &wake))
        status = gw_fail_system("cannot make an event loop");
    else
        status = gw_thread_start(name, run, loop, &loop->thread);
    if (status)
        release(loop);
    return status;
}

void gw_loop_stop(struct gw_loop *loop)
{
    if (!loop->running)
        return;
    pthread_mutex_lock(&loop->mutex);
    loop->running = false;
    wake_and_unlock(loop);
    pthread_join(loop->thread, NULL);
    release(loop);
}
