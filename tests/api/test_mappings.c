/* SPDX-License-Identifier: Apache-2.0 */
/* When a mapping is made and when it goes, with either of its two processes stopped or killed. */
#include "support.h"

#define LENGTH MIB
/* How long a peer has to let go before verbs cut it off, and gw_close gives up. */
#define GRACE_MS 3000

/* Each end has the other's memory mapped. */
static struct side *mapped_link(size_t length)
{
    require(goes_direct(here.local, here.remote));
    struct side *side = link_new(length, NULL);
    assert_direct(side->other);
    return side;
}

static void assert_out_of_reach(const struct side *owner, int status)
{
    buffer_randomise(owner->buffer);
    for (enum op op = PUT; op <= GET; op++)
        assert_status(side_transfer(op, owner->other, SEGMENT(0, 0, LENGTH), 1).status, status);
    assert_buffers(owner);
}

static void stopped_owner_is_reached(void)
{
    struct side *user = mapped_link(LENGTH);

    model(PUT, user, 0, LENGTH / 2);
    model(GET, user, LENGTH / 2, LENGTH / 2);
    child_stop(user->other->child);
    assert_path(start(PUT, user, 0, LENGTH / 2, NULL), GW_PATH_DIRECT, NULL);
    assert_path(start(GET, user, LENGTH / 2, LENGTH / 2, NULL), GW_PATH_DIRECT, NULL);
    child_resume(user->other->child);
    assert_buffers(user);
}

static void deregister_waits_for_a_stopped_importer(void)
{
    struct side *owner = mapped_link(LENGTH);

    child_stop(owner->other->child);
    assert_refused(gw_deregister(owner->region, 0), -EBUSY);
    /* One pair is enough to show that the wait has no end. */
    assert_refused_naming(
        gw_deregister(owner->region, here.local == HOST ? GRACE_MS + SHORT_MS : SHORT_MS), -EBUSY,
        "peer");
    assert_ok(peer_info(owner->peer).status);
    expose_buffer(owner->node, buffer_new(here.local, LENGTH), DATA, READ_WRITE);

    child_resume(owner->other->child);
    assert_ok(gw_deregister(owner->region, PATIENCE_MS));
    assert_out_of_reach(owner, -ESTALE);
    assert_ok(peer_info(owner->peer).status);
}

static void disconnect_waits_for_a_stopped_importer(void)
{
    struct side *owner = mapped_link(LENGTH);

    child_stop(owner->other->child);
    assert_refused_naming(gw_disconnect(owner->peer, SHORT_MS), -EBUSY, "mapped");
    assert_refused(post(PUT, owner, SEGMENT(0, 0, 1), 1, NULL, NULL), -ECONNRESET);
    assert_no_event(owner->node);

    child_resume(owner->other->child);
    assert_ok(gw_disconnect(owner->peer, PATIENCE_MS));
    assert_ptr_equal(expect_event(owner->node, GW_EVENT_GONE)->peer, owner->peer);
    assert_out_of_reach(owner, -ECONNRESET);
    assert_int_equal(gpu_import_count(), 0);
    assert_ok(gw_deregister(owner->region, 0));
}

static void importer_that_dies_has_let_go(void)
{
    struct side *owner = mapped_link(LENGTH);

    child_stop(owner->other->child);
    assert_refused(gw_disconnect(owner->peer, SHORT_MS), -EBUSY);
    assert_refused(gw_deregister(owner->region, SHORT_MS), -EBUSY);
    child_kill(owner->other->child);
    assert_ok(gw_deregister(owner->region, PATIENCE_MS));
    assert_ok(gw_disconnect(owner->peer, PATIENCE_MS));
    expect_event(owner->node, GW_EVENT_GONE);
}

static void freeing_the_peer_does_not_take_its_mapping_away(void)
{
    struct side *owner = mapped_link(LENGTH);

    child_stop(owner->other->child);
    gw_peer_free(owner->peer);
    assert_refused(gw_deregister(owner->region, SHORT_MS), -EBUSY);
    child_resume(owner->other->child);
    assert_ok(gw_deregister(owner->region, PATIENCE_MS));
    assert_out_of_reach(owner, -ECONNRESET);
    assert_no_event(owner->node);
}

static void stopped_peer_holds_up_only_what_it_has_mapped(void)
{
    struct side *owner = mapped_link(LENGTH);
    gw_region *unseen = expose_buffer(owner->node, owner->buffer, "unseen", READ_WRITE);

    child_stop(owner->other->child);
    assert_ok(gw_deregister(unseen, PATIENCE_MS));
}

static void close_gives_up_on_a_stopped_importer(void)
{
    struct side *owner = mapped_link(LENGTH);

    child_stop(owner->other->child);
    node_close(owner->node);
    child_resume(owner->other->child);
    side_expect(owner->other, GW_EVENT_GONE);
    assert_out_of_reach(owner, -ECONNRESET);
}

/* Scattered puts, more than the library issues at once. */
struct flood {
    gw_request *requests[48];
};

static struct flood start_flood(const struct side *user)
{
    struct segments segments = random_two_way_segments(user->buffer->length, 1000);
    struct flood flood;
    gw_list *list;

    assert_ok(gw_prepare_list(user->region, user->remote, segments.at, segments.count, &list));
    for (size_t i = 0; i < COUNT(flood.requests); i++)
        assert_ok(gw_put_list(list, TRANSFER(.timeout_ms = GW_FOREVER), &flood.requests[i]));
    gw_list_free(list);
    return flood;
}

static void assert_flood_ends(struct flood flood, int failure)
{
    for (size_t i = 0; i < COUNT(flood.requests); i++)
        assert_ends(flood.requests[i], gw_wait(flood.requests[i], PATIENCE_MS) ? failure : 0);
}

static void deregister_in_mid_transfer_lets_nothing_land_late(void)
{
    struct side *user = mapped_link(8 * LENGTH);
    struct flood flood = start_flood(user);

    assert_ok(side_deregister(user->other, PATIENCE_MS));
    assert_int_equal(gpu_import_count(), 0);
    buffer_randomise(user->other->buffer);
    assert_flood_ends(flood, -ESTALE);
    assert_buffers(user);
    assert_direct(side_reach(user, user->other->buffer, DATA));
}

static void owner_killed_in_mid_transfer_leaves_the_card_sound(void)
{
    struct side *user = mapped_link(8 * LENGTH);
    struct flood flood = start_flood(user);

    child_kill(user->other->child);
    assert_flood_ends(flood, -ECONNRESET);
    expect_event(user->node, GW_EVENT_GONE);
    assert_int_equal(gpu_import_count(), 0);
    assert_direct(side_join(user, side_new(here.remote, LENGTH, NULL)));
}

/* It has looked the region up with no GPU memory of its own, and so has mapped nothing. */
static struct side *link_that_registers_late(void)
{
    struct side *owner =
        side_around(buffer_in(owners_process(), GPU, PLAIN, LENGTH), test_options(NULL));
    struct side *user = side_connect(&(struct side){.node = node_open(NULL)}, side_listen(owner));

    assert_int_equal(gpu_import_count(), 0);
    user->buffer = buffer_new(GPU, LENGTH);
    user->other = owner;
    return user;
}

/* Mapping starts here. */
static void register_late(struct side *user)
{
    user->region = register_buffer(user->node, user->buffer);
}

static void first_request_waits_for_the_mapping(void)
{
    struct side *user = link_that_registers_late();

    child_stop(user->other->child);
    register_late(user);
    gw_request *waiting = start(GET, user, 0, KIB, NULL);
    gw_request *cancelled = start_all(PUT, user, NULL);
    assert_ends(start_all(PUT, user, TRANSFER(.timeout_ms = SHORT_MS)), -ETIMEDOUT);
    gw_cancel(cancelled);
    assert_ends(cancelled, -ECANCELED);
    assert_pending(waiting);

    child_resume(user->other->child);
    assert_path(waiting, GW_PATH_DIRECT, NULL);
    model(GET, user, 0, KIB);
    assert_buffers(user);
    assert_direct(user);
}

static void owner_may_die_before_it_has_shared(void)
{
    struct side *user = link_that_registers_late();

    child_stop(user->other->child);
    register_late(user);
    gw_request *waiting = start_all(GET, user, TRANSFER(.timeout_ms = GW_FOREVER));
    assert_pending(waiting);
    child_kill(user->other->child);
    assert_ends(waiting, -ECONNRESET);
    assert_buffer(user->buffer);
}

static void region_may_go_before_it_is_mapped(void)
{
    struct side *user = link_that_registers_late();

    assert_ok(side_deregister(user->other, PATIENCE_MS));
    register_late(user);
    assert_status(side_transfer(PUT, user, SEGMENT(0, 0, LENGTH), 1).status, -ESTALE);
    assert_int_equal(gpu_import_count(), 0);
    assert_buffers(user);
}

static void mapping_goes_with_the_last_handle(void)
{
    struct side *user = link_new(LENGTH, NULL);
    gw_remote *first = user->remote;

    user->remote = look_up(user->peer, DATA);
    assert_int_equal(gpu_import_count(), 1);
    gw_remote_free(first);
    assert_direct(user);
    gw_remote_free(user->remote);
    assert_eventually(gpu_import_count() == 0);
    user->remote = look_up(user->peer, DATA);
    assert_direct(user);
}

#define EITHER_MEMORY .pairs = LIKE_PAIRS, .needs = ACROSS
#define GPU_MEMORY .pairs = GPU_GPU, .needs = ACROSS

static const struct test tests[] = {
    TEST(stopped_owner_is_reached, EITHER_MEMORY),
    TEST(deregister_waits_for_a_stopped_importer, EITHER_MEMORY),
    TEST(disconnect_waits_for_a_stopped_importer, EITHER_MEMORY),
    TEST(importer_that_dies_has_let_go, EITHER_MEMORY),
    TEST(freeing_the_peer_does_not_take_its_mapping_away, .needs = ACROSS),
    TEST(stopped_peer_holds_up_only_what_it_has_mapped, .needs = ACROSS),
    TEST(close_gives_up_on_a_stopped_importer, .needs = ACROSS),
    TEST(deregister_in_mid_transfer_lets_nothing_land_late, EITHER_MEMORY),
    TEST(owner_killed_in_mid_transfer_leaves_the_card_sound, EITHER_MEMORY),
    TEST(first_request_waits_for_the_mapping, GPU_MEMORY),
    TEST(owner_may_die_before_it_has_shared, GPU_MEMORY),
    TEST(region_may_go_before_it_is_mapped, GPU_MEMORY),
    TEST(mapping_goes_with_the_last_handle, .pairs = GPU_GPU, .needs = ACROSS | STAND_IN),
};
TEST_MAIN(tests, LOCAL)
