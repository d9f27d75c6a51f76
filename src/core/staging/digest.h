/* SPDX-License-Identifier: Apache-2.0 */
/* Hashes ranges of a region as they are in its memory now, on a worker. */
#ifndef GW_CORE_STAGING_DIGEST_H
#define GW_CORE_STAGING_DIGEST_H

#include "base/dlist.h"
#include "base/loop.h"
#include "core/staging/staging.h"
#include "gpuwire.h"

struct gw_digest {
    /* Set by the caller. */
    const struct gw_iov *iov; /* no longer than a staging buffer */
    uint64_t *hashes;         /* one for each range */
    /* With no lock held. After a failure gw_error has the cause; -ECANCELED is a closed gate. */
    void (*done)(struct gw_digest *digest, int status);

    struct gw_worker *worker;
    struct gw_task task;
    struct gw_dlist_node link;
    struct gw_buffer_waiter waiter;
};

/* With the lock held. */
void gw_digest_start(gw_node *node, struct gw_digest *digest);

#endif
