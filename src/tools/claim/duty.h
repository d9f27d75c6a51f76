/* SPDX-License-Identifier: Apache-2.0 */
/* Keeps a card busy for a fraction of the time, in bursts whose size it finds by measuring. */
#ifndef GW_TOOLS_CLAIM_DUTY_H
#define GW_TOOLS_CLAIM_DUTY_H

#include "memory/load.h"

#include <stdbool.h>

struct duty {
    double fraction;
    double rounds;   /* of the next burst */
    bool tuned;      /* the last burst took about as long as it should */
    int64_t due;     /* the start of the next */
    int64_t started; /* the start of the first */
    int64_t busy_ns;
    int64_t elapsed_ns;
    int64_t checked; /* bursts */
};

/*
 * Runs and checks one burst. The caller rests until `due`. A duty starts zeroed but for `fraction`.
 */
int duty_burst(struct duty *duty, struct gw_load *load);

#endif
