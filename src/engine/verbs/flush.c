/* SPDX-License-Identifier: Apache-2.0 */
#include "engine/verbs/flush.h"

#include "base/numbers.h"
#include "engine/peer.h"
#include "transport/tcp/tls.h"
#include "transport/verbs/loopback.h"

#include <stdlib.h>
#include <string.h>

#define PAGE_BYTES (64 * GW_KIB) /* the least that GPUs map for a NIC */

struct gw_flusher {
    struct gw_flusher *next;
    struct gw_device device;
    const struct gw_memory_ops *ops;
    bool driver_flushes;
    void *page;
    struct gw_registration *on_port[GW_MAX_RDMA_PORTS]; /* the first that worked */
    enum verdict { UNTRIED, WORKS, LOSES_BYTES } verdicts[GW_MAX_RDMA_PORTS][GW_METHODS];
};

static int open_flusher(struct gw_verbs *verbs, struct gw_device device,
                        struct gw_flusher **flusher)
{
    struct gw_flusher *made = calloc(1, sizeof *made);
    if (!made)
        return gw_fail_memory();
    made->device = device;
    made->ops = gw_memory_ops(device.kind);
    int status = made->ops->rdma_flush(device.index);
    made->driver_flushes = status == 0;
    if (status == 0 || status == -ENOTSUP)
        status = made->ops->alloc(device.index, PAGE_BYTES, &made->page);
    if (status) {
        free(made);
        return status;
    }
    made->next = verbs->flushers;
    verbs->flushers = *flusher = made;
    return 0;
}

static int judge(struct gw_flusher *flusher, const struct gw_port *port,
                 const struct gw_registration *page, enum verdict *verdict)
{
    struct gw_spot spot = {(uintptr_t)flusher->page, page->parts.at->pinned.local_key};
    uint8_t sent[GW_LOOPBACK_BYTES];
    uint8_t seen[GW_LOOPBACK_BYTES];

    int status = gw_random(sent, sizeof sent);
    if (status)
        return status;
    int moved = gw_loopback_write(port, sent, spot);
    if (moved == 0 &&
        ((status = gw_flush(flusher)) ||
         (status = flusher->ops->copy(flusher->device.index, seen, flusher->page, sizeof seen))))
        return status;
    *verdict = moved == -ENOTCONN || (moved == 0 && memcmp(sent, seen, sizeof sent) == 0)
                   ? WORKS
                   : LOSES_BYTES;
    return 0;
}

static int try_port(struct gw_flusher *flusher, struct gw_verbs *verbs, int port,
                    enum gw_method method)
{
    enum verdict *verdict = &flusher->verdicts[port][method];
    struct gw_registration *page;

    int status =
        gw_registration_open_by(&verbs->ports[port], flusher->device, flusher->page, PAGE_BYTES,
                                GW_PIN_WRITABLE | GW_PIN_PEER_READ, method, &page);
    if (status)
        return status;
    status = judge(flusher, &verbs->ports[port], page, verdict);
    if (*verdict == WORKS && !flusher->on_port[port])
        flusher->on_port[port] = page;
    else
        gw_registration_close(page);
    return status;
}

int gw_flusher_prepare(struct gw_verbs *verbs, struct gw_device device, int port,
                       enum gw_method method, struct gw_flusher **flusher)
{
    pthread_mutex_lock(&verbs->node->staging.setup);
    struct gw_flusher *found = verbs->flushers;
    while (found && !gw_same_device(found->device, device))
        found = found->next;
    int status = found ? 0 : open_flusher(verbs, device, &found);
    if (status == 0 && found->verdicts[port][method] == UNTRIED)
        status = try_port(found, verbs, port, method);
    bool works = status == 0 && found->verdicts[port][method] == WORKS;
    pthread_mutex_unlock(&verbs->node->staging.setup);

    if (status)
        return gw_fail(status, "no page to flush RDMA with: %s", gw_error());
    if (!works)
        return gw_fail(-EIO, "it registers, but what %s writes does not reach the GPU",
                       verbs->ports[port].device);
    *flusher = found;
    return 0;
}

void gw_flushers_close(struct gw_verbs *verbs)
{
    for (struct gw_flusher *flusher; (flusher = verbs->flushers);) {
        verbs->flushers = flusher->next;
        for (int port = 0; port < verbs->port_count; port++)
            gw_registration_close(flusher->on_port[port]);
        flusher->ops->free(flusher->device.index, flusher->page);
        free(flusher);
    }
}

struct gw_spot gw_flusher_for_peer(const struct gw_flusher *flusher, int port)
{
    return (struct gw_spot){(uintptr_t)flusher->page,
                            flusher->on_port[port]->parts.at->pinned.remote_key};
}

struct gw_spot gw_flusher_for_us(const struct gw_flusher *flusher, int port)
{
    return (struct gw_spot){flusher->driver_flushes ? 0 : (uintptr_t)flusher->page,
                            flusher->on_port[port]->parts.at->pinned.local_key};
}

int gw_flush(const struct gw_flusher *flusher)
{
    return flusher->driver_flushes ? flusher->ops->rdma_flush(flusher->device.index) : 0;
}

int gw_flush_device(const gw_peer *peer, struct gw_device device)
{
    const struct gw_flusher *flusher = peer->verbs ? peer->node->verbs->flushers : NULL;

    while (flusher && !gw_same_device(flusher->device, device))
        flusher = flusher->next;
    int status = flusher ? gw_flush(flusher) : 0;
    return status ? gw_fail(status, "cannot flush RDMA writes to %s: %s", GW_DEVICE_TEXT(device),
                            gw_error())
                  : 0;
}

void gw_note_unflushed(gw_peer *peer, struct gw_device device)
{
    if (device.kind <= GW_MEMORY_HOST || device.kind >= GW_MEMORY_KINDS ||
        device.index >= GW_MAX_DEVICES)
        return;
    gw_lock(peer->node);
    peer->unflushed[device.kind] |= UINT64_C(1) << device.index;
    gw_unlock(peer->node);
}

void gw_write_unflushed(struct gw_writer *writer, gw_peer *peer)
{
    for (int kind = 0; kind < GW_MEMORY_KINDS; kind++) {
        if (peer->unflushed[kind]) {
            gw_write_u8(writer, (uint8_t)kind);
            gw_write_u64(writer, peer->unflushed[kind]);
        }
        peer->unflushed[kind] = 0;
    }
    gw_write_u8(writer, GW_MEMORY_AUTO);
}

int gw_flush_unflushed(struct gw_reader *reader, const gw_peer *peer)
{
    int status = 0;

    for (enum gw_memory kind; (kind = gw_read_u8(reader));)
        for (uint64_t left = gw_read_u64(reader); left && status == 0; left &= left - 1)
            status = gw_flush_device(peer, (struct gw_device){kind, __builtin_ctzll(left)});
    return status;
}
