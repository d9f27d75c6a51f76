/* SPDX-License-Identifier: Apache-2.0 */
/* Bounds --wait where a call of the driver does not return, which the queue cannot notice. */
#ifndef GW_TOOLS_CLI_RUN_WATCHDOG_H
#define GW_TOOLS_CLI_RUN_WATCHDOG_H

#include <stdint.h>

/*
 * Unless it is stopped, it reports the hang a while after `wait_ns`, and ends the process with
 * `exit_status`. It does nothing for GW_NEVER. Gives 0 or a negative errno.
 */
int watchdog_start(int64_t wait_ns, int exit_status);
void watchdog_stop(void);

#endif
