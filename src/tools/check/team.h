/* SPDX-License-Identifier: Apache-2.0 */
/* Rank 0's connections to the ranks: orders out, answers in, and who has been lost on the way. */
#ifndef GW_TOOLS_CHECK_TEAM_H
#define GW_TOOLS_CHECK_TEAM_H

#include "tools/check/member.h"
#include "tools/check/survey.h"

#define TEAM_NODES (GW_MAX_RANKS / GW_MAX_PEERS)

struct line {
    gw_peer *peer;
    json_t *answer; /* to its latest order; NULL if none came */
    bool awaited;
    int64_t spoken_ns;
};

struct caller {
    uintptr_t peer;
    int rank;
};

struct team {
    struct member *self;
    struct survey *survey;
    gw_node *nodes[TEAM_NODES]; /* one holds only so many connections */
    struct line *lines;         /* by rank */
    struct caller *callers;     /* by peer */
    int caller_count;
    json_t *own_order;
    int awaited;
};

/* A node for orders, not data. */
int open_control_node(const struct options *options, gw_node **node);

/* Raises the limit on open files, and fails if it is too low for rank 0 of so many ranks. */
int team_allow_descriptors(int ranks);

/* Calls every rank that has joined. Call team_close whatever this gives. */
int team_open(struct team *team, struct member *self, struct survey *survey);

/* Calls the ranks from this one on, which have been added to the survey. */
int team_call(struct team *team, int first);

/* Waits for unreachable ranks to call rank 0. What each sends becomes its answer to "introduce". */
void team_hear_unreachable(struct team *team);

/* Consumes the order. */
void team_order(struct team *team, int rank, json_t *order);

/* Waits for the answers. A rank that does not give one in time is lost. */
void team_collect(struct team *team);

/* Tells the ranks the verdict, at which they exit. */
void team_close(struct team *team, bool ok);

#endif
