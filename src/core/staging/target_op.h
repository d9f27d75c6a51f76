/* SPDX-License-Identifier: Apache-2.0 */
/* Ranges of our regions that a peer has asked for, checked. It holds a reference to each region. */
#ifndef GW_CORE_STAGING_TARGET_OP_H
#define GW_CORE_STAGING_TARGET_OP_H

#include "base/codec.h"
#include "core/node/inbound.h"
#include "core/staging/iov.h"
#include "gpuwire.h"

struct gw_target_op {
    struct gw_iov iov;
    struct gw_inbound inbound;
    struct gw_range ranges[]; /* the iov's gates follow */
};

/* Reads what gw_write_iov wrote. A status other than -EPROTO is the answer to give the peer. */
int gw_target_op_open(gw_peer *peer, enum gw_access access, struct gw_reader *wire_iov,
                      struct gw_target_op **op);

/* NULL is allowed. */
void gw_target_op_close(struct gw_target_op *op);

#endif
