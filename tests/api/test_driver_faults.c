/* SPDX-License-Identifier: Apache-2.0 */
/* A driver that fails or dawdles costs a request at most: never wrong bytes, and never the node. */
#include "support.h"

#define LENGTH scaled(6 * MIB, MIB)

enum { OUT_OF_MEMORY = 2, UNKNOWN_ERROR = 999, FOR_EVER = -1 };

static void fail_copies(int after_calls, int times)
{
    gpu_fail_call("cuMemcpyAsync", after_calls, times, UNKNOWN_ERROR);
    gpu_fail_call("cuLaunchKernel", after_calls, times, UNKNOWN_ERROR);
}

static void failed_copy_fails_the_request_with_its_cause(void)
{
    struct side *user = link_new(LENGTH, OPTIONS(.lanes = 2, .staging_bytes = SMALLEST_STAGING));
    /* A direct transfer is one launch, so there is no second call to fail. */
    const bool direct = goes_direct(here.local, here.remote);
    const char *call = direct ? "cuLaunchKernel" : "cuMemcpyAsync";

    /* More failures than there are staging buffers, so that a leak of them shows. */
    for (size_t round = 0; round < scaled(40, 4); round++) {
        fail_copies(direct || round % 4 < 2 ? 0 : 1, FOR_EVER);
        const struct gw_segment halves[] = {{0, LENGTH / 2, LENGTH / 2},
                                            {LENGTH / 2, 0, LENGTH / 2}};
        gw_request *request;
        assert_ok(
            post(round % 2 ? GET : PUT, user, halves, 2, TRANSFER(.notification = ""), &request));
        assert_refused_naming(gw_wait(request, PATIENCE_MS), -EIO, call);
        assert_mentions(request_info(request).error, call);
        gw_request_free(request);
    }
    fail_copies(0, 0);
    side_expect_nothing(user->other);
    assert_no_event(user->node);
    assert_usable(user);
}

static void failed_copy_releases_the_stream(void)
{
    struct side *user = link_new(LENGTH, OPTIONS(.flags = GW_NO_KERNEL));
    const struct gw_stream *stream = stream_new();

    gpu_fail_call("cuMemcpyAsync", 0, FOR_EVER, UNKNOWN_ERROR);
    gw_request *request = start_all(GET, user, TRANSFER(.before = stream));
    assert_eventually(stream_idle(stream));
    assert_ends(request, -EIO);
}

/* The kernel is launched before the stream is held, so its failure refuses the request. */
static void failed_launch_holds_no_stream(void)
{
    struct side *user = link_new(LENGTH, NULL);
    const struct gw_stream *stream = stream_new();

    fail_copies(0, FOR_EVER);
    assert_refused_naming(
        post(GET, user, SEGMENT(0, 0, LENGTH), 1, TRANSFER(.before = stream), NULL), -EIO,
        "cuLaunchKernel");
    assert_eventually(stream_idle(stream));
    fail_copies(0, 0);
    assert_usable(user);
}

/* Registers and transfers for the first time. Gives the first failure. */
static int first_use(struct side *user, struct buffer *near, struct buffer *far,
                     const struct gw_stream *stream)
{
    const struct gw_transfer_options *ordered = TRANSFER(.after = stream, .before = stream);
    struct side mine = {0};
    gw_region *owned;
    gw_request *request;

    int status = gw_register(user->node, near->memory, near->length, NULL, &mine.region);
    if (status == 0)
        status = gw_register(user->other->node, far->memory, far->length, NULL, &owned);
    if (status != 0)
        return status;
    const char *name = text("%p", (void *)owned);
    assert_ok(gw_expose(owned, name, READ_WRITE));
    mine.remote = look_up(user->peer, name);
    status = post(PUT, &mine, SEGMENT(0, 0, near->length), 1, ordered, &request);
    return status ? status : gw_wait(request, PATIENCE_MS);
}

static void any_call_may_fail_once(void)
{
    static const char *const calls[] = {
        "cuCtxGetStreamPriorityRange",
        "cuStreamCreateWithPriority",
        "cuMemHostRegister_v2",
        "cuMemHostGetDevicePointer_v2",
        "cuPointerGetAttributes",
        "cuMemGetAddressRange_v2",
        "cuCtxPushCurrent_v2",
        "cuStreamGetCtx",
        "cuStreamIsCapturing",
        "cuStreamWaitValue32_v2",
        "cuEventCreate",
        "cuEventRecord",
        "cuEventQuery",
        "cuMemcpyAsync",
        "cuMemHostAlloc",
        "cuLaunchKernel",
        "cuStreamWriteValue32_v2",
    };
    const size_t length = 256 * KIB;
    const struct gw_stream *stream = stream_new();
    struct buffer *near = buffer_new(GPU, length), *far = buffer_new(GPU, length);

    for (size_t i = 0; i < COUNT(calls) * scaled(4, 1); i++) {
        const char *call = calls[i % COUNT(calls)];
        int after_calls = (int)(i / COUNT(calls));
        struct side *user = link_new(KIB, OPTIONS(.staging_bytes = SMALLEST_STAGING));
        buffer_randomise(near);
        memcpy(far->model, near->model, length);

        gpu_fail_call(call, after_calls, 1, UNKNOWN_ERROR);
        plant_stale_error();
        int status = first_use(user, near, far, stream);
        gpu_fail_call(call, 0, 0, 0);
        if (status != 0) {
            check_refusal(WHERE, call, status, status, "");
            if (status == -EINPROGRESS)
                fail_test("%s failed once, after %d calls, and the put hangs", call, after_calls);
            status = first_use(user, near, far, stream);
        }
        if (status != 0)
            fail_test("%s failed once, after %d calls, and now: %s", call, after_calls,
                      gw_last_error());
        assert_buffer(far);
        assert_eventually(stream_idle(stream));
        node_close(user->node);
        node_close(user->other->node);
    }
}

static void full_card_is_out_of_memory(void)
{
    void *memory = NULL;
    gpu_fail_call("cuMemAlloc_v2", 0, 1, OUT_OF_MEMORY);
    assert_refused_naming(gw_alloc(gpu_device(), KIB, &memory), -ENOMEM, "memory");
    assert_null(memory);
    assert_ok(gw_alloc(gpu_device(), KIB, &memory));
    assert_ok(gw_free(gpu_device(), memory));
}

static void context_that_would_not_open_is_tried_again(void)
{
    void *memory;
    gpu_fail_call("cuDevicePrimaryCtxRetain", 0, 1, OUT_OF_MEMORY);
    assert_true(gw_alloc(gpu_device(), KIB, &memory) < 0);
    assert_mentions(gw_last_error(), "cuDevicePrimaryCtxRetain");
    assert_ok(gw_alloc(gpu_device(), KIB, &memory));
    assert_ok(gw_free(gpu_device(), memory));
}

static void stream_that_faults_fails_what_waits_for_it(void)
{
    struct side *user = link_new(LENGTH, NULL), *owner = user->other;
    const struct gw_stream *stream = stream_new();
    struct gate *kernel = gate_new(stream);
    gw_request *request = start_all(PUT, user, TRANSFER(.after = stream));
    gw_remote *remote;

    assert_ok(
        gw_expose_after(register_buffer(owner->node, owner->buffer), "late", GW_READ, stream));
    gpu_fail_call("cuEventQuery", 0, FOR_EVER, UNKNOWN_ERROR);
    gate_open(kernel);
    assert_ends(request, -EIO);
    assert_refused(gw_lookup(user->peer, "late", PATIENCE_MS, &remote), -EIO);
    assert_buffers(user);
}

/* In these, the stand-in makes every copy this late. */
#define SLOW_COPIES "FAKE_COPY_DELAY_US=60000"
#define COPY_DELAY_MS 60

/*
 * Managed memory, which the CPU may read and write. A copy of the test's own would be just as late
 * as the library's, and so would hide it.
 */
static struct buffer *watched_buffer(size_t length)
{
    return buffer_over(HOST, gpu_alloc_as(MANAGED, length), length);
}

static struct side *watched_link(void)
{
    struct side *user = side_on(node_open(NULL), watched_buffer(MIB));
    return side_join(user, side_on(node_open(NULL), watched_buffer(MIB)));
}

static void slow_copies_have_landed_at_the_end(void)
{
    struct side *user = watched_link();
    assert_usable(user);

    buffer_randomise(user->buffer);
    model(PUT, user, 0, MIB);
    start_all(PUT, user, TRANSFER(.notification = ""));
    expect_message(user->other->node, "");
    assert_buffers(user);
}

static void slow_copies_have_drained_when_memory_is_given_back(void)
{
    enum { CANCEL, DISCONNECT, CLOSE, DEREGISTER };
    static const struct {
        enum op op;
        int way;
    } endings[] = {{GET, CANCEL},     {GET, DISCONNECT}, {GET, CLOSE},
                   {PUT, DISCONNECT}, {PUT, CLOSE},      {PUT, DEREGISTER}};

    for (size_t i = 0; i < COUNT(endings); i++) {
        struct side *user = watched_link();
        struct side *target = endings[i].op == GET ? user : user->other;
        gw_request *request = start_all(endings[i].op, user, NULL);

        /* The bytes are copied out and then in: this is the middle of the second copy. */
        nap_ms(COPY_DELAY_MS * 3 / 2);
        switch (endings[i].way) {
        case CANCEL:
            gw_cancel(request);
            assert_int_not_equal(gw_wait(request, PATIENCE_MS), -EINPROGRESS);
            break;
        case DISCONNECT:
            assert_ok(gw_disconnect(target->peer, GW_FOREVER));
            break;
        case CLOSE:
            node_close(target->node);
            break;
        default:
            assert_ok(gw_deregister(target->region, PATIENCE_MS));
        }
        buffer_fill(target->buffer, 0);
        nap_ms(2 * COPY_DELAY_MS);
        assert_buffer(target->buffer);
    }
}

static const struct test tests[] = {
    TEST(failed_copy_fails_the_request_with_its_cause, .pairs = GPU_PAIRS, .needs = STAND_IN),
    TEST(failed_copy_releases_the_stream, .pairs = GPU_GPU, .needs = STAND_IN),
    TEST(failed_launch_holds_no_stream, .pairs = GPU_GPU, .needs = STAND_IN),
    TEST(failed_copy_fails_the_request_with_its_cause, .pairs = GPU_GPU, .needs = STAND_IN | ACROSS,
         .only = LOCAL),
    TEST(any_call_may_fail_once, .needs = STAND_IN),
    TEST(full_card_is_out_of_memory, .needs = STAND_IN, .only = ONCE),
    TEST(context_that_would_not_open_is_tried_again, .needs = STAND_IN | OWN_PROCESS, .only = ONCE),
    TEST(stream_that_faults_fails_what_waits_for_it, .needs = STAND_IN, .only = ONCE),
    TEST(slow_copies_have_landed_at_the_end, .setting = SLOW_COPIES),
    TEST(slow_copies_have_drained_when_memory_is_given_back, .setting = SLOW_COPIES),
};
TEST_MAIN(tests, EVERY_TRANSPORT)
