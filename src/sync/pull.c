/* SPDX-License-Identifier: Apache-2.0 */
#include "sync/pull.h"

#include "base/hash.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define RETRY_PAUSE (100 * GW_MS)
/* For what a pull can do without, such as rank 0 having heard of it before the process exits. */
#define ANSWER_TIME GW_SECOND

/* A part that is tied here and not at the publisher is read too, to see that the two agree. */
struct twin {
    struct gw_dlist_node link;
    struct gw_part part;
    const struct gw_part *read;
};

struct pull {
    gw_subscriber *subscriber;
    struct gw_subscription *subscription;
    struct gw_parts *parts;
    struct gw_update *update;
    uint64_t asked_for;
    uint64_t epoch; /* with the next, what the subscriber held at first */
    uint64_t held;
    bool all_intact;
    bool has_written;
    bool is_retry;

    /* Of an attempt. */
    struct gw_news began;
    struct gw_needs needs;
    struct gw_dlist twins;
};

/* ---- What the tensors hold ---- */

static struct gw_held_part describe(const struct gw_part *part)
{
    const struct gw_tensor *tensor = &part->tensor;
    uint64_t words[2 + 2 * GW_MAX_AXES] = {gw_hash(tensor->name, strlen(tensor->name)),
                                           tensor->itemsize};

    for (size_t i = 0; i < tensor->axis_count; i++) {
        words[2 + 2 * i] = tensor->shape[i];
        words[3 + 2 * i] = tensor->offsets ? tensor->offsets[i] : 0;
    }
    return (struct gw_held_part){gw_hash(words, (2 + 2 * tensor->axis_count) * sizeof *words),
                                 part->checksum};
}

static int compare_held(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct gw_held_part));
}

static int find_intact(struct pull *pull)
{
    const gw_subscriber *subscriber = pull->subscriber;

    int status = pull->held ? gw_tiles_checksum(&pull->subscriber->tiles, pull->parts) : 0;
    pull->all_intact = pull->held != 0;
    for (size_t i = 0; i < pull->parts->count && pull->held && status == 0; i++) {
        struct gw_part *part = &pull->parts->at[i];
        const struct gw_held_part now = describe(part);

        part->intact =
            subscriber->held.count &&
            bsearch(&now, subscriber->held.at, subscriber->held.count, sizeof now, compare_held);
        pull->all_intact &= part->intact;
    }
    return status;
}

static void forget_intact(struct pull *pull)
{
    for (size_t i = 0; i < pull->parts->count; i++)
        pull->parts->at[i].intact = false;
    GW_EACH (struct twin, twin, &pull->twins, link) {
        twin->part.intact = false;
    }
}

static int remember(struct pull *pull)
{
    gw_subscriber *subscriber = pull->subscriber;
    const struct gw_parts *parts = pull->parts;

    int status = gw_tiles_checksum(&subscriber->tiles, parts);
    GW_EACH (struct twin, twin, &pull->twins, link) {
        if (status == 0)
            status = gw_tiles_checksum(&subscriber->tiles, &(struct gw_parts){&twin->part, 1});
        if (status == 0 && twin->part.checksum != twin->read->checksum)
            status =
                gw_fail_tensor(-EBADMSG, twin->part.tensor.name,
                               "it is tied to \"%s\" here, and differs from it at the publisher",
                               GW_SHOWN(twin->read->tensor.name));
    }
    if (status || !GW_RESERVE(subscriber->held, parts->count + 1))
        return status ? status : gw_fail_memory();
    for (size_t i = 0; i < parts->count; i++)
        subscriber->held.at[i] = describe(&parts->at[i]);
    subscriber->held.count = parts->count;
    qsort(subscriber->held.at, parts->count, sizeof *subscriber->held.at, compare_held);
    return 0;
}

/* The twin starts as a copy, so that deltas serve for it too. */
static int untie(void *context, struct gw_part **part, const struct gw_part *read)
{
    struct pull *pull = context;
    struct twin *twin = calloc(1, sizeof *twin);
    struct gw_view view;

    if (!twin)
        return gw_fail_memory();
    *twin = (struct twin){.part = **part, .read = read};
    struct gw_part *own = &twin->part;
    own->tied = own;
    own->tensor.strides = NULL;
    own->copies_only = false;
    int status = gw_alloc(own->device, own->bytes, &own->tensor.data);
    if (status) {
        free(twin);
        return status;
    }
    gw_dlist_append(&pull->twins, &twin->link);
    *part = own;
    own->intact &= gw_part_view(read, &view) == 0 && view.axis_count == 1;
    return own->intact ? gw_copy(own->device, own->tensor.data, read->tensor.data, own->bytes) : 0;
}

static void free_twins(struct pull *pull)
{
    while (pull->twins.first) {
        struct twin *twin = GW_POP(&pull->twins, struct twin, link);
        gw_free(twin->part.device, twin->part.tensor.data);
        free(twin);
    }
}

/* ---- An attempt, with the agent's lock held ---- */

static int run_pass(struct pull *pull, enum gw_pass_kind kind, uint64_t version, uint64_t *newest)
{
    gw_subscriber *subscriber = pull->subscriber;
    const struct gw_versions *versions = &pull->subscription->news.versions;
    const uint64_t ratio =
        versions->bytes / GW_MAX(versions->delta_bytes[version % GW_DELTA_SLOTS], 1);
    struct gw_chunks chunks;
    struct gw_pass pass = {.fetches = {&subscriber->paths, &chunks, kind, .version = version},
                           .tiles = &subscriber->tiles,
                           .began = &pull->began};

    gw_agent_unlock(&pull->subscription->agent);
    int status = kind == GW_PASS_DELTA ? gw_chunks_of_delta(&pull->needs, ratio, &chunks)
                                       : gw_chunks_of_tensors(&pull->needs, &chunks);
    gw_agent_lock(&pull->subscription->agent);
    subscriber->pass = &pass;
    if (status == 0 && chunks.list.count)
        status = gw_pass_run(&pass);
    subscriber->pass = NULL;
    gw_chunks_free(&chunks);
    pull->has_written |= pass.has_written;
    pull->update->bytes += pass.fetches.bytes;
    pull->update->relayed_bytes += pass.fetches.relayed_bytes;
    *newest = GW_MAX(*newest, pass.fetches.newest);
    return status;
}

static bool deltas_pay(const struct gw_versions *versions, uint64_t from, uint64_t to)
{
    uint64_t bytes = 0;

    if (from < versions->base || from > to || to - from >= GW_DELTA_SLOTS)
        return from == to && from >= versions->since;
    while (from++ < to)
        bytes += versions->delta_bytes[from % GW_DELTA_SLOTS];
    return bytes <= versions->bytes / 2;
}

static int await_news(struct pull *pull, uint64_t version)
{
    int status;

    while ((status = gw_attempt_check(pull->subscription, &pull->began)) == 0 &&
           pull->subscription->news.versions.latest < version)
        gw_pull_pause(pull->subscription);
    return status;
}

/* The oldest version that this pull may give. */
static uint64_t least_version(const struct pull *pull)
{
    const uint64_t held = pull->epoch == pull->subscription->news.epoch ? pull->held : 0;

    return pull->asked_for ? GW_MAX(pull->asked_for, held) : held ? held + pull->all_intact : 1;
}

static bool takes_kept(const struct pull *pull)
{
    const struct gw_versions *versions = &pull->subscription->news.versions;

    return pull->is_retry && least_version(pull) <= versions->keep &&
           versions->keep <= versions->latest;
}

/*
 * Parts that are not intact are read whole. If the trainer moves on meanwhile they get a mixture of
 * versions, which the deltas since the oldest put right. Without deltas, a version has to be kept.
 */
static int bring_up_to_date(struct pull *pull, uint64_t *version)
{
    struct gw_subscription *subscription = pull->subscription;
    const struct gw_versions *versions = &pull->began.versions;
    const uint64_t least = least_version(pull);
    const uint64_t first = *version =
        takes_kept(pull) ? subscription->news.versions.keep : versions->latest;
    const bool exact = pull->is_retry || (versions->base >= first && first > versions->since);
    uint64_t from = pull->held;

    if (pull->epoch != pull->began.epoch || pull->has_written ||
        !deltas_pay(versions, from, first)) {
        forget_intact(pull);
        from = first;
    }
    subscription->status.wanted = exact ? least : 0;
    subscription->status.percent = 0;
    gw_subscription_send_status(subscription, false);
    int status = run_pass(pull, exact ? GW_PASS_EXACT : GW_PASS_MOVING, first, version);
    if (status == 0 && from < *version)
        status = await_news(pull, *version);
    for (uint64_t unused = 0; status == 0 && from < *version; from++)
        status = from < subscription->news.versions.base
                     ? gw_fail(-EAGAIN, "the deltas since version %" PRIu64 " are not kept", from)
                     : run_pass(pull, GW_PASS_DELTA, from + 1, &unused);
    return status;
}

static bool await_answer(struct pull *pull, int64_t deadline)
{
    struct gw_subscription *subscription = pull->subscription;
    const uint64_t question = gw_subscription_send_status(subscription, true);

    while (subscription->answered != question && subscription->introduced && gw_now() < deadline &&
           gw_pull_check(subscription) == 0)
        gw_pull_pause(subscription);
    return subscription->answered == question;
}

/* No stamp can tell that a file was written to, so the publisher is asked. */
static int confirm_files(struct pull *pull, int status)
{
    struct gw_subscription *subscription = pull->subscription;

    if (!pull->began.versions.from_files || (status && status != -EFAULT))
        return status;
    subscription->status.confirms = true;
    const bool answered = await_answer(pull, GW_NEVER);
    subscription->status.confirms = false;
    if (!answered)
        return gw_fail(-ECONNRESET, "the publisher did not confirm that its files are unchanged");
    if (subscription->answered_catalog != pull->began.catalog)
        return gw_fail(-EAGAIN, "the publisher's files were replaced");
    return subscription->objection[0]
               ? gw_fail(-EBADMSG, "the publisher says: %s", subscription->objection)
               : status;
}

static int attempt(struct pull *pull)
{
    struct gw_paths *paths = &pull->subscriber->paths;
    struct gw_agent *agent = &pull->subscription->agent;
    uint64_t *version = &pull->update->version;

    pull->began = pull->subscription->news;
    int status = gw_origin_read_catalog(&paths->origin, pull->began.catalog);
    if (status)
        return status;
    gw_agent_unlock(agent);
    free_twins(pull);
    status = gw_needs_find(&paths->origin.catalog, pull->parts, &pull->needs, untie, pull);
    gw_agent_lock(agent);
    if (status ||
        (status = gw_ring_prepare(&paths->ring, pull->subscriber->tiles.device,
                                  gw_buffer_size(&pull->needs))) ||
        (status = confirm_files(pull, bring_up_to_date(pull, version))))
        return status;
    gw_agent_unlock(agent);
    status = remember(pull);
    gw_agent_lock(agent);
    return status;
}

/* ---- The pull ---- */

/* Whether the same call could do better later, with a publisher that moved on or came back. */
static bool may_pass(int status)
{
    static const int passing[] = {EAGAIN,       EBUSY,       ESTALE,   ENOENT, ERANGE,
                                  ETIMEDOUT,    ECONNRESET,  ENOTCONN, EPIPE,  ECONNREFUSED,
                                  EHOSTUNREACH, ENETUNREACH, ECANCELED};

    for (size_t i = 0; i < GW_COUNT(passing); i++)
        if (status == -passing[i])
            return true;
    return false;
}

/*
 * A rank's snapshot has only its newest version. If that is ahead of the others, reading it would
 * spoil the tensors for a version that may never be whole. Once the others have caught up with it,
 * they are taken to keep doing so.
 */
static bool awaits_ranks(const struct pull *pull)
{
    struct gw_subscription *subscription = pull->subscription;
    const struct gw_news *news = &subscription->news;
    const bool by_deltas = pull->all_intact && !pull->has_written && pull->epoch == news->epoch &&
                           deltas_pay(&news->versions, pull->held, news->versions.latest);

    if (!pull->parts || news->begun <= news->versions.latest || by_deltas || takes_kept(pull))
        return false;
    subscription->ahead = subscription->ahead ? subscription->ahead : news->begun;
    return news->versions.latest < subscription->ahead;
}

/* `last` is why the last attempt failed. With `stalled` it was not a deadline that passed. */
static int explain_wait(const struct pull *pull, bool stalled, const struct gw_saved_status *last)
{
    const struct gw_subscription *subscription = pull->subscription;
    const struct gw_news *news = &subscription->news;
    const int status = stalled || pull->has_written ? -ETIMEDOUT : -EINPROGRESS;
    const char *what =
        pull->has_written ? "the pull ended part-way" : "no new version came in time";
    const struct gw_saved_status *cause =
        subscription->trouble.status ? &subscription->trouble : last;

    if (!subscription->trouble.status && news->begun > news->versions.latest)
        return gw_fail(status,
                       "%s: version %" PRIu64 " has been begun, but the publisher's rank %" PRIu64
                       " has yet to finish version %" PRIu64,
                       what, news->begun, news->laggard, news->versions.latest + 1);
    if (stalled && cause->status && cause->status != -EAGAIN)
        return gw_status_restore(cause);
    return gw_fail(status, "%s%s%s", what, cause->status ? ": " : "",
                   cause->status ? cause->message : "");
}

static int await_version(struct pull *pull, bool waits, const struct gw_saved_status *last)
{
    struct gw_subscription *subscription = pull->subscription;
    const struct gw_saved_status *trouble = &subscription->trouble;
    const uint64_t news_count = subscription->news_count;
    const int64_t retry_at = last->status ? gw_now() + RETRY_PAUSE : 0;

    for (;; gw_pull_pause(subscription)) {
        const bool exists = subscription->news.versions.latest >= least_version(pull);
        const bool is_there = exists && !awaits_ranks(pull);

        if (!exists && subscription->news.epoch && !trouble->status)
            subscription->progress_at = gw_now();
        int status = gw_pull_check(subscription);
        if (status == 0 && is_there &&
            (news_count != subscription->news_count || gw_now() >= retry_at))
            return 0;
        if (trouble->status && !may_pass(trouble->status))
            return gw_status_restore(trouble);
        if (status == -ECANCELED)
            return status;
        if (status || !(waits || is_there || pull->has_written))
            return explain_wait(pull, status && subscription->patience != GW_NEVER, last);
    }
}

/* A worker that is told to pull as soon as publish has returned means that version. */
static void await_begun(struct pull *pull)
{
    struct gw_subscription *subscription = pull->subscription;
    const int64_t now = gw_now();
    const int64_t deadline = now + GW_MIN(ANSWER_TIME, (subscription->deadline - now) / 4);

    if (!await_answer(pull, deadline))
        return;
    while (subscription->news.versions.latest < subscription->answered_begun &&
           subscription->introduced && gw_now() < deadline && gw_pull_check(subscription) == 0)
        gw_pull_pause(subscription);
}

static int keep_trying(struct pull *pull, bool waits, int (*try_once)(struct pull *pull))
{
    struct gw_subscription *subscription = pull->subscription;
    struct gw_saved_status last = {0};
    int status;

    subscription->progress_at = gw_now();
    if (waits && !pull->asked_for && subscription->news.versions.latest >= least_version(pull))
        await_begun(pull);
    while ((status = await_version(pull, waits, &last)) == 0) {
        subscription->attempting = true;
        subscription->ahead = 0;
        gw_status_save(&last, status = try_once(pull));
        subscription->attempting = false;
        gw_agent_wake(&subscription->agent);
        if (!may_pass(status))
            break;
        if (status == -EAGAIN)
            subscription->progress_at = gw_now();
        else
            gw_origin_disconnect(&pull->subscriber->paths.origin);
        pull->is_retry = true;
    }
    return status;
}

static int read_catalog(struct pull *pull)
{
    return gw_origin_read_catalog(&pull->subscriber->paths.origin,
                                  pull->subscription->news.catalog);
}

int gw_pull_catalog(gw_subscriber *subscriber)
{
    struct pull pull = {subscriber, .subscription = &subscriber->paths.subscription};

    gw_agent_lock(&pull.subscription->agent);
    int status = keep_trying(&pull, true, read_catalog);
    gw_agent_unlock(&pull.subscription->agent);
    return status;
}

static int pull_locked(struct pull *pull, bool waits)
{
    struct gw_subscription *subscription = pull->subscription;
    struct gw_saved_status last;

    int status = keep_trying(pull, waits, attempt);
    gw_status_save(&last, status);
    subscription->status.wanted = 0;
    subscription->status.percent = GW_NOT_PULLING;
    if (status == 0) {
        subscription->status.epoch = pull->began.epoch;
        subscription->status.held = pull->update->version;
        await_answer(pull, gw_now() + ANSWER_TIME);
    } else {
        gw_subscription_send_status(subscription, false);
    }
    return gw_status_restore(&last);
}

static int check_unlocked(void *context)
{
    struct gw_subscription *subscription = context;

    gw_agent_lock(&subscription->agent);
    subscription->progress_at = gw_now();
    int status = gw_pull_check(subscription);
    gw_agent_unlock(&subscription->agent);
    return status == -ETIMEDOUT ? gw_fail(-EINPROGRESS, "the tensors' streams were still busy")
                                : status;
}

int gw_pull_parts(gw_subscriber *subscriber, struct gw_parts *parts, struct gw_streams *streams,
                  const struct gw_pull_options *options, struct gw_update *update)
{
    struct gw_subscription *subscription = &subscriber->paths.subscription;
    struct pull pull = {subscriber,
                        subscription,
                        parts,
                        update,
                        .epoch = subscription->status.epoch,
                        .held = subscription->status.held,
                        .asked_for = options->version,
                        .needs.largest_buffer = subscription->buffer_bytes};
    const struct gw_device device = gw_tiles_device(parts, subscription->agent.node->allows_kernel);
    struct gw_saved_status outcome;

    if (!gw_same_device(device, subscriber->tiles.device)) {
        gw_tiles_close(&subscriber->tiles);
        subscriber->tiles.device = device;
    }
    int status = gw_streams_record(streams);
    if (status || (status = gw_streams_wait(streams, check_unlocked, subscription)) ||
        (status = find_intact(&pull)))
        return status;
    gw_agent_lock(&subscription->agent);
    gw_status_save(&outcome, pull_locked(&pull, !(options->flags & GW_PULL_NO_WAIT)));
    gw_agent_unlock(&subscription->agent);
    free_twins(&pull);
    free(pull.needs.list.at);
    return gw_status_restore(&outcome);
}
