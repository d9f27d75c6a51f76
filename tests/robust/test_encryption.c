/* SPDX-License-Identifier: Apache-2.0 */
/* Encryption, seen from the network between two nodes. */
#include "tap.h"
#include "worn_key.h"

#define LENGTH (256 * KIB)
#define SAMPLE 24

static struct tap *tap;

static struct side *side_with(enum place place, enum gw_transport transport, uint64_t flags)
{
    return side_on(node_open_as_given(OPTIONS(.transport = transport, .flags = flags, .lanes = 1,
                                              .staging_bytes = SMALLEST_STAGING)),
                   buffer_new(place, LENGTH));
}

static struct side *tapped_link(uint64_t users_flags, uint64_t owners_flags)
{
    struct side *user = side_with(here.local, GW_TRANSPORT_TCP, users_flags);
    return side_join_tapped(user, side_with(here.remote, GW_TRANSPORT_TCP, owners_flags), &tap);
}

/* The first half has been put, and the second got. Gives how many of four samples were seen. */
static int samples_seen(const struct side *user)
{
    const size_t offsets[] = {0, LENGTH / 2 - SAMPLE, LENGTH / 2, LENGTH - SAMPLE};
    int seen = 0;

    assert_usable(user);
    for (size_t i = 0; i < COUNT(offsets); i++)
        seen += tap_saw(tap, user->buffer->model + offsets[i], SAMPLE);
    for (enum op op = PUT; op <= GET; op++)
        assert_in_range(tap_carried(tap, FIRST_LANE, op), LENGTH / 2, LENGTH);
    return seen;
}

static void in_plaintext_payloads_can_be_read_but_not_names_or_notifications(void)
{
    static const char secret[] = "a name, or a notification";
    struct side *user = tapped_link(GW_PLAINTEXT, GW_PLAINTEXT);

    assert_int_equal(samples_seen(user), 4);
    assert_false(peer_info(user->peer).encrypted);
    expose_buffer(user->other->node, user->other->buffer, secret, GW_READ);
    look_up(user->peer, secret);
    assert_ends(start_notify(user->peer, secret, NULL), 0);
    assert_false(tap_saw(tap, secret, strlen(secret)));
}

static void tcp_is_encrypted_unless_both_sides_opt_out(void)
{
    static const uint64_t flags[] = {0, GW_ENCRYPT, GW_PLAINTEXT};

    for (size_t i = 0; i + 1 < COUNT(flags) * COUNT(flags); i++) {
        struct side *user = tapped_link(flags[i / COUNT(flags)], flags[i % COUNT(flags)]);
        assert_int_equal(samples_seen(user), 0);
        assert_true(peer_info(user->peer).encrypted && peer_info(user->other->peer).encrypted);
    }
}

static void variable_opts_out_unless_encryption_is_required(void)
{
    gw_node *node;

    assert_refused_naming(gw_open(OPTIONS(.flags = GW_ENCRYPT | GW_PLAINTEXT), &node), -EINVAL,
                          "plaintext");
    set_variable("GPUWIRE_PLAINTEXT", "1");
    assert_int_equal(samples_seen(tapped_link(0, 0)), 4);
    assert_int_equal(samples_seen(tapped_link(0, GW_ENCRYPT)), 0);
    set_variable("GPUWIRE_PLAINTEXT", "False");
    assert_int_equal(samples_seen(tapped_link(0, 0)), 0);
    set_variable("GPUWIRE_PLAINTEXT", "maybe");
    assert_refused_naming(gw_open(NULL, &node), -EINVAL, "GPUWIRE_PLAINTEXT");
}

static void assert_random_lists_arrive_whole(uint64_t flags)
{
    const size_t length = 6 * MIB;
    struct side *user = link_new(length, OPTIONS(.flags = flags, .lanes = 3));
    const struct shape shapes[] = {{2000, 100}, {100, 40 * KIB}, {3, 3 * MIB}};

    for (size_t i = 0; i < 4 * COUNT(shapes); i++) {
        const enum op op = i % 2 ? GET : PUT;
        const struct segments list = random_segments(op, length, shapes[i / 4]);
        assert_moves(op, i / 2 % 2 ? user->other : user, list.at, list.count);
    }
}

static void random_lists_arrive_whole(void)
{
    assert_random_lists_arrive_whole(0);
    assert_random_lists_arrive_whole(GW_PLAINTEXT);
}

/* A failed transfer may have written some of its bytes, but none that the source did not have. */
static void assert_old_or_new(const struct buffer *destination, const struct buffer *source)
{
    const uint8_t *found = buffer_view(destination, 0, LENGTH);

    for (size_t i = 0; i < LENGTH; i++)
        if (found[i] != destination->model[i] && found[i] != source->model[i])
            fail_test("a wrong byte at %zu", i);
}

static void flipped_byte_is_an_error_and_never_a_wrong_byte(void)
{
    /* In a record's header, a frame's header, the payload, and the last record's tag. */
    const size_t places[] = {3, 10, 100, LENGTH / 2, LENGTH - 1, LENGTH + 55};

    for (size_t i = 0; i < 2 * COUNT(places); i++) {
        const enum op op = i % 2 ? GET : PUT;
        struct side *user = tapped_link(0, 0);
        const struct side *receiver = op == PUT ? user->other : user;
        assert_moves(PUT, user, SEGMENT(0, 0, 1), 1);

        tap_flip(tap, FIRST_LANE, op, places[i / 2]);
        gw_request *request = start_all(op, user, TRANSFER(.notification = ""));
        const int status = gw_wait(request, PATIENCE_MS);
        assert_true(status == -EBADMSG || status == -ECONNRESET);
        expect_event(user->other->node, GW_EVENT_GONE);
        assert_status(peer_info(receiver->peer).status, -EBADMSG);
        assert_mentions(peer_info(receiver->peer).error, "changed on the way");
        assert_old_or_new(receiver->buffer, op == PUT ? user->buffer : user->other->buffer);
    }
}

static void flipped_byte_on_the_control_connection_ends_it(void)
{
    struct side *user = tapped_link(0, 0);

    tap_flip(tap, CONTROL, PUT, 20);
    assert_ends(start_notify(user->peer, "a notification that is long enough", NULL), -ECONNRESET);
    expect_event(user->other->node, GW_EVENT_GONE);
}

static void it_rules_out_local_and_verbs_and_says_so(void)
{
    struct side *open = side_with(here.local, GW_TRANSPORT_AUTO, 0);
    struct side *strict = side_with(here.remote, GW_TRANSPORT_AUTO, GW_ENCRYPT);
    struct side *links[] = {side_join(open, strict), side_join(strict, open)};

    for (size_t i = 0; i < 2 * COUNT(links); i++) {
        const struct side *side = i % 2 ? links[i / 2]->other : links[i / 2];
        const struct outcome outcome = assert_moves(PUT, side, SEGMENT(0, 1, LENGTH / 2), 1);
        assert_int_equal(outcome.transport, GW_TRANSPORT_TCP);
        assert_mentions(outcome.reason, "encrypt");
        assert_true(peer_info(side->peer).encrypted);
    }
}

static void transport_that_cannot_encrypt_is_refused(void)
{
    const enum gw_transport named = here.transport->id;
    gw_node *node;
    gw_peer *peer;

    gw_node *strict = side_with(HOST, GW_TRANSPORT_AUTO, GW_ENCRYPT)->node;
    gw_node *fast = side_with(HOST, named, 0)->node;
    assert_refused_naming(gw_open(OPTIONS(.transport = named, .flags = GW_ENCRYPT), &node), -EINVAL,
                          "encrypt");
    assert_refused_naming(gw_connect(fast, node_listen(strict), NULL, &peer), -EPROTONOSUPPORT,
                          "encrypt");
    assert_refused_naming(gw_connect(strict, node_listen(fast), NULL, &peer), -EPROTONOSUPPORT,
                          "encrypt");
    assert_no_event(strict);
}

/* Among the records of a transfer larger than a lane's buffers, and in both directions. */
static void key_is_changed_in_mid_transfer(void)
{
    struct side *user = link_new(2 * MIB, OPTIONS(.lanes = 1));

    assert_usable(user);
    for (uint64_t left = 0; left < MIB / 2; left += 29 * KIB) {
        const uint64_t ours = key_fingerprint(user->peer);
        const uint64_t theirs = key_fingerprint(user->other->peer);
        wear_keys_out(user->peer, left);
        wear_keys_out(user->other->peer, left);
        assert_usable(user);
        assert_true(ours != theirs && key_fingerprint(user->peer) != ours &&
                    key_fingerprint(user->other->peer) != theirs);
    }
}

static const struct test tests[] = {
    TEST(in_plaintext_payloads_can_be_read_but_not_names_or_notifications, .pairs = LIKE_PAIRS,
         .only = ONCE),
    TEST(tcp_is_encrypted_unless_both_sides_opt_out, .pairs = LIKE_PAIRS, .only = ONCE),
    TEST(variable_opts_out_unless_encryption_is_required, .only = ONCE),
    TEST(random_lists_arrive_whole, .pairs = LIKE_PAIRS, .only = ONCE),
    TEST(flipped_byte_is_an_error_and_never_a_wrong_byte, .pairs = LIKE_PAIRS, .only = ONCE),
    TEST(flipped_byte_on_the_control_connection_ends_it, .only = ONCE),
    TEST(it_rules_out_local_and_verbs_and_says_so, .pairs = LIKE_PAIRS, .lab_pairs = HOST_HOST),
    TEST(transport_that_cannot_encrypt_is_refused, .only = LOCAL),
    TEST(transport_that_cannot_encrypt_is_refused, .only = "verbs"),
    TEST(key_is_changed_in_mid_transfer, .only = ONCE),
};
TEST_MAIN(tests, EVERY_TRANSPORT)
