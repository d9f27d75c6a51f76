/* SPDX-License-Identifier: Apache-2.0 */
/* Registrations. A key is a place in the domain's table, and a serial number above that. */
#include "fabric/inner.h"

#include <sys/mman.h>

#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)
#define CXI_KEY_BITS (0x5aULL << 56)

struct mr *find_mr(const struct domain *domain, uint64_t key)
{
    struct mr *mr = domain->mrs[key % MAX_MRS];
    return mr && mr->key == key ? mr : NULL;
}

static size_t lead_of(const struct mr *mr)
{
    return (uintptr_t)mr->address % page_size();
}

/* Cuts a mapping off from the device, and keeps its addresses usable. */
static void blank_pages(const struct mr *mr)
{
    insist(mmap(mr->bytes - lead_of(mr), lead_of(mr) + mr->length, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) != MAP_FAILED,
           "out of address space");
}

void free_closed_mrs(struct domain *domain)
{
    for (struct mr *mr; (mr = domain->closed_mrs); free(mr)) {
        domain->closed_mrs = mr->next;
        munmap(mr->bytes - lead_of(mr), lead_of(mr) + mr->length);
    }
}

static void discard(struct mr *mr)
{
    if (!mr->bytes || mr->bytes == mr->address) {
        free(mr);
        return;
    }
    blank_pages(mr);
    mr->next = mr->domain->closed_mrs;
    mr->domain->closed_mrs = mr;
}

static void publish(struct mr *mr)
{
    struct shared_mr *shared = &mr->domain->state->mrs[mr->key % MAX_MRS];

    shared->base = mr->domain->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)mr->address : 0;
    shared->length = mr->length;
    shared->access = mr->access;
    shared->endpoint = mr->endpoint ? mr->endpoint->address.serial : 0;
    shared->remote_key = mr->fid.key = mr->remote_key;
    shared->key = mr->key;
}

static int close_mr(struct fid *fid)
{
    struct mr *mr = (struct mr *)fid;
    struct domain *domain = mr->domain;

    lock(domain);
    domain->state->mrs[mr->key % MAX_MRS].key = 0;
    domain->mrs[mr->key % MAX_MRS] = NULL;
    if (mr->endpoint)
        mr->endpoint->bound_mrs--;
    if (mr->real)
        fi_close(&mr->real->fid);
    discard(mr);
    count_child(domain, -1);
    return unlock(domain, 0);
}

static int bind_mr(struct fid *fid, struct fid *other, uint64_t flags)
{
    struct mr *mr = (struct mr *)fid;
    struct endpoint *endpoint = (struct endpoint *)other;

    if (!(mr->domain->mr_mode & FI_MR_ENDPOINT))
        return -FI_ENOSYS;
    lock(mr->domain);
    if (flags || other->fclass != FI_CLASS_EP || mr->endpoint || !endpoint->enabled ||
        endpoint->domain != mr->domain)
        return unlock(mr->domain, -FI_EINVAL);
    mr->endpoint = endpoint;
    endpoint->bound_mrs++;
    return unlock(mr->domain, 0);
}

static int control_mr(struct fid *fid, int command, void *argument)
{
    struct mr *mr = (struct mr *)fid;

    (void)argument;
    if (command != FI_ENABLE || !(mr->domain->mr_mode & FI_MR_ENDPOINT))
        return -FI_ENOSYS;
    if (!mr->endpoint)
        return -FI_EINVAL;
    publish(mr);
    return 0;
}

/* Fails as pinning would: on a hole, on device memory, and on read-only pages that a NIC may write.
 */
static int reach_host(struct mr *mr)
{
    int advice = mr->access & (FI_READ | FI_RECV | FI_REMOTE_WRITE) ? MADV_POPULATE_WRITE
                                                                    : MADV_POPULATE_READ;

    if (madvise(mr->address - lead_of(mr), lead_of(mr) + mr->length, advice) < 0)
        return -FI_EFAULT;
    mr->bytes = mr->address;
    return 0;
}

static int reach_peer_memory(struct mr *mr)
{
    char *pages =
        setting("FAKE_FABRIC_PEER_MEMORY", 0) ? map_peer_memory(mr->address, mr->length) : NULL;

    if (!pages)
        return -FI_EFAULT;
    mr->bytes = pages + lead_of(mr);
    tally.peer_memory_registrations++;
    return 0;
}

static int reach_dmabuf(struct mr *mr, const struct fake_mr_dmabuf *dmabuf)
{
    if (!setting("FAKE_FABRIC_DMABUF", 1))
        return -FI_EOPNOTSUPP;
    mr->address = (char *)((uintptr_t)dmabuf->base_addr + dmabuf->offset);
    mr->length = dmabuf->len;
    mr->bytes =
        map_dmabuf(dmabuf->fd, dmabuf->offset, mr->length, (uintptr_t)mr->address) + lead_of(mr);
    if (setting("FAKE_FABRIC_DMABUF", 1) == 2)
        blank_pages(mr);
    tally.dmabuf_registrations++;
    return 0;
}

static int reach(struct mr *mr, const struct fi_mr_attr *attr, uint64_t flags)
{
    if (attr->iov_count != 1 || attr->offset)
        return -FI_EINVAL;
    if (flags & FAKE_MR_DMABUF && fi_version() < FI_VERSION(1, 20))
        return -FI_EBADFLAGS;
    if ((flags & FAKE_MR_DMABUF || attr->iface != FI_HMEM_SYSTEM) && !mr->domain->has_hmem)
        return -FI_ENOSYS;
    if (flags & FAKE_MR_DMABUF)
        return reach_dmabuf(mr, (const void *)attr->mr_iov);
    mr->address = attr->mr_iov->iov_base;
    mr->length = attr->mr_iov->iov_len;
    if (mr->length == 0)
        return -FI_EINVAL;
    return attr->iface == FI_HMEM_SYSTEM ? reach_host(mr) : reach_peer_memory(mr);
}

static int take_requested_key(struct mr *mr, uint64_t key)
{
    const struct domain *domain = mr->domain;

    if (key > UINT32_MAX)
        return -FI_EKEYREJECTED;
    for (uint32_t i = 0; i < domain->state->mrs_used; i++)
        if (domain->mrs[i] && domain->mrs[i]->remote_key == key)
            return -FI_ENOKEY;
    mr->remote_key = key;
    return 0;
}

static int enter(struct mr *mr, uint64_t requested_key)
{
    struct domain *domain = mr->domain;
    uint32_t place = 0;

    while (place < MAX_MRS && domain->mrs[place])
        place++;
    if (place == MAX_MRS)
        return -FI_ENOMEM;
    mr->key = (domain->flavour == CXI ? CXI_KEY_BITS : 0) + place +
              (uint64_t)(domain->serials++ % UINT16_MAX + 1) * MAX_MRS;
    mr->remote_key = mr->key;
    if (mr->access & REMOTE) {
        int status = domain->mr_mode & FI_MR_PROV_KEY ? 0 : take_requested_key(mr, requested_key);
        if (status == 0)
            status = fi_mr_reg(domain->real, mr->bytes, mr->length, mr->access & REMOTE, 0, mr->key,
                               0, &mr->real, NULL);
        if (status)
            return status;
    }
    domain->mrs[place] = mr;
    if (domain->state->mrs_used <= place)
        domain->state->mrs_used = place + 1;
    count_child(domain, 1);
    if (!(domain->mr_mode & FI_MR_ENDPOINT))
        publish(mr);
    return 0;
}

static int register_attr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
                         struct fid_mr **out)
{
    static struct fi_ops ops = {
        .size = sizeof ops, .close = close_mr, .bind = bind_mr, .control = control_mr};
    struct domain *domain = (struct domain *)fid;
    struct mr *mr = zeroed(sizeof *mr);

    mr->fid = (struct fid_mr){{FI_CLASS_MR, attr->context, &ops}, mr, FI_KEY_NOTAVAIL};
    mr->domain = domain;
    mr->access = attr->access;
    int status = reach(mr, attr, flags);
    lock(domain);
    if (status || (status = enter(mr, attr->requested_key)))
        discard(mr);
    else
        *out = &mr->fid;
    return unlock(domain, status);
}

static int register_host(struct fid *fid, const void *memory, size_t length, uint64_t access,
                         uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **out,
                         void *context)
{
    struct fi_mr_attr attr = {.mr_iov = &(struct iovec){(void *)memory, length},
                              .iov_count = 1,
                              .access = access,
                              .offset = offset,
                              .requested_key = key,
                              .context = context};
    return flags & FAKE_MR_DMABUF ? -FI_EBADFLAGS : register_attr(fid, &attr, flags, out);
}

struct fi_ops_mr mr_ops = {.size = sizeof mr_ops, .reg = register_host, .regattr = register_attr};
