/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Ranks that a rank starts beside itself, so that every GPU has one. Each is this command again,
 * with another --device. It joins no job: it says where it listens, and rank 0 calls it there.
 */
#ifndef GW_TOOLS_CHECK_STARTED_H
#define GW_TOOLS_CHECK_STARTED_H

#include "tools/common/own_peer.h"

#include <jansson.h>

#define MAX_STARTED_RANKS 128 /* by one rank */

struct started_ranks {
    struct own_peer all[MAX_STARTED_RANKS];
    int count;
};

/* Whether this process is one. */
bool is_started_rank(void);

/* Carries out the RPC "start". */
int started_ranks_start(struct started_ranks *ranks, const struct options *options, json_t *rpc,
                        json_t *answer);
void started_ranks_stop(struct started_ranks *ranks);

#endif
