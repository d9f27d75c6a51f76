/* SPDX-License-Identifier: Apache-2.0 */
#include "core/session/lookup.h"

#include "base/codec.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/numbers.h"
#include "core/node/message.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/remote.h"
#include "core/node/validity.h"
#include "core/node/wire.h"

#include <stdlib.h>
#include <string.h>

/* The answers to so many fit the backlog that an owner allows a peer. */
#define MOST_AT_ONCE 8192
#define NAMES_PAGE (256 * GW_KIB)
#define LONGEST_LIST (1024 * GW_MIB)

/* ---- The owner ---- */

static void announce_change(struct gw_waiter *waiter)
{
    struct gw_message message;

    gw_message_start(&message, GW_NAMES_CHANGED);
    gw_send(GW_CONTAINER_OF(waiter, gw_peer, name_waiter), &message);
}

static int check_offer_locked(gw_region *region, const char *name)
{
    if (!region)
        return gw_fail(-ENOENT, "no region is exposed as \"%s\"", GW_SHOWN(name));
    if (region->withdrawn)
        return gw_region_check(region);
    if (region->ready_status == -EINPROGRESS)
        return gw_fail(-EINPROGRESS, "its stream has not got to the region yet");
    return region->ready_status ? gw_fail(-EIO, "the stream that fills the region failed") : 0;
}

static int read_name(struct gw_reader *message, char name[GW_MAX_NAME + 1])
{
    size_t length;
    const char *bytes = gw_read_blob(message, &length);

    if (length > GW_MAX_NAME || memchr(bytes, '\0', length))
        return gw_fail_protocol("a name that no region can have");
    memcpy(name, bytes, length);
    name[length] = '\0';
    return 0;
}

int gw_on_lookup(gw_peer *peer, struct gw_reader *message)
{
    gw_node *node = peer->node;
    uint64_t number = gw_read_u64(message);
    char name[GW_MAX_NAME + 1];
    void *description = NULL;
    size_t size = 0;
    struct gw_message answer;
    struct gw_writer *writer = gw_message_start(&answer, GW_FOUND);

    if (read_name(message, name))
        return -EPROTO;
    gw_lock(node);
    /* The name may pass to another region while the first is validated. */
    gw_region_validate_locked(gw_region_named(node, name));
    gw_region *region = gw_region_named(node, name);
    int status = check_offer_locked(region, name);
    if (status == 0)
        status = gw_target_pack(region, peer, &description, &size);
    if (status && peer->state == GW_PEER_CONNECTED) {
        peer->name_waiter.resume = announce_change;
        gw_waiters_join(&node->name_waiters, &peer->name_waiter);
    }
    gw_write_u64(writer, number);
    gw_write_status(writer, status);
    /* Queued under the lock, so that a revocation comes after it. */
    gw_send_with(peer, &answer, description, size);
    gw_unlock(node);
    free(description);
    return 0;
}

/* Regions are in the order of their ids, so the last id of a page says where the next starts. */
int gw_on_list(gw_peer *peer, struct gw_reader *message)
{
    uint64_t number = gw_read_u64(message);
    uint64_t after = gw_read_u64(message);
    uint8_t *page = malloc(NAMES_PAGE);
    struct gw_writer names = gw_writer(page, page ? NAMES_PAGE : 0);
    struct gw_message answer;
    struct gw_writer *writer = gw_message_start(&answer, GW_NAMES);
    uint64_t more_after = 0;

    if (!page)
        return gw_fail_memory();
    gw_lock(peer->node);
    GW_EACH (gw_region, region, &peer->node->regions, link) {
        if (region->id <= after || !region->access)
            continue;
        gw_write_text(&names, region->name);
        if ((size_t)(names.end - names.at) < sizeof(uint32_t) + GW_MAX_NAME) {
            more_after = region->id;
            break;
        }
    }
    gw_unlock(peer->node);
    gw_write_u64(writer, number);
    gw_write_u64(writer, more_after);
    gw_write_u32(writer, (uint32_t)(names.at - page));
    gw_send_with(peer, &answer, page, (size_t)(names.at - page));
    free(page);
    return 0;
}

/* ---- The initiator ---- */

/* Messages with the numbers from `first` on. The last answer takes it out of its list. */
struct question {
    struct gw_dlist_node link;
    uint64_t first;
    size_t count;
    size_t unanswered;
    struct gw_saved_status saved; /* the first failure */
    struct gw_target **targets;   /* for lookups */
    struct gw_name_list *list;    /* for a listing */
    uint64_t more_after;
};

static int await_connection(gw_peer *peer, int64_t deadline)
{
    while (peer->state == GW_PEER_CONNECTING && gw_wait_locked(peer->node, deadline))
        continue;
    if (peer->state == GW_PEER_CONNECTING)
        return gw_fail(-ETIMEDOUT, "%s did not connect in time", peer->address);
    return gw_peer_check(peer);
}

static int await_answers(gw_peer *peer, struct question *question, int64_t deadline)
{
    peer->last_question += question->count;
    gw_dlist_append(&peer->questions, &question->link);
    while (question->unanswered && peer->state == GW_PEER_CONNECTED &&
           gw_wait_locked(peer->node, deadline))
        continue;
    gw_dlist_remove(&question->link);
    if (question->unanswered == 0)
        return gw_status_restore(&question->saved);
    int status = gw_peer_check(peer);
    return status ? status : gw_fail(-ETIMEDOUT, "%s did not answer in time", peer->address);
}

/* NULL if its asker has given up. */
static struct question *find_question(gw_peer *peer, uint64_t number)
{
    GW_EACH (struct question, question, &peer->questions, link) {
        if (number - question->first < question->count)
            return question;
    }
    return NULL;
}

static void note_answer(gw_peer *peer, struct question *question, int status)
{
    if (question->saved.status == 0)
        gw_status_save(&question->saved, status);
    if (--question->unanswered)
        return;
    gw_dlist_remove(&question->link);
    gw_announce_locked(peer->node);
}

static int ask_for_missing(gw_peer *peer, const char *const *names, size_t count, int64_t deadline,
                           struct gw_target **targets)
{
    struct question question = {
        .first = peer->last_question + 1, .count = count, .targets = targets};
    struct gw_message message;

    for (size_t i = 0; i < count; i++) {
        if (targets[i])
            continue;
        struct gw_writer *writer = gw_message_start(&message, GW_LOOKUP);
        gw_write_u64(writer, question.first + i);
        gw_write_text(writer, names[i]);
        gw_send(peer, &message);
        question.unanswered++;
    }
    return await_answers(peer, &question, deadline);
}

int gw_on_found(gw_peer *peer, struct gw_reader *message)
{
    uint64_t number = gw_read_u64(message);
    int status = gw_read_status(message);

    gw_lock(peer->node);
    struct question *question = find_question(peer, number);
    struct gw_target **target =
        question && question->targets ? &question->targets[number - question->first] : NULL;
    if (target && !*target)
        note_answer(peer, question, status ? status : gw_target_unpack(peer, message, target));
    gw_unlock(peer->node);
    return 0;
}

int gw_on_names_changed(gw_peer *peer, struct gw_reader *message)
{
    (void)message;
    gw_lock(peer->node);
    peer->name_changes++;
    gw_announce_locked(peer->node);
    gw_unlock(peer->node);
    return 0;
}

/* After a miss the batches start small again, so names that appear one by one cost linear time. */
int gw_targets_look_up(gw_peer *peer, const char *const *names, size_t count, bool waits,
                       int64_t deadline, struct gw_target **targets)
{
    int status = await_connection(peer, deadline);

    for (size_t next = 0, batch = MOST_AT_ONCE; next < count && status == 0;) {
        uint64_t changes = peer->name_changes;
        status = ask_for_missing(peer, names + next, GW_MIN(batch, count - next), deadline,
                                 targets + next);
        while (next < count && targets[next])
            next++;
        batch = status ? 1 : GW_MIN(2 * batch, MOST_AT_ONCE);
        if (status != -EINPROGRESS && !(waits && (status == -ENOENT || status == -ESTALE)))
            continue;
        while (peer->name_changes == changes && peer->state == GW_PEER_CONNECTED &&
               gw_wait_locked(peer->node, deadline))
            continue;
        if ((status = gw_peer_check(peer)) == 0 && peer->name_changes == changes)
            status = gw_fail(-ETIMEDOUT, "the lookup's time ran out: %s", gw_error());
    }
    return status;
}

static int add_names(struct gw_name_list *list, struct gw_reader page)
{
    /* A name's NUL is shorter than its length was. */
    size_t most = list->size + (size_t)(page.end - page.at) + GW_MAX_NAME + 1;

    if (most > LONGEST_LIST)
        return gw_fail(-E2BIG, "the peer's names take more than the limit of 1 GiB");
    char *grown = realloc(list->bytes, most);
    if (!grown)
        return gw_fail_memory();
    for (list->bytes = grown; page.at < page.end; list->count++) {
        if (read_name(&page, grown + list->size) || page.failed)
            return gw_fail_protocol("a list of names makes no sense");
        list->size += strlen(grown + list->size) + 1;
    }
    return 0;
}

int gw_on_names(gw_peer *peer, struct gw_reader *message)
{
    uint64_t number = gw_read_u64(message);
    uint64_t more_after = gw_read_u64(message);
    struct gw_reader page = gw_read_record(message);

    gw_lock(peer->node);
    struct question *question = find_question(peer, number);
    if (question && question->list && !message->failed) {
        question->more_after = more_after;
        note_answer(peer, question, add_names(question->list, page));
    }
    gw_unlock(peer->node);
    return 0;
}

int gw_names_ask(gw_peer *peer, int64_t deadline, struct gw_name_list *list)
{
    int status = await_connection(peer, deadline);
    struct gw_message message;

    for (uint64_t after = 0; status == 0;) {
        struct question question = {
            .first = peer->last_question + 1, .count = 1, .unanswered = 1, .list = list};
        struct gw_writer *writer = gw_message_start(&message, GW_LIST);
        gw_write_u64(writer, question.first);
        gw_write_u64(writer, after);
        gw_send(peer, &message);
        status = await_answers(peer, &question, deadline);
        if (question.more_after <= after)
            break;
        after = question.more_after;
    }
    return status;
}
