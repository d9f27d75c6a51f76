/* SPDX-License-Identifier: Apache-2.0 */
#include "core/node/remote.h"

#include "base/codec.h"
#include "base/error.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/transport.h"
#include "core/node/wire.h"

#include <search.h>
#include <stdlib.h>
#include <sys/uio.h>

#define FIXED_SIZE 20
#define KEY_PREFIX_SIZE 4

static int compare_ids(const void *a, const void *b)
{
    const struct gw_target *left = a;
    const struct gw_target *right = b;
    return (left->id > right->id) - (left->id < right->id);
}

static struct gw_target *find(const gw_peer *peer, uint64_t id)
{
    struct gw_target **slot = tfind(&(struct gw_target){.id = id}, &peer->remotes, compare_ids);
    return slot ? *slot : NULL;
}

int gw_target_pack(gw_region *region, gw_peer *peer, void **bytes, size_t *size)
{
    struct iovec keys[GW_TRANSPORTS] = {0};
    size_t total = FIXED_SIZE;
    int status = 0;

    GW_EACH_TRANSPORT (ops, peer->transports) {
        if (ops->pack_key && status == 0)
            status = ops->pack_key(region, peer, &keys[ops->id].iov_base, &keys[ops->id].iov_len);
        total += KEY_PREFIX_SIZE + keys[ops->id].iov_len;
    }
    void *made = status ? NULL : malloc(total);
    if (made) {
        struct gw_writer writer = gw_writer(made, total);
        gw_write_u64(&writer, region->id);
        gw_write_u64(&writer, region->length);
        gw_write_u8(&writer, (uint8_t)region->access);
        gw_write_u8(&writer, region->placement.device.kind);
        gw_write_u16(&writer, (uint16_t)region->placement.device.index);
        GW_EACH_TRANSPORT (ops, peer->transports) {
            gw_write_blob(&writer, keys[ops->id].iov_base, keys[ops->id].iov_len);
        }
        *bytes = made;
        *size = total;
    }
    for (int id = 0; id < GW_TRANSPORTS; id++)
        free(keys[id].iov_base);
    return made || status ? status : gw_fail_memory();
}

bool gw_target_warm_up(struct gw_target *target)
{
    bool under_way = false;

    GW_EACH_TRANSPORT (ops, target->peer->transports) {
        under_way |= ops->warm_up && ops->warm_up(target);
    }
    return under_way;
}

void gw_target_release(struct gw_target *target)
{
    if (--target->references)
        return;
    GW_EACH_TRANSPORT (ops, target->peer->transports) {
        if (target->transport_state[ops->id])
            ops->release_key(target);
    }
    tdelete(target, &target->peer->remotes, compare_ids);
    gw_peer_release(target->peer);
    free(target);
}

static int unpack_keys(struct gw_target *target, struct gw_reader *description)
{
    int status = 0;

    GW_EACH_TRANSPORT (ops, target->peer->transports) {
        struct gw_reader key = gw_read_record(description);
        if (ops->unpack_key && status == 0)
            status = ops->unpack_key(target, &key);
    }
    return status;
}

int gw_target_unpack(gw_peer *peer, struct gw_reader *description, struct gw_target **target)
{
    uint64_t id = gw_read_u64(description);
    struct gw_target *made = find(peer, id);

    if (made) {
        made->references++;
        *target = made;
        return 0;
    }
    if (!(made = calloc(1, sizeof *made)))
        return gw_fail_memory();
    made->peer = peer;
    made->id = id;
    made->length = gw_read_u64(description);
    made->access = gw_read_u8(description);
    made->device.kind = gw_read_u8(description);
    made->device.index = gw_read_u16(description);
    made->references = 1;
    peer->references++;

    int status = description->failed || made->device.kind == GW_MEMORY_AUTO
                     ? gw_fail_protocol("a region's description makes no sense")
                     : unpack_keys(made, description);
    if (status == 0 && !tsearch(made, &peer->remotes, compare_ids))
        status = gw_fail_memory();
    if (status)
        gw_target_release(made);
    else
        *target = made;
    return status;
}

int gw_on_revoke(gw_peer *peer, struct gw_reader *message)
{
    uint64_t id = gw_read_u64(message);
    int status = gw_fail_protocol("a revocation of what was never exported");

    gw_lock(peer->node);
    struct gw_target *target = find(peer, id);
    if (target)
        target->stale = true;
    GW_EACH_TRANSPORT (ops, peer->transports) {
        if (ops->revoke)
            status = ops->revoke(peer, id, target);
    }
    gw_unlock(peer->node);
    return status;
}
