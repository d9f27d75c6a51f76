/* SPDX-License-Identifier: Apache-2.0 */
/* What comes before the rounds: the ranks' hosts, a rank for every GPU, and their buffers. */
#ifndef GW_TOOLS_CHECK_SETUP_H
#define GW_TOOLS_CHECK_SETUP_H

#include "tools/check/rank_conns.h"

/*
 * Learns each rank's host and device, and adds ranks for the GPUs that have none. Refuses ranks
 * whose options differ from rank 0's.
 */
int setup_find_ranks(struct rank_conns *rank_conns);

/* Starts the added ranks, and has every rank open its node and buffers. */
int setup_prepare(struct rank_conns *rank_conns);

#endif
