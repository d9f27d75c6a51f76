/* SPDX-License-Identifier: Apache-2.0 */
/* How fast a rail has been, and so when it would finish one more slice. */
#ifndef GW_CORE_SCHEDULE_RATE_H
#define GW_CORE_SCHEDULE_RATE_H

#include <stdbool.h>
#include <stdint.h>

struct gw_rate {
    uint64_t bytes_out;    /* given to the rail, and not yet back */
    int64_t last_progress; /* or when it became busy */
    double nominal;        /* bytes a nanosecond, as the ports report it */
    /* Sums in which old samples fade. */
    double bytes;
    double time;
    int64_t sampled_at;
};

void gw_rate_start(struct gw_rate *rate, uint32_t megabits);
void gw_rate_progress(struct gw_rate *rate, uint64_t bytes, int64_t now);

/* Its measured share of the nominal rate; 0 without a recent sample. */
double gw_rate_efficiency(const struct gw_rate *rate, int64_t now);

/* Nanoseconds from now. One with no recent sample is taken to have the efficiency given. */
double gw_rate_finish_time(const struct gw_rate *rate, uint64_t bytes, double efficiency, bool busy,
                           int64_t now);

#endif
