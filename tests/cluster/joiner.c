/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Joins its job with the options in the environment, and prints what came of it, a line each:
 * "status N", "error TEXT", "events N", "own ADDRESS", then "RANK ADDRESS|missing".
 *
 *   ROOT FOLDER TIMEOUT_MS PARTIAL KEY   as in gw_job_options
 *   FIRST_PORT LAST_PORT                 likewise
 *   LISTEN                               where the node listens beforehand
 *   JOINS                                how many nodes join, one after the other
 */
#include <errno.h>
#include <gpuwire.h>
#include <stdio.h>
#include <stdlib.h>

static int number(const char *name, int otherwise)
{
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : otherwise;
}

static void describe(gw_node *node, gw_job *job, int ranks)
{
    const struct gw_event *event = NULL;
    gw_peer *peer;

    printf("events %d\nown %s\n", gw_next_event(node, 0, &event) == 0, gw_address(node));
    if (event)
        gw_event_free(event);
    for (int rank = 0; rank < ranks; rank++) {
        const char *address = gw_rank_address(job, rank);
        if (!address && gw_connect_rank(job, rank, NULL, &peer) != -ENOENT)
            abort();
        printf("%d %s\n", rank, address ? address : "missing");
    }
    if (gw_rank_address(job, -1) || gw_rank_address(job, ranks) ||
        gw_connect_rank(job, ranks, NULL, &peer) != -EINVAL)
        abort();
}

static int join(void)
{
    struct gw_options node_options = {.size = sizeof node_options, .key = getenv("KEY")};
    struct gw_job_options options = {.size = sizeof options,
                                     .root = getenv("ROOT"),
                                     .folder = getenv("FOLDER"),
                                     .timeout_ms = number("TIMEOUT_MS", 0),
                                     .flags = getenv("PARTIAL") ? GW_JOIN_PARTIAL : 0,
                                     .key = getenv("KEY"),
                                     .first_port = number("FIRST_PORT", 0),
                                     .last_port = number("LAST_PORT", 0)};
    struct gw_rank_info place = {.size = sizeof place};
    gw_node *node = NULL;
    gw_job *job = NULL;

    int status = gw_rank_info(&place);
    if (status == 0)
        status = gw_open(&node_options, &node);
    if (status == 0 && getenv("LISTEN"))
        status = gw_listen(node, getenv("LISTEN"));
    if (status == 0)
        status = gw_join(node, &options, &job);
    printf("status %d\nerror %s\n", status, status ? gw_last_error() : "");
    if (status == 0)
        describe(node, job, place.ranks);
    gw_job_free(job);
    gw_close(node);
    return status;
}

int main(void)
{
    for (int left = number("JOINS", 1); left > 0 && join() == 0; left--)
        continue;
    return 0;
}
