/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/check/retest.h"

#include "base/numbers.h"
#include "tools/check/baseline.h"
#include "tools/check/wiring.h"

#include <stdlib.h>

static int slowest_first(const void *left, const void *right)
{
    double a = baseline_share(*(struct pair *const *)left);
    double b = baseline_share(*(struct pair *const *)right);
    return (a > b) - (a < b);
}

static void list_retests(struct retest *retest)
{
    struct survey *survey = retest->survey;

    retest->count = 0;
    for (int i = 0; i < survey->pair_count; i++)
        if (baseline_looks_slow(survey, &survey->pairs[i]))
            retest->pairs[retest->count++] = &survey->pairs[i];
    qsort(retest->pairs, (size_t)retest->count, sizeof(struct pair *), slowest_first);
}

int retest_open(struct retest *retest, struct survey *survey)
{
    *retest = (struct retest){.survey = survey,
                              .pairs = calloc((size_t)survey->pair_count, sizeof(struct pair *))};
    if (!retest->pairs)
        return FAIL("out of memory");
    list_retests(retest);
    return STATUS_OK;
}

/* ---- Tiers ---- */

/*
 * Load during one round slows one pair of every GPU, which looks like wiring. So the best pairs on
 * both sides of a split are measured again, alone. NULL once all have been.
 */
static struct pair *next_of_tiers(struct retest *retest)
{
    const struct survey *survey = retest->survey;

    while (retest->turn < CONTROLS * survey->group_count) {
        /* The groups alternate, so that a change of load meets both. */
        const struct group *group = &survey->groups[retest->turn % survey->group_count];
        struct pair *pair = group->best[retest->turn++ / survey->group_count];
        if (pair && wiring_is_split(survey, group) && survey_both_present(survey, pair))
            return pair;
    }
    return NULL;
}

/* ---- Controls ---- */

static bool needs_controls(const struct retest *retest, const struct group *group)
{
    for (int i = 0; i < retest->count; i++) {
        const struct pair *pair = retest->pairs[i];
        if (pair->group == group && pair_passed(pair) && baseline_trails(pair))
            return true;
    }
    return false;
}

/* The group's best pairs take turns. NULL if none of them can be measured any more. */
static struct pair *choose_control(struct retest *retest, const struct group *group)
{
    for (int tried = 0; tried < CONTROLS; tried++) {
        struct pair *pair = group->best[retest->turn++ % CONTROLS];
        if (pair && pair_passed(pair) && survey_both_present(retest->survey, pair))
            return pair;
    }
    return NULL;
}

/* The lowest figure counts, so the noisier the hosts are, the slower a retested pair must be. */
static void confirm_best(struct group *group, double gb_per_s)
{
    if (group->alone_gb_per_s == 0 || gb_per_s < group->alone_gb_per_s)
        group->alone_gb_per_s = gb_per_s;
}

/*
 * The best figure of the rounds may be luck, and may be too low where a host's ranks shared its
 * network card. So the best pairs are measured again, alone. NULL once all groups have been.
 */
static struct pair *next_control(struct retest *retest)
{
    struct survey *survey = retest->survey;

    if (retest->control && pair_passed(retest->control)) {
        confirm_best(&survey->groups[retest->group], retest->control->latest_gb_per_s);
        retest->controls++;
    }
    for (; retest->group < survey->group_count; retest->group++) {
        const struct group *group = &survey->groups[retest->group];
        if (retest->controls < CONTROLS && needs_controls(retest, group) &&
            (retest->control = choose_control(retest, group)))
            return retest->control;
        retest->controls = retest->turn = 0;
    }
    return retest->control = NULL;
}

/* ---- Retests ---- */

/*
 * Pairs of one round share processors and network cards, so half of them may look slow. One is put
 * down to that once its sender and its receiver have each been cleared in a like pair that looked
 * slower. Between hosts it must also be typical, as it may cross a slow link that those did not.
 */
static void excuse_crowding(struct retest *retest)
{
    _Static_assert(MAX_GROUPS <= 64, "a rank has a bit for each group");
    uint64_t sent[GW_MAX_RANKS] = {0};
    uint64_t received[GW_MAX_RANKS] = {0};
    int kept = 0;

    for (int i = 0; i < retest->count; i++) {
        struct pair *pair = retest->pairs[i];
        uint64_t group = UINT64_C(1) << (pair->group - retest->survey->groups);
        if (pair->measurements == 1 && sent[pair->from] & received[pair->to] & group &&
            (pair->span != SPAN_HOSTS || baseline_is_typical(pair)))
            continue;
        if (pair->measurements > 1 && pair_passed(pair) &&
            !baseline_looks_slow(retest->survey, pair)) {
            sent[pair->from] |= group;
            received[pair->to] |= group;
        }
        retest->pairs[kept++] = pair;
    }
    retest->count = kept;
}

/*
 * Pairs on different machines may still share a switch's uplink, or processors if the machines are
 * containers. So after a first try among any number, a retested pair is measured only among so few
 * that sharing could not explain its figure.
 */
static int most_at_once(const struct survey *survey, const struct pair *pair)
{
    double shortfall = baseline_least_rate(survey, pair) / pair->gb_per_s;

    return pair->measurements == 1 || shortfall > GW_MAX_RANKS ? GW_MAX_RANKS
                                                               : GW_MAX((int)shortfall, 1);
}

static bool is_confirmed(const struct survey *survey, const struct pair *pair)
{
    return pair->measurements >= MEASUREMENTS && baseline_looks_slow(survey, pair);
}

/*
 * Machines that have no confirmed pair go first, so that a limited time finds the most bad hosts.
 */
static int pick_retests(struct retest *retest, struct pair **step)
{
    const struct survey *survey = retest->survey;
    bool confirmed[GW_MAX_RANKS] = {false};
    bool busy[GW_MAX_RANKS] = {false};
    int room = GW_MAX_RANKS;
    int picked = 0;

    for (int i = 0; i < retest->count; i++) {
        const struct pair *pair = retest->pairs[i];
        if (is_confirmed(survey, pair))
            confirmed[survey->ranks[pair->from].machine] =
                confirmed[survey->ranks[pair->to].machine] = true;
    }
    for (int confirmed_ends = 0; confirmed_ends <= 2; confirmed_ends++) {
        for (int i = 0; i < retest->count && picked < room; i++) {
            struct pair *pair = retest->pairs[i];
            int from = survey->ranks[pair->from].machine;
            int to = survey->ranks[pair->to].machine;
            if (confirmed[from] + confirmed[to] != confirmed_ends || busy[from] || busy[to] ||
                !baseline_looks_slow(survey, pair) || pair->measurements >= MEASUREMENTS ||
                !survey_both_present(survey, pair) || picked >= most_at_once(survey, pair))
                continue;
            busy[from] = busy[to] = true;
            room = GW_MIN(room, most_at_once(survey, pair));
            step[picked++] = pair;
        }
    }
    return picked;
}

int retest_pick(struct retest *retest, bool in_time, struct pair **step)
{
    if (retest->stage == TIERS) {
        if ((step[0] = next_of_tiers(retest)))
            return 1;
        baseline_confirm_tiers(retest->survey);
        list_retests(retest);
        retest->turn = 0;
        retest->stage = OPENING_CONTROLS;
    }
    if (retest->stage == OPENING_CONTROLS) {
        if ((step[0] = next_control(retest)))
            return 1;
        retest->stage = RETESTS;
    }
    if (retest->stage == RETESTS) {
        excuse_crowding(retest);
        int picked = in_time ? pick_retests(retest, step) : 0;
        retest->steps += picked > 0;
        if (picked > 0)
            return picked;
        retest->stage = CLOSING_CONTROLS;
        retest->group = 0;
    }
    return (step[0] = next_control(retest)) != NULL;
}

void retest_close(struct retest *retest)
{
    for (int i = 0; i < retest->count; i++) {
        struct pair *pair = retest->pairs[i];
        pair->slow = is_confirmed(retest->survey, pair);
        pair->doubtful = baseline_looks_slow(retest->survey, pair) && !pair->slow;
    }
    free(retest->pairs);
}
