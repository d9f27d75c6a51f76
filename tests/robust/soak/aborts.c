/* SPDX-License-Identifier: Apache-2.0 */
/*
 *   soak_aborts ABORTS SECONDS [SEED]
 *
 * Several senders abort puts into one owner's pages, which are then reused at once: by the owner
 * when it has been notified, or by another sender. A page then rests, and must still hold what was
 * written last when its turn comes again. Run it over a slow link, with tests/robust/shaped.
 */
#include "board.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define SENDERS 4
#define PAGES_EACH 6 /* in each kind of memory */
#define PAGE (768 * KIB)
#define OWNERS_BYTES (PAGE * PAGES_EACH * SENDERS)

enum way { BY_CANCEL, BY_DEADLINE, BY_DISCONNECT, WAYS };

struct endpoint {
    gw_node *node;
    uint8_t *memory;
    gw_region *region;
    gw_peer *peer;
    gw_remote *remotes[PLACES];
};

/* A thread, with a node that aborts and another that overwrites. */
struct sender {
    uint64_t dice;
    size_t first_page;
    struct endpoint aborter, heir;
    uint8_t expected[PLACES][PAGES_EACH];
};

static struct {
    gw_node *node;
    const char *address;
    int places;
    struct gw_device devices[PLACES];
    uint8_t *memory[PLACES];
    atomic_bool reused[PLACES][PAGES_EACH * SENDERS];
} owner;

struct reuse {
    size_t page;
    int place;
    int value;
};

static const char *const names[PLACES] = {"host", "gpu"};
static atomic_long aborts[WAYS], reused_by_owner, aborts_left;
static atomic_bool finished;
static int64_t deadline;

static void dial(struct endpoint *end)
{
    for (int place = 0; place < PLACES; place++)
        gw_remote_free(end->remotes[place]);
    gw_peer_free(end->peer);
    end->peer = connect_to(end->node, owner.address);
    for (int place = 0; place < PLACES && place < owner.places; place++)
        end->remotes[place] = look_up(end->peer, names[place]);
}

static void open_endpoint(struct endpoint *end, uint64_t flags)
{
    end->node = node_open_as_given(OPTIONS(.flags = flags | GW_NO_LOCAL, .lanes = 2));
    end->memory = map_pages(PAGE);
    assert_ok(gw_register(end->node, end->memory, PAGE, NULL, &end->region));
    dial(end);
}

static gw_request *put_page(const struct endpoint *end, struct reuse reuse, int timeout_ms)
{
    gw_request *request;

    memset(end->memory, reuse.value, PAGE);
    assert_ok(gw_put(end->region, end->remotes[reuse.place], SEGMENT(0, reuse.page * PAGE, PAGE), 1,
                     TRANSFER(.timeout_ms = timeout_ms), &request));
    return request;
}

static void check_page(const struct sender *sender, struct reuse reuse)
{
    uint8_t *found = sender->heir.memory;
    const uint8_t expected = sender->expected[reuse.place][reuse.page - sender->first_page];

    assert_ok(gw_copy(owner.devices[reuse.place], found,
                      owner.memory[reuse.place] + reuse.page * PAGE, PAGE));
    for (size_t at = 0; at < PAGE; at++)
        if (found[at] != expected)
            fail_test("byte %zu of %s page %zu is %d, and %d was written last", at,
                      names[reuse.place], reuse.page, found[at], expected);
}

static enum way abort_a_put(struct sender *sender, struct reuse reuse)
{
    const enum way way = roll(&sender->dice, 8) ? roll(&sender->dice, 2) : BY_DISCONNECT;
    const int after_ms = 1 + (int)roll(&sender->dice, 60);
    gw_request *put = put_page(&sender->aborter, reuse, way == BY_DEADLINE ? after_ms : 0);

    if (gw_wait(put, after_ms) == -EINPROGRESS && way == BY_CANCEL)
        gw_cancel(put);
    if (way == BY_DISCONNECT)
        assert_ok(gw_disconnect(sender->aborter.peer, PATIENCE_MS));
    const int status = gw_wait(put, PATIENCE_MS);
    require(status == 0 || status == -ECANCELED || status == -ETIMEDOUT || way == BY_DISCONNECT);
    gw_request_free(put);
    aborts[way] += status != 0;
    aborts_left -= status != 0;
    return way;
}

static void have_the_owner_reuse(const struct sender *sender, struct reuse reuse)
{
    gw_request *request;

    assert_ok(gw_notify(sender->aborter.peer, &reuse, sizeof reuse, NULL, &request));
    assert_ends(request, 0);
    assert_eventually(atomic_exchange(&owner.reused[reuse.place][reuse.page], false));
    reused_by_owner++;
}

/* Aborted puts write odd values, and what must stand is even. */
static int send_and_abort(void *argument)
{
    struct sender *sender = argument;

    for (size_t turn = 0; aborts_left > 0; turn++) {
        const size_t nth = turn / owner.places % PAGES_EACH;
        struct reuse reuse = {sender->first_page + nth, (int)(turn % owner.places),
                              1 + 2 * (int)roll(&sender->dice, 127)};
        if (now_ms() > deadline)
            fail_test("the time is up, with %ld aborts to go", aborts_left);
        check_page(sender, reuse);
        const enum way way = abort_a_put(sender, reuse);
        sender->expected[reuse.place][nth] = (uint8_t)++reuse.value;
        if (way != BY_DISCONNECT && roll(&sender->dice, 2))
            have_the_owner_reuse(sender, reuse);
        else
            assert_ends(put_page(&sender->heir, reuse, 0), 0);
        if (way == BY_DISCONNECT)
            dial(&sender->aborter);
    }
    return 0;
}

static void *obey(void *page)
{
    const struct gw_event *event;
    struct reuse reuse;

    while (!finished) {
        if (gw_next_event(owner.node, SETTLE_MS, &event))
            continue;
        if (event->type == GW_EVENT_NOTIFICATION) {
            memcpy(&reuse, event->data, sizeof reuse);
            assert_ok(gw_copy(owner.devices[reuse.place],
                              owner.memory[reuse.place] + reuse.page * PAGE,
                              memset(page, reuse.value, PAGE), PAGE));
            owner.reused[reuse.place][reuse.page] = true;
        } else if (event->type == GW_EVENT_GONE) {
            gw_peer_free(event->peer);
        }
        gw_event_free(event);
    }
    return NULL;
}

static void open_owner(void)
{
    gw_region *region;

    owner.node = node_open_as_given(OPTIONS(.flags = GW_PLAINTEXT | GW_NO_LOCAL, .lanes = 2,
                                            .staging_bytes = SMALLEST_STAGING));
    owner.devices[HOST].kind = GW_MEMORY_HOST;
    owner.places = 1 + (gw_device_find("cuda", &owner.devices[GPU]) == 0);
    for (int place = 0; place < PLACES && place < owner.places; place++) {
        assert_ok(gw_alloc(owner.devices[place], OWNERS_BYTES, (void **)&owner.memory[place]));
        assert_ok(gw_register(owner.node, owner.memory[place], OWNERS_BYTES, NULL, &region));
        assert_ok(gw_expose(region, names[place], READ_WRITE));
    }
    owner.address = node_listen(owner.node);
}

int main(int argc, char **argv)
{
    static struct sender senders[SENDERS];
    static struct board board;
    pthread_t thread;

    leave_by_exit(EXIT_FAILURE);
    if (argc != 3 && argc != 4)
        fail_test("usage: soak_aborts ABORTS SECONDS [SEED]");
    aborts_left = (long)whole_number(argv[1]);
    deadline = now_ms() + 1000 * (int64_t)whole_number(argv[2]);
    board.seed = argc == 4 ? whole_number(argv[3]) : 1;
    setenv("GPUWIRE_KEY", "a key for the soak of aborts", 1);

    open_owner();
    for (size_t i = 0; i < SENDERS; i++) {
        senders[i] = (struct sender){.dice = dice_for(&board, i), .first_page = i * PAGES_EACH};
        open_endpoint(&senders[i].aborter, i % 2 ? GW_PLAINTEXT : 0);
        open_endpoint(&senders[i].heir, 0);
    }
    require(pthread_create(&thread, NULL, obey, map_pages(PAGE)) == 0);
    run_threads(send_and_abort, senders, SENDERS, sizeof *senders);
    finished = true;
    pthread_join(thread, NULL);

    nap_ms(5 * SETTLE_MS);
    for (size_t page = 0; page < (size_t)SENDERS * PAGES_EACH; page++)
        for (int place = 0; place < owner.places; place++)
            check_page(&senders[page / PAGES_EACH], (struct reuse){.page = page, .place = place});
    printf("%ld cancels, %ld deadlines and %ld disconnects; the owner reused %ld pages\n",
           aborts[BY_CANCEL], aborts[BY_DEADLINE], aborts[BY_DISCONNECT], reused_by_owner);
    require(aborts[BY_CANCEL] && aborts[BY_DEADLINE] && reused_by_owner);
    clean_up();
    return 0;
}
