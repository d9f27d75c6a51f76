/* SPDX-License-Identifier: Apache-2.0 */
/* The back end under the whole library: staging, IPC and ordering with streams. */
#include "ends.h"
#include "hook.h"
#include "subject.h"

static const struct gw_device host = {GW_MEMORY_HOST, 0};

struct meeting {
    struct side *user, *owner;
    gw_peer *peer;
};

static struct meeting meet(struct child *child, enum gw_transport transport)
{
    struct side *user = node_in(NULL, transport), *owner = node_in(child, transport);
    return (struct meeting){user, owner, connect_to(user->node, side_listen(owner))};
}

static struct child *second_process(void)
{
    return child_spawn((const char *[]){NULL});
}

static void it_is_staged_over_tcp(void)
{
    struct meeting at = meet(second_process(), GW_TRANSPORT_TCP);
    struct end *near = end_new(at.user, subject()->device),
               *far = end_new(at.owner, subject()->device);

    check_exchange(near, at.peer, far, GW_TRANSPORT_TCP, GW_PATH_STAGED);
    check_exchange(near, at.peer, end_new(at.owner, host), GW_TRANSPORT_TCP, GW_PATH_STAGED);
    check_exchange(end_new(at.user, host), at.peer, far, GW_TRANSPORT_TCP, GW_PATH_STAGED);
}

static void another_process_maps_it_and_maps_it_again(void)
{
    struct meeting at = meet(second_process(), GW_TRANSPORT_LOCAL);
    struct end *near = end_new(at.user, subject()->device),
               *far = end_new(at.owner, subject()->device);

    check_exchange(near, at.peer, far, GW_TRANSPORT_LOCAL, GW_PATH_DIRECT);
    end_renew(far);
    check_exchange(near, at.peer, far, GW_TRANSPORT_LOCAL, GW_PATH_DIRECT);
    assert_ok(side_deregister(&far->side, PATIENCE_MS));
    if (on_stand_in())
        assert_int_equal(HOOK(fake_import_count)(), 0);
}

static void one_process_needs_no_handle(void)
{
    struct meeting at = meet(NULL, GW_TRANSPORT_LOCAL);
    check_exchange(end_new(at.user, subject()->device), at.peer,
                   end_new(at.owner, subject()->device), GW_TRANSPORT_LOCAL, GW_PATH_DIRECT);
}

/* The path between real cards depends on how they are wired, so there only the bytes count. */
static void check_second_card(bool across, enum gw_path path)
{
    struct gw_device second = {subject()->device.kind, !subject()->device.index};
    int count;

    assert_ok(gw_device_count(second.kind, &count));
    if (count < 2)
        skip_test("needs two cards");
    struct meeting at = meet(across ? second_process() : NULL, GW_TRANSPORT_LOCAL);
    check_exchange(end_new(at.user, second), at.peer, end_new(at.owner, subject()->device),
                   GW_TRANSPORT_LOCAL, on_stand_in() ? path : ANY_PATH);
}

static void a_second_card_reaches_it_with_peer_access(void)
{
    set_variable("FAKE_GPUS", "2");
    set_variable("FAKE_PEER_ACCESS", "1");
    check_second_card(true, GW_PATH_DIRECT);
    check_second_card(false,
                      subject()->device.kind == GW_MEMORY_MLU ? GW_PATH_STAGED : GW_PATH_DIRECT);
}

static void and_is_staged_without(void)
{
    set_variable("FAKE_GPUS", "2");
    set_variable("FAKE_PEER_ACCESS", "0");
    hook("fake_call_count");
    check_second_card(true, GW_PATH_STAGED);
    check_second_card(false, GW_PATH_STAGED);
}

struct ordered {
    struct end *near, *far;
    gw_remote *remote;
    struct gw_stream stream;
    uint8_t *model;
    uint8_t *spare; /* on the device */
};

static struct ordered prepare_ordered(void)
{
    struct meeting at = meet(NULL, GW_TRANSPORT_TCP);
    struct ordered made = {.near = end_new(at.user, subject()->device),
                           .far = end_new(at.owner, host),
                           .stream = {application_stream(), subject()->device},
                           .model = random_host_bytes(END_LENGTH),
                           .spare = device_bytes(END_LENGTH)};
    made.remote = look_up(at.peer, made.far->name);
    return made;
}

static void a_put_waits_for_a_stream(void)
{
    struct ordered it = prepare_ordered();
    gw_request *request;

    assert_ok(gw_copy(subject()->device, it.spare, it.model, END_LENGTH));
    struct gw_stream_wait *hold = hold_stream(it.stream.handle);
    APPLICATION(copy, it.near->memory, it.spare, END_LENGTH, it.stream.handle);
    assert_ok(gw_put(it.near->side.region, it.remote, SEGMENT(0, 0, END_LENGTH), 1,
                     TRANSFER(.after = &it.stream), &request));
    assert_pending(request);
    release_stream_wait(hold);
    assert_ends(request, 0);
    assert_end_bytes(it.far, it.model);
}

static void a_stream_waits_for_a_get(void)
{
    struct ordered it = prepare_ordered();
    gw_request *request;

    end_write(it.far, it.model);
    assert_ok(gw_get(it.near->side.region, it.remote, SEGMENT(0, 0, END_LENGTH), 1,
                     TRANSFER(.before = &it.stream), &request));
    APPLICATION(copy, it.spare, it.near->memory, END_LENGTH, it.stream.handle);
    APPLICATION(stream_wait, it.stream.handle);
    assert_device_bytes(it.spare, it.model, END_LENGTH);
    assert_ends(request, 0);
}

static bool is_idle(void *stream)
{
    const struct gw_vendor *vendor = subject()->vendor;
    return GW_WITHIN(vendor, subject()->device.index, vendor->stream_is_idle(stream)) == true;
}

static void a_failure_lets_the_stream_go(void)
{
    struct ordered it = prepare_ordered();
    gw_request *request;

    /* The request is behind this hold, so it cannot start before its deadline. */
    struct gw_stream_wait *hold = hold_stream(it.stream.handle);
    assert_ok(gw_get(it.near->side.region, it.remote, SEGMENT(0, 0, END_LENGTH), 1,
                     TRANSFER(.after = &it.stream, .before = &it.stream, .timeout_ms = SHORT_MS),
                     &request));
    assert_ends(request, -ETIMEDOUT);
    release_stream_wait(hold);
    assert_eventually(is_idle(it.stream.handle));
}

const struct test transfer_tests[] = {
    TEST(it_is_staged_over_tcp),
    TEST(another_process_maps_it_and_maps_it_again),
    TEST(one_process_needs_no_handle),
    TEST(a_second_card_reaches_it_with_peer_access, .needs = OWN_PROCESS),
    TEST(and_is_staged_without, .needs = OWN_PROCESS),
    TEST(a_put_waits_for_a_stream),
    TEST(a_stream_waits_for_a_get),
    TEST(a_failure_lets_the_stream_go),
    {0},
};
