/* SPDX-License-Identifier: Apache-2.0 */
/* Ends a rank that hangs, as in a GPU driver: srun would wait for it to the job's time limit. */
#ifndef GW_TOOLS_CHECK_ALARM_H
#define GW_TOOLS_CHECK_ALARM_H

#include <stdint.h>

/*
 * SIGALRM ends the process after so long, but no sooner than in 15 s, unless this is cleared. Time
 * for which the process is stopped does not count.
 */
void alarm_set(int64_t ns);
void alarm_clear(void);

#endif
