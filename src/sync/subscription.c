/* SPDX-License-Identifier: Apache-2.0 */
#include "sync/subscription.h"

#include "base/numbers.h"

#define SHORTEST_DIAL_PAUSE (20 * GW_MS)
#define DIAL_PAUSE_IN_A_PULL (200 * GW_MS)
#define LONGEST_DIAL_PAUSE (2 * GW_SECOND)
#define STATUS_EVERY (500 * GW_MS)
#define PAUSE_MS 50

static void set_trouble(struct gw_subscription *subscription, int status, const char *cause)
{
    char address[GW_ADDRESS_SIZE];

    gw_address_format(&subscription->address, address);
    gw_status_save(&subscription->trouble,
                   gw_fail(status, "the %s at %s is out of reach: %s",
                           GW_SHOWN(subscription->publisher), address, cause));
}

void gw_subscription_init(struct gw_subscription *subscription)
{
    subscription->status.percent = GW_NOT_PULLING;
    set_trouble(subscription, -EAGAIN, "it has not answered yet");
}

bool gw_subscription_hear(struct gw_subscription *subscription, enum gw_sync_type type,
                          struct gw_reader *message)
{
    char cause[GW_ERROR_SIZE];

    if (type == GW_SYNC_ANSWER) {
        subscription->answered = gw_read_u64(message);
        subscription->answered_begun = gw_read_u64(message);
        subscription->answered_catalog = gw_read_u64(message);
        gw_read_text(message, subscription->objection, sizeof subscription->objection);
    } else if (type == GW_SYNC_NEWS) {
        gw_sync_read_numbers(message, &subscription->news, sizeof subscription->news);
        gw_read_text(message, cause, sizeof cause);
        subscription->trouble.status = 0;
        if (cause[0])
            set_trouble(subscription, subscription->news.epoch ? -ECONNRESET : -EINVAL, cause);
        subscription->dial_pause = 0;
        subscription->news_count++;
    }
    return type == GW_SYNC_ANSWER || type == GW_SYNC_NEWS;
}

static int listening_port(const struct gw_subscription *subscription, struct gw_host_port *own)
{
    gw_service_address(subscription->agent.node, own);
    return own->port = subscription->relays ? own->port : 0;
}

void gw_subscription_connected(struct gw_subscription *subscription)
{
    struct gw_host_port own;
    struct gw_sync_message message;
    struct gw_writer *writer = gw_sync_start(&message, GW_SYNC_WORKER);

    subscription->told_port = listening_port(subscription, &own);
    gw_write_u64(writer, subscription->id);
    gw_sync_write_address(writer, &own);
    gw_sync_send(subscription->root, &message);
    subscription->introduced = true;
    gw_subscription_send_status(subscription, false);
}

void gw_subscription_lost(struct gw_subscription *subscription, const struct gw_event *event)
{
    set_trouble(subscription, event->status, event->error);
    subscription->root_has_gone = true;
    subscription->introduced = false;
    subscription->ahead = 0;
    subscription->news = (struct gw_news){0};
    subscription->news_count++;
}

static int64_t dial_when_due(struct gw_subscription *subscription)
{
    const int64_t now = gw_now();
    const int64_t longest = subscription->deadline ? DIAL_PAUSE_IN_A_PULL : LONGEST_DIAL_PAUSE;

    subscription->dial_at = GW_MIN(subscription->dial_at, now + longest);
    if (now < subscription->dial_at)
        return subscription->dial_at;
    subscription->dial_pause = GW_MIN(2 * subscription->dial_pause + SHORTEST_DIAL_PAUSE, longest);
    subscription->dial_at = now + subscription->dial_pause;
    int status = gw_agent_dial(&subscription->agent, subscription->address, "",
                               subscription->publisher, &subscription->root);
    if (status)
        set_trouble(subscription, status, gw_error());
    return status ? subscription->dial_at : GW_NEVER;
}

int64_t gw_subscription_review(struct gw_subscription *subscription)
{
    struct gw_host_port own;

    /* The program has made its node listen elsewhere, which rank 0 learns on a new connection. */
    if (subscription->introduced && !subscription->attempting &&
        listening_port(subscription, &own) != subscription->told_port)
        gw_disconnect(subscription->root, 0);
    if (subscription->root_has_gone && !subscription->attempting) {
        gw_peer_free(subscription->root);
        subscription->root = NULL;
        subscription->root_has_gone = false;
    }
    if (!subscription->root)
        return dial_when_due(subscription);
    if (!subscription->introduced ||
        (!subscription->status.wanted && subscription->status.percent == GW_NOT_PULLING))
        return GW_NEVER;
    if (gw_now() >= subscription->status_at + STATUS_EVERY)
        gw_subscription_send_status(subscription, false);
    return subscription->status_at + STATUS_EVERY;
}

uint64_t gw_subscription_send_status(struct gw_subscription *subscription, bool asks)
{
    struct gw_worker_status status = subscription->status;
    struct gw_sync_message message;

    status.question = asks ? ++subscription->status.question : 0;
    subscription->status_at = gw_now();
    gw_sync_write_numbers(gw_sync_start(&message, GW_SYNC_STATUS), &status, sizeof status);
    if (subscription->introduced)
        gw_sync_send(subscription->root, &message);
    return status.question;
}

void gw_subscription_report(struct gw_subscription *subscription, uint64_t pass,
                            enum gw_pass_report report, uint64_t source)
{
    struct gw_sync_message message;
    struct gw_writer *writer = gw_sync_start(&message, GW_SYNC_REPORT);

    gw_write_u64(writer, pass);
    gw_write_u8(writer, report);
    gw_write_u64(writer, source);
    if (subscription->introduced)
        gw_sync_send(subscription->root, &message);
}

/* ---- A pull's waits ---- */

static int64_t time_up_at(const struct gw_subscription *subscription)
{
    return subscription->patience == GW_NEVER ? subscription->deadline
                                              : subscription->progress_at + subscription->patience;
}

int gw_pull_check(const struct gw_subscription *subscription)
{
    if (subscription->cancelled)
        return gw_fail(-ECANCELED, "the pull was cancelled");
    if (gw_now() < time_up_at(subscription))
        return 0;
    if (subscription->patience == GW_NEVER)
        return gw_fail(-ETIMEDOUT, "the pull's time ran out");
    return gw_fail(-ETIMEDOUT, "the pull made no progress for the node's timeout");
}

int gw_attempt_check(const struct gw_subscription *subscription, const struct gw_news *began)
{
    const struct gw_news *news = &subscription->news;

    int status = gw_pull_check(subscription);
    if (status || (status = gw_status_restore(&subscription->trouble)))
        return status;
    if (news->epoch != began->epoch || news->versions.since != began->versions.since)
        return gw_fail(-EAGAIN, "the publisher's tensors have changed");
    return 0;
}

void gw_pull_pause(struct gw_subscription *subscription)
{
    gw_agent_wait(&subscription->agent,
                  GW_MIN(time_up_at(subscription), gw_now() + PAUSE_MS * GW_MS));
}

int gw_pull_lookup(struct gw_subscription *subscription, gw_peer *peer, uint64_t id,
                   uint32_t number, gw_remote **remote)
{
    const int64_t left = (time_up_at(subscription) - gw_now()) / GW_MS + 1;
    gw_remote *found = NULL;

    if (*remote)
        return 0;
    if (pthread_equal(pthread_self(), subscription->agent.thread))
        return gw_fail(-EINPROGRESS, "the lookup is left to the pulling thread");
    int status = gw_pull_check(subscription);
    if (status)
        return status;
    subscription->awaited = peer;
    gw_agent_unlock(&subscription->agent);
    status = gw_lookup(peer, GW_SYNC_REGION(id, number), (int)GW_MIN(GW_MAX(left, 1), INT32_MAX),
                       &found);
    gw_agent_lock(&subscription->agent);
    subscription->awaited = NULL;
    *remote = found;
    return status;
}

int gw_pull_await(struct gw_subscription *subscription, gw_request *request, int status)
{
    struct gw_request_info info = {.size = sizeof info};
    struct gw_saved_status outcome;
    uint64_t done = 0;

    for (status = status ? status : -EINPROGRESS; status == -EINPROGRESS;) {
        gw_agent_unlock(&subscription->agent);
        status = gw_wait(request, PAUSE_MS);
        gw_agent_lock(&subscription->agent);
        if (gw_request_info(request, &info) == 0 && info.bytes_done > done)
            subscription->progress_at = gw_now();
        done = info.bytes_done;
        const int stopped = status == -EINPROGRESS ? gw_pull_check(subscription) : 0;
        status = stopped ? stopped : status;
    }
    gw_status_save(&outcome, status);
    gw_cancel(request);
    gw_wait(request, GW_FOREVER);
    gw_request_free(request);
    return gw_status_restore(&outcome);
}
