/* SPDX-License-Identifier: Apache-2.0 */
#include "worker/initiator.h"

#include "pair.h"
#include "tools/common/system.h"
#include "worker/owner.h"
#include "worker/tensors.h"

#include <stdlib.h>

static struct gw_device device;
static gw_node *node;
static gw_peer *peer;

/* The job under way. */
static struct {
    const struct job *job;
    struct tensors tensors;
    gw_remote *remotes[MAX_TENSORS];
    struct pages pages;
    const uint32_t *local_pages;
    const uint32_t *remote_pages;
    struct gw_segment *segments;
    gw_list *list;
    gw_layout *layout;
    gw_request *requests[MAX_IN_FLIGHT];
} work;

void initiator_open(const char *device_text, enum gw_transport transport, int lanes)
{
    struct token key;
    require(!random_token(&key), "no key");
    struct gw_options options = {
        .size = sizeof options, .key = key.text, .transport = transport, .lanes = lanes};

    struct owner_address address = owner_start(device_text, &options);
    check(gw_device_find(device_text, &device));
    check(gw_open(&options, &node));
    check(gw_connect(node, address.text, NULL, &peer));
}

void initiator_close(void)
{
    gw_close(node);
    owner_stop();
}

/* ---- The mover ---- */

static void make_list(void)
{
    const struct job *job = work.job;
    size_t length = job->page_bytes;

    if (job->posting == POST_FRESH)
        return;
    for (int k = 0; k < job->count; k++)
        work.segments[k] = (struct gw_segment){work.local_pages[k] * length,
                                               work.remote_pages[k] * length, length};
    if (job->posting == POST_PREPARED)
        check(gw_prepare_list(work.tensors.regions[0], work.remotes[0], work.segments,
                              (size_t)job->count, &work.list));
}

static void post(int slot)
{
    gw_request **request = &work.requests[slot];
    size_t count = (size_t)work.job->count;
    bool get = work.job->get;
    struct gw_transfer_options ordered = {.size = sizeof ordered, .after = &(struct gw_stream){0}};
    const struct gw_transfer_options *options = work.job->after ? &ordered : NULL;

    switch (work.job->posting) {
    case POST_PREPARED:
        check((get ? gw_get_list : gw_put_list)(work.list, options, request));
        break;
    case POST_UNPREPARED:
        check((get ? gw_get : gw_put)(work.tensors.regions[0], work.remotes[0], work.segments,
                                      count, options, request));
        break;
    case POST_FRESH:
        check((get ? gw_get_pages : gw_put_pages)(work.layout, work.local_pages, work.remote_pages,
                                                  count, options, request));
        break;
    }
}

static void finish(int slot)
{
    check(gw_wait(work.requests[slot], GW_FOREVER));
    gw_request_free(work.requests[slot]);
}

static void clear(void)
{
    if (work.job->get)
        tensors_clear(&work.tensors);
    else
        owner_order(OWNER_CLEAR, NULL, NULL);
}

static int64_t cpu_of_both(void)
{
    return owner_order(OWNER_CPU_TIME, NULL, NULL) + gw_cpu_time();
}

/* ---- A job ---- */

static void set_up(const struct job *job)
{
    work.job = job;
    owner_order(OWNER_EXPOSE, job, NULL);
    tensors_make(&work.tensors, job, device, !job->get, node);
    for (int t = 0; t < job->tensors; t++)
        check(gw_lookup(peer, tensor_name(t).text, GW_FOREVER, &work.remotes[t]));
    pages_make(&work.pages, job);
    work.local_pages = job->get ? work.pages.to : work.pages.from;
    work.remote_pages = job->get ? work.pages.from : work.pages.to;
    work.segments = allocate_zeroed((size_t)job->count, sizeof *work.segments);
    if (job->posting == POST_FRESH)
        check(gw_prepare_layout(work.tensors.regions, work.remotes, (size_t)job->tensors,
                                job->page_bytes, &work.layout));
}

static void tear_down(const struct job *job)
{
    if (job->posting == POST_PREPARED)
        gw_list_free(work.list);
    if (job->posting == POST_FRESH)
        gw_layout_free(work.layout);
    for (int t = 0; t < job->tensors; t++)
        gw_remote_free(work.remotes[t]);
    free(work.segments);
    pages_free(&work.pages);
    tensors_free(&work.tensors);
    owner_order(OWNER_WITHDRAW, NULL, NULL);
}

/* From one more request, as asking would cost time in the timed ones. */
static void add_route(json_t *result)
{
    struct gw_request_info request = {.size = sizeof request};
    struct gw_peer_info connection = {.size = sizeof connection};

    post(0);
    check(gw_wait(work.requests[0], GW_FOREVER));
    check(gw_request_info(work.requests[0], &request));
    check(gw_peer_info(peer, &connection));
    json_t *route = json_pack("{ss ss ss si}", "transport", gw_transport_name(request.transport),
                              "path", request.path == GW_PATH_DIRECT ? "direct" : "staged",
                              "reason", request.reason, "lanes", connection.lanes);
    json_object_update(result, route);
    json_decref(route);
    gw_request_free(work.requests[0]);
}

json_t *initiator_measure(const struct job *job)
{
    static const struct mover mover = {make_list, post, finish, clear, cpu_of_both};

    set_up(job);
    if (job->busy)
        owner_order(OWNER_START_LOAD, NULL, NULL);
    json_t *result = job_time(job, &work.pages, &mover);
    if (job->busy)
        json_object_set_new(result, "load_kernels_per_s",
                            json_integer(owner_order(OWNER_STOP_LOAD, NULL, NULL)));
    if (job->get)
        tensors_check(&work.tensors, work.pages.origins);
    else
        owner_order(OWNER_CHECK, job, work.pages.origins);
    add_route(result);
    tear_down(job);
    return result;
}
