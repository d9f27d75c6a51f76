/* SPDX-License-Identifier: Apache-2.0 */
#include "engine/local/link.h"

#include "base/clock.h"
#include "base/descriptors.h"
#include "engine/control.h"
#include "engine/grant.h"
#include "engine/local/mapping.h"
#include "engine/local/mover.h"
#include "engine/local/self_test.h"
#include "engine/peer.h"
#include "engine/region.h"
#include "transport/local/unix.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define MESSAGES_A_TURN 64

_Static_assert(GW_SHARE_PARTS <= GW_UNIX_MAX_FDS, "a share's descriptors go in one message");

void gw_local_schedule(struct gw_local_link *link)
{
    gw_loop_post(&link->peer->node->local->loop, &link->attend);
}

static void close_all(const int *fds, size_t count)
{
    while (count)
        close(fds[--count]);
}

/* On success the region's gate has been entered, and the region is held. */
static int grant_locked(gw_peer *peer, gw_region *region, bool first_share)
{
    if (peer->state >= GW_PEER_CLOSING)
        return gw_fail(-ECONNRESET, "the connection is closing");
    if (!region || region->withdrawn || region->ready_status)
        return gw_region_check(region && region->withdrawn ? region : NULL);
    if (region->placement.copies_only)
        return gw_fail(-ENOTSUP, "%s", region->placement.copies_only);
    int status = first_share ? gw_grant_add(region, peer) : 0;
    if (status == 0) {
        gw_gate_enter(&region->gate);
        region->references++;
    }
    return status;
}

static int share_region(gw_region *region, bool by_address, uint64_t done, struct gw_share *share)
{
    struct gw_device device = region->placement.device;

    if (by_address || device.kind == GW_MEMORY_HOST)
        return 0;
    return gw_memory_ops(device.kind)
        ->share(device.index, region->base, region->length, done, share);
}

static int on_map(struct gw_local_link *link, struct gw_reader *message)
{
    gw_node *node = link->peer->node;
    uint64_t id = gw_read_u64(message);
    bool by_address = gw_read_u8(message);
    uint64_t done = gw_read_u64(message);
    struct gw_share share = {0};
    uint64_t address = 0;

    gw_lock(node);
    gw_region *region = gw_region_numbered(node, id);
    if (done == 0)
        region = gw_region_validate_locked(region);
    int status = grant_locked(link->peer, region, done == 0);
    gw_unlock(node);
    if (status == 0) {
        address = (uintptr_t)region->base;
        status = share_region(region, by_address, done, &share);
        gw_gate_leave(&region->gate);
        gw_lock(node);
        if (status && done == 0)
            gw_grant_undo(region, link->peer);
        gw_region_release(region);
        gw_unlock(node);
    }

    struct gw_message answer;
    struct gw_writer *writer = gw_message_start(&answer, GW_SHARE);
    gw_write_outcome(writer, status);
    if (status == 0)
        gw_write_share(writer, address, &share);
    size_t fds = status ? 0 : share.parts;
    status =
        gw_unix_send(link->process.socket, answer.bytes, gw_message_size(&answer), share.fds, fds);
    close_all(share.fds, fds);
    return status;
}

static int on_test(struct gw_local_link *link, struct gw_reader *message)
{
    gw_node *node = link->peer->node;
    uint64_t id = gw_read_u64(message);
    struct gw_message answer;
    struct gw_writer *writer = gw_message_start(&answer, GW_SHARE);

    gw_lock(node);
    const gw_region *region = gw_region_numbered(node, id);
    struct gw_device device = region ? region->placement.device : (struct gw_device){0};
    int status = gw_region_check(region);
    gw_unlock(node);

    gw_write_outcome(writer, 0);
    if (status || (status = gw_self_test_answer(node, device, message, writer)))
        gw_write_outcome(gw_message_start(&answer, GW_SHARE), status);
    return gw_unix_send(link->process.socket, answer.bytes, gw_message_size(&answer), NULL, 0);
}

static int receive(struct gw_local_link *link)
{
    for (int turn = 0; turn < MESSAGES_A_TURN; turn++) {
        uint8_t bytes[2048];
        size_t size = sizeof bytes;
        int fds[GW_UNIX_MAX_FDS];
        size_t fd_count;

        int status = gw_unix_receive(link->process.socket, bytes, &size, fds, &fd_count);
        if (status)
            return status == -EAGAIN ? 0 : status;
        struct gw_reader message = gw_reader(bytes, size);
        uint8_t type = gw_read_u8(&message);
        if (type == GW_ALL_UNMAPPED)
            link->peer_let_go = true;
        else if (link->our_side_closed)
            status = 0;
        else if (type == GW_MAP)
            status = on_map(link, &message);
        else if (type == GW_TEST)
            status = on_test(link, &message);
        else if (type == GW_SHARE && link->asked)
            gw_mapping_answered(link, &message, fds, fd_count);
        else
            status = gw_fail_protocol("an unexpected message on the Unix socket");
        close_all(fds, fd_count);
        if (status)
            return status;
    }
    gw_local_schedule(link);
    return 0;
}

static void free_link(struct gw_local_link *link)
{
    gw_peer *peer = link->peer;
    gw_node *node = peer->node;

    gw_process_close(&link->process);
    gw_self_test_forget(link);
    gw_lock(node);
    gw_unlink(&link->link);
    gw_peer_let_go(peer);
    gw_peer_release(peer);
    gw_unlock(node);
    free(link);
}

static void close_our_side(struct gw_local_link *link)
{
    gw_peer *peer = link->peer;

    link->our_side_closed = true;
    gw_unix_send(link->process.socket, &(uint8_t){GW_ALL_UNMAPPED}, 1, NULL, 0);
    shutdown(link->process.socket, SHUT_WR);
    gw_lock(peer->node);
    peer->local = NULL;
    peer->lingering = true;
    link->peer_let_go |= !peer->grants.first && !peer->revoking.first;
    gw_unlock(peer->node);
    gw_peer_part_closed(peer);
}

static void attend(struct gw_task *task)
{
    struct gw_local_link *link = GW_OWNER(task, struct gw_local_link, attend);
    struct gw_loop *loop = &link->peer->node->local->loop;

    int status = receive(link);
    if (status == 0 && gw_process_is_gone(&link->process))
        status = gw_fail_closed();
    if (status == 0 && !link->our_side_closed)
        status = gw_mappings_ask(link);
    if (status) {
        gw_peer_fail_soon(link->peer, status);
        /* A dying process closes its socket before its kernels have stopped. */
        link->peer_let_go |= gw_process_has_exited(&link->process);
    }
    if (!link->our_side_closed && gw_mappings_tidy(link))
        close_our_side(link);
    if (!link->our_side_closed || !link->peer_let_go)
        return;
    gw_loop_unwatch(loop, link->process.socket, &link->watch);
    gw_loop_unwatch(loop, link->process.exit_fd, &link->watch);
    gw_loop_cancel(loop, &link->attend);
    free_link(link);
}

static void socket_ready(struct gw_watch *watch, uint32_t events)
{
    (void)events;
    attend(&GW_OWNER(watch, struct gw_local_link, watch)->attend);
}

static int send_hello(int fd, const struct gw_lane_hello *hello)
{
    uint8_t bytes[GW_LANE_HELLO_SIZE];
    struct gw_writer writer = gw_writer(bytes, sizeof bytes);

    gw_write_lane_hello(&writer, hello);
    return gw_unix_send(fd, bytes, sizeof bytes, NULL, 0);
}

int gw_local_link_open(gw_peer *peer, int fd, const struct gw_lane_hello *hello)
{
    gw_node *node = peer->node;
    struct gw_local_link *link = calloc(1, sizeof *link);
    if (!link) {
        gw_fd_close(fd);
        return gw_fail_memory();
    }
    link->peer = peer;
    link->watch.ready = socket_ready;
    link->attend.run = attend;
    gw_process_open(&link->process, fd);

    gw_lock(node);
    gw_chain_append(&node->local->links, &link->link);
    peer->local = link;
    peer->same_process = link->process.pid == getpid();
    peer->references++;
    peer->open_parts++;
    gw_unlock(node);

    int status = hello ? send_hello(fd, hello) : 0;
    if (status == 0 && link->process.exit_fd >= 0)
        status = gw_loop_watch(&node->local->loop, link->process.exit_fd, &link->watch);
    return status ? status : gw_loop_watch(&node->local->loop, fd, &link->watch);
}

void gw_local_disconnect(gw_peer *peer)
{
    gw_lock(peer->node);
    if (peer->local) {
        peer->local->closing = true;
        gw_local_schedule(peer->local);
    }
    gw_unlock(peer->node);
}

static int64_t nothing_to_poll(struct gw_loop *loop)
{
    (void)loop;
    return GW_NEVER;
}

int gw_local_start(gw_node *node)
{
    node->local = calloc(1, sizeof *node->local);
    if (!node->local)
        return gw_fail_memory();
    int status = gw_movers_open(node);
    return status ? status : gw_loop_start(&node->local->loop, "gw-local", 0, nothing_to_poll);
}

void gw_local_stop(gw_node *node)
{
    if (!node->local)
        return;
    gw_loop_stop(&node->local->loop);
    while (node->local->links.first)
        free_link(GW_POP(&node->local->links, struct gw_local_link, link));
    gw_self_test_free_pages(node->local);
}
