/* SPDX-License-Identifier: Apache-2.0 */
#include "engine/verbs/lease.h"

#include "base/clock.h"
#include "engine/control.h"
#include "engine/peer.h"
#include "engine/region.h"

#include <stdlib.h>

#define LOAN_TIME (10 * GW_SECOND)

struct gw_lease {
    struct gw_verbs_link *link;
    uint8_t slot;
    uint8_t port;
    bool put;
    struct gw_served *served;
    struct gw_claim claim;
    struct gw_buffer *buffer;
    struct gw_link loan_link; /* while the peer has the buffer */
    int64_t lent_at;
};

static void free_lease(struct gw_lease *lease)
{
    if (!lease)
        return;
    lease->link->lent[lease->slot] = NULL;
    gw_unlink(&lease->claim.link);
    gw_unlink(&lease->loan_link);
    if (lease->buffer)
        gw_buffer_return(lease->buffer);
    gw_served_close(lease->served);
    free(lease);
}

static void close_lease(struct gw_lease *lease, enum gw_message_type answer, int status)
{
    struct gw_message message;

    gw_write_clock(gw_answer_start(&message, answer, lease->slot, status));
    gw_send(lease->link->peer, &message);
    free_lease(lease);
}

static void lend(struct gw_lease *lease)
{
    struct gw_verbs_link *link = lease->link;
    struct gw_message message;
    struct gw_writer *writer = gw_answer_start(&message, GW_GRANT, lease->slot, 0);

    gw_write_u64(writer, (uintptr_t)lease->buffer->bytes);
    gw_write_u32(writer, link->verbs->staging_pins[GW_LENT_STAGER][lease->port].remote_key);
    gw_send(link->peer, &message);
    lease->lent_at = gw_now();
    gw_chain_append(&link->verbs->loans, &lease->loan_link);
}

static void copied(struct gw_buffer *buffer, int status)
{
    struct gw_lease *lease = buffer->holder;

    if (lease->put)
        gw_inbound_end(&lease->served->inbound);
    if (lease->put || status)
        close_lease(lease, lease->put ? GW_SETTLED : GW_GRANT, status);
    else
        lend(lease);
}

static void buffer_granted(struct gw_claim *claim, struct gw_buffer *buffer)
{
    struct gw_lease *lease = GW_OWNER(claim, struct gw_lease, claim);

    lease->buffer = buffer;
    buffer->holder = lease;
    buffer->copied = copied;
    if (lease->put)
        lend(lease);
    else
        gw_buffer_gather(buffer, &lease->served->span, 0, lease->served->span.bytes);
}

int gw_on_lease(gw_peer *peer, struct gw_reader *message)
{
    struct gw_verbs_link *link = peer->verbs;
    uint8_t slot = gw_read_u8(message);
    uint8_t port = gw_read_u8(message);
    bool put = gw_read_u8(message);

    if (slot >= GW_LEASE_SLOTS || link->lent[slot] || port >= link->verbs->port_count ||
        !link->verbs->can_stage)
        return gw_fail_protocol("a lease that cannot be had");
    struct gw_lease *lease = malloc(sizeof *lease);
    if (!lease)
        return gw_fail_memory();
    *lease = (struct gw_lease){
        .link = link, .slot = slot, .port = port, .put = put, .claim.granted = buffer_granted};
    link->lent[slot] = lease;

    int status = gw_served_read(peer, put ? GW_WRITE : GW_READ, message, &lease->served);
    if (status == -EPROTO)
        return status;
    if (status)
        close_lease(lease, GW_GRANT, status);
    else
        gw_stager_claim(gw_verbs_stager(link->verbs, GW_LENT_STAGER), &lease->claim);
    return 0;
}

int gw_on_release(gw_peer *peer, struct gw_reader *message)
{
    uint8_t slot = gw_read_u8(message);
    bool scatter = gw_read_u8(message);
    int64_t expiry = (int64_t)gw_read_u64(message);
    struct gw_lease *lease = slot < GW_LEASE_SLOTS ? peer->verbs->lent[slot] : NULL;

    if (!lease || !lease->loan_link.chain || (scatter && !lease->put))
        return gw_fail_protocol("it released a buffer that it does not hold");
    gw_unlink(&lease->loan_link);
    if (!scatter)
        free_lease(lease);
    else if (gw_inbound_begin(&lease->served->inbound, expiry, NULL))
        close_lease(lease, GW_SETTLED, -ETIME);
    else
        gw_buffer_scatter(lease->buffer, &lease->served->span, 0, lease->served->span.bytes);
    return 0;
}

int64_t gw_loans_poll(struct gw_verbs *verbs)
{
    struct gw_lease *oldest = GW_FIRST(&verbs->loans, struct gw_lease, loan_link);

    if (!oldest || !gw_verbs_stager(verbs, GW_LENT_STAGER)->claims.first)
        return GW_NEVER;
    int64_t left = oldest->lent_at + LOAN_TIME - gw_now();
    if (left > 0)
        return left;
    gw_peer_fail(oldest->link->peer,
                 gw_fail(-ECONNRESET, "cut off for holding a staging buffer while others waited"));
    return 0;
}

void gw_leases_discard(struct gw_verbs_link *link)
{
    for (int slot = 0; slot < GW_LEASE_SLOTS; slot++)
        free_lease(link->lent[slot]);
}
