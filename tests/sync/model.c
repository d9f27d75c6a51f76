/* SPDX-License-Identifier: Apache-2.0 */
#include "model.h"

#include "base/hash.h"
#include "base/numbers.h"
#include "check.h"
#include "cluster/job.h"
#include "random.h"

#include <stdlib.h>
#include <string.h>

#define CHANGES_EVERY 61
#define GAP 0xa5

static uint64_t mix(uint64_t a, uint64_t b)
{
    a = (a ^ b * 0x9e3779b97f4a7c15U) * 0xbf58476d1ce4e5b9U;
    return a ^ a >> 29;
}

static uint8_t byte_at(uint64_t seed, uint64_t dense, uint64_t version, uint64_t index)
{
    static const uint16_t changing[] = {0x3, 0xf, 0xff, 0xffff};
    const uint64_t word = mix(mix(seed, dense), index / 2);
    const uint64_t change = mix(word, (version + (word >> 16) % CHANGES_EVERY) / CHANGES_EVERY);

    return (uint8_t)((word ^ (change & changing[word >> 40 & 3])) >> index % 2 * 8);
}

struct array array_of(const struct whole *whole)
{
    struct array array = {.whole = whole};

    memcpy(array.shape, whole->shape, sizeof array.shape);
    return array;
}

uint64_t array_bytes(const struct array *array)
{
    uint64_t bytes = array->whole->itemsize;

    for (size_t i = 0; i < array->whole->axis_count; i++)
        bytes *= array->shape[i];
    return bytes;
}

/* The caller frees it. Version 0 is only gaps. */
static uint8_t *image_of(const struct array *array, struct history history, uint64_t version)
{
    const struct whole *whole = array->whole;
    const uint64_t seed = mix(history.seed, gw_hash(whole->name, strlen(whole->name)));
    const uint64_t count = version ? array_bytes(array) / whole->itemsize : 0;
    uint8_t *image = malloc(array->size);

    require(image);
    memset(image, GAP, array->size);
    for (uint64_t element = 0; element < count; element++) {
        uint64_t place = array->first;
        uint64_t index = 0;
        uint64_t slab = whole->itemsize;
        for (uint64_t i = whole->axis_count, rest = element; i-- > 0; rest /= array->shape[i]) {
            place += rest % array->shape[i] * (uint64_t)array->strides[i];
            index += (array->offsets[i] + rest % array->shape[i]) * slab;
            slab *= whole->shape[i];
        }
        for (size_t i = 0; i < whole->itemsize; i++)
            image[place + i] = byte_at(seed, version / history.dense_every, version, index + i);
    }
    return image;
}

void array_fill(const struct array *array, struct history history, uint64_t version)
{
    uint8_t *image = image_of(array, history, version);

    assert_ok(gw_copy(array->device, array->memory, image, array->size));
    free(image);
}

bool array_holds(const struct array *array, struct history history, uint64_t version)
{
    uint8_t *image = image_of(array, history, version);
    uint8_t *found = malloc(array->size);

    require(found);
    assert_ok(gw_copy(array->device, found, array->memory, array->size));
    const bool same = memcmp(found, image, array->size) == 0;
    free(image);
    free(found);
    return same;
}

void array_open(struct array *array, struct gw_device device, bool scrambled)
{
    const size_t axes = array->whole->axis_count;
    size_t order[] = {0, 1, 2, 3};

    if (scrambled && random_below(2))
        shuffle(order, axes, sizeof *order);
    array->device = device;
    array->first = scrambled ? random_below(3) * array->whole->itemsize : 0;
    const uint64_t lead = array->first;
    uint64_t span = array->whole->itemsize;
    for (size_t left = axes; left > 0; left--) {
        const size_t axis = order[left - 1];
        const uint64_t count = array->shape[axis] ? array->shape[axis] : 1;
        const bool backwards = scrambled && random_below(8) == 0;

        span += scrambled && left < axes ? random_below(2) * 16 : 0;
        array->strides[axis] = backwards ? -(int64_t)span : (int64_t)span;
        array->first += backwards ? (count - 1) * span : 0;
        span *= count;
    }
    array->size = lead + span;
    assert_ok(gw_alloc(device, array->size, (void **)&array->memory));
    array_fill(array, (struct history){0, 1}, 0);
}

void array_close(struct array *array)
{
    assert_ok(gw_free(array->device, array->memory));
}

struct gw_tensor array_tensor(const struct array *array)
{
    const struct whole *whole = array->whole;

    return (struct gw_tensor){
        whole->name,       "void",       whole->itemsize, array->memory + array->first,
        whole->axis_count, array->shape, array->strides,  array->offsets,
        whole->shape};
}

gw_job *job_of(gw_node *node, int rank, int rank_count, const char *const *addresses)
{
    gw_job *job = calloc(1, sizeof *job + (size_t)rank_count * sizeof(char *));

    require(job);
    *job = (gw_job){.node = node, .rank = rank, .ranks = rank_count};
    for (int i = 0; i < rank_count; i++)
        job->addresses[i] = strdup(addresses[i]);
    return job;
}

/* ---- Ranks and workers in one process ---- */

struct member ranks[MOST_RANKS], workers[WORKERS];
struct gw_device devices[8];
size_t device_count;
enum gw_transport worker_transport;

static int open_nodes(__attribute__((unused)) void **state)
{
    struct gw_options options = {
        .size = sizeof options, .key = "a key for this test alone", .lanes = 1};

    device_count = 0;
    for (enum gw_memory kind = GW_MEMORY_HOST; gw_memory_name(kind); kind++) {
        int count;
        assert_ok(gw_device_count(kind, &count));
        for (int index = 0; index < count && index < (kind == GW_MEMORY_CUDA ? 2 : 1); index++)
            devices[device_count++] = (struct gw_device){kind, index};
    }
    for (int i = 0; i < MOST_RANKS + WORKERS; i++) {
        gw_node **node = i < MOST_RANKS ? &ranks[i].node : &workers[i - MOST_RANKS].node;
        options.transport = i < MOST_RANKS ? GW_TRANSPORT_AUTO : worker_transport;
        assert_ok(gw_open(&options, node));
        assert_ok(gw_listen(*node, "127.0.0.1:0"));
    }
    return 0;
}

static int close_nodes(__attribute__((unused)) void **state)
{
    for (int i = 0; i < MOST_RANKS + WORKERS; i++)
        gw_close(i < MOST_RANKS ? ranks[i].node : workers[i - MOST_RANKS].node);
    return 0;
}

void start_members(int rank_count, uint64_t publisher_flags, uint64_t subscriber_flags)
{
    const char *addresses[MOST_RANKS];

    for (int i = 0; i < rank_count; i++)
        addresses[i] = gw_address(ranks[i].node);
    for (int i = 0; i < rank_count; i++) {
        const struct gw_publisher_options options = {
            sizeof options, job_of(ranks[i].node, i, rank_count, addresses), NULL, publisher_flags};
        assert_ok(gw_publisher_open(ranks[i].node, "model", &options, &ranks[i].publisher));
        gw_job_free(options.job);
    }
    const struct gw_subscribe_options options = {sizeof options, subscriber_flags, GW_MIB};
    for (int i = 0; i < WORKERS; i++)
        assert_ok(gw_subscribe(workers[i].node, gw_address(ranks->node), "model", &options,
                               &workers[i].subscriber));
}

int stop_members(__attribute__((unused)) void **state)
{
    for (int i = MOST_RANKS + WORKERS; i-- > 0;) {
        struct member *member = i < MOST_RANKS ? &ranks[i] : &workers[i - MOST_RANKS];
        gw_subscriber_close(member->subscriber);
        gw_publisher_close(member->publisher);
        while (member->count > 0)
            array_close(&member->arrays[--member->count]);
        *member = (struct member){.node = member->node};
    }
    return 0;
}

void give(struct member *member, struct array array, struct gw_device device, bool scrambled)
{
    struct array *own = &member->arrays[member->count];

    *own = array;
    array_open(own, device, scrambled);
    member->tensors[member->count++] = array_tensor(own);
}

void publish(struct member *rank, struct history history, uint64_t version)
{
    uint64_t given;

    for (size_t i = 0; i < rank->count; i++)
        array_fill(&rank->arrays[i], history, version);
    assert_ok(gw_publish(rank->publisher, rank->tensors, rank->count, NULL, &given));
    require(given == version);
}

int try_pull(struct member *worker, uint64_t version, int timeout_ms, struct gw_update *update)
{
    const struct gw_pull_options options = {
        .size = sizeof options, .timeout_ms = timeout_ms, .version = version};

    *update = (struct gw_update){.size = sizeof *update};
    return gw_pull(worker->subscriber, worker->tensors, worker->count, &options, update);
}

struct gw_update pull(struct member *worker, struct history history, uint64_t version)
{
    struct gw_update update;

    assert_ok(try_pull(worker, version, 2 * PATIENCE_MS, &update));
    for (size_t i = 0; i < worker->count; i++)
        if (!array_holds(&worker->arrays[i], history, update.version))
            fail_test("tensor %s is not of version %d", worker->arrays[i].whole->name,
                      (int)update.version);
    return update;
}

int run_members(const struct CMUnitTest *tests, size_t count, bool on_verbs)
{
    cmocka_set_skip_filter(getenv("GPUWIRE_TEST_SKIP"));
    worker_transport = on_verbs ? GW_TRANSPORT_VERBS : GW_TRANSPORT_TCP;
    const int failed = _cmocka_run_group_tests(gw_transport_name(worker_transport), tests, count,
                                               open_nodes, close_nodes);
    if (on_verbs)
        return failed;
    worker_transport = GW_TRANSPORT_AUTO;
    return failed + _cmocka_run_group_tests("local", tests, count, open_nodes, close_nodes);
}
