/* SPDX-License-Identifier: Apache-2.0 */
/* Batches of copies: seeded lists against memcpy. */
#include "hook.h"
#include "subject.h"

#define LENGTH MIB
#define SLOTS 3
#define SEGMENTS ((size_t)200)
#define ROUNDS 12
#define STRIDED_PIECES 8

static void close_queue(void *queue)
{
    subject()->ops->queue_close(queue);
}

static struct gw_queue *open_queue(bool kernel, uint64_t staging)
{
    struct gw_queue_shape shape = {SLOTS, 2 * SEGMENTS + LENGTH / GW_BATCH_GRAIN, 2, staging,
                                   kernel};
    struct gw_queue *queue;

    assert_ok(subject()->ops->queue_open(subject()->device.index, shape, &queue));
    defer(END_STREAMS, close_queue, queue);
    const char *reason = subject()->ops->queue_no_kernel(queue);
    require(reason ? reason[0] : kernel && subject()->ops->table_open);
    return queue;
}

static void run_batch(struct gw_queue *queue, int slot, const struct gw_batch *batch)
{
    int status;

    assert_ok(subject()->ops->queue_copy(queue, slot, batch));
    assert_eventually((status = subject()->ops->queue_test(queue, slot)) != -EINPROGRESS);
    assert_ok(status);
}

static void model_batch(const struct gw_batch *batch, uint8_t *local, uint8_t *remote)
{
    for (const struct gw_piece *at = batch->pieces; at < batch->pieces + batch->count; at++) {
        for (uint64_t run = 0; run < at->count; run++) {
            uint8_t *near = local + (at->local + run * (uint64_t)at->local_stride);
            uint8_t *far = remote + (at->remote + run * (uint64_t)at->remote_stride);
            memcpy(batch->put ? far : near, batch->put ? near : far, at->length);
        }
    }
}

/* The engine hands a queue no empty pieces. */
static struct gw_batch random_list(enum op op, struct gw_piece *pieces)
{
    struct gw_batch batch = {pieces, .put = op == PUT};

    while (batch.count < 2) {
        struct segments list = random_segments(op, LENGTH, (struct shape){SEGMENTS, 8 * KIB});
        batch.count = 0;
        batch.bytes = list.bytes;
        for (const struct gw_segment *at = list.at; at < list.at + list.count; at++)
            if (at->length)
                pieces[batch.count++] =
                    (struct gw_piece){at->local_offset, at->remote_offset, at->length, .count = 1};
    }
    return batch;
}

/* Places a piece's runs in a part of the memory. Only a source's runs may overlap. */
static void place_runs(const struct gw_piece *piece, bool is_source, uint64_t *offset,
                       int64_t *stride)
{
    const uint64_t room = LENGTH / STRIDED_PIECES;
    uint64_t step = piece->length + random_below(room / piece->count - piece->length + 1);

    if (is_source && random_below(3) == 0)
        step = random_below(2) * random_below(piece->length);
    bool backwards = random_below(4) == 0;
    *offset += backwards ? room - piece->length : 0;
    *stride = backwards ? -(int64_t)step : (int64_t)step;
}

/* From runs of one byte to runs that the kernel has to cut up, and one plain piece. */
static struct gw_batch random_strided_list(enum op op, struct gw_piece *pieces)
{
    static const uint64_t lengths[STRIDED_PIECES] = {1, 4, 100, 256, 512, 8193, 40000, 20000};
    static const uint64_t counts[STRIDED_PIECES] = {50, 50, 200, 16, 100, 9, 3, 1};
    struct gw_batch batch = {pieces, STRIDED_PIECES, .put = op == PUT, .strided = true};

    for (size_t i = 0; i < STRIDED_PIECES; i++) {
        struct gw_piece *piece = &pieces[i];
        uint64_t start = i * (LENGTH / STRIDED_PIECES);
        *piece = (struct gw_piece){start, start, lengths[i],
                                   .count = counts[i] - random_below(counts[i] / 2 + 1)};
        place_runs(piece, op == PUT, &piece->local, &piece->local_stride);
        place_runs(piece, op == GET, &piece->remote, &piece->remote_stride);
        batch.bytes += piece->length * piece->count;
    }
    return batch;
}

/* Runs the same copies with NULL bases. */
static void run_by_address(struct gw_queue *queue, int slot, struct gw_batch batch)
{
    struct gw_piece *pieces = scratch(batch.count * sizeof *pieces);
    const struct gw_bases *bases = batch.bases;

    for (size_t i = 0; i < batch.count; i++) {
        pieces[i] = batch.pieces[i];
        pieces[i].local += (uintptr_t)bases->local;
        pieces[i].remote += (uintptr_t)bases->remote;
    }
    batch.pieces = pieces;
    batch.bases = &(struct gw_bases){NULL, NULL};
    batch.bases_count = 1;
    run_batch(queue, slot, &batch);
}

static void run_by_table(struct gw_queue *queue, int slot, const struct gw_batch *batch)
{
    struct gw_table *table;

    assert_ok(subject()->ops->table_open(queue, batch, &table));
    run_batch(queue, slot,
              &(struct gw_batch){.bytes = batch->bytes,
                                 .bases = batch->bases,
                                 .bases_count = batch->bases_count,
                                 .put = batch->put,
                                 .table = table});
    subject()->ops->table_close(table);
}

typedef struct gw_batch list_maker(enum op op, struct gw_piece *pieces);

static void move_within_the_device(list_maker *make)
{
    struct gw_queue *queues[] = {open_queue(false, 0), open_queue(true, 0)};
    struct gw_piece *pieces = scratch(SEGMENTS * sizeof *pieces);
    uint8_t *models[4], *memory[4];

    for (int i = 0; i < 4; i++)
        memory[i] = device_copy_of(models[i] = random_host_bytes(LENGTH), LENGTH);
    struct gw_bases bases[] = {{(char *)memory[0], (char *)memory[1]},
                               {(char *)memory[2], (char *)memory[3]}};
    for (int round = 0; round < ROUNDS; round++) {
        struct gw_queue *queue = queues[round % 2];
        struct gw_batch batch = make(round % 3 ? PUT : GET, pieces);
        batch.bases = bases;
        batch.bases_count = COUNT(bases);
        if (round >= ROUNDS - 4)
            for (; batch.bases < bases + COUNT(bases); batch.bases++)
                run_by_address(queue, round % SLOTS, batch);
        else if (round >= ROUNDS / 3 && !subject()->ops->queue_no_kernel(queue))
            run_by_table(queue, round % SLOTS, &batch);
        else
            run_batch(queue, round % SLOTS, &batch);
        model_batch(&batch, models[0], models[1]);
        model_batch(&batch, models[2], models[3]);
        for (int i = 0; i < 4; i++)
            assert_device_bytes(memory[i], models[i], LENGTH);
    }
}

static void lists_move_within_the_device(void)
{
    move_within_the_device(random_list);
}

static void strided_lists_move_within_the_device(void)
{
    move_within_the_device(random_strided_list);
}

/* On CUDA the persistent kernel then does the work. */
static void strided_lists_move_while_a_stream_is_held(void)
{
    struct gw_queue *queue = open_queue(true, 0);
    uint8_t *models[] = {random_host_bytes(LENGTH), random_host_bytes(LENGTH)};
    struct gw_bases bases = {(char *)device_copy_of(models[0], LENGTH),
                             (char *)device_copy_of(models[1], LENGTH)};
    struct gw_piece pieces[STRIDED_PIECES];
    struct gw_batch batch = random_strided_list(PUT, pieces);

    batch.bases = &bases;
    batch.bases_count = 1;
    struct gw_stream_wait *hold = hold_stream(application_stream());
    run_batch(queue, 0, &batch);
    release_stream_wait(hold);
    model_batch(&batch, models[0], models[1]);
    assert_device_bytes(bases.remote, models[1], LENGTH);
}

static void unpin(void *memory)
{
    subject()->ops->unpin(subject()->device.index, memory);
}

static void pack_into_staging_and_back(list_maker *make)
{
    struct gw_piece *pieces = scratch(SEGMENTS * sizeof *pieces);
    const size_t size = 2 * LENGTH;
    uint8_t *model = random_host_bytes(LENGTH), *memory = device_copy_of(model, LENGTH);
    uint8_t *staging = map_pages(size), *staging_model = scratch(size);
    struct gw_bases bases = {(char *)memory, (char *)staging};

    assert_ok(subject()->ops->pin(subject()->device.index, staging, size));
    defer(END_STREAMS, unpin, staging);
    struct gw_queue *queues[] = {open_queue(false, size), open_queue(true, size)};
    for (int round = 0; round < ROUNDS; round++) {
        /* That is the direction in which the device's ranges do not overlap. */
        struct gw_batch batch = make(GET, pieces);
        /* A short batch does not go through CUDA's scratch buffer. */
        if (round % 4 >= 2)
            batch.count = (batch.count + 1) / 2;
        batch.bytes = 0;
        for (size_t i = 0, start = random_below(KIB); i < batch.count; i++) {
            pieces[i].remote = start + batch.bytes;
            pieces[i].remote_stride = (int64_t)pieces[i].length;
            batch.bytes += pieces[i].length * pieces[i].count;
        }
        random_bytes(staging, size);
        memcpy(staging_model, staging, size);
        batch.bases = &bases;
        batch.bases_count = 1;
        batch.put = round % 3;
        batch.remote_is_staging = true;
        if (round >= ROUNDS - 4)
            run_by_address(queues[round % 2], round % SLOTS, batch);
        else
            run_batch(queues[round % 2], round % SLOTS, &batch);
        model_batch(&batch, model, staging_model);
        require(memcmp(staging, staging_model, size) == 0);
        assert_device_bytes(memory, model, LENGTH);
    }
}

static void lists_are_packed_into_staging_and_back(void)
{
    pack_into_staging_and_back(random_list);
}

static void strided_lists_are_packed_into_staging_and_back(void)
{
    pack_into_staging_and_back(random_strided_list);
}

/* They touch on both sides. */
static const struct gw_piece two_runs[] = {{0, 100, 35, .count = 1}, {35, 135, 65, .count = 1}};

static struct gw_batch batch_of_two_runs(void)
{
    struct gw_bases *bases = scratch(sizeof *bases);
    *bases = (struct gw_bases){(char *)device_bytes(KIB), (char *)device_bytes(KIB)};
    return (struct gw_batch){two_runs, COUNT(two_runs), 100, bases, 1, .put = true};
}

/* They may lie in two allocations. */
static void pieces_that_touch_stay_apart(void)
{
    struct gw_batch batch = batch_of_two_runs();
    long before = HOOK(fake_call_count)(subject()->copy);

    run_batch(open_queue(false, 0), 0, &batch);
    assert_int_equal(HOOK(fake_call_count)(subject()->copy) - before, 2);
}

/* Copies 16 runs without a kernel, and checks their bytes and the calls that they took. */
static void check_strided_calls(int64_t local_stride, long calls_2d, long calls)
{
    uint8_t *models[] = {random_host_bytes(KIB), random_host_bytes(KIB)};
    struct gw_bases bases = {(char *)device_copy_of(models[0], KIB),
                             (char *)device_copy_of(models[1], KIB)};
    struct gw_piece piece = {500, 3, 10, 16, local_stride, 20};
    struct gw_batch batch = {&piece, 1, 160, &bases, 1, .put = true, .strided = true};
    long before_2d = HOOK(fake_call_count)(subject()->copy_2d);
    long before = HOOK(fake_call_count)(subject()->copy);

    run_batch(open_queue(false, 0), 0, &batch);
    assert_int_equal(HOOK(fake_call_count)(subject()->copy_2d) - before_2d, calls_2d);
    assert_int_equal(HOOK(fake_call_count)(subject()->copy) - before, calls);
    model_batch(&batch, models[0], models[1]);
    assert_device_bytes(bases.remote, models[1], KIB);
}

static void a_strided_piece_is_one_2d_call(void)
{
    check_strided_calls(30, 1, 0);
    check_strided_calls(10, 1, 0);
}

static void a_stride_that_is_no_pitch_is_a_call_a_run(void)
{
    check_strided_calls(9, 0, 16);
    check_strided_calls(0, 0, 16);
    check_strided_calls(-30, 0, 16);
}

static void a_refused_pitch_is_a_call_a_run(void)
{
    const int invalid_value = 1;

    HOOK(fake_fail_call)(subject()->copy_2d, 0, 1, invalid_value);
    check_strided_calls(30, 1, 16);
}

static void a_failed_batch_leaves_nothing_running(void)
{
    set_variable("FAKE_COPY_DELAY_US", "30000");
    struct gw_batch batch = batch_of_two_runs();
    struct gw_queue *queue = open_queue(false, 0);
    uint8_t *model = random_host_bytes(KIB);
    size_t length;

    assert_ok(gw_copy(subject()->device, batch.bases->local, model, KIB));
    HOOK(fake_fail_call)(subject()->copy, 1, 1, subject()->fault);
    assert_refused_naming(subject()->ops->queue_copy(queue, 0, &batch), -EIO, subject()->copy);
    require(memcmp(HOOK(fake_device_alias)(batch.bases->remote + 100, &length), model, 35) == 0);
    run_batch(queue, 0, &batch);
}

const struct test queue_tests[] = {
    TEST(lists_move_within_the_device),
    TEST(lists_are_packed_into_staging_and_back),
    TEST(strided_lists_move_within_the_device),
    TEST(strided_lists_move_while_a_stream_is_held),
    TEST(strided_lists_are_packed_into_staging_and_back),
    TEST(pieces_that_touch_stay_apart),
    TEST(a_strided_piece_is_one_2d_call),
    TEST(a_stride_that_is_no_pitch_is_a_call_a_run),
    TEST(a_refused_pitch_is_a_call_a_run),
    TEST(a_failed_batch_leaves_nothing_running, .needs = OWN_PROCESS),
    {0},
};
