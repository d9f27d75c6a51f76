/* SPDX-License-Identifier: Apache-2.0 */
/* Rank 0's connections to the ranks: RPCs out, answers in, and who has been lost on the way. */
#ifndef GW_TOOLS_CHECK_RANK_CONNS_H
#define GW_TOOLS_CHECK_RANK_CONNS_H

#include "tools/check/member.h"
#include "tools/check/survey.h"

#define RANK_CONNS_NODES (GW_MAX_RANKS / GW_MAX_PEERS)

struct line {
    gw_peer *peer;
    json_t *answer; /* to its latest RPC; NULL if none came */
    bool awaited;
    int64_t spoken_ns;
};

struct caller {
    uintptr_t peer;
    int rank;
};

struct rank_conns {
    struct member *self;
    struct survey *survey;
    gw_node *nodes[RANK_CONNS_NODES]; /* one holds only so many connections */
    struct line *lines;               /* by rank */
    struct caller *callers;           /* by peer */
    int caller_count;
    json_t *own_rpc;
    int awaited;
};

/* A node for RPCs, not data. */
int open_control_node(const struct options *options, gw_node **node);

/* Raises the limit on open files, and fails if it is too low for rank 0 of so many ranks. */
int rank_conns_allow_descriptors(int ranks);

/* Calls every rank that has joined. Call rank_conns_close whatever this gives. */
int rank_conns_open(struct rank_conns *rank_conns, struct member *self, struct survey *survey);

/* Calls the ranks from this one on, which have been added to the survey. */
int rank_conns_connect(struct rank_conns *rank_conns, int first);

/* Waits for unreachable ranks to call rank 0. What each sends becomes its answer to "introduce". */
void rank_conns_hear_unreachable(struct rank_conns *rank_conns);

/* Consumes the RPC. */
void rank_conns_send(struct rank_conns *rank_conns, int rank, json_t *rpc);

/* Waits for the answers. A rank that does not give one in time is lost. */
void rank_conns_collect(struct rank_conns *rank_conns);

/* Tells the ranks the verdict, at which they exit. */
void rank_conns_close(struct rank_conns *rank_conns, bool ok);

#endif
