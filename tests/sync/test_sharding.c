/* SPDX-License-Identifier: Apache-2.0 */
/* Ranks and workers in one process, on every kind of memory that there is. usage: [CASES [SEED
 * [verbs]]] */
#include "model.h"

#include "base/numbers.h"
#include "check.h"
#include "random.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

static long case_count = 10;
static const char *seed = "1";

/* ---- Random shardings ---- */

static void draw_whole(struct whole *whole, int number, int test_case)
{
    static const uint64_t sizes[] = {0, 1, 2, 3, 5, 7, 16, 33, 64, 150, 256, 320, 1000, 20011};
    uint64_t room = 200000;

    *whole = (struct whole){.itemsize = 1U << random_below(4),
                            .axis_count = random_below(MOST_AXES + 1)};
    snprintf(whole->name, sizeof whole->name, "%d.%d", test_case, number);
    room /= whole->itemsize;
    for (size_t i = whole->axis_count; i-- > 0; room /= GW_MAX(whole->shape[i], 1))
        do
            whole->shape[i] = sizes[random_below(GW_COUNT(sizes))];
        while (whole->shape[i] > room || (whole->shape[i] == 0 && random_below(4)));
}

/* Each half of the ranks gets one side of a cut anywhere, or both of a pair get all. */
/* NOLINTNEXTLINE(misc-no-recursion): two levels */
static void deal(struct array array, int first, int count, const struct gw_device *usual)
{
    struct array rest = array;

    if (count == 1) {
        give(&ranks[first], array,
             random_below(5) ? usual[first] : devices[random_below(device_count)],
             random_below(3) == 0);
        return;
    }
    if (array.whole->axis_count && (count > 2 || random_below(3))) {
        const size_t axis = random_below(array.whole->axis_count);
        array.shape[axis] = random_below(array.shape[axis] + 1);
        rest.shape[axis] -= array.shape[axis];
        rest.offsets[axis] += array.shape[axis];
    }
    deal(array, first, count / 2, usual);
    deal(rest, first + count / 2, count - count / 2, usual);
}

static uint64_t draw_model(struct whole *wholes, int rank_count, int test_case)
{
    struct gw_device usual[MOST_RANKS + WORKERS];
    uint64_t bytes = 0;

    for (size_t i = 0; i < GW_COUNT(usual); i++)
        usual[i] =
            devices[random_below(2) ? GW_MIN(1, device_count - 1) : random_below(device_count)];
    for (int i = 0; i < TENSORS; i++) {
        draw_whole(&wholes[i], i, test_case);
        struct array wanted = array_of(&wholes[i]);
        deal(wanted, 0, rank_count, usual);
        for (size_t axis = 0; axis < wholes[i].axis_count; axis++) {
            if (wanted.shape[axis] == 0 || random_below(2))
                continue;
            wanted.offsets[axis] = random_below(wanted.shape[axis]);
            wanted.shape[axis] = 1 + random_below(wanted.shape[axis] - wanted.offsets[axis]);
        }
        for (int k = 0; k < WORKERS; k++)
            give(&workers[k], wanted,
                 random_below(5) ? usual[MOST_RANKS + k] : devices[random_below(device_count)],
                 random_below(2));
        bytes += array_bytes(&wanted);
    }
    return bytes;
}

TEST(any_shards_reach_any_parts)
{
    struct whole wholes[TENSORS];
    uint64_t by_delta = 0;

    random_seed(seed, gw_transport_name(worker_transport));
    for (int test_case = 0; test_case < case_count; test_case++) {
        const int rank_count = 1 + (int)random_below(MOST_RANKS);
        const struct history history = {random_below(1000), 4};
        const uint64_t bytes = draw_model(wholes, rank_count, test_case);

        start_members(rank_count, random_below(6) ? 0 : GW_SNAPSHOT_ON_HOST, 0);
        for (uint64_t version = 1; version <= 5; version++) {
            for (int i = 0; i < rank_count; i++)
                publish(&ranks[i], history, version);
            for (int i = 0; i < WORKERS; i++) {
                if (version > 1 && random_below(4) == 0)
                    continue;
                if (random_below(4) == 0)
                    array_fill(&workers[i].arrays[random_below(TENSORS)], history, 0);
                const struct gw_update update = pull(&workers[i], history, version);
                /* A relay passes on the padding of each tensor too. */
                assert_true(version > 1 ||
                            update.bytes - bytes <= (update.relayed_bytes ? 1000 : 0));
                by_delta += update.bytes < bytes / 2;
            }
        }
        stop_members(NULL);
    }
    assert_true(by_delta > 0);
}

/* ---- Ranks ---- */

static const struct whole matrix = {"matrix", 2, 2, {1024, 1024}};

static struct array rows(uint64_t first, uint64_t count)
{
    return (struct array){&matrix, .offsets = {first}, .shape = {count, 1024}};
}

static void halve(uint64_t subscriber_flags)
{
    start_members(2, 0, subscriber_flags);
    for (uint64_t i = 0; i < 2; i++) {
        give(&ranks[i], rows(512 * i, 512), *devices, false);
        give(&workers[i], array_of(&matrix), *devices, false);
    }
}

TEST(a_version_exists_once_every_rank_has_published_it)
{
    const struct history history = {1, 1000};
    struct gw_update update;

    halve(0);
    for (uint64_t version = 1; version <= 2; version++) {
        publish(&ranks[version % 2], history, version);
        assert_status(try_pull(workers, 0, SHORT_MS, &update), -EINPROGRESS);
        assert_true(array_holds(workers->arrays, history, version - 1));
        publish(&ranks[1 - version % 2], history, version);
        assert_int_equal(pull(workers, history, 0).version, version);
        assert_ok(gw_publisher_wait(ranks[1].publisher, 0, 1, PATIENCE_MS));
        assert_status(gw_publisher_wait(ranks[1].publisher, 0, 2, 0), -EINPROGRESS);
    }
}

TEST(a_rank_that_is_ahead_spoils_no_worker)
{
    const struct history history = {1, 3};
    struct gw_update update;

    halve(0);
    for (uint64_t version = 1; version <= 2; version++) {
        for (int i = 0; i < 2; i++)
            publish(&ranks[i], history, version);
        pull(&workers[version - 1], history, version);
    }
    publish(ranks, history, 3);
    assert_refused_naming(gw_publisher_wait(ranks->publisher, 3, 1, 2 * SHORT_MS), -EINPROGRESS,
                          "rank 1");
    assert_int_equal(pull(workers, history, 0).version, 2);
    array_fill(workers[1].arrays, history, 0);
    assert_refused_naming(try_pull(&workers[1], 0, 2 * SHORT_MS, &update), -EINPROGRESS,
                          "rank 1 has yet to finish version 3");
    assert_true(array_holds(workers[1].arrays, history, 0));
    publish(&ranks[1], history, 3);
    assert_int_equal(pull(&workers[1], history, 0).version, 3);
}

TEST(ranks_may_reshard_between_versions)
{
    const struct history history = {1, 1000};

    halve(0);
    for (uint64_t version = 1; version <= 4; version++) {
        for (uint64_t i = 0, cut = version < 3 ? 512 : 100; i < 2; i++) {
            array_close(&ranks[i].arrays[--ranks[i].count]);
            give(&ranks[i], i ? rows(cut, 1024 - cut) : rows(0, cut), *devices, false);
            publish(&ranks[i], history, version);
        }
        assert_int_equal(pull(workers, history, version).bytes < 100000, version % 2 == 0);
    }
}

TEST(shards_that_do_not_fit_together_are_refused)
{
    static const struct whole other = {"matrix", 2, 2, {1024, 8}};
    const struct {
        struct array second;
        const char *cause;
    } cases[] = {{rows(600, 424), "leave some of it out"},
                 {rows(500, 524), "overlap in part"},
                 {array_of(&other), "(1024, 8) at rank 1"}};
    struct gw_update update;

    halve(0);
    for (size_t i = 0; i < GW_COUNT(cases); i++) {
        array_close(&ranks[1].arrays[--ranks[1].count]);
        give(&ranks[1], cases[i].second, *devices, false);
        for (int k = 0; k < 2; k++)
            publish(&ranks[k], (struct history){1, 1}, i + 1);
        assert_refused_naming(try_pull(workers, i + 1, PATIENCE_MS, &update), -EINVAL,
                              cases[i].cause);
        assert_true(array_holds(workers->arrays, (struct history){1, 1}, 0));
    }
}

TEST(after_one_rank_fails_no_later_version_is_made_of_two_steps)
{
    const struct history history = {1, 1};
    struct gw_update update;
    uint64_t version;

    halve(0);
    for (int i = 0; i < 2; i++)
        publish(&ranks[i], history, 1);
    pull(workers, history, 1);
    publish(ranks, history, 2);
    assert_status(gw_publish(ranks[1].publisher, &(struct gw_tensor){0}, 1, NULL, &version),
                  -EINVAL);
    assert_refused_naming(gw_publish(ranks[1].publisher, ranks[1].tensors, 1, NULL, &version),
                          -EINVAL, "close it");
    assert_refused_naming(gw_publisher_wait(ranks->publisher, 2, 1, PATIENCE_MS), -ECONNRESET,
                          "rank 1 has gone");
    assert_refused_naming(try_pull(workers, 0, 5 * SHORT_MS, &update), -EINPROGRESS,
                          "rank 1 has gone");
}

/* ---- A trainer that does not wait ---- */

static const struct whole large = {"large", 8, 2, {512, 1024}};
static atomic_bool training;

/* Its arrays hold the even and the odd versions, so a step takes no time. */
static void *train(void *unused)
{
    for (uint64_t step = 1, version; training; step++)
        for (int i = 0; i < 2; i++)
            training &=
                gw_publish(ranks[i].publisher, &ranks[i].tensors[step % 2], 1, NULL, &version) == 0;
    return unused;
}

static void race(uint64_t dense_every)
{
    const struct history history = {1, dense_every};
    struct gw_update update;
    pthread_t trainer;
    int wrong = 0;

    start_members(2, 0, GW_NO_RELAY);
    for (uint64_t i = 0; i < 4; i++) {
        give(&ranks[i / 2], (struct array){&large, {256 * (i / 2)}, {256, 1024}, .size = 0},
             *devices, false);
        array_fill(&ranks[i / 2].arrays[i % 2], history, 2 + i % 2);
    }
    give(&workers[1], array_of(&large), *devices, false);
    training = true;
    require(pthread_create(&trainer, NULL, train, NULL) == 0);
    for (int i = 0; i < 6; i++) {
        array_fill(workers[1].arrays, history, 0);
        wrong += try_pull(&workers[1], 0, 2 * PATIENCE_MS, &update) != 0 ||
                 !array_holds(workers[1].arrays, history, 2 + update.version % 2);
    }
    const bool kept_on = atomic_exchange(&training, false);
    pthread_join(trainer, NULL);
    assert_true(kept_on);
    assert_int_equal(wrong, 0);
}

TEST(a_slow_worker_gets_whole_versions_through_deltas)
{
    race(1000);
}

TEST(a_slow_worker_gets_whole_versions_when_everything_changes)
{
    race(1);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(any_shards_reach_any_parts, stop_members),
        cmocka_unit_test_teardown(a_version_exists_once_every_rank_has_published_it, stop_members),
        cmocka_unit_test_teardown(a_rank_that_is_ahead_spoils_no_worker, stop_members),
        cmocka_unit_test_teardown(ranks_may_reshard_between_versions, stop_members),
        cmocka_unit_test_teardown(shards_that_do_not_fit_together_are_refused, stop_members),
        cmocka_unit_test_teardown(after_one_rank_fails_no_later_version_is_made_of_two_steps,
                                  stop_members),
        cmocka_unit_test_teardown(a_slow_worker_gets_whole_versions_through_deltas, stop_members),
        cmocka_unit_test_teardown(a_slow_worker_gets_whole_versions_when_everything_changes,
                                  stop_members),
    };

    case_count = argc > 1 ? strtol(argv[1], NULL, 10) : case_count;
    seed = argc > 2 ? argv[2] : seed;
    return run_members(tests, GW_COUNT(tests), argc > 3);
}
