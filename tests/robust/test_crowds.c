/* SPDX-License-Identifier: Apache-2.0 */
/* Many peers, too many, and many connections that are no peers at all. */
#include "scarce.h"
#include "support.h"

#include <sys/resource.h>
#include <unistd.h>

#define MANY_PEERS 256
#define FEW_PEERS 25
#define CLIENT_NODES 8
#define SHARE (4 * KIB)
#define MOST_PENDING_HANDSHAKES 256
#define RUSHING_PEERS (MOST_PENDING_HANDSHAKES + 32)
#define SILENT_CLIENTS (4 * MOST_PENDING_HANDSHAKES)

static void allow_descriptors(rlim_t count)
{
    struct rlimit limit;

    require(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = limit.rlim_max;
    if (limit.rlim_max < count || setrlimit(RLIMIT_NOFILE, &limit) != 0)
        skip_test(text("needs %d descriptors", (int)count));
}

static const struct gw_options *small_node(void)
{
    return test_options(OPTIONS(.lanes = 2, .staging_bytes = SMALLEST_STAGING));
}

/* All connect at once. Then each puts its own share of the buffer, and says so. */
static void add_peers(struct side *const *clients, const struct side *owner, size_t from, size_t to)
{
    struct side **sides = scratch(to * sizeof(struct side *));
    gw_request **requests = scratch(to * sizeof(gw_request *));

    for (size_t i = from; i < to; i++) {
        sides[i] = side_copy(clients[i % CLIENT_NODES]);
        assert_ok(gw_connect(sides[i]->node, gw_address(owner->node),
                             CONNECT(.flags = GW_CONNECT_NONBLOCK), &sides[i]->peer));
    }
    for (size_t i = from; i < to; i++) {
        sides[i]->remote = look_up(sides[i]->peer, DATA);
        expect_event(owner->node, GW_EVENT_CONNECTED);
    }
    for (size_t i = from; i < to; i++) {
        const struct gw_segment share = {i * SHARE, i * SHARE, SHARE};
        model_transfer(PUT, sides[i]->buffer, owner->buffer, &share, 1);
        assert_ok(post(PUT, sides[i], &share, 1, TRANSFER(.notification = ""), &requests[i]));
    }
    for (size_t i = from; i < to; i++) {
        assert_ends(requests[i], 0);
        assert_ok(peer_info(expect_message(owner->node, "")->peer).status);
    }
}

static void one_node_holds_256_peers(void)
{
    struct side *owner = side_new(here.remote, MANY_PEERS * SHARE, small_node());
    struct side *clients[CLIENT_NODES];

    allow_descriptors(4096);
    node_listen(owner->node);
    for (size_t i = 0; i < CLIENT_NODES; i++)
        clients[i] = side_new(here.local, owner->buffer->length, small_node());
    const size_t threads = thread_ids()->count, empty = heap_bytes();
    add_peers(clients, owner, 0, FEW_PEERS);
    const size_t few = heap_bytes() - empty;
    add_peers(clients, owner, FEW_PEERS, MANY_PEERS);
    const size_t many = heap_bytes() - empty;

    assert_buffer(owner->buffer);
    assert_no_event(owner->node);
    /* A driver may start threads of its own. */
    require(thread_ids()->count == threads || here.remote == GPU);
    assert_in_range(many / MANY_PEERS, 0, few / FEW_PEERS * 5 / 4);
    for (size_t i = 0; i < CLIENT_NODES; i++)
        node_close(clients[i]->node);
    for (size_t i = 0; i < MANY_PEERS; i++)
        gw_peer_free(expect_event(owner->node, GW_EVENT_GONE)->peer);
    assert_ok(gw_deregister(owner->region, PATIENCE_MS));
}

/* A peer counts until it is freed, so these need not stay connected. */
static void peer_past_the_limit_is_refused_either_way(void)
{
    struct side *full = side_new(HOST, KIB, small_node()),
                *user = side_new(HOST, KIB, small_node());
    const char *nowhere = socket_bound()->address, *limit = text("%d peers", GW_MAX_PEERS);
    gw_peer *peer, *refused;

    for (int i = 0; i < GW_MAX_PEERS; i++) {
        assert_ok(gw_connect(full->node, nowhere, CONNECT(.flags = GW_CONNECT_NONBLOCK), &peer));
        expect_event(full->node, GW_EVENT_GONE);
    }
    assert_refused_naming(gw_connect(full->node, node_listen(user->node), NULL, &refused), -EAGAIN,
                          limit);
    assert_refused_naming(gw_connect(user->node, node_listen(full->node), NULL, &refused),
                          -ECONNREFUSED, limit);
    gw_peer_free(peer);
    assert_usable(side_join(user, full));
}

static size_t descriptors_of(const struct child *child)
{
    size_t count = 0;

    for (int fd = 0; fd < 2 * SILENT_CLIENTS; fd++)
        count += access(text("/proc/%d/fd/%d", (int)child->pid, fd), F_OK) == 0;
    return count;
}

/* Half say nothing, and half begin a handshake and stop. */
static void silent_clients_past_the_limit_keep_nobody_out(void)
{
    allow_descriptors(2 * (rlim_t)SILENT_CLIENTS);
    struct child *owner = child_new(HOST, KIB, 2);
    const size_t before = descriptors_of(owner);

    for (int i = 0; i < SILENT_CLIENTS; i++)
        socket_send(socket_connect(owner->address), "\x16", i % 2);
    struct side *user = side_connect(side_new(HOST, KIB, small_node()), owner->address);
    assert_ends(start_all(GET, user, NULL), 0);
    assert_int_equal(buffer_count(user->buffer, CHILD_BYTE), KIB);
    assert_in_range(descriptors_of(owner), before, before + MOST_PENDING_HANDSHAKES + 3);
}

static void limit_descriptors(void *count)
{
    require(setrlimit(RLIMIT_NOFILE, &(struct rlimit){*(rlim_t *)count, *(rlim_t *)count}) == 0);
}

static void silent_clients_that_use_up_the_descriptors_keep_nobody_out(void)
{
    struct child *child = child_spawn(NULL);
    struct side *owner = side_around(buffer_in(child, HOST, PLAIN, KIB), small_node());
    const char *address = side_listen(owner);
    rlim_t count = descriptors_of(child) + 64;

    run_in(child, limit_descriptors, &count);
    for (int i = 0; i < 72; i++)
        socket_send(socket_connect(address), "\x16", 1);
    assert_usable(side_join(side_new(HOST, KIB, small_node()), owner));
    child_kill(child);
}

struct rush {
    gw_node *node;
    char address[64];
};

static void rush_in(void *object)
{
    const struct rush *rush = object;
    gw_peer *peer;

    for (int i = 0; i < RUSHING_PEERS; i++)
        assert_ok(
            gw_connect(rush->node, rush->address, CONNECT(.flags = GW_CONNECT_NONBLOCK), &peer));
    nap_ms(3 * SETTLE_MS);
}

static void expect_all_in(void *object)
{
    for (int i = 0; i < RUSHING_PEERS; i++)
        expect_event(((struct rush *)object)->node, GW_EVENT_CONNECTED);
}

/* As when a large job starts on busy hosts: they all say hello, and then get no CPU for a while. */
static void key_holders_past_the_limit_wait_their_turn(void)
{
    allow_descriptors(4 * (rlim_t)RUSHING_PEERS);
    struct child *owner = child_new(HOST, KIB, 1), *users = child_spawn(NULL);
    struct rush rush = {.node =
                            side_around(buffer_in(users, HOST, PLAIN, KIB), small_node())->node};

    memcpy(rush.address, owner->address, sizeof rush.address);
    child_stop(owner);
    run_in(users, rush_in, &rush);
    child_stop(users);
    child_resume(owner);
    nap_ms(1500);
    child_resume(users);
    run_in(users, expect_all_in, &rush);
}

static const struct test tests[] = {
    TEST(one_node_holds_256_peers, .pairs = LIKE_PAIRS, .lab_pairs = HOST_HOST),
    TEST(peer_past_the_limit_is_refused_either_way, .only = ONCE),
    TEST(key_holders_past_the_limit_wait_their_turn, .only = ONCE),
    TEST(silent_clients_past_the_limit_keep_nobody_out, .only = ONCE),
    TEST(silent_clients_that_use_up_the_descriptors_keep_nobody_out, .only = ONCE),
};
TEST_MAIN(tests, EVERY_TRANSPORT)
