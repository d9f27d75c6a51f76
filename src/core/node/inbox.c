/* SPDX-License-Identifier: Apache-2.0 */
#include "core/node/inbox.h"

#include "base/codec.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/loop.h"
#include "base/numbers.h"
#include "core/node/message.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/wire.h"

#include <stdlib.h>
#include <string.h>

struct queued {
    struct gw_dlist_node link;
    size_t size;
    uint8_t bytes[];
};

/* Drops the message that has been handled, if any, and gives the next. */
static struct queued *advance(struct gw_inbox *inbox, struct queued *handled)
{
    gw_peer *peer = inbox->peer;

    gw_lock(peer->node);
    if (handled)
        gw_dlist_remove(&handled->link);
    struct queued *next = GW_FIRST(&inbox->messages, struct queued, link);
    /* A handshake may be waiting for what the messages brought about. */
    if (!next && peer->state == GW_PEER_CONNECTING)
        gw_peer_wake(peer);
    gw_unlock(peer->node);
    free(handled);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): `handled` has left the list */
    return next;
}

static void handle_all(struct gw_task *task)
{
    struct gw_inbox *inbox = GW_CONTAINER_OF(task, struct gw_inbox, task);

    for (struct queued *queued = NULL; (queued = advance(inbox, queued));) {
        struct gw_reader message = gw_reader(queued->bytes, queued->size);
        int status = inbox->peer->state < GW_PEER_CLOSING ? inbox->handle(inbox, &message) : 0;
        if (message.failed)
            status = gw_fail_protocol("a message is malformed, or cut short");
        if (status)
            gw_peer_fail(inbox->peer, status);
    }
}

int gw_inbox_post(struct gw_inbox *inbox, const struct gw_reader *message)
{
    size_t size = GW_MIN((size_t)(message->end - message->at), sizeof(struct gw_message));
    struct queued *queued = malloc(sizeof *queued + size);

    if (!queued)
        return gw_fail_memory();
    *queued = (struct queued){.size = size};
    memcpy(queued->bytes, message->at, size);
    gw_lock(inbox->peer->node);
    gw_dlist_append(&inbox->messages, &queued->link);
    bool flooded = inbox->messages.count > inbox->limit;
    gw_unlock(inbox->peer->node);
    if (!inbox->task.run)
        inbox->task.run = handle_all;
    gw_loop_post(inbox->loop, &inbox->task);
    return flooded ? gw_fail_protocol("too many messages about one path at once") : 0;
}

void gw_inbox_close(struct gw_inbox *inbox)
{
    gw_loop_cancel(inbox->loop, &inbox->task);
    for (struct queued *queued = NULL; (queued = advance(inbox, queued));)
        continue;
}
