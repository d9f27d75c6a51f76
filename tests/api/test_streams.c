/* SPDX-License-Identifier: Apache-2.0 */
/* A transfer can wait for a stream, and a stream for a transfer, with no call to synchronise. */
#include "support.h"

#define LENGTH MIB

/* A copy between two buffers, queued on a stream and applied to the models. */
static void queue_copy(const struct gw_stream *stream, struct buffer *to, const struct buffer *from)
{
    stream_copy(stream, to->memory, from->memory, from->length);
    memcpy(to->model, from->model, from->length);
}

static void assert_put_waits_for(const struct gw_stream *stream, bool names_device)
{
    struct side *user = link_new(LENGTH, NULL);
    struct buffer *result = buffer_new(GPU, LENGTH);
    struct gw_stream lent = {stream->handle, names_device ? stream->device : (struct gw_device){0}};

    struct gate *kernel = gate_new(stream);
    queue_copy(stream, user->buffer, result);
    gw_request *request = start_all(PUT, user, TRANSFER(.after = &lent));
    memset(&lent, 0xff, sizeof lent);
    /* Work that is queued afterwards is none of the request's business. */
    struct gate *next_kernel = gate_new(stream);
    assert_pending(request);

    gate_open(kernel);
    assert_ends(request, 0);
    model(PUT, user, 0, LENGTH);
    gate_open(next_kernel);
    assert_buffers(user);
}

static void put_waits_for_a_stream(void)
{
    assert_put_waits_for(stream_new(), true);
}

static void stream_is_on_the_regions_device_by_default(void)
{
    assert_put_waits_for(stream_new(), false);
}

static void put_waits_for_the_default_stream(void)
{
    assert_put_waits_for(stream_default(), false);
}

static void notification_waits_for_each_of_several_streams(void)
{
    struct side *user = link_new(KIB, NULL);
    const struct gw_stream streams[] = {*stream_new(), *stream_new(), *stream_new()};

    for (size_t last = 0; last < COUNT(streams); last++) {
        struct gate *kernels[COUNT(streams)];
        for (size_t i = 0; i < COUNT(streams); i++)
            kernels[i] = gate_new(&streams[i]);
        gw_request *request =
            start_notify(user->peer, "", TRANSFER(.after = streams, .after_count = COUNT(streams)));
        for (size_t i = 1; i < COUNT(streams); i++)
            gate_open(kernels[(last + i) % COUNT(streams)]);
        assert_pending(request);
        gate_open(kernels[last]);
        assert_ends(request, 0);
    }
    assert_refused(gw_notify(user->peer, "", 0,
                             TRANSFER(.after = streams, .after_count = GW_MAX_AFTER + 1), NULL),
                   -E2BIG);
}

static void no_stream_is_not_the_default_stream(void)
{
    struct side *user = link_new(LENGTH, NULL);
    const struct gw_stream *stream = stream_default();

    gate_new(stream);
    assert_ends(start(PUT, user, 0, LENGTH / 2, NULL), 0);
    assert_ends(start(GET, user, LENGTH / 2, LENGTH / 2, NULL), 0);
    assert_false(stream_idle(stream));
}

static void notification_says_when_the_stream_got_there(void)
{
    struct side *user = link_new(LENGTH, NULL), *owner = user->other;
    struct buffer *result = buffer_new(GPU, LENGTH);
    const struct gw_stream *stream = stream_new();
    struct gate *kernel = gate_new(stream);

    queue_copy(stream, owner->buffer, result);
    start_notify(owner->peer, "ready", TRANSFER(.after = stream));
    assert_no_event(user->node);
    gate_open(kernel);
    expect_message(user->node, "ready");
    assert_moves(GET, user, SEGMENT(0, 0, LENGTH), 1);
}

/* A get that cannot start while its owner is stopped, and a copy of its result behind the hold. */
struct held_get {
    struct child *owner;
    struct side *user;
    struct buffer *witness;
    gw_request *request;
};

static struct held_get start_held_get(const struct gw_stream *stream, int timeout_ms)
{
    struct held_get held = {child_new(HOST, LENGTH, 0), .witness = buffer_new(GPU, LENGTH)};
    held.user = side_connect(side_new(GPU, LENGTH, NULL), held.owner->address);

    child_stop(held.owner);
    start_notify(held.user->peer, "", NULL);
    held.request = start_all(
        GET, held.user, TRANSFER(.flags = GW_FENCE, .before = stream, .timeout_ms = timeout_ms));
    stream_copy(stream, held.witness->memory, held.user->buffer->memory, LENGTH);
    return held;
}

static void assert_waits_for_a_get(const struct gw_stream *stream)
{
    struct held_get held = start_held_get(stream, 0);
    assert_held(stream);
    child_resume(held.owner);
    assert_eventually(stream_idle(stream));
    assert_int_equal(buffer_count(held.witness, CHILD_BYTE), LENGTH);
    assert_ends(held.request, 0);
}

static void stream_waits_for_a_get(void)
{
    assert_waits_for_a_get(stream_new());
}

static void default_stream_waits_for_a_get(void)
{
    assert_waits_for_a_get(stream_default());
}

static void deadline_releases_the_stream(void)
{
    const struct gw_stream *stream = stream_new();
    struct held_get held = start_held_get(stream, SHORT_MS);
    assert_eventually(stream_idle(stream));
    assert_ends(held.request, -ETIMEDOUT);
}

static void cancel_releases_the_stream(void)
{
    const struct gw_stream *stream = stream_new();
    struct held_get held = start_held_get(stream, 0);
    assert_held(stream);
    gw_cancel(held.request);
    assert_eventually(stream_idle(stream));
    assert_ends(held.request, -ECANCELED);
}

static void lost_peer_releases_the_stream(void)
{
    const struct gw_stream *stream = stream_new();
    struct held_get held = start_held_get(stream, 0);
    gw_request_free(held.request);
    assert_held(stream);
    child_kill(held.owner);
    assert_eventually(stream_idle(stream));
}

static void close_releases_the_stream(void)
{
    const struct gw_stream *stream = stream_new();
    struct held_get held = start_held_get(stream, 0);
    assert_held(stream);
    node_close(held.user->node);
    assert_eventually(stream_idle(stream));
}

static void refused_post_holds_no_stream(void)
{
    struct side *user = link_new(LENGTH, OPTIONS(.max_requests = 1));
    const struct gw_stream *stream = stream_new();
    const struct gw_transfer_options *holding = TRANSFER(.before = stream);

    assert_refused(post(PUT, user, SEGMENT(1, 0, LENGTH), 1, holding, NULL), -ERANGE);
    assert_ok(post(PUT, user, NULL, 0, NULL, NULL));
    assert_refused(post(PUT, user, SEGMENT(0, 0, LENGTH), 1, holding, NULL), -EAGAIN);
    assert_eventually(stream_idle(stream));
}

/* Fill, send, fill again: each put must see its own fill, and neither the last nor the next. */
static void one_stream_drives_a_pipeline(void)
{
    const size_t piece = 32 * KIB, rounds = scaled(32, 8);
    struct side *user = link_new(rounds * piece, OPTIONS(.lanes = 2));
    struct buffer *results = buffer_new(GPU, rounds * piece);
    const struct gw_stream *stream = stream_new();
    const struct gw_transfer_options *in_order = TRANSFER(.after = stream, .before = stream);

    for (size_t i = 0; i < rounds; i++) {
        stream_copy(stream, user->buffer->memory, results->memory + i * piece, piece);
        assert_ok(post(PUT, user, SEGMENT(0, i * piece, piece), 1, in_order, NULL));
    }
    memcpy(user->other->buffer->model, results->model, rounds * piece);
    assert_eventually(stream_idle(stream));
    assert_buffer(user->other->buffer);
    for (size_t i = 0; i < rounds; i++)
        assert_ok(expect_event(user->node, GW_EVENT_DONE)->status);
}

static int open_gate(void *gate)
{
    gate_open(gate);
    return 0;
}

static void lookups_wait_for_the_owners_stream(void)
{
    struct side *user = link_new(LENGTH, NULL), *owner = user->other;
    struct buffer *result = buffer_new(GPU, LENGTH);
    const struct gw_stream *stream = stream_new();
    gw_region *region = register_buffer(owner->node, owner->buffer);
    gw_region *rival = register_buffer(owner->node, result);
    struct gate *kernel = gate_new(stream);

    queue_copy(stream, owner->buffer, result);
    assert_ok(gw_expose_after(region, "result", GW_READ, &(struct gw_stream){stream->handle, {0}}));
    assert_refused(gw_expose(rival, "result", GW_READ), -EEXIST);
    assert_refused(gw_lookup(user->peer, "result", SHORT_MS, &user->remote), -ETIMEDOUT);
    look_up(user->peer, DATA);

    later_start(open_gate, kernel);
    user->remote = look_up(user->peer, "result");
    assert_true(stream_idle(stream));
    assert_moves(GET, user, SEGMENT(0, 0, LENGTH), 1);
}

static int withdraw(void *region)
{
    return gw_deregister(region, PATIENCE_MS);
}

static void region_withdrawn_before_it_is_ready_ends_the_lookup(void)
{
    struct side *user = link_new(LENGTH, NULL), *owner = user->other;
    gw_region *region = register_buffer(owner->node, owner->buffer);
    gw_remote *remote;

    assert_ok(gw_expose_after(region, "result", GW_READ, stream_stuck()));
    struct later *withdrawing = later_start(withdraw, region);
    assert_refused(gw_lookup(user->peer, "result", PATIENCE_MS, &remote), -ENOENT);
    assert_ok(later_result(withdrawing));
}

static void assert_stream_refused(struct side *user, const struct gw_stream *stream, int status,
                                  const char *word)
{
    const struct gw_segment *all = SEGMENT(0, 0, LENGTH);
    gw_region *region = register_buffer(user->node, user->buffer);

    assert_refused_naming(post(PUT, user, all, 1, TRANSFER(.after = stream), NULL), status, word);
    assert_refused_naming(post(GET, user, all, 1, TRANSFER(.before = stream), NULL), status, word);
    assert_refused_naming(gw_notify(user->peer, "", 0, TRANSFER(.after = stream), NULL), status,
                          word);
    assert_refused_naming(gw_expose_after(region, "name", GW_READ, stream), status, word);
    assert_ok(gw_deregister(region, 0));
}

static void capturing_stream_is_refused(void)
{
    enum { CAPTURE_MODE_RELAXED = 2 };
    struct side *user = link_new(LENGTH, NULL);
    const struct gw_stream *stream = stream_new();
    void *graph;

    CU(cuStreamBeginCapture_v2, stream->handle, CAPTURE_MODE_RELAXED);
    assert_stream_refused(user, stream, -EINVAL, "captur");
    /* This fails if the library has spoiled the capture. */
    CU(cuStreamEndCapture, stream->handle, &graph);
    CU(cuGraphDestroy, graph);
    assert_buffers(user);
    assert_ends(start_all(PUT, user, TRANSFER(.after = stream, .before = stream)), 0);
}

/* In global mode, one unsafe driver call from any thread of the process would end the capture. */
static void transfers_do_not_spoil_a_capture_on_another_stream(void)
{
    enum { CAPTURE_MODE_GLOBAL = 0 };
    struct side *user = link_new(LENGTH, NULL), *owner = user->other;
    struct buffer *captured = buffer_new(GPU, 2 * KIB);
    struct buffer *late = buffer_in(owner->child, here.remote, PLAIN, LENGTH);
    struct segments segments = random_two_way_segments(LENGTH, 500);
    const struct gw_stream *capturing = stream_new(), *stream = stream_new();
    gw_request *request;
    gw_list *list;
    void *graph;

    CU(cuStreamBeginCapture_v2, capturing->handle, CAPTURE_MODE_GLOBAL);
    stream_copy(capturing, captured->memory, captured->memory + KIB, KIB);

    /* Mapping, serving a peer, a table, a wait, a hold, an end that nobody waits for, unmapping. */
    struct side *second = side_reach(user, late, "late");
    model(PUT, owner, 0, LENGTH / 2);
    assert_ok(side_transfer(PUT, owner, SEGMENT(0, 0, LENGTH / 2), 1).status);
    model_transfer(PUT, user->buffer, late, segments.at, segments.count);
    assert_ok(gw_prepare_list(user->region, second->remote, segments.at, segments.count, &list));
    assert_ok(gw_put_list(list, TRANSFER(.after = stream, .before = stream), &request));
    assert_ends(request, 0);
    model(GET, user, 0, LENGTH);
    assert_ok(post(GET, user, SEGMENT(0, 0, LENGTH), 1, NULL, NULL));
    assert_ok(expect_event(user->node, GW_EVENT_DONE)->status);
    assert_ok(side_deregister(second->other, PATIENCE_MS));

    CU(cuStreamEndCapture, capturing->handle, &graph);
    CU(cuGraphDestroy, graph);
    assert_buffers(user);
    assert_buffer(late);
}

static void stream_on_no_device_is_refused(void)
{
    struct side *user = link_new(LENGTH, NULL);

    assert_stream_refused(user, &(struct gw_stream){0}, -EINVAL, "stream");
    assert_stream_refused(user, &(struct gw_stream){NULL, device_of(HOST)}, -EINVAL, "stream");
    assert_stream_refused(user, &(struct gw_stream){NULL, {GW_MEMORY_CUDA, 999}}, -ENODEV, "999");
    assert_no_event(user->node);
    assert_buffers(user);
    assert_usable(user);
}

static void host_memory_can_follow_a_stream(void)
{
    struct side *user =
        side_on(node_open(NULL), buffer_over(HOST, gpu_alloc_pinned(LENGTH), LENGTH));
    struct buffer *result = buffer_new(GPU, LENGTH);
    const struct gw_stream *stream = stream_new();

    user = side_join(user, side_new(HOST, LENGTH, NULL));
    struct gate *kernel = gate_new(stream);
    queue_copy(stream, user->buffer, result);
    gw_request *request = start_all(PUT, user, TRANSFER(.after = stream));
    assert_pending(request);
    gate_open(kernel);
    assert_ends(request, 0);
    model(PUT, user, 0, LENGTH);
    assert_buffers(user);
}

static const struct test tests[] = {
    TEST(put_waits_for_a_stream, .pairs = GPU_HOST | GPU_GPU),
    TEST(stream_is_on_the_regions_device_by_default, .pairs = GPU_GPU, .only = ONCE),
    TEST(put_waits_for_the_default_stream, .pairs = GPU_GPU, .only = ONCE),
    TEST(notification_waits_for_each_of_several_streams, .needs = A_GPU, .only = ONCE),
    TEST(no_stream_is_not_the_default_stream, .pairs = GPU_GPU),
    TEST(host_memory_can_follow_a_stream, .needs = A_GPU),
    TEST(notification_says_when_the_stream_got_there, .pairs = HOST_GPU),
    TEST(stream_waits_for_a_get, .needs = A_GPU),
    TEST(default_stream_waits_for_a_get, .needs = A_GPU, .only = ONCE),
    TEST(deadline_releases_the_stream, .needs = A_GPU, .only = ONCE),
    TEST(cancel_releases_the_stream, .needs = A_GPU, .only = ONCE),
    TEST(lost_peer_releases_the_stream, .needs = A_GPU, .only = ONCE),
    TEST(close_releases_the_stream, .needs = A_GPU),
    TEST(refused_post_holds_no_stream, .pairs = GPU_GPU, .only = ONCE),
    TEST(one_stream_drives_a_pipeline, .pairs = GPU_HOST | GPU_GPU),
    TEST(lookups_wait_for_the_owners_stream, .pairs = HOST_GPU),
    TEST(region_withdrawn_before_it_is_ready_ends_the_lookup, .pairs = HOST_GPU, .only = ONCE),
    TEST(capturing_stream_is_refused, .pairs = GPU_GPU, .only = ONCE),
    TEST(transfers_do_not_spoil_a_capture_on_another_stream, .pairs = GPU_GPU),
    TEST(transfers_do_not_spoil_a_capture_on_another_stream, .pairs = GPU_HOST | GPU_GPU,
         .needs = ACROSS, .only = LOCAL),
    TEST(put_waits_for_a_stream, .pairs = GPU_GPU, .needs = ACROSS, .only = LOCAL),
    TEST(one_stream_drives_a_pipeline, .pairs = GPU_GPU, .needs = ACROSS, .only = LOCAL),
    TEST(stream_on_no_device_is_refused, .needs = A_GPU, .only = ONCE),

    TEST(put_waits_for_a_stream, .pairs = GPU_GPU, .needs = OLD_DRIVER, .only = ONCE),
    TEST(stream_waits_for_a_get, .needs = OLD_DRIVER, .only = ONCE),
    TEST(default_stream_waits_for_a_get, .needs = OLD_DRIVER, .only = ONCE),
    TEST(deadline_releases_the_stream, .needs = OLD_DRIVER, .only = ONCE),
    TEST(close_releases_the_stream, .needs = OLD_DRIVER, .only = ONCE),
    TEST(one_stream_drives_a_pipeline, .pairs = GPU_GPU, .needs = OLD_DRIVER, .only = ONCE),
    TEST(lookups_wait_for_the_owners_stream, .pairs = HOST_GPU, .needs = OLD_DRIVER, .only = ONCE),
};
TEST_MAIN(tests, EVERY_TRANSPORT)
