/* SPDX-License-Identifier: Apache-2.0 */
/* Two RDMA devices, which check keys, bounds and rights, and do their work at once. */
#include "transports/rma/verbs/library.h"
#include "world.h"

#include <sys/eventfd.h>
#include <unistd.h>

#define DEVICES 2
#define MOST_OBJECTS 1024
#define DEPTH 64

struct registration {
    struct ibv_mr mr;
    int access;
};

struct queue {
    struct ibv_cq cq;
    int count;
    struct ibv_wc entries[DEPTH + 1];
};

struct pair {
    struct ibv_qp qp;
    uint32_t other;
};

static struct ibv_device devices[DEVICES] = {
    {.name = "nic0", .transport_type = IBV_TRANSPORT_IB},
    {.name = "nic1", .transport_type = IBV_TRANSPORT_IB},
};
/* By key and by number, neither of which is used twice for an input. */
static struct registration *registrations[MOST_OBJECTS];
static struct pair *pairs[MOST_OBJECTS];
static uint32_t last_key, last_number;
static const struct ibv_device *failing;

void nic_reset(void)
{
    for (; last_key; last_key--)
        must(!registrations[last_key]);
    for (; last_number; last_number--)
        must(!pairs[last_number]);
    failing = NULL;
}

void nic_fail_once(int device)
{
    failing = &devices[device];
}

static void *zeroed(size_t size)
{
    void *object = calloc(1, size);
    must(object);
    return object;
}

static int release(void *object)
{
    free(object);
    return 0;
}

static void *reach(const struct ibv_qp *qp, uint32_t key, uint64_t address, uint32_t length,
                   int access)
{
    const struct registration *found = key < MOST_OBJECTS ? registrations[key] : NULL;

    return found && found->mr.pd == qp->pd && (found->access & access) == access &&
                   gw_within(address - (uintptr_t)found->mr.addr, length, found->mr.length)
               ? (void *)address
               : NULL;
}

static enum ibv_wc_status perform(const struct pair *pair, const struct ibv_send_wr *work)
{
    const struct pair *other = pair->other < MOST_OBJECTS ? pairs[pair->other] : NULL;
    const bool write = work->opcode == IBV_WR_RDMA_WRITE;
    const struct ibv_sge *part = work->sg_list;

    if (failing == pair->qp.context->device) {
        failing = NULL;
        return IBV_WC_RETRY_EXC_ERR;
    }
    if (!other || other->qp.state != IBV_QPS_RTS || other->other != pair->qp.qp_num)
        return IBV_WC_RETRY_EXC_ERR;
    void *local =
        reach(&pair->qp, part->lkey, part->addr, part->length, write ? 0 : IBV_ACCESS_LOCAL_WRITE);
    void *remote = reach(&other->qp, work->wr.rdma.rkey, work->wr.rdma.remote_addr, part->length,
                         write ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ);
    must(local);
    if (!remote)
        return IBV_WC_REM_ACCESS_ERR;
    memmove(write ? remote : local, write ? local : remote, part->length);
    return IBV_WC_SUCCESS;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *work, struct ibv_send_wr **refused)
{
    struct queue *queue = (struct queue *)qp->send_cq;

    (void)refused;
    for (; work; work = work->next) {
        const enum ibv_wc_status status =
            qp->state == IBV_QPS_RTS ? perform((struct pair *)qp, work) : IBV_WC_WR_FLUSH_ERR;
        if (status)
            qp->state = IBV_QPS_ERR;
        if (!status && !(work->send_flags & IBV_SEND_SIGNALED))
            continue;
        must(queue->count <= DEPTH);
        queue->entries[queue->count++] = (struct ibv_wc){.wr_id = work->wr_id, .status = status};
    }
    return eventfd_write(queue->cq.channel->fd, 1);
}

static int poll_cq(struct ibv_cq *cq, int capacity, struct ibv_wc *entries)
{
    struct queue *queue = (struct queue *)cq;
    const int count = GW_MIN(capacity, queue->count);

    memcpy(entries, queue->entries, count * sizeof *entries);
    queue->count -= count;
    memmove(queue->entries, queue->entries + count, queue->count * sizeof *entries);
    return count;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    (void)cq, (void)solicited_only;
    return 0;
}

static int get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **context)
{
    (void)channel, (void)cq, (void)context;
    return -1;
}

static struct ibv_device **get_device_list(int *count)
{
    static struct ibv_device *list[] = {&devices[0], &devices[1], NULL};
    (void)count;
    return list;
}

static void free_device_list(struct ibv_device **list)
{
    (void)list;
}

static struct ibv_context *open_device(struct ibv_device *device)
{
    struct ibv_context *context = zeroed(sizeof *context);

    context->device = device;
    context->async_fd = eventfd(0, EFD_CLOEXEC);
    context->ops.post_send = post_send;
    context->ops.poll_cq = poll_cq;
    context->ops.req_notify_cq = req_notify_cq;
    return context;
}

static int close_device(struct ibv_context *context)
{
    close(context->async_fd);
    return release(context);
}

static int get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    (void)context, (void)event;
    return -1;
}

static void ack_async_event(struct ibv_async_event *event)
{
    (void)event;
}

static int query_device(struct ibv_context *context, struct ibv_device_attr *attributes)
{
    (void)context;
    *attributes = (struct ibv_device_attr){.max_mr_size = UINT32_MAX,
                                           .max_qp_wr = DEPTH,
                                           .max_cqe = DEPTH + 1,
                                           .max_qp_rd_atom = 4,
                                           .max_qp_init_rd_atom = 4,
                                           .phys_port_cnt = 1};
    return 0;
}

static int query_port(struct ibv_context *context, uint8_t port,
                      struct _compat_ibv_port_attr *attributes)
{
    (void)context, (void)port;
    *(struct ibv_port_attr *)attributes =
        (struct ibv_port_attr){.state = IBV_PORT_ACTIVE,
                               .active_mtu = IBV_MTU_1024,
                               .gid_tbl_len = 1,
                               .max_msg_sz = 1 << 20,
                               .link_layer = IBV_LINK_LAYER_ETHERNET};
    return 0;
}

/* 192.0.2.1 and 192.0.2.129 */
static int query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
    (void)port, (void)index;
    *gid = (union ibv_gid){.raw = {[10] = 0xff, 0xff, 192, 0, 2, 1}};
    gid->raw[15] += context->device == devices ? 0 : 128;
    return 0;
}

static struct ibv_pd *alloc_pd(struct ibv_context *context)
{
    struct ibv_pd *domain = zeroed(sizeof *domain);
    domain->context = context;
    return domain;
}

static int dealloc_pd(struct ibv_pd *domain)
{
    return release(domain);
}

static struct ibv_mr *reg_mr(struct ibv_pd *domain, void *memory, size_t length, int access)
{
    must(++last_key < MOST_OBJECTS);
    struct registration *made = registrations[last_key] = zeroed(sizeof *made);
    *made = (struct registration){
        {.pd = domain, .addr = memory, .length = length, .lkey = last_key, .rkey = last_key},
        access};
    return &made->mr;
}

static int dereg_mr(struct ibv_mr *mr)
{
    registrations[mr->lkey] = NULL;
    return release(mr);
}

static struct ibv_comp_channel *create_comp_channel(struct ibv_context *context)
{
    struct ibv_comp_channel *channel = zeroed(sizeof *channel);
    *channel = (struct ibv_comp_channel){.context = context, .fd = eventfd(0, EFD_CLOEXEC)};
    return channel;
}

static int destroy_comp_channel(struct ibv_comp_channel *channel)
{
    close(channel->fd);
    return release(channel);
}

static struct ibv_cq *create_cq(struct ibv_context *context, int size, void *owner,
                                struct ibv_comp_channel *channel, int vector)
{
    struct queue *queue = zeroed(sizeof *queue);

    (void)size, (void)vector;
    queue->cq.context = context;
    queue->cq.cq_context = owner;
    queue->cq.channel = channel;
    return &queue->cq;
}

static int destroy_cq(struct ibv_cq *cq)
{
    return release(cq);
}

static struct ibv_qp *create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *shape)
{
    if (last_number + 1 == MOST_OBJECTS) {
        errno = ENOMEM;
        return NULL;
    }
    struct pair *made = pairs[++last_number] = zeroed(sizeof *made);
    made->qp.context = domain->context;
    made->qp.pd = domain;
    made->qp.send_cq = shape->send_cq;
    made->qp.qp_num = last_number;
    return &made->qp;
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask)
{
    if (mask & IBV_QP_PATH_MTU && attributes->path_mtu < IBV_MTU_256)
        return EINVAL;
    if (mask & IBV_QP_DEST_QPN)
        ((struct pair *)qp)->other = attributes->dest_qp_num;
    qp->state = attributes->qp_state;
    return 0;
}

static int destroy_qp(struct ibv_qp *qp)
{
    pairs[qp->qp_num] = NULL;
    return release(qp);
}

static const char *wc_status_str(enum ibv_wc_status status)
{
    return status == IBV_WC_RETRY_EXC_ERR ? "no answer" : "refused";
}

INSTEAD_OF(int, gw_ibv_load, (void))
{
    if (gw_ibv.open_device)
        return 0;
    gw_ibv = (struct gw_ibv){.get_device_list = get_device_list,
                             .free_device_list = free_device_list,
                             .open_device = open_device,
                             .close_device = close_device,
                             .get_async_event = get_async_event,
                             .ack_async_event = ack_async_event,
                             .query_device = query_device,
                             .query_port = query_port,
                             .query_gid = query_gid,
                             .alloc_pd = alloc_pd,
                             .dealloc_pd = dealloc_pd,
                             .reg_mr = reg_mr,
                             .dereg_mr = dereg_mr,
                             .create_comp_channel = create_comp_channel,
                             .destroy_comp_channel = destroy_comp_channel,
                             .create_cq = create_cq,
                             .destroy_cq = destroy_cq,
                             .get_cq_event = get_cq_event,
                             .create_qp = create_qp,
                             .modify_qp = modify_qp,
                             .destroy_qp = destroy_qp,
                             .wc_status_str = wc_status_str};
    return 0;
}
