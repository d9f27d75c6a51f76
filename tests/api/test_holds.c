/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A card has a few hardware queues for all streams. If the library's copies shared one with a
 * stream that it holds, they would wait for their own end. So only a few streams may be held.
 */
#include "support.h"

/* Half of CUDA's default number of queues. */
#define MOST_HELD 4
#define LENGTH (256 * KIB)

/* A driver from before CUDA 11.7 holds a stream in a host function, and runs one at a time. */
static size_t most_held(void)
{
    return cu.cuStreamWaitValue32_v2 ? MOST_HELD : 1;
}

/* What the application does with the bytes that it waits for: a copy down, and one up again. */
struct consumer {
    const struct side *user;
    struct buffer *witness, *upload;
};

static struct consumer consumer_new(const struct side *user)
{
    const size_t length = user->buffer->length;
    struct consumer consumer = {user, buffer_over(HOST, gpu_alloc_pinned(length), length),
                                buffer_new(GPU, length)};
    memcpy(consumer.upload->model, user->other->buffer->model, length);
    return consumer;
}

static void consume(struct consumer consumer, const struct gw_stream *stream, size_t at,
                    size_t length)
{
    stream_copy(stream, consumer.witness->memory + at, consumer.user->buffer->memory + at, length);
    stream_copy(stream, consumer.upload->memory + at, consumer.witness->memory + at, length);
}

static void many_held_streams_do_not_block_the_transfers(void)
{
    const size_t piece = scaled(LENGTH, 16 * KIB), count = scaled(40, 8);
    struct side *user = link_new(count * piece, NULL);
    struct consumer consumer = consumer_new(user);
    const struct gw_stream *first = stream_new(), *streams[MOST_HELD] = {NULL};

    for (size_t i = 0; i < most_held(); i++)
        streams[i] = stream_new();
    struct gate *kernel = gate_new(first);
    for (size_t i = 0; i < count; i++) {
        const struct gw_stream *stream = streams[i % most_held()];
        start(GET, user, i * piece, piece, TRANSFER(.after = first, .before = stream));
        consume(consumer, stream, i * piece, piece);
    }
    assert_held(streams[0]);
    gate_open(kernel);
    for (size_t i = 0; i < most_held(); i++)
        assert_eventually(stream_idle(streams[i]));
    assert_buffer(consumer.upload);
}

static void one_held_stream_does_not_block_eight_lanes(void)
{
    const size_t length = scaled(64 * MIB, MIB), piece = length / 8;
    struct side *user = link_new(length, OPTIONS(.lanes = 8));
    struct consumer consumer = consumer_new(user);
    const struct gw_stream *first = stream_new(), *stream = stream_new();

    /* The gate makes sure that the copies are queued before any of the library's. */
    struct gate *kernel = gate_new(first);
    gw_request *request = start_all(GET, user, TRANSFER(.after = first, .before = stream));
    for (size_t at = 0; at < length; at += piece)
        consume(consumer, stream, at, piece);
    gate_open(kernel);
    assert_ends(request, 0);
    assert_eventually(stream_idle(stream));
    assert_buffer(consumer.upload);
}

static int open_the_gate(void *gate)
{
    gate_open(gate);
    return 0;
}

/* Like the lazy loading of a kernel, it waits for every stream, and blocks launches and copies. */
static void freeing_memory_behind_a_hold_does_not_block_the_transfer(void)
{
    const size_t length = scaled(64 * MIB, MIB);
    struct side *user = link_new(length, NULL);
    struct consumer consumer = consumer_new(user);
    const struct gw_stream *first = stream_new(), *stream = stream_new();

    for (unsigned round = 0; round < 2; round++) {
        void *spare = gpu_alloc_as(PLAIN, 4 * MIB);
        struct gate *kernel = gate_new(first);
        gw_request *request = start_all(GET, user,
                                        TRANSFER(.flags = round ? GW_VERIFY : 0, .after = first,
                                                 .before = stream, .timeout_ms = PATIENCE_MS / 2));
        consume(consumer, stream, 0, length);
        struct later *opening = later_start(open_the_gate, kernel);
        gpu_release(spare);
        assert_ok(later_result(opening));
        assert_ends(request, 0);
        assert_buffer(consumer.upload);
    }
}

static void one_stream_too_many_is_refused_until_another_is_released(void)
{
    struct side *user = link_new(LENGTH, NULL);
    const struct gw_stream *first = stream_new(), *extra = stream_new(),
                           *streams[MOST_HELD] = {NULL};
    const struct gw_transfer_options *too_many = TRANSFER(.before = extra, .notification = "");
    gw_request *holding[MOST_HELD] = {NULL}, *refused = NULL;

    for (size_t i = 0; i < most_held(); i++)
        streams[i] = stream_new();
    struct gate *kernel = gate_new(first);
    for (size_t i = 0; i < most_held(); i++)
        holding[i] = start(GET, user, 0, 0, TRANSFER(.after = first, .before = streams[i]));

    for (enum op op = PUT; op <= GET; op++)
        assert_refused_naming(post(op, user, SEGMENT(0, 0, LENGTH), 1, too_many, &refused), -EAGAIN,
                              "CUDA_DEVICE_MAX_CONNECTIONS");
    assert_null(refused);
    assert_no_event(user->other->node);

    /* It is streams that count, not requests. */
    assert_ends(start(GET, user, 0, 0, TRANSFER(.before = streams[0])), 0);
    gw_cancel(holding[0]);
    assert_ends(holding[0], -ECANCELED);
    gw_request *admitted = start(PUT, user, 0, KIB, too_many);
    model(PUT, user, 0, KIB);

    gate_open(kernel);
    assert_ends(admitted, 0);
    for (size_t i = 1; i < most_held(); i++)
        assert_ends(holding[i], 0);
    assert_buffers(user);
}

static void card_with_one_queue_can_hold_no_stream(void)
{
    struct side *user = link_new(LENGTH, NULL);
    const struct gw_stream *stream = stream_new();

    assert_refused_naming(
        post(GET, user, SEGMENT(0, 0, LENGTH), 1, TRANSFER(.before = stream), NULL), -ENOTSUP,
        "CUDA_DEVICE_MAX_CONNECTIONS");
    assert_no_event(user->node);
    assert_true(stream_idle(stream));
    assert_buffers(user);
    assert_ends(start_all(GET, user, TRANSFER(.after = stream)), 0);
}

static const struct test tests[] = {
    TEST(many_held_streams_do_not_block_the_transfers, .pairs = GPU_HOST | GPU_GPU),
    TEST(many_held_streams_do_not_block_the_transfers, .pairs = GPU_GPU, .needs = OLD_DRIVER,
         .only = ONCE),
    TEST(one_held_stream_does_not_block_eight_lanes, .pairs = GPU_HOST | GPU_GPU,
         .lab_pairs = GPU_HOST),
    TEST(many_held_streams_do_not_block_the_transfers, .pairs = GPU_GPU, .needs = ACROSS,
         .only = LOCAL),
    TEST(freeing_memory_behind_a_hold_does_not_block_the_transfer, .pairs = GPU_HOST | GPU_GPU,
         .lab_pairs = GPU_HOST),
    TEST(freeing_memory_behind_a_hold_does_not_block_the_transfer, .pairs = GPU_GPU,
         .needs = ACROSS, .only = LOCAL),
    TEST(one_stream_too_many_is_refused_until_another_is_released, .pairs = GPU_GPU, .only = ONCE),
    TEST(one_stream_too_many_is_refused_until_another_is_released, .pairs = GPU_GPU,
         .needs = OLD_DRIVER, .only = ONCE),
    TEST(card_with_one_queue_can_hold_no_stream, .pairs = GPU_GPU, .only = ONCE,
         .setting = "CUDA_DEVICE_MAX_CONNECTIONS=1"),
};
TEST_MAIN(tests, EVERY_TRANSPORT)
