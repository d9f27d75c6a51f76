/* SPDX-License-Identifier: Apache-2.0 */
/* What holds for every call: sized structs, options, NULL arguments and the error sentence. */
#include "support.h"

#define LENGTH (64 * KIB)

/* Room for any of the header's structs as a later version might have it. */
union grown {
    size_t size;
    unsigned char bytes[512];
};
#define TAIL 64

static struct side *user;
static gw_request *ended;

static int call_open(void *options)
{
    gw_node *node = NULL;
    int status = gw_open(options, &node);
    gw_close(node);
    return status;
}

static int call_register(void *options)
{
    gw_region *region;
    return gw_register(user->node, user->buffer->memory, LENGTH, options, &region);
}

static int call_connect(void *options)
{
    gw_peer *peer;
    return gw_connect(user->node, gw_address(user->other->node), options, &peer);
}

static int call_put(void *options)
{
    return post(PUT, user, SEGMENT(0, 0, 0), 1, options, NULL);
}

static int call_notify(void *options)
{
    return gw_notify(user->peer, "", 0, options, NULL);
}

static int call_device_info(void *info)
{
    return gw_device_info(device_of(HOST), info);
}

static int call_region_info(void *info)
{
    return gw_region_info(user->region, info);
}

static int call_remote_info(void *info)
{
    return gw_remote_info(user->remote, info);
}

static int call_peer_info(void *info)
{
    return gw_peer_info(user->peer, info);
}

static int call_request_info(void *info)
{
    return gw_request_info(ended, info);
}

struct sized_call {
    int (*call)(void *);
    size_t size;
};

static void option_structs_may_grow(void)
{
    static const struct sized_call calls[] = {
        {call_open, sizeof(struct gw_options)},
        {call_register, sizeof(struct gw_region_options)},
        {call_connect, sizeof(struct gw_connect_options)},
        {call_put, sizeof(struct gw_transfer_options)},
        {call_notify, sizeof(struct gw_transfer_options)},
    };
    user = link_new(LENGTH, NULL);

    for (const struct sized_call *at = calls; at < calls + COUNT(calls); at++) {
        union grown *options = scratch(sizeof *options);
        assert_ok(at->call(NULL));
        assert_refused_naming(at->call(options), -EINVAL, "size");
        options->size = at->size;
        options->bytes[at->size + TAIL] = 1;
        assert_ok(at->call(options));
        options->size += TAIL;
        assert_ok(at->call(options));
        options->bytes[options->size - 1] = 1;
        assert_refused(at->call(options), -EINVAL);
        options->size = SIZE_MAX;
        assert_refused_naming(at->call(options), -EINVAL, "size");
    }
    assert_usable(user);
}

static void info_structs_may_grow(void)
{
    static const struct sized_call calls[] = {
        {call_device_info, sizeof(struct gw_device_info)},
        {call_region_info, sizeof(struct gw_region_info)},
        {call_remote_info, sizeof(struct gw_region_info)},
        {call_peer_info, sizeof(struct gw_peer_info)},
        {call_request_info, sizeof(struct gw_request_info)},
    };
    user = link_new(LENGTH, NULL);
    ended = start_all(PUT, user, NULL);
    assert_ok(gw_wait(ended, PATIENCE_MS));

    for (const struct sized_call *at = calls; at < calls + COUNT(calls); at++) {
        union grown *exact = scratch(sizeof *exact), *larger = scratch(sizeof *larger);
        assert_refused(at->call(NULL), -EINVAL);
        assert_refused_naming(at->call(exact), -EINVAL, "size");
        assert_memory_equal(exact, larger, sizeof *exact);

        exact->size = at->size;
        larger->size = at->size + TAIL;
        exact->bytes[exact->size] = larger->bytes[larger->size] = 0x5a;
        assert_ok(at->call(exact));
        assert_ok(at->call(larger));
        assert_int_equal(exact->bytes[at->size], 0x5a);
        assert_int_equal(larger->bytes[at->size + TAIL], 0x5a);
        assert_memory_equal(exact->bytes + sizeof(size_t), larger->bytes + sizeof(size_t),
                            at->size - sizeof(size_t));
    }
}

static void bad_node_options_are_refused(void)
{
    gw_node *node = NULL;
    assert_refused_naming(gw_open(OPTIONS(.lanes = -1), &node), -EINVAL, "lanes");
    assert_refused_naming(gw_open(OPTIONS(.lanes = GW_MAX_LANES + 1), &node), -E2BIG, "lanes");
    assert_refused_naming(gw_open(OPTIONS(.staging_bytes = SMALLEST_STAGING - 1), &node), -EINVAL,
                          "staging");
    assert_refused_naming(gw_open(OPTIONS(.transport = 99), &node), -EINVAL, "transport");
    assert_refused_naming(gw_open(OPTIONS(.max_requests = -1), &node), -EINVAL, "max_requests");
    assert_refused_naming(gw_open(OPTIONS(.interface = "nosuch0"), &node), -ENODEV, "nosuch0");
    assert_refused(gw_open(OPTIONS(.advertise = "host:port"), &node), -EINVAL);
    assert_null(node);
}

static void lanes_are_as_many_as_asked_for(void)
{
    static const int counts[] = {1, 3, GW_MAX_LANES};
    assert_in_range(peer_info(link_new(LENGTH, NULL)->peer).lanes, 1, 8);
    for (size_t i = 0; i < COUNT(counts); i++) {
        user = link_new(8 * MIB, OPTIONS(.lanes = counts[i]));
        assert_int_equal(peer_info(user->peer).lanes, counts[i]);
        assert_int_equal(peer_info(user->other->peer).lanes, counts[i]);
        assert_usable(user);
    }
}

static void nodes_with_unlike_options_work_together(void)
{
    struct side *narrow =
        side_new(here.local, 8 * MIB, OPTIONS(.lanes = 1, .staging_bytes = SMALLEST_STAGING));
    struct side *wide = side_new(here.remote, 8 * MIB, OPTIONS(.lanes = 5));
    user = side_join(narrow, wide);
    assert_usable(user);
    assert_usable(user->other);
    assert_usable(side_join(wide, narrow));
}

static void unknown_flags_are_refused(void)
{
    user = link_new(LENGTH, NULL);
    assert_refused_naming(call_register(REGION(.flags = (uint64_t)1 << 40)), -EINVAL, "flag");
    assert_refused_naming(call_connect(CONNECT(.flags = 1U << 20)), -EINVAL, "flag");
    assert_refused_naming(call_put(TRANSFER(.flags = 1U << 20)), -EINVAL, "flag");
    assert_refused_naming(call_notify(TRANSFER(.flags = 1U << 20)), -EINVAL, "flag");
    assert_no_event(user->node);
    assert_no_event(user->other->node);
    assert_usable(user);
}

static void timeouts_below_forever_are_refused(void)
{
    user = link_new(LENGTH, NULL);
    assert_refused_naming(call_open(OPTIONS(.timeout_ms = -2)), -EINVAL, "timeout");
    assert_refused_naming(call_connect(CONNECT(.timeout_ms = -2)), -EINVAL, "timeout");
    assert_refused_naming(call_put(TRANSFER(.timeout_ms = -2)), -EINVAL, "timeout");
}

static void null_handles_are_refused(void)
{
    const struct gw_segment *one = SEGMENT(0, 0, 1);
    const struct gw_event *event;
    const uint32_t page = 0;
    gw_region *region = NULL;
    gw_remote *remote = NULL;
    gw_peer *peer;
    gw_list *list;
    gw_layout *layout;
    size_t index;
    int fd;
    user = link_new(LENGTH, NULL);

    assert_refused(gw_node_secret(NULL, "purpose", (uint8_t[32]){0}), -EINVAL);
    assert_refused(gw_listen(NULL, ANY_LOOPBACK_PORT), -EINVAL);
    assert_refused(gw_register(NULL, user->buffer->memory, 1, NULL, &region), -EINVAL);
    assert_refused(gw_region_info(NULL, SIZED(gw_region_info)), -EINVAL);
    assert_refused(gw_expose(NULL, "name", GW_READ), -EINVAL);
    assert_refused(gw_deregister(NULL, 0), -EINVAL);
    assert_refused(gw_check_regions(NULL, 0), -EINVAL);
    assert_refused(gw_connect(NULL, gw_address(user->other->node), NULL, &peer), -EINVAL);
    assert_refused(gw_peer_info(NULL, SIZED(gw_peer_info)), -EINVAL);
    assert_refused(gw_lookup(NULL, DATA, PATIENCE_MS, &remote), -EINVAL);
    assert_refused(gw_remote_info(NULL, SIZED(gw_region_info)), -EINVAL);
    assert_refused(gw_put(NULL, user->remote, one, 1, NULL, NULL), -EINVAL);
    assert_refused(gw_get(user->region, NULL, one, 1, NULL, NULL), -EINVAL);
    assert_refused(gw_notify(NULL, "", 0, NULL, NULL), -EINVAL);
    assert_refused(gw_prepare_list(NULL, user->remote, one, 1, &list), -EINVAL);
    assert_refused(gw_prepare_list(user->region, NULL, one, 1, &list), -EINVAL);
    assert_refused(gw_put_list(NULL, NULL, NULL), -EINVAL);
    assert_refused(gw_get_list(NULL, NULL, NULL), -EINVAL);
    assert_refused(gw_prepare_layout(NULL, &user->remote, 1, KIB, &layout), -EINVAL);
    assert_refused(gw_prepare_layout(&user->region, NULL, 1, KIB, &layout), -EINVAL);
    assert_refused(gw_prepare_layout(&region, &user->remote, 1, KIB, &layout), -EINVAL);
    assert_refused(gw_prepare_layout(&user->region, &remote, 1, KIB, &layout), -EINVAL);
    assert_refused(gw_put_pages(NULL, &page, &page, 1, NULL, NULL), -EINVAL);
    assert_refused(gw_get_pages(NULL, &page, &page, 1, NULL, NULL), -EINVAL);
    assert_refused(gw_wait(NULL, 0), -EINVAL);
    assert_refused(gw_wait_any(NULL, 1, 0, &index), -EINVAL);
    assert_refused(gw_request_info(NULL, SIZED(gw_request_info)), -EINVAL);
    assert_refused(gw_next_event(NULL, 0, &event), -EINVAL);
    assert_refused(gw_event_fd(NULL, &fd), -EINVAL);
    assert_null(gw_address(NULL));

    gw_close(NULL);
    gw_peer_free(NULL);
    gw_remote_free(NULL);
    gw_list_free(NULL);
    gw_layout_free(NULL);
    gw_cancel(NULL);
    gw_request_free(NULL);
    gw_event_free(NULL);
    assert_buffers(user);
    assert_usable(user);
}

static void null_outputs_are_refused(void)
{
    user = link_new(LENGTH, NULL);
    ended = start(PUT, user, 0, 0, NULL);

    assert_refused(gw_device_count(GW_MEMORY_HOST, NULL), -EINVAL);
    assert_refused(gw_open(NULL, NULL), -EINVAL);
    assert_refused(gw_register(user->node, user->buffer->memory, 1, NULL, NULL), -EINVAL);
    assert_refused(gw_connect(user->node, gw_address(user->other->node), NULL, NULL), -EINVAL);
    assert_refused(gw_lookup(user->peer, DATA, PATIENCE_MS, NULL), -EINVAL);
    assert_refused(gw_prepare_list(user->region, user->remote, SEGMENT(0, 0, 1), 1, NULL), -EINVAL);
    assert_refused(gw_prepare_layout(&user->region, &user->remote, 1, KIB, NULL), -EINVAL);
    assert_refused(gw_wait_any(&ended, 1, 0, NULL), -EINVAL);
    assert_refused(gw_next_event(user->node, 0, NULL), -EINVAL);
    assert_refused(gw_event_fd(user->node, NULL), -EINVAL);
    assert_usable(user);
}

static int fail_on_this_thread(void *name)
{
    struct gw_device device;
    return gw_device_find(name, &device) != -EINVAL || !strstr(gw_last_error(), name);
}

static void each_thread_has_its_own_last_error(void)
{
    char names[][16] = {"first-thread", "second-thread"};
    assert_ok(fail_on_this_thread("main-thread"));
    run_threads(fail_on_this_thread, names, COUNT(names), sizeof *names);
    assert_mentions(gw_last_error(), "main-thread");
}

static void spoil(char *string)
{
    memset(string, '#', strlen(string));
}

static void strings_are_copied(void)
{
    char *key = text("a key that both nodes share"), *interface = text("lo");
    char *name = text("borrowed");
    gw_node *node = node_open(OPTIONS(.key = key, .interface = interface));
    gw_node *owner = node_open(OPTIONS(.key = key));
    expose_buffer(owner, buffer_new(HOST, LENGTH), name, GW_READ);
    spoil(key);
    spoil(interface);
    spoil(name);

    char *address = text("%s", node_listen(owner));
    gw_peer *peer;
    assert_ok(gw_connect(node, address, CONNECT(.flags = GW_CONNECT_NONBLOCK), &peer));
    spoil(address);
    expect_event(node, GW_EVENT_CONNECTED);
    assert_string_equal(peer_info(peer).address, gw_address(owner));
    look_up(peer, "borrowed");
}

static const struct test tests[] = {
    TEST(option_structs_may_grow),
    TEST(info_structs_may_grow),
    TEST(bad_node_options_are_refused),
    TEST(lanes_are_as_many_as_asked_for),
    TEST(nodes_with_unlike_options_work_together, .pairs = LIKE_PAIRS),
    TEST(unknown_flags_are_refused),
    TEST(timeouts_below_forever_are_refused),
    TEST(null_handles_are_refused),
    TEST(null_outputs_are_refused),
    TEST(each_thread_has_its_own_last_error),
    TEST(strings_are_copied),
};
TEST_MAIN(tests, ONCE)
