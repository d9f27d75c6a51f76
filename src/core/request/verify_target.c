/* SPDX-License-Identifier: Apache-2.0 */
#include "core/request/verify_target.h"

#include "base/codec.h"
#include "base/dlist.h"
#include "base/error.h"
#include "core/node/message.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/wire.h"
#include "core/request/verify.h"
#include "core/staging/digest.h"
#include "core/staging/target_op.h"

#include <stdlib.h>

struct answer {
    gw_peer *peer;
    uint8_t slot;
    struct gw_target_op *op;
    struct gw_digest digest;
    uint64_t hashes[];
};

static struct gw_writer *start_answer(struct gw_message *message, uint8_t slot, int status)
{
    struct gw_writer *writer = gw_message_start(message, GW_CHECKED);

    gw_write_u8(writer, slot);
    gw_write_status(writer, gw_region_status(status));
    return writer;
}

static void hashed(struct gw_digest *digest, int status)
{
    struct answer *answer = GW_CONTAINER_OF(digest, struct answer, digest);
    gw_peer *peer = answer->peer;
    struct gw_message message;
    struct gw_writer *writer = start_answer(&message, answer->slot, status);

    for (uint32_t i = 0; status == 0 && i < digest->iov->count; i++)
        gw_write_u64(writer, answer->hashes[i]);
    gw_target_op_close(answer->op);
    free(answer);

    gw_lock(peer->node);
    peer->checks_owed--;
    gw_send(peer, &message);
    gw_unlock(peer->node);
    gw_peer_part_closed(peer);
}

static int start(gw_peer *peer, uint8_t slot, struct gw_target_op *op)
{
    struct answer *answer = malloc(sizeof *answer + op->iov.count * sizeof(uint64_t));
    if (!answer)
        return gw_fail_memory();
    *answer = (struct answer){
        peer, slot, op, {.iov = &op->iov, .hashes = answer->hashes, .done = hashed}};

    gw_lock(peer->node);
    bool allowed = peer->checks_owed < GW_CHECK_SLOTS;
    if (allowed) {
        peer->checks_owed++;
        peer->open_parts++;
        gw_digest_start(peer->node, &answer->digest);
    }
    gw_unlock(peer->node);
    if (allowed)
        return 0;
    free(answer);
    return gw_fail_protocol("more checks at once than was agreed");
}

int gw_on_check(gw_peer *peer, struct gw_reader *message)
{
    uint8_t slot = gw_read_u8(message);
    struct gw_target_op *op = NULL;
    struct gw_message refusal;

    int status = gw_target_op_open(peer, GW_READ, message, &op);
    if (status == 0)
        status = gw_peer_flush(peer, op->iov.device);
    if (status == 0)
        status = start(peer, slot, op);
    if (status)
        gw_target_op_close(op);
    if (status == 0 || status == -EPROTO)
        return status;
    start_answer(&refusal, slot, status);
    gw_send(peer, &refusal);
    return 0;
}
