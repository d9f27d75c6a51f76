/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The ranks of a job find each other, and each puts a greeting into the next one's memory.
 *
 *   srun -N 4 ranks        or        mpirun -n 4 ranks
 */
#include <gpuwire.h>
#include <stdio.h>
#include <stdlib.h>

#define LENGTH 64

static void must(int status)
{
    if (status >= 0)
        return;
    fprintf(stderr, "ranks: %s\n", gw_last_error());
    exit(1);
}

static void greet(gw_node *node, gw_job *job, int from, int to)
{
    static char text[LENGTH];
    struct gw_transfer_options announced = {.size = sizeof announced, .notification = ""};
    gw_region *outbox;
    gw_peer *next;
    gw_remote *inbox;
    gw_request *request;

    snprintf(text, sizeof text, "hello from rank %d", from);
    must(gw_register(node, text, LENGTH, NULL, &outbox));
    must(gw_connect_rank(job, to, NULL, &next));
    must(gw_lookup(next, "inbox", 60000, &inbox));
    must(gw_put(outbox, inbox, &(struct gw_segment){.length = LENGTH}, 1, &announced, &request));
    must(gw_wait(request, GW_FOREVER));
    gw_peer_free(next);
}

/* The greeter hangs up once its put is complete; to leave sooner would fail that put. */
static void await_greeting(gw_node *node)
{
    for (enum gw_event_type type = GW_EVENT_CONNECTED; type != GW_EVENT_GONE;) {
        const struct gw_event *event;
        must(gw_next_event(node, 60000, &event));
        type = event->type;
        gw_event_free(event);
    }
}

int main(void)
{
    static char inbox[LENGTH]; /* GPU memory works alike: take the GPU numbered local_rank */
    struct gw_rank_info me = {.size = sizeof me};
    gw_node *node;
    gw_region *region;
    gw_job *job;

    must(gw_rank_info(&me));
    must(gw_open(NULL, &node));
    must(gw_register(node, inbox, LENGTH, NULL, &region));
    must(gw_expose(region, "inbox", GW_WRITE));
    must(gw_join(node, NULL, &job)); /* whatever was exposed before this is there afterwards */

    greet(node, job, me.rank, (me.rank + 1) % me.ranks);
    await_greeting(node);
    printf("rank %d of %d got: %.*s\n", me.rank, me.ranks, LENGTH, inbox);
    gw_job_free(job);
    gw_close(node);
    return 0;
}
