/* SPDX-License-Identifier: Apache-2.0 */
#include "core/node/remote.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/sized.h"
#include "core/node/export.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/session/control.h"
#include "transports/ipc/mapping.h"
#include "transports/rma/rkeys.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

/* How often to ask again for a region whose owner is waiting for a stream. */
#define ASK_AGAIN GW_MS

struct lookup {
    struct gw_dlist_node link; /* removed by the answer */
    uint64_t number;
    struct gw_saved_status saved;
    struct gw_target *target;
};

static int compare_ids(const void *a, const void *b)
{
    const struct gw_target *left = a;
    const struct gw_target *right = b;
    return (left->id > right->id) - (left->id < right->id);
}

void gw_target_release(struct gw_target *target)
{
    if (--target->references)
        return;
    gw_mappings_abandon(target);
    tdelete(target, &target->peer->remotes, compare_ids);
    gw_peer_release(target->peer);
    gw_rkeys_free(target->rkeys);
    free(target);
}

static int check_offer_locked(gw_region *region, const char *name)
{
    if (!region)
        return gw_fail(-ENOENT, "no region is exposed as \"%s\"", GW_SHOWN(name));
    if (region->withdrawn)
        return gw_region_check(region);
    if (region->ready_status == -EINPROGRESS)
        return gw_fail(-EINPROGRESS, "its stream has not got to the region yet");
    return region->ready_status ? gw_fail(-EIO, "the stream that fills the region failed") : 0;
}

int gw_on_lookup(gw_peer *peer, struct gw_reader *message)
{
    uint64_t number = gw_read_u64(message);
    size_t length;
    const char *bytes = gw_read_blob(message, &length);
    char name[GW_MAX_NAME + 1] = "";
    void *rkeys = NULL;
    size_t rkeys_size = 0;
    bool direct = false;
    struct gw_message answer;
    struct gw_writer *writer = gw_message_start(&answer, GW_FOUND);

    if (length > GW_MAX_NAME || memchr(bytes, '\0', length))
        return gw_fail_protocol("a name that no region can have");
    memcpy(name, bytes, length);

    gw_lock(peer->node);
    gw_region *region = gw_region_validate_locked(gw_region_named(peer->node, name));
    int status = check_offer_locked(region, name);
    if (status == 0 && peer->verbs)
        status = gw_rkeys_write(region, &rkeys, &rkeys_size, &direct);
    if (direct)
        status = gw_export_add(region, peer);
    gw_write_u64(writer, number);
    gw_write_status(writer, status);
    if (status == 0) {
        gw_write_u64(writer, region->id);
        gw_write_u64(writer, region->length);
        gw_write_u8(writer, (uint8_t)region->access);
        gw_write_u8(writer, region->placement.device.kind);
        gw_write_u16(writer, (uint16_t)region->placement.device.index);
    }
    /* Queued under the lock, so that a revocation comes after it. */
    gw_send_with(peer, &answer, rkeys, status ? 0 : rkeys_size);
    gw_unlock(peer->node);
    free(rkeys);
    return 0;
}

static int adopt_target_locked(gw_peer *peer, struct gw_reader *message, struct gw_target **target)
{
    struct gw_target found = {.peer = peer, .references = 1};

    found.id = gw_read_u64(message);
    found.length = gw_read_u64(message);
    found.access = gw_read_u8(message);
    found.device.kind = gw_read_u8(message);
    found.device.index = gw_read_u16(message);
    if (message->failed || found.device.kind == GW_MEMORY_AUTO)
        return gw_fail_protocol("a region's description makes no sense");
    int status = peer->verbs ? gw_rkeys_read(message, found.length, &found.rkeys) : 0;
    if (status)
        return status;

    struct gw_target *made = malloc(sizeof *made);
    if (made)
        *made = found;
    struct gw_target **slot = made ? tsearch(made, &peer->remotes, compare_ids) : NULL;
    if (slot && *slot == made) {
        peer->references++;
    } else {
        gw_rkeys_free(found.rkeys);
        free(made);
        if (!slot)
            return gw_fail_memory();
        (*slot)->references++;
    }
    *target = *slot;
    return 0;
}

int gw_on_found(gw_peer *peer, struct gw_reader *message)
{
    uint64_t number = gw_read_u64(message);

    gw_lock(peer->node);
    GW_EACH (struct lookup, lookup, &peer->lookups, link) {
        if (lookup->number != number)
            continue;
        int status = gw_read_status(message);
        gw_status_save(&lookup->saved,
                       status ? status : adopt_target_locked(peer, message, &lookup->target));
        gw_dlist_remove(&lookup->link);
        gw_announce_locked(peer->node);
        break;
    }
    gw_unlock(peer->node);
    return 0;
}

int gw_on_revoke(gw_peer *peer, struct gw_reader *message)
{
    struct gw_target key = {.id = gw_read_u64(message)};

    if (peer->transport == GW_TRANSPORT_TCP)
        return gw_fail_protocol("a revocation of what was never exported");
    gw_lock(peer->node);
    struct gw_target **slot = tfind(&key, &peer->remotes, compare_ids);
    if (slot)
        (*slot)->stale = true;
    int status = peer->local ? gw_mappings_revoke(peer, key.id, slot ? *slot : NULL) : 0;
    if (peer->verbs && !(slot && (*slot)->posted))
        gw_send_number(peer, GW_REVOKED, key.id);
    gw_unlock(peer->node);
    return status;
}

void gw_target_unposted(struct gw_target *target)
{
    if (--target->posted == 0 && target->stale)
        gw_send_number(target->peer, GW_REVOKED, target->id);
}

static int ask_locked(gw_peer *peer, const char *name, int64_t deadline, struct gw_target **target)
{
    gw_node *node = peer->node;
    struct lookup lookup = {.number = ++peer->last_lookup};
    struct gw_message question;
    struct gw_writer *writer = gw_message_start(&question, GW_LOOKUP);

    gw_write_u64(writer, lookup.number);
    gw_write_text(writer, name);
    gw_send(peer, &question);
    gw_dlist_append(&peer->lookups, &lookup.link);
    while (lookup.link.list && peer->state == GW_PEER_CONNECTED &&
           gw_condition_wait(&node->changed, &node->lock, deadline))
        continue;
    if (lookup.link.list) {
        gw_dlist_remove(&lookup.link);
        int status = gw_peer_check(peer);
        return status ? status : gw_fail(-ETIMEDOUT, "%s did not answer in time", peer->address);
    }
    *target = lookup.target;
    return gw_status_restore(&lookup.saved);
}

static int look_up_locked(gw_peer *peer, const char *name, int64_t deadline,
                          struct gw_target **target)
{
    gw_node *node = peer->node;

    while (peer->state == GW_PEER_CONNECTING &&
           gw_condition_wait(&node->changed, &node->lock, deadline))
        continue;
    if (peer->state == GW_PEER_CONNECTING)
        return gw_fail(-ETIMEDOUT, "%s did not connect in time", peer->address);
    for (;;) {
        int status = gw_peer_check(peer);
        if (status || (status = ask_locked(peer, name, deadline, target)) != -EINPROGRESS)
            return status;
        int64_t next = gw_now() + ASK_AGAIN;
        if (next >= deadline)
            return -ETIMEDOUT;
        while (gw_condition_wait(&node->changed, &node->lock, next))
            continue;
    }
}

/* Maps the region where it will most likely be wanted, so that the first transfer need not wait. */
static void map_ahead_locked(struct gw_target *target, int64_t deadline)
{
    gw_node *node = target->peer->node;
    enum gw_memory kind = target->device.kind;

    if (!gw_memory_ops(kind) || node->latest_device[kind].kind != kind)
        return;
    const struct gw_mapping *mapping = gw_mapping_for(target, node->latest_device[kind]);
    while (mapping && mapping->status == -EINPROGRESS &&
           gw_condition_wait(&node->changed, &node->lock, deadline))
        continue;
}

int gw_lookup(gw_peer *peer, const char *name, int timeout_ms, gw_remote **remote)
{
    if (!peer || !remote)
        return gw_fail_null(peer ? "remote" : "peer");
    int status = gw_name_check(name);
    if (status || (status = gw_timeout_check(timeout_ms)))
        return status;
    gw_remote *made = calloc(1, sizeof *made);
    if (!made)
        return gw_fail_memory();

    int64_t deadline = gw_deadline(timeout_ms);
    gw_lock(peer->node);
    status = look_up_locked(peer, name, deadline, &made->target);
    if (status == 0) {
        gw_dlist_append(&peer->node->remotes, &made->link);
        map_ahead_locked(made->target, deadline);
    }
    gw_unlock(peer->node);
    if (status)
        free(made);
    else
        *remote = made;
    return status;
}

int gw_remote_info(gw_remote *remote, struct gw_region_info *info)
{
    if (!remote)
        return gw_fail_null("remote");
    const struct gw_target *target = remote->target;
    struct gw_region_info ours = {
        .device = target->device, .length = target->length, .access = target->access};
    return gw_sized_write(info, &ours, sizeof ours, "gw_region_info");
}

void gw_remote_free(gw_remote *remote)
{
    if (!remote)
        return;
    gw_node *node = remote->target->peer->node;
    gw_lock(node);
    gw_dlist_remove(&remote->link);
    gw_target_release(remote->target);
    gw_unlock(node);
    free(remote);
}
