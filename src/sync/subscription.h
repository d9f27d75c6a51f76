/* SPDX-License-Identifier: Apache-2.0 */
/* A worker's connection to rank 0, and the waits of its pull. All under the agent's lock. */
#ifndef GW_SYNC_SUBSCRIPTION_H
#define GW_SYNC_SUBSCRIPTION_H

#include "sync/agent.h"
#include "sync/chain.h"

struct gw_subscription {
    struct gw_agent agent;
    uint64_t id;
    bool relays;
    uint64_t buffer_bytes;
    struct gw_host_port address;
    char publisher[GW_MAX_NAME + 1]; /* its service */

    gw_peer *root;
    bool root_has_gone; /* but is not freed yet */
    bool introduced;
    int told_port;
    int64_t dial_at;
    int64_t dial_pause;
    struct gw_news news;            /* zeros while it is out of reach */
    struct gw_saved_status trouble; /* why it is */
    uint64_t news_count;
    uint64_t ahead; /* a version that was begun when a pull wanted to read the one before */

    struct gw_worker_status status;
    int64_t status_at;
    uint64_t answered; /* the latest question */
    uint64_t answered_begun;
    uint64_t answered_catalog;
    char objection[GW_ERROR_SIZE]; /* to files */

    /* Of the pull under way. */
    bool attempting; /* so no peer that it may be using is freed */
    bool cancelled;
    int64_t deadline;
    int64_t patience; /* how long it goes on with no progress */
    int64_t progress_at;
    gw_peer *awaited; /* in a lookup, which cutting it off ends */
};

/* The address and the publisher's name must be set. */
void gw_subscription_init(struct gw_subscription *subscription);

/* False for a message that is not about the subscription itself. */
bool gw_subscription_hear(struct gw_subscription *subscription, enum gw_sync_type type,
                          struct gw_reader *message);
void gw_subscription_connected(struct gw_subscription *subscription);
void gw_subscription_lost(struct gw_subscription *subscription, const struct gw_event *event);

/* Dials again when it is time, and repeats the status. Gives when it is to be called again. */
int64_t gw_subscription_review(struct gw_subscription *subscription);

/* Gives the number of the question. */
uint64_t gw_subscription_send_status(struct gw_subscription *subscription, bool asks);
void gw_subscription_report(struct gw_subscription *subscription, uint64_t pass,
                            enum gw_pass_report report, uint64_t source);

/* Fails once the pull is cancelled, or has run out of time. */
int gw_pull_check(const struct gw_subscription *subscription);

/* The same, and once the publisher is no longer the one that an attempt began with. */
int gw_attempt_check(const struct gw_subscription *subscription, const struct gw_news *began);

/* These drop the lock while they wait. */

/* Until something changes, or for a short time. */
void gw_pull_pause(struct gw_subscription *subscription);

/* Leaves a remote that is set as it is. On the agent's thread it gives -EINPROGRESS instead. */
int gw_pull_lookup(struct gw_subscription *subscription, gw_peer *peer, uint64_t id,
                   uint32_t number, gw_remote **remote);

/* Frees the request, once it has ended or been cancelled. A failed `status` cancels it at once. */
int gw_pull_await(struct gw_subscription *subscription, gw_request *request, int status);

#endif
