/* SPDX-License-Identifier: Apache-2.0 */
#include "sync/tracker.h"

#include <stdlib.h>
#include <string.h>

/* A worker that wants a version kept says so every second. */
#define KEEP_LEASE (5 * GW_SECOND)
#define MOST_LEAD 1024

static void write_news(const struct gw_tracker *tracker, struct gw_sync_message *message)
{
    struct gw_writer *writer = gw_sync_start(message, GW_SYNC_NEWS);

    gw_sync_write_numbers(writer, &tracker->news, sizeof tracker->news);
    gw_write_text(writer, tracker->trouble.status ? tracker->trouble.message : "");
}

static void write_orders(const struct gw_tracker *tracker, struct gw_sync_message *message)
{
    const struct gw_orders *orders = &tracker->orders;
    size_t rows = 0;

    while (rows < GW_MOST_TALLIES && orders->tallies[rows].workers)
        rows++;
    gw_sync_write_numbers(gw_sync_start(message, GW_SYNC_ORDERS), orders,
                          offsetof(struct gw_orders, tallies) + rows * sizeof *orders->tallies);
}

/* ---- Messages ---- */

/* A rank is taken once: one that came back would count its versions from 1 again. */
static bool add_rank(struct gw_tracker *tracker, gw_peer *peer, struct gw_reader *message)
{
    const uint64_t job = gw_read_u64(message);
    const uint32_t number = gw_read_u32(message);
    struct gw_sync_message orders;

    if (job != tracker->job || number == 0 || number >= tracker->rank_count ||
        tracker->ranks[number].seen)
        return false;
    struct gw_tracked_rank *rank = &tracker->ranks[number];
    rank->seen = true;
    rank->peer = peer;
    rank->entry.beside_root = gw_read_peer_address(peer, message, &rank->entry.address) == 0;
    write_orders(tracker, &orders);
    gw_sync_send(peer, &orders);
    return true;
}

bool gw_tracker_hear_rank(struct gw_tracker *tracker, struct gw_tracked_rank *rank,
                          enum gw_sync_type type, struct gw_reader *message)
{
    struct gw_bytes *arriving = &rank->arriving;
    const size_t size = (size_t)(message->end - message->at);

    if (type == GW_SYNC_MANIFEST) {
        if (size == 0 || arriving->count + size > GW_MAX_CATALOG ||
            !GW_RESERVE(*arriving, arriving->count + size))
            return false;
        memcpy(arriving->at + arriving->count, message->at, size);
        arriving->count += size;
        return true;
    }
    if (type != GW_SYNC_STATE || size != sizeof rank->state)
        return false;
    gw_sync_read_numbers(message, &rank->state, sizeof rank->state);
    tracker->ranks_changed = true;
    if (rank->state.id != rank->entry.id) {
        free(rank->manifest.at);
        rank->manifest = *arriving;
        *arriving = (struct gw_bytes){0};
        rank->entry.id = rank->state.id;
        rank->entry.regions = (uint32_t)rank->state.regions;
        rank->entry.tiles = (uint32_t)rank->state.tiles;
        tracker->catalog_is_old = true;
    }
    return true;
}

static uint64_t begun_by_all(const struct gw_tracker *tracker)
{
    uint64_t begun = UINT64_MAX;

    for (size_t i = 0; i < tracker->rank_count; i++)
        begun = GW_MIN(begun, tracker->ranks[i].state.begun);
    return begun;
}

static bool hear_status(struct gw_tracker *tracker, struct gw_subscribed *worker,
                        struct gw_reader *message)
{
    struct gw_worker_status status;
    struct gw_sync_message answer;

    gw_sync_read_numbers(message, &status, sizeof status);
    if (status.epoch != tracker->news.epoch)
        status.held = 0;
    tracker->workers_changed |= status.held != worker->status.held;
    worker->status = status;
    worker->heard_at = gw_now();
    if (status.question) {
        struct gw_writer *writer = gw_sync_start(&answer, GW_SYNC_ANSWER);
        gw_write_u64(writer, status.question);
        gw_write_u64(writer, begun_by_all(tracker));
        gw_write_u64(writer, tracker->catalog_is_old ? 0 : tracker->news.catalog);
        gw_write_text(writer,
                      status.confirms && gw_files_confirm(tracker->files) ? gw_error() : "");
        gw_sync_send(worker->peer, &answer);
    }
    return true;
}

static struct gw_tracked_rank *find_rank(const struct gw_tracker *tracker, const gw_peer *peer)
{
    for (size_t i = 1; i < tracker->rank_count; i++)
        if (tracker->ranks[i].peer == peer)
            return &tracker->ranks[i];
    return NULL;
}

static bool hear(struct gw_tracker *tracker, gw_peer *peer, struct gw_reader *message)
{
    const enum gw_sync_type type = gw_read_u8(message);
    struct gw_subscribed *worker = gw_roster_find(&tracker->roster, peer);
    struct gw_tracked_rank *rank = worker ? NULL : find_rank(tracker, peer);
    struct gw_sync_message news;

    if (rank)
        return gw_tracker_hear_rank(tracker, rank, type, message);
    if (worker && type == GW_SYNC_STATUS)
        return hear_status(tracker, worker, message);
    if (worker)
        return type == GW_SYNC_REPORT && gw_roster_report(&tracker->roster, worker, message);
    if (type == GW_SYNC_RANK)
        return add_rank(tracker, peer, message);
    if (type != GW_SYNC_WORKER || !gw_roster_add(&tracker->roster, peer, message))
        return false;
    tracker->workers_changed = true;
    write_news(tracker, &news);
    gw_sync_send(peer, &news);
    return true;
}

void gw_tracker_handle(struct gw_tracker *tracker, const struct gw_event *event)
{
    struct gw_reader message = gw_reader(event->data ? event->data : "", event->length);

    if (event->type == GW_EVENT_NOTIFICATION &&
        (!hear(tracker, event->peer, &message) || message.failed))
        gw_disconnect(event->peer, 0);
    if (event->type != GW_EVENT_GONE)
        return;
    struct gw_subscribed *worker = gw_roster_find(&tracker->roster, event->peer);
    struct gw_tracked_rank *rank = find_rank(tracker, event->peer);
    if (worker)
        gw_roster_depart(&tracker->roster, worker);
    if (rank && !tracker->orders.lost_rank) {
        tracker->orders.lost_rank = (uint64_t)(rank - tracker->ranks);
        gw_status_save(&tracker->trouble, gw_fail(-ECONNRESET, "its rank %d has gone: %s",
                                                  (int)tracker->orders.lost_rank, event->error));
    }
    if (rank)
        rank->peer = NULL;
    tracker->ranks_changed |= rank != NULL;
    tracker->workers_changed = true;
    gw_peer_free(event->peer);
}

/* ---- Decisions ---- */

static int renew_catalog(struct gw_tracker *tracker)
{
    struct gw_bytes bytes = {0};
    int status = 0;

    for (size_t i = 0; i < tracker->rank_count && status == 0; i++)
        status = gw_catalog_add(&bytes, &tracker->ranks[i].entry, &tracker->ranks[i].manifest);
    gw_store_close(tracker->agent, &tracker->catalog, 0);
    tracker->catalog = (struct gw_store){GW_HOST_DEVICE, .size = bytes.count};
    if (status == 0 && (status = gw_sync_id(&tracker->news.catalog)) == 0)
        status =
            gw_store_open(tracker->agent, &tracker->catalog, tracker->news.catalog, GW_DATA_REGION);
    if (status == 0 && bytes.at)
        memcpy(tracker->catalog.memory, bytes.at, bytes.count);
    free(bytes.at);
    tracker->catalog_is_old = status != 0;
    return status;
}

/* A worker can come by deltas from `base` on. A rank that is ahead still has the earlier ones. */
static void sum_deltas(const struct gw_tracker *tracker, struct gw_versions *all)
{
    for (uint64_t version = all->latest; version > all->base; version--) {
        uint64_t *sum = &all->delta_bytes[version % GW_DELTA_SLOTS];

        for (size_t i = 0; i < tracker->rank_count; i++) {
            const uint64_t own =
                tracker->ranks[i].state.versions.delta_bytes[version % GW_DELTA_SLOTS];
            if (own == GW_NO_DELTA || all->latest - version >= GW_DELTA_SLOTS) {
                all->base = version;
                return;
            }
            *sum += own;
        }
    }
}

/* A version exists once every rank has it, under the manifest that the rank has now. */
static void sum_ranks(struct gw_tracker *tracker)
{
    struct gw_versions all = {.latest = UINT64_MAX, .keep = tracker->news.versions.keep};

    for (size_t i = 0; i < tracker->rank_count; i++) {
        const struct gw_versions *own = &tracker->ranks[i].state.versions;
        all.since = GW_MAX(all.since, own->since);
        all.base = GW_MAX(all.base, own->base);
        tracker->news.begun = GW_MAX(tracker->news.begun, tracker->ranks[i].state.begun);
        tracker->news.laggard = own->latest < all.latest ? i : tracker->news.laggard;
        all.latest = GW_MIN(all.latest, own->latest);
        all.bytes += own->bytes;
        all.from_files |= own->from_files;
    }
    sum_deltas(tracker, &all);
    if (all.latest < all.since || tracker->orders.lost_rank)
        all.latest = 0;
    if (all.latest && tracker->catalog_is_old)
        gw_status_save(&tracker->trouble, renew_catalog(tracker));
    all.latest = tracker->trouble.status ? 0 : all.latest;
    tracker->news.versions = all;
}

/* One version is kept at a time, for as long as a worker that could use it asks. */
static uint64_t choose_keep(struct gw_tracker *tracker)
{
    const uint64_t keep = tracker->orders.keep;
    uint64_t wanted = UINT64_MAX;
    bool refused = keep < tracker->news.versions.since;

    GW_EACH (struct gw_subscribed, worker, &tracker->roster.connected, link) {
        if (worker->status.wanted && gw_now() - worker->heard_at < KEEP_LEASE)
            wanted = GW_MIN(wanted, worker->status.wanted);
    }
    if (wanted == UINT64_MAX) {
        tracker->lead /= keep ? 2 : 1;
        return 0;
    }
    for (size_t i = 0; i < tracker->rank_count; i++) {
        const struct gw_rank_state *state = &tracker->ranks[i].state;
        refused |= state->begun > keep && state->versions.keep != keep;
    }
    if (keep >= wanted && !refused)
        return keep;
    if (keep >= wanted)
        tracker->lead = GW_MIN(2 * tracker->lead + 1, MOST_LEAD);
    return GW_MAX(tracker->news.begun + tracker->lead, wanted);
}

int64_t gw_tracker_review(struct gw_tracker *tracker)
{
    const struct gw_news news = tracker->news;
    struct gw_sync_message message;

    if (tracker->ranks_changed)
        sum_ranks(tracker);
    tracker->orders.keep = tracker->news.versions.keep = choose_keep(tracker);
    if (memcmp(&news, &tracker->news, sizeof news) != 0 ||
        (tracker->ranks_changed && tracker->trouble.status)) {
        write_news(tracker, &message);
        GW_EACH (struct gw_subscribed, worker, &tracker->roster.connected, link) {
            gw_sync_send(worker->peer, &message);
        }
    }
    if (tracker->workers_changed || tracker->orders.keep != news.versions.keep) {
        gw_roster_tally(&tracker->roster, &tracker->orders);
        write_orders(tracker, &message);
        for (size_t i = 1; i < tracker->rank_count; i++)
            if (tracker->ranks[i].peer)
                gw_sync_send(tracker->ranks[i].peer, &message);
    }
    tracker->ranks_changed = tracker->workers_changed = false;
    return tracker->orders.keep ? gw_now() + GW_SECOND : GW_NEVER;
}

void gw_tracker_free(struct gw_tracker *tracker)
{
    for (size_t i = 0; i < tracker->rank_count; i++) {
        free(tracker->ranks[i].manifest.at);
        free(tracker->ranks[i].arriving.at);
    }
    free(tracker->ranks);
    gw_roster_free(&tracker->roster);
    gw_store_close(tracker->agent, &tracker->catalog, 0);
}
