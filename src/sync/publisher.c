/* SPDX-License-Identifier: Apache-2.0 */
/* The public calls of a publisher. */
#include "base/log.h"
#include "base/sized.h"
#include "base/thread.h"
#include "cluster/job.h"
#include "sync/rank.h"
#include "sync/snapshot.h"
#include "sync/streams.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

struct gw_publisher {
    struct gw_rank rank;
    bool has_other_ranks;
    bool on_host;
    enum gw_float cast;
    atomic_bool closing;

    /* Under this lock, which the encoding thread borrows from the call that started it. */
    pthread_mutex_t publishing;
    struct gw_snapshot snapshot;
    struct gw_streams streams;
    pthread_t encoder;
    bool is_encoding;
};

static void join_encoder(gw_publisher *publisher)
{
    if (publisher->is_encoding)
        pthread_join(publisher->encoder, NULL);
    publisher->is_encoding = false;
}

void gw_publisher_close(gw_publisher *publisher)
{
    if (!publisher)
        return;
    publisher->closing = true;
    join_encoder(publisher);
    gw_rank_stop(&publisher->rank);
    gw_snapshot_close(&publisher->snapshot);
    gw_rank_free(&publisher->rank);
    pthread_mutex_destroy(&publisher->publishing);
    free(publisher);
}

static void close_service(struct gw_service *service)
{
    gw_publisher_close(GW_CONTAINER_OF(service, gw_publisher, rank.agent.service));
}

static int read_options(gw_node *node, const struct gw_publisher_options *options,
                        gw_publisher *publisher)
{
    if (options->flags & ~(uint64_t)GW_SNAPSHOT_ON_HOST)
        return gw_fail(-EINVAL, "the publisher flags 0x%" PRIx64 " are unknown", options->flags);
    if (options->job && options->job->node != node)
        return gw_fail(-EINVAL, "the job belongs to another node");
    publisher->on_host = options->flags & GW_SNAPSHOT_ON_HOST;
    publisher->has_other_ranks = options->job && options->job->ranks > 1;
    publisher->cast = options->dtype ? gw_float_named(options->dtype) : GW_NO_FLOAT;
    if (options->dtype && (!publisher->cast || publisher->cast == GW_FLOAT64))
        return gw_fail(-EINVAL, "a publisher casts to bfloat16, float16 or float32, not to \"%s\"",
                       GW_SHOWN(options->dtype));
    return 0;
}

int gw_publisher_open(gw_node *node, const char *name, const struct gw_publisher_options *options,
                      gw_publisher **publisher)
{
    struct gw_publisher_options wanted;

    if (!node || !publisher)
        return gw_fail_null(node ? "publisher" : "node");
    gw_publisher *made = calloc(1, sizeof *made);
    if (!made)
        return gw_fail_memory();
    made->rank.agent.node = node;
    made->rank.agent.service.close = close_service;
    int status = gw_sized_read(&wanted, sizeof wanted, options, "gw_publisher_options");
    if (status || (status = read_options(node, &wanted, made)) ||
        (status = gw_publisher_service(name, made->rank.agent.service.name)) ||
        (status = gw_rank_start(&made->rank, wanted.job))) {
        free(made);
        return status;
    }
    pthread_mutex_init(&made->publishing, NULL);
    /* The port that the job chose is one that no worker knows. */
    if (wanted.job && wanted.job->rank == 0 && wanted.job->made_node_listen &&
        gw_service_listen(node, GW_DEFAULT_PORT))
        gw_log(GW_LOG_WARN, "workers can subscribe only at %s: %s", gw_address(node), gw_error());
    *publisher = made;
    return 0;
}

/* ---- Publishing ---- */

static int listen_unless_listening(gw_node *node)
{
    int status = gw_address(node) ? 0 : gw_service_listen(node, GW_DEFAULT_PORT);

    return status ? gw_fail(status, "%s; make the node listen elsewhere first", gw_error()) : 0;
}

/* Gives the next version's number. */
static int enter(gw_publisher *publisher, uint64_t *version)
{
    struct gw_rank *rank = &publisher->rank;

    pthread_mutex_lock(&publisher->publishing);
    join_encoder(publisher);
    gw_stores_reap(&rank->agent, 0);
    gw_agent_lock(&rank->agent);
    *version = rank->state.begun + 1;
    int status = gw_status_restore(&rank->failure);
    gw_agent_unlock(&rank->agent);
    return status ? gw_fail(status, "the publisher has failed, so close it: %s", gw_error())
                  : listen_unless_listening(rank->agent.node);
}

static int leave(gw_publisher *publisher, uint64_t version, int status)
{
    struct gw_rank *rank = &publisher->rank;

    gw_agent_lock(&rank->agent);
    if (status && (publisher->has_other_ranks || rank->state.begun == version))
        gw_rank_fail(rank, status);
    gw_agent_unlock(&rank->agent);
    pthread_mutex_unlock(&publisher->publishing);
    return status;
}

static int check_open(void *publisher)
{
    return ((gw_publisher *)publisher)->closing ? gw_fail(-ECANCELED, "it was closed") : 0;
}

static void *encode(void *argument)
{
    gw_publisher *publisher = argument;
    struct gw_snapshot *snapshot = &publisher->snapshot;
    struct gw_rank *rank = &publisher->rank;

    int status = gw_streams_wait(&publisher->streams, check_open, publisher);
    const int64_t began = gw_now();
    if (status == 0 && (status = gw_snapshot_encode(snapshot)) == 0)
        gw_log(GW_LOG_DEBUG, "version %" PRIu64 ": looking for a delta took %.1f ms",
               snapshot->stamp.begun, (double)(gw_now() - began) / GW_MS);
    gw_agent_lock(&rank->agent);
    if (status ||
        (status = gw_rank_announce(rank, &snapshot->state, &snapshot->arrangement.manifest)))
        gw_rank_fail(rank, status);
    gw_agent_unlock(&rank->agent);
    return NULL;
}

/* Workers that are reading them fail, and go on with the next version. */
static void replace_files(struct gw_rank *rank, struct gw_files *files)
{
    struct gw_files old = rank->files;

    gw_agent_lock(&rank->agent);
    rank->files = *files;
    rank->tracker.catalog_is_old |= old.agent != NULL;
    gw_agent_unlock(&rank->agent);
    gw_files_close(&old);
}

/* A snapshot on a GPU stays there while the tensors are offloaded. */
static int make_snapshot_fit(gw_publisher *publisher, const struct gw_parts *parts,
                             struct gw_arrangement *arrangement, uint64_t version)
{
    struct gw_snapshot *snapshot = &publisher->snapshot;
    struct gw_agent *agent = &publisher->rank.agent;
    const struct gw_bytes *old = &snapshot->arrangement.manifest;
    const struct gw_device device =
        gw_tiles_device(parts, agent->node->allows_kernel && !publisher->on_host);

    if (snapshot->agent && old->count == arrangement->manifest.count &&
        (old->count == 0 || memcmp(old->at, arrangement->manifest.at, old->count) == 0) &&
        (device.kind == GW_MEMORY_HOST || snapshot->data.device.kind != GW_MEMORY_HOST))
        return gw_snapshot_prepare(snapshot, parts, arrangement);
    int status = gw_manifest_check(&arrangement->manifest);
    if (status)
        return status;
    replace_files(&publisher->rank, &(struct gw_files){0});
    gw_snapshot_close(snapshot);
    if ((status = gw_snapshot_open(snapshot, agent, device, arrangement, version)) ||
        (status = gw_snapshot_prepare(snapshot, parts, &snapshot->arrangement)))
        gw_snapshot_close(snapshot);
    return status;
}

static int take_snapshot(gw_publisher *publisher, uint64_t version, bool waits)
{
    struct gw_snapshot *snapshot = &publisher->snapshot;
    struct gw_streams *streams = &publisher->streams;
    const bool queues = !waits && streams->count == 1 && snapshot->tiles.staged.count == 0 &&
                        gw_same_device(streams->at->device, snapshot->data.device);

    /* This also refuses a stream that cannot be used, while that is still harmless. */
    int status = gw_streams_record(streams);
    if (status == 0 && queues)
        gw_streams_forget(streams);
    if (status || (status = gw_streams_wait(streams, NULL, NULL)))
        return status;
    gw_agent_lock(&publisher->rank.agent);
    const uint64_t keep = gw_rank_begin(&publisher->rank, version);
    gw_agent_unlock(&publisher->rank.agent);
    if ((status = gw_snapshot_keep(snapshot, keep)) ||
        (status = gw_snapshot_take(snapshot, version, queues ? streams->at : NULL)) ||
        (queues && (status = gw_streams_record(streams))))
        return status;
    publisher->is_encoding =
        gw_thread_start("gw-encode", encode, publisher, &publisher->encoder) == 0;
    if (!publisher->is_encoding)
        encode(publisher);
    return 0;
}

static int publish(gw_publisher *publisher, struct gw_parts *parts,
                   const struct gw_publish_options *options, uint64_t version)
{
    struct gw_publish_options wanted;
    struct gw_arrangement arrangement = {0};

    int status = gw_sized_read(&wanted, sizeof wanted, options, "gw_publish_options");
    if (status == 0 && wanted.flags & ~(uint64_t)GW_PUBLISH_WAIT)
        status = gw_fail(-EINVAL, "the publish flags 0x%" PRIx64 " are unknown", wanted.flags);
    if (status == 0 && (status = gw_parts_locate(parts, false)) == 0 &&
        (status = gw_streams_read(wanted.after, wanted.after_count, parts, &publisher->streams)) ==
            0 &&
        (status = gw_arrange(parts, publisher->cast, &arrangement)) == 0)
        status = make_snapshot_fit(publisher, parts, &arrangement, version);
    gw_arrangement_free(&arrangement);
    return status ? status : take_snapshot(publisher, version, wanted.flags & GW_PUBLISH_WAIT);
}

int gw_publish(gw_publisher *publisher, const struct gw_tensor *tensors, size_t count,
               const struct gw_publish_options *options, uint64_t *version)
{
    struct gw_parts parts = {0};
    uint64_t next;

    if (!publisher || !version)
        return gw_fail_null(publisher ? "version" : "publisher");
    int status = enter(publisher, &next);
    if (status == 0 && (status = gw_parts_check(tensors, count, &parts)) == 0 &&
        (status = publish(publisher, &parts, options, next)) == 0)
        *version = next;
    free(parts.at);
    return leave(publisher, next, status);
}

static int announce_files(gw_publisher *publisher, struct gw_files *files, uint64_t version)
{
    struct gw_rank *rank = &publisher->rank;

    replace_files(rank, files);
    gw_snapshot_close(&publisher->snapshot);
    gw_agent_lock(&rank->agent);
    gw_rank_begin(rank, version);
    int status = gw_rank_announce(rank, &files->state, &files->manifest);
    gw_agent_unlock(&rank->agent);
    *files = (struct gw_files){0};
    return status;
}

int gw_publish_files(gw_publisher *publisher, const int *fds, size_t file_count,
                     const struct gw_tensor *tensors, const struct gw_file_place *places,
                     size_t count, uint64_t *version)
{
    struct gw_parts parts = {0};
    struct gw_files files = {0};
    uint64_t next;

    if (!publisher || !version || (file_count && !fds) || (count && !places))
        return gw_fail_null(!publisher ? "publisher" : !version ? "version" : "fds or places");
    if (publisher->has_other_ranks || publisher->cast)
        return gw_fail(-EINVAL, "files are published as they are, by a publisher of one rank that "
                                "does not cast");
    int status = enter(publisher, &next);
    if (status == 0 && (status = gw_parts_check(tensors, count, &parts)) == 0 &&
        (status = gw_files_open(&files, &publisher->rank.agent, fds, file_count, next)) == 0 &&
        (status = gw_files_describe(&files, &parts, places)) == 0 &&
        (status = announce_files(publisher, &files, next)) == 0)
        *version = next;
    gw_files_close(&files);
    free(parts.at);
    return leave(publisher, next, status);
}

/* ---- The workers ---- */

static uint64_t count_holders(const struct gw_orders *orders, uint64_t version)
{
    uint64_t count = 0;

    for (int i = 0; i < GW_MOST_TALLIES && orders->tallies[i].version >= version; i++)
        count = orders->tallies[i].workers;
    return count;
}

static int explain_wait(const struct gw_rank *rank, uint64_t version, uint64_t count,
                        size_t workers)
{
    const struct gw_news *news = &rank->tracker.news;

    if (rank->number > 0 && !rank->admitted)
        return gw_fail(-EINPROGRESS, "the wait ran out: rank 0 has no %s yet",
                       GW_SHOWN(rank->agent.service.name));
    if (rank->tracker.rank_count > 1 && news->versions.latest < version)
        return gw_fail(-EINPROGRESS,
                       "the wait ran out: rank %" PRIu64 " has yet to publish version %" PRIu64,
                       news->laggard, version);
    if (rank->tracker.rank_count > 1 && news->begun > news->versions.latest)
        return gw_fail(-EINPROGRESS,
                       "the wait ran out: another rank has gone on to version %" PRIu64
                       ", so new workers need that from rank %" PRIu64 " too",
                       news->begun, news->laggard);
    if (workers == 0)
        return gw_fail(-EINPROGRESS, "the wait ran out: %s version %" PRIu64,
                       count ? "a connected worker has yet to pull" : "no worker has pulled",
                       version);
    return gw_fail(-EINPROGRESS,
                   "the wait ran out: %" PRIu64 " of %zu workers have pulled version %" PRIu64,
                   count, workers, version);
}

int gw_publisher_wait(gw_publisher *publisher, uint64_t version, size_t workers, int timeout_ms)
{
    if (!publisher)
        return gw_fail_null("publisher");
    struct gw_rank *rank = &publisher->rank;
    const int64_t deadline = gw_deadline(timeout_ms);

    int status = gw_timeout_check(timeout_ms);
    gw_agent_lock(&rank->agent);
    if (status == 0 && !version && !(version = rank->state.begun))
        status = gw_fail(-EINVAL, "nothing has been published yet");
    while (status == 0) {
        const uint64_t count = count_holders(&rank->orders, version);
        if (workers ? count >= workers : count > 0 && rank->orders.lowest >= version)
            break;
        if ((status = gw_status_restore(&rank->failure)) || (status = gw_files_check(&rank->files)))
            break;
        if (!gw_agent_wait(&rank->agent, deadline))
            status = explain_wait(rank, version, count, workers);
    }
    gw_agent_unlock(&rank->agent);
    return status;
}

int gw_publisher_workers(gw_publisher *publisher, const struct gw_workers **workers)
{
    if (!publisher || !workers)
        return gw_fail_null(publisher ? "workers" : "publisher");
    struct gw_rank *rank = &publisher->rank;

    if (rank->number > 0)
        return gw_fail(-EINVAL, "only rank 0 knows the workers");
    gw_agent_lock(&rank->agent);
    int status = gw_roster_list(&rank->tracker.roster, workers);
    gw_agent_unlock(&rank->agent);
    return status;
}
