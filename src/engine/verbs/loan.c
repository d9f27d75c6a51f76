/* SPDX-License-Identifier: Apache-2.0 */
#include "engine/verbs/loan.h"

#include "engine/control.h"
#include "engine/peer.h"
#include "engine/remote.h"

static void end_loan(struct gw_move *move)
{
    move->link->borrowing[move->slot] = NULL;
    move->loan = GW_NO_LOAN;
}

void gw_loan_ask(struct gw_move *move)
{
    const struct gw_slice *slice = move->slice;
    struct gw_message message;
    struct gw_writer *writer = gw_message_start(&message, GW_LEASE);

    for (move->slot = 0; move->link->borrowing[move->slot]; move->slot++)
        continue;
    move->link->borrowing[move->slot] = move;
    move->loan = GW_LOAN_ASKED;
    gw_write_u8(writer, (uint8_t)move->slot);
    gw_write_u8(writer, (uint8_t)move->rail->far_port);
    gw_write_u8(writer, slice->put);
    gw_write_stretch(writer, slice->target->id, slice->local.bytes, &slice->remote);
    gw_send(move->link->peer, &message);
}

void gw_loan_release(struct gw_move *move, bool scatter)
{
    struct gw_message message;
    struct gw_writer *writer = gw_message_start(&message, GW_RELEASE);

    gw_write_u8(writer, (uint8_t)move->slot);
    gw_write_u8(writer, scatter);
    gw_write_u64(writer,
                 scatter ? (uint64_t)gw_expiry_for(move->slice->request, move->lifetime) : 0);
    gw_send(move->link->peer, &message);
    if (scatter)
        move->loan = GW_LOAN_SETTLING;
    else
        end_loan(move);
}

static int read_verdict(gw_peer *peer, struct gw_reader *message, enum gw_loan expected,
                        struct gw_move **move)
{
    uint8_t slot = gw_read_u8(message);
    struct gw_move *found = slot < GW_LEASE_SLOTS ? peer->verbs->borrowing[slot] : NULL;
    int status = gw_read_outcome(message);

    if (found && status == 0 && found->loan == GW_LOAN_ASKED && expected == GW_LOAN_ASKED) {
        found->lent.address = gw_read_u64(message);
        found->lent.key = gw_read_u32(message);
    }
    if (expected == GW_LOAN_SETTLING)
        gw_read_clock(message, peer);
    *move = found && found->loan == expected && !message->failed && status != -EINPROGRESS ? found
                                                                                           : NULL;
    return *move ? status : gw_fail_protocol("an answer about a buffer that makes no sense");
}

int gw_loan_read_grant(gw_peer *peer, struct gw_reader *message, struct gw_move **move)
{
    int status = read_verdict(peer, message, GW_LOAN_ASKED, move);

    if (*move && status)
        end_loan(*move);
    else if (*move)
        (*move)->loan = GW_LOAN_HELD;
    return status;
}

int gw_loan_read_settled(gw_peer *peer, struct gw_reader *message, struct gw_move **move)
{
    int status = read_verdict(peer, message, GW_LOAN_SETTLING, move);

    if (*move)
        end_loan(*move);
    return status;
}
