/* SPDX-License-Identifier: Apache-2.0 */
/* The rounds, and a second look at what seemed slow. */
#include "tools/check/coordinator.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "tools/check/baseline.h"
#include "tools/check/retest.h"
#include "tools/check/rounds.h"
#include "tools/check/rpc.h"
#include "tools/check/words.h"

#include <poll.h>
#include <stdlib.h>

/*
 * A firewall, a cut link or a wrong MTU would cost the whole --timeout in nearly every step. After
 * so many such steps, pairs get only a multiple of the longest time that a sound one has needed.
 */
#define MOST_STALLED_STEPS 2
#define REACH_MARGIN 4
#define LEAST_REACH_MS 2000 /* outlasts a lost SYN */

/* The second look gets these, or as long as the rounds took. */
#define LEAST_LOOK_STEPS 12
#define LEAST_LOOK_NS (20 * GW_SECOND)
/* So that one burst of other work does not spoil all the measurements of a pair. */
#define LOOK_PAUSE_MS 100

struct coordinator {
    struct rank_conns *rank_conns;
    struct survey *survey;
    uint64_t seed;      /* of the step's first pair; each transfer has other data */
    struct pair **step; /* pairs with no rank in common, tested at once */
    int step_size;
    int stalled_steps;
    double longest_reach_ms; /* of those that succeeded */
};

/* ---- One step ---- */

static int reach_limit_ms(const struct coordinator *coordinator)
{
    int timeout_ms = coordinator->rank_conns->self->options->timeout_ms;
    double enough_ms = GW_MAX(REACH_MARGIN * coordinator->longest_reach_ms, LEAST_REACH_MS);

    return coordinator->stalled_steps < MOST_STALLED_STEPS ? timeout_ms
                                                           : (int)GW_MIN(enough_ms, timeout_ms);
}

/* Learns from the answers how long reaching takes. A pair that was cut short says so. */
static void reach(struct coordinator *coordinator, json_int_t seed)
{
    struct rank_conns *rank_conns = coordinator->rank_conns;
    int limit_ms = reach_limit_ms(coordinator);
    bool stalled = false;

    for (int i = 0; i < coordinator->step_size; i++) {
        const struct pair *pair = coordinator->step[i];
        rank_conns_send(rank_conns, pair->from,
                        json_pack("{ss ss sI si}", "do", "reach", "address",
                                  survey_data_address(coordinator->survey, pair).text, "seed",
                                  seed + i, "limit_ms", limit_ms));
    }
    rank_conns_collect(rank_conns);
    for (int i = 0; i < coordinator->step_size; i++) {
        json_t *answer = rank_conns->lines[coordinator->step[i]->from].answer;
        const char *error = text_of(answer, "error");
        double taken_ms = json_number_value(json_object_get(answer, "ms"));
        if (!error)
            coordinator->longest_reach_ms = GW_MAX(coordinator->longest_reach_ms, taken_ms);
        if (!error || 2 * taken_ms < limit_ms)
            continue;
        stalled = true;
        if (limit_ms < rank_conns->self->options->timeout_ms)
            json_object_set_new(answer, "error",
                                json_string(phrase("%s (it had %.1f s, as others had timed out)",
                                                   error, limit_ms / 1e3)
                                                .text));
    }
    coordinator->stalled_steps += stalled;
}

/* False if the answer is not one. */
static bool take_figures(struct survey *survey, struct pair *pair, json_t *sent)
{
    struct pair now;
    int transport;
    int path;

    if (json_unpack(sent, "{si si sF sF sF sF}", "transport", &transport, "path", &path, "gb_per_s",
                    &now.gb_per_s, "p50_us", &now.p50_us, "p99_us", &now.p99_us, "least_us",
                    &now.least_us) ||
        !gw_transport_name((enum gw_transport)transport) || !(now.gb_per_s > 0 && now.p50_us > 0))
        return false;
    bool first = pair->measurements++ == 0;
    if (first) {
        pair->transport = (enum gw_transport)transport;
        pair->path = (enum gw_path)path;
        pair->reason = survey_keep(survey, text_of(sent, "reason"));
    }
    if (first || now.p50_us < pair->p50_us) {
        pair->p50_us = now.p50_us;
        pair->p99_us = now.p99_us;
    }
    pair->least_us = first ? now.least_us : GW_MIN(pair->least_us, now.least_us);
    pair->latest_gb_per_s = now.gb_per_s;
    pair->gb_per_s = GW_MAX(pair->gb_per_s, now.gb_per_s);
    return true;
}

static void record(struct coordinator *coordinator, struct pair *pair)
{
    json_t *sent = coordinator->rank_conns->lines[pair->from].answer;
    json_t *inspected = coordinator->rank_conns->lines[pair->to].answer;
    const char *error = text_of(text_of(sent, "error") ? sent : inspected, "error");

    if (!error && !(inspected && take_figures(coordinator->survey, pair, sent)))
        error = NONSENSE;
    pair->state = error ? PAIR_FAILED : PAIR_PASSED;
    pair->error = survey_keep(coordinator->survey, error);
}

/* False if its latest RPC failed, or was not answered. */
static bool sender_succeeded(const struct rank_conns *rank_conns, const struct pair *pair)
{
    json_t *answer = rank_conns->lines[pair->from].answer;
    return answer && !text_of(answer, "error");
}

/* Each part ends everywhere before the next begins, so only timed puts run at the same time. */
static void run_step(struct coordinator *coordinator)
{
    struct rank_conns *rank_conns = coordinator->rank_conns;
    json_int_t seed = (json_int_t)(coordinator->seed >> 2);

    reach(coordinator, seed);
    for (int i = 0; i < coordinator->step_size && !ending_signal; i++) {
        const struct pair *pair = coordinator->step[i];
        double prove = pair->group ? baseline_rate_to_prove(coordinator->survey, pair) : 0;
        if (sender_succeeded(rank_conns, pair))
            rank_conns_send(rank_conns, pair->from,
                            json_pack("{ss sf}", "do", "measure", "prove", prove));
    }
    rank_conns_collect(rank_conns);
    /* Also after a failure: silence now shows that the rank was at fault, not the link. */
    for (int i = 0; i < coordinator->step_size && !ending_signal; i++) {
        json_t *rpc = json_pack("{ss}", "do", "inspect");
        if (sender_succeeded(rank_conns, coordinator->step[i]))
            json_object_set_new(rpc, "seed", json_integer(seed + i));
        rank_conns_send(rank_conns, coordinator->step[i]->to, rpc);
    }
    rank_conns_collect(rank_conns);
    for (int i = 0; i < coordinator->step_size && !ending_signal; i++)
        if (survey_both_present(coordinator->survey, coordinator->step[i]))
            record(coordinator, coordinator->step[i]);
    coordinator->seed += 4 * (uint64_t)coordinator->step_size;
    coordinator->step_size = 0;
}

/* ---- The rounds ---- */

/* Each round is two steps, one for each direction, so that neither slows the other. */
static void run_rounds(struct coordinator *coordinator)
{
    struct survey *survey = coordinator->survey;

    for (int step = 0; step < 2 * survey->rounds && !ending_signal; step++) {
        report_progress("round %d of %d", step / 2 + 1, survey->rounds);
        for (int from = 0; from < survey->rank_count; from++) {
            int to = rounds_partner(survey->rank_count, step / 2, from);
            /* The parity mixes senders and receivers on each host. */
            bool sends = (from < to) == ((GW_MIN(from, to) + step) % 2 == 0);
            struct pair *pair = sends ? survey_find(survey, from, to) : NULL;
            if (pair && survey_both_present(survey, pair))
                coordinator->step[coordinator->step_size++] = pair;
        }
        run_step(coordinator);
    }
}

/* ---- The second look ---- */

static int look_again(struct coordinator *coordinator, int64_t allowed_ns)
{
    int64_t end = gw_now() + allowed_ns;
    struct retest retest;

    if (retest_open(&retest, coordinator->survey))
        return STATUS_FAILED;
    while (!ending_signal) {
        bool in_time = retest.steps < LEAST_LOOK_STEPS || gw_now() < end;
        report_progress("measuring %d slow pairs again", retest.count);
        coordinator->step_size = retest_pick(&retest, in_time, coordinator->step);
        if (coordinator->step_size == 0)
            break;
        if (coordinator->step[0]->measurements > 1)
            poll(NULL, 0, LOOK_PAUSE_MS);
        run_step(coordinator);
    }
    retest_close(&retest);
    return STATUS_OK;
}

static int run_all(struct coordinator *coordinator)
{
    int64_t start = gw_now();
    run_rounds(coordinator);
    int64_t taken = gw_now() - start;
    baseline_groups(coordinator->survey);
    return look_again(coordinator, GW_MAX(taken, LEAST_LOOK_NS));
}

int coordinate(struct rank_conns *rank_conns)
{
    size_t ranks = (size_t)rank_conns->survey->rank_count;
    struct coordinator coordinator = {.rank_conns = rank_conns,
                                      .survey = rank_conns->survey,
                                      .step = calloc(ranks, sizeof(struct pair *))};

    int status = coordinator.step ? random_bytes(&coordinator.seed, sizeof coordinator.seed) ||
                                        run_all(&coordinator)
                                  : FAIL("out of memory");
    rank_conns->survey->interruption = ending_signal;
    free(coordinator.step);
    return status;
}
