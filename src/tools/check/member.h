/* SPDX-License-Identifier: Apache-2.0 */
/* What every rank does: it holds two buffers on its device, and carries out RPCs. */
#ifndef GW_TOOLS_CHECK_MEMBER_H
#define GW_TOOLS_CHECK_MEMBER_H

#include "cluster/port_range.h"
#include "tools/check/measure.h"
#include "tools/check/started.h"

struct member {
    const struct options *options;
    struct gw_rank_info place;
    gw_job *job;      /* NULL unless a launcher started this process and others */
    gw_node *control; /* on which it joined the job */
    bool on_loopback; /* only this host is tested */
    struct gw_port_range ports;
    json_t *job_options; /* those that all ranks must agree on: each name, with its value as text */
    struct started_ranks started;

    gw_node *node; /* for the data */
    struct buffer outbox;
    struct buffer inbox;
    struct probe probe;
};

/* As the launcher calls it. */
struct escaped member_host(const struct member *member);

/* Listens within --ports. */
int member_listen(const struct member *member, gw_node *node, const char *host);

/* See rpc.h. Gives the answer, or NULL for an RPC that has none. */
json_t *member_obey(struct member *member, json_t *rpc);

/* Obeys rank 0, which calls on `control`, until it ends the check or is lost. Gives the verdict. */
int member_follow(struct member *member, gw_node *control, bool *dismissed);

void member_close(struct member *member);

#endif
