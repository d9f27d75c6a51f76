/* SPDX-License-Identifier: Apache-2.0 */
/* The owner's side of verification: hashes what a peer asks about, if it may read it. */
#ifndef GW_CORE_REQUEST_VERIFY_TARGET_H
#define GW_CORE_REQUEST_VERIFY_TARGET_H

#include "base/codec.h"
#include "gpuwire.h"

int gw_on_check(gw_peer *peer, struct gw_reader *message);

#endif
