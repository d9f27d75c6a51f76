/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/rma/ports.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/sized.h"
#include "transports/rma/bounce_target.h"
#include "transports/rma/connector.h"
#include "transports/rma/flush.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

int gw_verbs_open(gw_node *node, const struct gw_options *options)
{
    struct gw_verbs *verbs = calloc(1, sizeof *verbs);
    if (!verbs)
        return gw_fail_memory();
    int status = gw_ports_open(options, verbs->ports, &verbs->port_count);
    if (status) {
        free(verbs);
        return status;
    }
    verbs->node = node;
    node->verbs = verbs;
    return 0;
}

/* Waking the loop is enough: it polls every busy rail on each turn. */
static void on_completions(struct gw_watch *watch, uint32_t events)
{
    struct gw_port_watch *of = GW_CONTAINER_OF(watch, struct gw_port_watch, completions);

    (void)events;
    gw_port_drain_wakeups(&of->verbs->ports[of->port]);
}

/* Without this, both sides would learn of a dead port only when their retries had run out. */
static void on_async_event(struct gw_watch *watch, uint32_t events)
{
    struct gw_port_watch *of = GW_CONTAINER_OF(watch, struct gw_port_watch, async_events);

    (void)events;
    if (gw_port_read_async_events(&of->verbs->ports[of->port]))
        gw_rails_fail_on_port(of->verbs, of->port);
}

int gw_verbs_watch(struct gw_verbs *verbs)
{
    struct gw_loop *loop = &verbs->node->control;
    int status = 0;

    for (int i = 0; i < verbs->port_count && status == 0; i++) {
        struct gw_port_watch *watch = &verbs->watches[i];
        *watch = (struct gw_port_watch){{on_completions}, {on_async_event}, verbs, i};
        status = gw_loop_watch(loop, gw_port_fd(&verbs->ports[i]), &watch->completions);
        if (status == 0)
            status = gw_loop_watch(loop, gw_port_async_fd(&verbs->ports[i]), &watch->async_events);
    }
    return status;
}

static void unpin_staging(struct gw_verbs *verbs)
{
    for (int which = 0; which < GW_VERBS_POOLS; which++)
        for (int port = 0; port < verbs->port_count; port++)
            gw_port_dereg_mr(&verbs->staging_mrs[which][port]);
}

static int pin_staging(struct gw_verbs *verbs, int buffers)
{
    static const unsigned rights[GW_VERBS_POOLS] = {
        [GW_INITIATOR_POOL] = GW_MR_LOCAL_WRITE,
        [GW_TARGET_POOL] = GW_MR_LOCAL_WRITE | GW_MR_REMOTE_READ | GW_MR_REMOTE_WRITE,
    };
    uint64_t length = (uint64_t)buffers * verbs->node->staging.buffer_size;
    int status = 0;

    for (int which = 0; which < GW_VERBS_POOLS; which++)
        for (int port = 0; port < verbs->port_count && status == 0; port++)
            status =
                gw_port_reg_mr(&verbs->ports[port], gw_verbs_pool(verbs, which)->buffers[0].bytes,
                               length, rights[which], &verbs->staging_mrs[which][port]);
    if (status)
        unpin_staging(verbs);
    return gw_explain_memlock(status);
}

int gw_verbs_prepare_staging(struct gw_verbs *verbs)
{
    int status = 0;

    pthread_mutex_lock(&verbs->node->staging.setup);
    if (!verbs->can_stage) {
        /* Under a low memlock limit, a short ring beats none. */
        int buffers = gw_verbs_pool(verbs, GW_INITIATOR_POOL)->count;
        while ((status = pin_staging(verbs, buffers)) && buffers > 1)
            buffers /= 2;
        for (int which = 0; which < GW_VERBS_POOLS && status == 0; which++)
            gw_bounce_pool_shrink(gw_verbs_pool(verbs, which), buffers);
        verbs->can_stage = status == 0;
    }
    pthread_mutex_unlock(&verbs->node->staging.setup);
    return status;
}

void gw_verbs_close(struct gw_verbs *verbs)
{
    if (!verbs)
        return;
    gw_connectors_drain(verbs);
    gw_flush_buffers_close(verbs);
    unpin_staging(verbs);
    gw_ports_close(verbs->ports, verbs->port_count);
    free(verbs);
}

int64_t gw_verbs_poll(struct gw_verbs *verbs)
{
    int64_t sleep = gw_rails_poll(verbs);

    if (!verbs->can_stage)
        return sleep;
    for (int which = 0; which < GW_VERBS_POOLS; which++) {
        int64_t copies = gw_bounce_pool_poll(gw_verbs_pool(verbs, which));
        sleep = GW_MIN(sleep, copies);
    }
    int64_t bounces = gw_target_bounces_poll(verbs);
    return GW_MIN(sleep, bounces);
}

int gw_rdma_info(int index, struct gw_rdma_info *info)
{
    struct gw_port ports[GW_MAX_RDMA_PORTS];
    struct gw_rdma_info ours = {0};
    int count;

    int status = gw_ports_open(NULL, ports, &count);
    if (status)
        return status;
    gw_ports_close(ports, count);
    if (index < 0 || index >= count)
        return gw_fail(-ENODEV, "there is no RDMA port %d: this machine has %d", index, count);

    const struct gw_port *port = &ports[index];
    snprintf(ours.device, sizeof ours.device, "%s", port->device);
    snprintf(ours.fabric, sizeof ours.fabric, "%s", gw_fabric_name(port->gid.fabric));
    inet_ntop(AF_INET6, port->gid.raw, ours.gid, sizeof ours.gid);
    ours.port = port->number;
    ours.gid_index = port->gid_index;
    ours.mtu = gw_mtu_bytes(port->mtu);
    return gw_sized_write(info, &ours, sizeof ours, "gw_rdma_info");
}
