/* SPDX-License-Identifier: Apache-2.0 */
/* Ends a rank that hangs, as in a GPU driver: srun would wait for it to the job's time limit. */
#ifndef GW_TOOLS_CHECK_ALARM_H
#define GW_TOOLS_CHECK_ALARM_H

#include <stdint.h>

/* Starts the alarm's thread, before any other call. */
int alarm_start(void);

/*
 * SIGALRM ends the process after so long, but no sooner than in 15 s, unless this is cleared. Time
 * for which the process is suspended does not count.
 */
void alarm_set(int64_t ns);
void alarm_clear(void);

/* 0 unless the process was suspended for long enough to make healthy peers seem lost. */
int alarm_longest_suspension_s(void);

#endif
