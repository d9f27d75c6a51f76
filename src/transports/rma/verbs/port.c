/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/rma/verbs/port.h"

#include "base/error.h"
#include "base/numbers.h"
#include "transports/rma/verbs/library.h"
#include "transports/rma/verbs/names.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#define GID_TABLE_LIMIT 256 /* kernels fill the table from the front */
#define HOST_FLUSH_SIZE ((size_t)2 * GW_HOST_FLUSH_PAGE)
#define MAX_SERVICE_LEVEL 15

static int access_for(unsigned rights)
{
    return (rights & GW_MR_LOCAL_WRITE ? IBV_ACCESS_LOCAL_WRITE : 0) |
           (rights & GW_MR_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
           (rights & GW_MR_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0);
}

static int keep_rkeys(const struct gw_port *port, struct ibv_mr *mr, uint64_t length,
                      struct gw_mr *pinned)
{
    if (!mr)
        return gw_fail_system("%s cannot register %" PRIu64 " bytes", port->device, length);
    *pinned = (struct gw_mr){mr, mr->lkey, mr->rkey};
    return 0;
}

int gw_port_reg_mr(struct gw_port *port, void *memory, uint64_t length, unsigned rights,
                   struct gw_mr *pinned)
{
    /* Some providers cut a longer registration short without saying so. */
    if (length > port->max_registration)
        return gw_fail(-E2BIG, "%s registers at most %" PRIu64 " bytes at once", port->device,
                       port->max_registration);
    return keep_rkeys(port, gw_ibv.reg_mr(port->domain, memory, length, access_for(rights)), length,
                      pinned);
}

int gw_port_reg_dmabuf_mr(struct gw_port *port, int fd, uint64_t offset, void *address,
                          uint64_t length, unsigned rights, struct gw_mr *pinned)
{
    if (!gw_ibv.reg_dmabuf_mr)
        return gw_fail(-ENOTSUP, "libibverbs is older than rdma-core 34");
    return keep_rkeys(port,
                      gw_ibv.reg_dmabuf_mr(port->domain, offset, length, (uintptr_t)address, fd,
                                           access_for(rights)),
                      length, pinned);
}

int gw_explain_memlock(int status)
{
    struct rlimit limit;

    if ((status == -ENOMEM || status == -EPERM) && getrlimit(RLIMIT_MEMLOCK, &limit) == 0 &&
        limit.rlim_cur != RLIM_INFINITY)
        gw_error_set("%s (the memlock limit is %ju KiB; see ulimit -l)", gw_error(),
                     (uintmax_t)limit.rlim_cur / 1024);
    return status;
}

void gw_port_dereg_mr(struct gw_mr *pinned)
{
    if (pinned->mr)
        gw_ibv.dereg_mr(pinned->mr);
    *pinned = (struct gw_mr){0};
}

int gw_port_fd(const struct gw_port *port)
{
    return port->channel->fd;
}

void gw_port_drain_wakeups(struct gw_port *port)
{
    struct ibv_cq *cq;
    void *unused;
    while (gw_ibv.get_cq_event(port->channel, &cq, &unused) == 0)
        gw_ibv.ack_cq_events(cq, 1);
}

static int fail_down(const struct gw_port *port)
{
    return gw_fail(-ENODEV, "port %d of %s is down", port->number, port->device);
}

int gw_port_async_fd(const struct gw_port *port)
{
    return port->context->async_fd;
}

int gw_port_read_async_events(struct gw_port *port)
{
    struct ibv_async_event event;
    bool down = false;

    while (gw_ibv.get_async_event(port->context, &event) == 0) {
        down |= event.event_type == IBV_EVENT_DEVICE_FATAL ||
                (event.event_type == IBV_EVENT_PORT_ERR && event.element.port_num == port->number);
        gw_ibv.ack_async_event(&event);
    }
    return down ? fail_down(port) : 0;
}

static enum gw_fabric roce_version(const struct gw_port *port, int index)
{
    char path[512];
    char type[32] = "";

    snprintf(path, sizeof path, "%s/ports/%d/gid_attrs/types/%d", port->context->device->ibdev_path,
             port->number, index);
    FILE *file = fopen(path, "re");
    if (file) {
        if (!fgets(type, sizeof type, file))
            type[0] = '\0';
        fclose(file);
    }
    return strstr(type, "v2") ? GW_FABRIC_ROCE_V2 : GW_FABRIC_ROCE_V1;
}

static int choose_gid(struct gw_port *port, const struct ibv_port_attr *state)
{
    static const union ibv_gid hole;
    struct gw_gid table[GID_TABLE_LIMIT] = {0};
    bool ethernet = state->link_layer == IBV_LINK_LAYER_ETHERNET;
    int count = ethernet || port->gid_wish.given ? GW_MIN(state->gid_tbl_len, GID_TABLE_LIMIT) : 1;

    for (int i = 0; i < count; i++) {
        union ibv_gid gid;
        if (gw_ibv.query_gid(port->context, port->number, i, &gid) ||
            memcmp(gid.raw, hole.raw, sizeof gid.raw) == 0)
            continue;
        memcpy(table[i].raw, gid.raw, sizeof gid.raw);
        table[i].fabric = ethernet ? roce_version(port, i) : GW_FABRIC_INFINIBAND;
    }
    gw_gid_narrow(table, count, &port->gid_wish);
    int index = gw_gid_choose(table, count);
    if (index < 0)
        return gw_fail(-ENODEV, "port %d of %s has no %s", port->number, port->device,
                       port->gid_wish.given ? "GID like the one asked for" : "address");
    port->gid_index = index;
    port->gid = table[index];
    port->needs_grh = ethernet || index > 0 || (state->flags & IBV_QPF_GRH_REQUIRED);
    return 0;
}

static bool still_has_gid(const struct gw_port *port)
{
    union ibv_gid gid;
    return port->gid.fabric &&
           gw_ibv.query_gid(port->context, port->number, port->gid_index, &gid) == 0 &&
           memcmp(gid.raw, port->gid.raw, sizeof gid.raw) == 0 &&
           (port->gid.fabric == GW_FABRIC_INFINIBAND ||
            port->gid.fabric == roce_version(port, port->gid_index));
}

/* Both fields have one bit set. */
static uint32_t megabits(const struct ibv_port_attr *state)
{
    static const uint32_t lanes[] = {1, 4, 8, 12, 2};
    static const uint32_t per_lane[] = {2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000};
    unsigned width = (unsigned)ffs(state->active_width) - 1;
    unsigned speed = (unsigned)ffs(state->active_speed) - 1;

    return lanes[width < GW_COUNT(lanes) ? width : 0] *
           per_lane[GW_MIN(speed, GW_COUNT(per_lane) - 1)];
}

int gw_port_refresh(struct gw_port *port)
{
    struct ibv_port_attr state = {0};

    errno = gw_ibv.query_port(port->context, port->number, (void *)&state);
    if (errno)
        return gw_fail_system("cannot query port %d of %s", port->number, port->device);
    if (state.state != IBV_PORT_ACTIVE)
        return fail_down(port);
    port->lid = state.lid;
    port->mtu = (uint8_t)state.active_mtu;
    port->max_message = state.max_msg_sz;
    port->megabits = megabits(&state);
    return still_has_gid(port) ? 0 : choose_gid(port, &state);
}

static int describe_port(struct gw_port *port, const struct ibv_device_attr *device)
{
    port->hides_pages_from_children = gw_ibv.hides_pages_from_children;
    port->max_registration = device->max_mr_size;
    port->max_depth = (uint32_t)GW_MIN(device->max_qp_wr, device->max_cqe - 1);
    port->reads_out = (uint8_t)GW_MIN(device->max_qp_init_rd_atom, UINT8_MAX);
    port->reads_in = (uint8_t)GW_MIN(device->max_qp_rd_atom, UINT8_MAX);
    return gw_port_refresh(port);
}

static int make_resources(struct gw_port *port)
{
    port->domain = gw_ibv.alloc_pd(port->context);
    port->channel = port->domain ? gw_ibv.create_comp_channel(port->context) : NULL;
    if (!port->channel || fcntl(port->channel->fd, F_SETFL, O_NONBLOCK) ||
        fcntl(gw_port_async_fd(port), F_SETFL, O_NONBLOCK))
        return gw_fail_system("cannot set up %s", port->device);
    void *page =
        mmap(NULL, HOST_FLUSH_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return gw_fail_memory();
    port->host_flush = page;
    return gw_explain_memlock(gw_port_reg_mr(
        port, page, HOST_FLUSH_SIZE, GW_MR_LOCAL_WRITE | GW_MR_REMOTE_READ | GW_MR_REMOTE_WRITE,
        &port->host_flush_mr));
}

void gw_ports_close(struct gw_port *ports, int count)
{
    for (struct gw_port *port = ports; port < ports + count; port++) {
        gw_port_dereg_mr(&port->host_flush_mr);
        if (port->host_flush)
            munmap(port->host_flush, HOST_FLUSH_SIZE);
        if (port->channel)
            gw_ibv.destroy_comp_channel(port->channel);
        if (port->domain)
            gw_ibv.dealloc_pd(port->domain);
        if (port->context)
            gw_ibv.close_device(port->context);
    }
}

/* Also gives the device's number of ports, once it has learnt it. */
static int open_port(struct ibv_device *device, struct gw_port *port, int *last)
{
    struct ibv_device_attr attributes;

    snprintf(port->device, sizeof port->device, "%s", device->name);
    if (device->transport_type != IBV_TRANSPORT_IB)
        return gw_fail(-ENODEV, "%s is neither InfiniBand nor RoCE", port->device);
    port->context = gw_ibv.open_device(device);
    if (!port->context)
        return gw_fail_system("cannot open %s", port->device);

    int status;
    errno = gw_ibv.query_device(port->context, &attributes);
    if (errno) {
        status = gw_fail_system("cannot query %s", port->device);
    } else {
        *last = attributes.phys_port_cnt;
        status = describe_port(port, &attributes);
    }
    if (status == 0)
        status = make_resources(port);
    if (status)
        gw_ports_close(port, 1);
    return status;
}

static int open_devices(const char *names, const struct gw_port *blank, struct ibv_device **devices,
                        struct gw_port *ports)
{
    int count = 0;

    gw_error_set(*devices ? "there is no such device or port" : "this machine has no RDMA device");
    for (; *devices; devices++) {
        int last = 1;
        if (!gw_names_include(names, (*devices)->name, 0))
            continue;
        for (int number = 1; number <= last && count < GW_MAX_RDMA_PORTS; number++) {
            ports[count] = *blank;
            ports[count].number = (uint8_t)number;
            if (open_port(*devices, &ports[count], &last))
                continue;
            if (gw_names_include(names, (*devices)->name, number))
                count++;
            else
                gw_ports_close(&ports[count], 1);
        }
    }
    return count;
}

static int read_options(const struct gw_options *options, struct gw_port *blank)
{
    if (options->rdma_service_level < 0 || options->rdma_service_level > MAX_SERVICE_LEVEL)
        return gw_fail(-EINVAL, "the service level must be from 0 to %d, not %d", MAX_SERVICE_LEVEL,
                       options->rdma_service_level);
    if (options->rdma_traffic_class < 0 || options->rdma_traffic_class > UINT8_MAX)
        return gw_fail(-EINVAL, "the traffic class must be from 0 to %d, not %d", UINT8_MAX,
                       options->rdma_traffic_class);
    blank->service_level = (uint8_t)options->rdma_service_level;
    blank->traffic_class = (uint8_t)options->rdma_traffic_class;
    return options->rdma_gid ? gw_gid_wish_parse(options->rdma_gid, &blank->gid_wish) : 0;
}

int gw_ports_open(const struct gw_options *options, struct gw_port ports[GW_MAX_RDMA_PORTS],
                  int *count)
{
    const char *names = options ? options->rdma_devices : NULL;
    struct gw_port blank = {0};

    if (options && read_options(options, &blank))
        return -EINVAL;
    if (gw_ibv_load())
        return -ENODEV;
    /* A kernel without RDMA gives no list rather than an empty one. */
    struct ibv_device **devices = gw_ibv.get_device_list(NULL);
    struct ibv_device *none[] = {NULL};
    int opened = open_devices(names, &blank, devices ? devices : none, ports);
    if (devices)
        gw_ibv.free_device_list(devices);
    struct gw_port_name found[GW_MAX_RDMA_PORTS] = {0};
    for (int i = 0; i < opened; i++)
        found[i] = (struct gw_port_name){ports[i].device, ports[i].number};
    int status = gw_names_check(names, found, opened);
    if (status || opened == 0) {
        gw_ports_close(ports, opened);
        return status ? status : -ENODEV;
    }
    *count = opened;
    return 0;
}
