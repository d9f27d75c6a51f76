/* SPDX-License-Identifier: Apache-2.0 */
/* A thread that serves descriptors and runs tasks from other threads, and sleeps otherwise. */
#ifndef GW_BASE_LOOP_H
#define GW_BASE_LOOP_H

#include "base/dlist.h"

#include <pthread.h>
#include <stdint.h>
#include <sys/epoll.h>

struct gw_watch {
    void (*ready)(struct gw_watch *watch, uint32_t events);
};

struct gw_task {
    void (*run)(struct gw_task *task);
    struct gw_dlist_node link;
};

struct gw_loop {
    /* Runs once a turn. Gives the nanoseconds that the loop may sleep, or GW_NEVER. */
    int64_t (*poll)(struct gw_loop *loop);
    pthread_t thread;
    int64_t spin;
    int64_t awake_until;
    pthread_mutex_t mutex; /* guards tasks, asleep and running */
    struct gw_dlist tasks;
    bool asleep;
    bool running;
    int epoll_fd;
    int wake_fd;
    struct epoll_event batch[64];
    int batch_count;
};

/* After any event or task, the thread stays awake for `spin` nanoseconds. */
int gw_loop_start(struct gw_loop *loop, const char *name, int64_t spin,
                  int64_t (*poll)(struct gw_loop *loop));

/* Runs the tasks still queued first. Harmless on a zeroed loop. */
void gw_loop_stop(struct gw_loop *loop);

/* From any thread. A task that is queued already runs once. */
void gw_loop_post(struct gw_loop *loop, struct gw_task *task);

/* Edge-triggered, for input, output and hang-up at once. From any thread. */
int gw_loop_watch(struct gw_loop *loop, int fd, struct gw_watch *watch);

/* On the loop's thread. Afterwards the task, or the watch, may be freed. */
void gw_loop_cancel(struct gw_loop *loop, struct gw_task *task);
void gw_loop_unwatch(struct gw_loop *loop, int fd, struct gw_watch *watch);

#endif
