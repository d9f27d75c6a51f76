/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/ipc/mapping.h"

#include "core/node/peer.h"
#include "core/node/remote.h"
#include "core/request/request.h"
#include "core/session/control.h"
#include "transports/ipc/self_test.h"
#include "transports/ipc/unix.h"

#include <stdlib.h>
#include <string.h>

#define MOST_REVOCATIONS (1 << 20)

struct revocation {
    struct gw_dlist_node link;
    uint64_t region;
    struct gw_target *target;
};

static void gate_emptied(struct gw_gate *gate)
{
    gw_peer *peer = GW_CONTAINER_OF(gate, struct gw_target, gate)->peer;

    gw_lock(peer->node);
    if (peer->local)
        gw_local_schedule(peer->local);
    gw_unlock(peer->node);
}

int gw_target_enter(struct gw_target *target)
{
    if (gw_gate_enter(&target->gate))
        return 0;
    if (target->peer->state >= GW_PEER_CLOSING)
        return gw_fail(-ECONNRESET, "the connection has ended");
    return gw_fail_revoked();
}

/* A mapping that is being asked for holds its target, so the answer always has somewhere to go. */
struct gw_mapping *gw_mapping_for(struct gw_target *target, struct gw_device device)
{
    struct gw_local_conn *conn = target->peer->local;

    GW_EACH (struct gw_mapping, mapping, &target->mappings, target_link) {
        if (gw_same_device(mapping->device, device))
            return mapping;
    }
    struct gw_mapping *made =
        conn && !conn->closing && !target->stale ? malloc(sizeof *made) : NULL;
    if (!made)
        return NULL;
    *made = (struct gw_mapping){
        .target = target, .device = device, .status = -EINPROGRESS, .process = &conn->process};
    if (!target->gate.emptied)
        target->gate.emptied = gate_emptied;
    target->references++;
    gw_dlist_append(&target->mappings, &made->target_link);
    gw_dlist_append(&conn->wanted, &made->link);
    gw_local_schedule(conn);
    return made;
}

static void free_mapping(struct gw_mapping *mapping)
{
    free(mapping->reason);
    free(mapping);
}

void gw_mappings_abandon(struct gw_target *target)
{
    for (struct gw_mapping *mapping;
         (mapping = GW_POP(&target->mappings, struct gw_mapping, target_link));) {
        mapping->target = NULL;
        if (!mapping->link.list) {
            free_mapping(mapping);
            continue;
        }
        gw_dlist_remove(&mapping->link);
        gw_dlist_append(&target->peer->local->unused, &mapping->link);
        gw_local_schedule(target->peer->local);
    }
}

int gw_mappings_revoke(gw_peer *peer, uint64_t region, struct gw_target *target)
{
    if (peer->local->revoked.count == MOST_REVOCATIONS)
        return gw_fail_protocol("it withdraws more regions at once than it can have");
    struct revocation *revocation = malloc(sizeof *revocation);
    if (!revocation)
        return gw_fail_memory();
    *revocation = (struct revocation){.region = region, .target = target};
    if (target) {
        target->references++;
        gw_gate_close(&target->gate);
    }
    gw_dlist_append(&peer->local->revoked, &revocation->link);
    gw_local_schedule(peer->local);
    return 0;
}

/* Within one process, memory of the very same device needs no mapping at all. */
static bool goes_by_address(const struct gw_mapping *mapping)
{
    return mapping->target->peer->same_process &&
           gw_same_device(mapping->device, mapping->target->device);
}

static struct gw_mapping *first_wanted(struct gw_local_conn *conn)
{
    gw_lock(conn->peer->node);
    struct gw_mapping *mapping = GW_FIRST(&conn->wanted, struct gw_mapping, link);
    gw_unlock(conn->peer->node);
    return mapping;
}

static void unmap(struct gw_device device, struct gw_import *import)
{
    if (import)
        gw_memory_ops(device.kind)->unmap(import);
}

static int import(struct gw_mapping *mapping, struct gw_reader *message, const int *fds,
                  size_t fd_count)
{
    struct gw_target *target = mapping->target;
    struct gw_share share = {.owner_index = target->device.index};

    mapping->exported_region = target->id;
    uint64_t address = gw_read_share(message, &share);
    if (message->failed)
        return gw_fail_protocol("a garbled answer");
    if (share.parts != fd_count)
        return gw_fail(-EMFILE, "the memory's descriptors did not all arrive; see ulimit -n");
    if (gw_gate_is_closed(&target->gate))
        return gw_fail_revoked();

    mapping->base = (char *)address;
    if (mapping->device.kind == GW_MEMORY_HOST)
        return gw_process_probe(mapping->process, address);
    if (goes_by_address(mapping))
        return 0;
    memcpy(share.fds, fds, fd_count * sizeof *fds);
    share.same_process = target->peer->same_process ? (void *)address : NULL;
    int status = gw_memory_ops(mapping->device.kind)
                     ->map(mapping->device.index, &share, target->length, &mapping->import,
                           &mapping->done, (void **)&mapping->base);
    if (status && status != -EINPROGRESS)
        gw_error_set("%s cannot map the peer's memory: %s", GW_DEVICE_TEXT(mapping->device),
                     gw_error());
    return status;
}

static void settle(struct gw_local_conn *conn, struct gw_mapping *mapping, int status)
{
    gw_peer *peer = conn->peer;

    if (status) {
        mapping->reason = strdup(gw_error());
        unmap(mapping->device, mapping->import);
        mapping->import = NULL;
    }
    gw_lock(peer->node);
    mapping->status = status;
    if (status && mapping->exported_region)
        gw_send_number(peer, GW_UNMAPPED, mapping->exported_region);
    gw_dlist_remove(&mapping->link);
    if (status == 0)
        gw_dlist_append(&conn->mapped, &mapping->link);
    for (size_t left = peer->unrouted.count; left && peer->unrouted.first; left--)
        gw_request_advance(GW_POP(&peer->unrouted, gw_request, queue_link));
    gw_announce_locked(peer->node);
    gw_target_release(mapping->target);
    gw_unlock(peer->node);
}

/* Gives the failure of a mapping that is not worth asking for. */
static int write_question(struct gw_local_conn *conn, const struct gw_mapping *mapping,
                          struct gw_message *question)
{
    bool one_device = mapping->device.kind == GW_MEMORY_HOST || goes_by_address(mapping);
    int status = one_device ? 0 : gw_self_test_result(conn, mapping->device, mapping->target);

    conn->testing = status == -EAGAIN;
    struct gw_writer *writer = gw_message_start(question, conn->testing ? GW_TEST : GW_MAP);
    gw_write_u64(writer, mapping->target->id);
    if (conn->testing)
        return gw_self_test_ask(writer, mapping->device);
    gw_write_u8(writer, goes_by_address(mapping));
    gw_write_u64(writer, mapping->done);
    return status;
}

/* One question at a time, so the socket never fills. */
int gw_mappings_ask(struct gw_local_conn *conn)
{
    struct gw_message question;

    for (struct gw_mapping *mapping; !conn->asked && (mapping = first_wanted(conn));) {
        int status = write_question(conn, mapping, &question);
        if (status) {
            settle(conn, mapping, status);
            continue;
        }
        conn->asked = true;
        return gw_unix_send(conn->process.socket, question.bytes, gw_message_size(&question), NULL,
                            0);
    }
    return 0;
}

void gw_mapping_answered(struct gw_local_conn *conn, struct gw_reader *message, const int *fds,
                         size_t fd_count)
{
    struct gw_mapping *mapping = first_wanted(conn);

    conn->asked = false;
    int status = gw_read_status(message);
    if (status == -EINPROGRESS)
        status = gw_fail_protocol("a garbled answer");
    if (status == 0)
        status = conn->testing ? gw_self_test_run(conn, mapping->device, mapping->target, message)
                               : import(mapping, message, fds, fd_count);
    if (status != (conn->testing ? 0 : -EINPROGRESS))
        settle(conn, mapping, status);
}

/* The lock is dropped meanwhile, so the mapping may be gone afterwards. */
static void unmap_locked(gw_peer *peer, struct gw_mapping *mapping)
{
    gw_node *node = peer->node;
    uint64_t region = mapping->exported_region;
    struct gw_import *mapped = mapping->import;
    struct gw_device device = mapping->device;

    gw_dlist_remove(&mapping->link);
    mapping->import = NULL;
    if (!mapping->target)
        free_mapping(mapping);
    gw_unlock(node);
    unmap(device, mapped);
    gw_lock(node);
    gw_send_number(peer, GW_UNMAPPED, region);
}

static struct gw_mapping *still_mapped(struct gw_local_conn *conn, struct gw_target *target)
{
    GW_EACH (struct gw_mapping, mapping, &target->mappings, target_link) {
        if (mapping->link.list == &conn->mapped)
            return mapping;
    }
    return NULL;
}

static bool is_half_mapped(struct gw_local_conn *conn, const struct gw_target *target)
{
    struct gw_mapping *first = GW_FIRST(&conn->wanted, struct gw_mapping, link);
    return first && first->target == target && first->import;
}

/* Takes one step of the oldest revocation. */
static bool revoke_locked(struct gw_local_conn *conn)
{
    struct revocation *revocation = GW_FIRST(&conn->revoked, struct revocation, link);
    struct gw_target *target = revocation ? revocation->target : NULL;

    if (!revocation ||
        (target && (!gw_gate_is_empty(&target->gate) || is_half_mapped(conn, target))))
        return false;
    struct gw_mapping *mapping = target ? still_mapped(conn, target) : NULL;
    if (mapping) {
        unmap_locked(conn->peer, mapping);
        return true;
    }
    gw_send_number(conn->peer, GW_REVOKED, revocation->region);
    if (target)
        gw_target_release(target);
    gw_dlist_pop(&conn->revoked);
    free(revocation);
    return true;
}

static bool close_one_locked(struct gw_local_conn *conn)
{
    gw_node *node = conn->peer->node;
    struct gw_mapping *mapping = GW_FIRST(&conn->wanted, struct gw_mapping, link);

    if (mapping) {
        conn->asked = false;
        gw_unlock(node);
        settle(conn, mapping, gw_fail(-ECONNRESET, "the connection has ended"));
        gw_lock(node);
        return true;
    }
    mapping = GW_FIRST(&conn->mapped, struct gw_mapping, link);
    if (!mapping)
        return false;
    gw_gate_close(&mapping->target->gate);
    if (!gw_gate_is_empty(&mapping->target->gate))
        return false;
    unmap_locked(conn->peer, GW_POP(&conn->mapped, struct gw_mapping, link));
    return true;
}

bool gw_mappings_progress(struct gw_local_conn *conn)
{
    gw_node *node = conn->peer->node;

    gw_lock(node);
    for (bool busy = true; busy;) {
        /* First, since a revocation that finds no target relies on it. */
        if (conn->unused.first)
            unmap_locked(conn->peer, GW_POP(&conn->unused, struct gw_mapping, link));
        else
            busy = revoke_locked(conn) || (conn->closing && close_one_locked(conn));
    }
    bool closed = conn->closing && !conn->mapped.first && !conn->revoked.first;
    gw_unlock(node);
    return closed;
}

void gw_mapping_move(struct gw_slice *slice)
{
    struct gw_iov remote = {.base = slice->mapping->base, .ranges = slice->remote};
    uint64_t bytes = slice->local.bytes;
    struct iovec ours[GW_IOV_RANGES];
    struct iovec theirs[GW_IOV_RANGES];

    int status = gw_target_enter(slice->target);
    if (status == 0) {
        status = -ECANCELED;
        if (gw_gate_enter(slice->local.gate)) {
            status = gw_process_copy(slice->mapping->process, slice->put, ours,
                                     gw_iov_parts(&slice->local, 0, bytes, ours), theirs,
                                     gw_iov_parts(&remote, 0, bytes, theirs), bytes);
            gw_gate_leave(slice->local.gate);
        }
        gw_gate_leave(&slice->target->gate);
    }
    gw_slice_finish(slice, status);
}
