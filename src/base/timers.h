/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A thread that fires timers and does nothing else, so that no stuck driver can delay a deadline.
 */
#ifndef GW_BASE_TIMERS_H
#define GW_BASE_TIMERS_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* A node of a pairing heap: setting a timer allocates nothing, and so cannot fail. */
struct gw_timer {
    void (*fire)(struct gw_timer *timer);
    int64_t when;
    struct gw_timer *child;
    struct gw_timer *sibling;
    struct gw_timer *before; /* the parent of a first child, else the previous sibling */
    bool armed;
};

struct gw_timers {
    pthread_mutex_t *lock;
    pthread_cond_t wake;
    pthread_t thread;
    struct gw_timer *earliest;
    int64_t asleep_until;
    bool running;
};

/* Timers fire with `lock` held. */
int gw_timers_start(struct gw_timers *timers, pthread_mutex_t *lock);
void gw_timers_stop(struct gw_timers *timers);

/* Call these with the lock held. GW_NEVER clears. */
void gw_timer_set(struct gw_timers *timers, struct gw_timer *timer, int64_t when);
void gw_timer_clear(struct gw_timers *timers, struct gw_timer *timer);

#endif
