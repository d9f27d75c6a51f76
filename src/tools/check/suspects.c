/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/check/suspects.h"

#include "base/numbers.h"
#include "tools/check/judge.h"
#include "tools/check/wiring.h"

#include <stdlib.h>

static int slowest_first(const void *left, const void *right)
{
    double a = judge_share(*(struct pair *const *)left);
    double b = judge_share(*(struct pair *const *)right);
    return (a > b) - (a < b);
}

static void list_suspects(struct suspects *suspects)
{
    struct survey *survey = suspects->survey;

    suspects->count = 0;
    for (int i = 0; i < survey->pair_count; i++)
        if (judge_looks_slow(survey, &survey->pairs[i]))
            suspects->pairs[suspects->count++] = &survey->pairs[i];
    qsort(suspects->pairs, (size_t)suspects->count, sizeof(struct pair *), slowest_first);
}

int suspects_open(struct suspects *suspects, struct survey *survey)
{
    *suspects = (struct suspects){
        .survey = survey, .pairs = calloc((size_t)survey->pair_count, sizeof(struct pair *))};
    if (!suspects->pairs)
        return FAIL("out of memory");
    list_suspects(suspects);
    return STATUS_OK;
}

/* ---- Tiers ---- */

/*
 * Load during one round slows one pair of every GPU, which looks like wiring. So the best pairs on
 * both sides of a split are measured again, alone. NULL once all have been.
 */
static struct pair *next_of_tiers(struct suspects *suspects)
{
    const struct survey *survey = suspects->survey;

    while (suspects->turn < CONTROLS * survey->group_count) {
        /* The groups alternate, so that a change of load meets both. */
        const struct group *group = &survey->groups[suspects->turn % survey->group_count];
        struct pair *pair = group->best[suspects->turn++ / survey->group_count];
        if (pair && wiring_is_split(survey, group) && survey_both_present(survey, pair))
            return pair;
    }
    return NULL;
}

/* ---- Controls ---- */

static bool needs_controls(const struct suspects *suspects, const struct group *group)
{
    for (int i = 0; i < suspects->count; i++) {
        const struct pair *pair = suspects->pairs[i];
        if (pair->group == group && pair_passed(pair) && judge_trails(pair))
            return true;
    }
    return false;
}

/* The group's best pairs take turns. NULL if none of them can be measured any more. */
static struct pair *choose_control(struct suspects *suspects, const struct group *group)
{
    for (int tried = 0; tried < CONTROLS; tried++) {
        struct pair *pair = group->best[suspects->turn++ % CONTROLS];
        if (pair && pair_passed(pair) && survey_both_present(suspects->survey, pair))
            return pair;
    }
    return NULL;
}

/* The lowest figure counts, so the noisier the hosts are, the slower a suspect must be. */
static void confirm_best(struct group *group, double gb_per_s)
{
    if (group->alone_gb_per_s == 0 || gb_per_s < group->alone_gb_per_s)
        group->alone_gb_per_s = gb_per_s;
}

/*
 * The best figure of the rounds may be luck, and may be too low where a host's ranks shared its
 * network card. So the best pairs are measured again, alone. NULL once all groups have been.
 */
static struct pair *next_control(struct suspects *suspects)
{
    struct survey *survey = suspects->survey;

    if (suspects->control && pair_passed(suspects->control)) {
        confirm_best(&survey->groups[suspects->group], suspects->control->latest_gb_per_s);
        suspects->controls++;
    }
    for (; suspects->group < survey->group_count; suspects->group++) {
        const struct group *group = &survey->groups[suspects->group];
        if (suspects->controls < CONTROLS && needs_controls(suspects, group) &&
            (suspects->control = choose_control(suspects, group)))
            return suspects->control;
        suspects->controls = suspects->turn = 0;
    }
    return suspects->control = NULL;
}

/* ---- Suspects ---- */

/*
 * Pairs of one round share processors and network cards, so half of them may look slow. One is put
 * down to that once its sender and its receiver have each been cleared in a like pair that looked
 * slower. Between hosts it must also be typical, as it may cross a slow link that those did not.
 */
static void excuse_crowding(struct suspects *suspects)
{
    _Static_assert(MAX_GROUPS <= 64, "a rank has a bit for each group");
    uint64_t sent[GW_MAX_RANKS] = {0};
    uint64_t received[GW_MAX_RANKS] = {0};
    int kept = 0;

    for (int i = 0; i < suspects->count; i++) {
        struct pair *pair = suspects->pairs[i];
        uint64_t group = UINT64_C(1) << (pair->group - suspects->survey->groups);
        if (pair->measurements == 1 && sent[pair->from] & received[pair->to] & group &&
            (pair->span != SPAN_HOSTS || judge_is_typical(pair)))
            continue;
        if (pair->measurements > 1 && pair_passed(pair) &&
            !judge_looks_slow(suspects->survey, pair)) {
            sent[pair->from] |= group;
            received[pair->to] |= group;
        }
        suspects->pairs[kept++] = pair;
    }
    suspects->count = kept;
}

/*
 * Pairs on different machines may still share a switch's uplink, or processors if the machines are
 * containers. So after a first try among any number, a suspect is measured only among so few that
 * sharing could not explain its figure.
 */
static int most_at_once(const struct survey *survey, const struct pair *pair)
{
    double shortfall = judge_least_rate(survey, pair) / pair->gb_per_s;

    return pair->measurements == 1 || shortfall > GW_MAX_RANKS ? GW_MAX_RANKS
                                                               : GW_MAX((int)shortfall, 1);
}

static bool is_confirmed(const struct survey *survey, const struct pair *pair)
{
    return pair->measurements >= MEASUREMENTS && judge_looks_slow(survey, pair);
}

/* Machines that have no confirmed pair go first, so that a limited time finds the most bad hosts.
 */
static int pick_suspects(struct suspects *suspects, struct pair **step)
{
    const struct survey *survey = suspects->survey;
    bool confirmed[GW_MAX_RANKS] = {false};
    bool busy[GW_MAX_RANKS] = {false};
    int room = GW_MAX_RANKS;
    int picked = 0;

    for (int i = 0; i < suspects->count; i++) {
        const struct pair *pair = suspects->pairs[i];
        if (is_confirmed(survey, pair))
            confirmed[survey->ranks[pair->from].machine] =
                confirmed[survey->ranks[pair->to].machine] = true;
    }
    for (int confirmed_ends = 0; confirmed_ends <= 2; confirmed_ends++) {
        for (int i = 0; i < suspects->count && picked < room; i++) {
            struct pair *pair = suspects->pairs[i];
            int from = survey->ranks[pair->from].machine;
            int to = survey->ranks[pair->to].machine;
            if (confirmed[from] + confirmed[to] != confirmed_ends || busy[from] || busy[to] ||
                !judge_looks_slow(survey, pair) || pair->measurements >= MEASUREMENTS ||
                !survey_both_present(survey, pair) || picked >= most_at_once(survey, pair))
                continue;
            busy[from] = busy[to] = true;
            room = GW_MIN(room, most_at_once(survey, pair));
            step[picked++] = pair;
        }
    }
    return picked;
}

int suspects_pick(struct suspects *suspects, bool in_time, struct pair **step)
{
    if (suspects->stage == TIERS) {
        if ((step[0] = next_of_tiers(suspects)))
            return 1;
        judge_confirm_tiers(suspects->survey);
        list_suspects(suspects);
        suspects->turn = 0;
        suspects->stage = OPENING_CONTROLS;
    }
    if (suspects->stage == OPENING_CONTROLS) {
        if ((step[0] = next_control(suspects)))
            return 1;
        suspects->stage = SUSPECTS;
    }
    if (suspects->stage == SUSPECTS) {
        excuse_crowding(suspects);
        int picked = in_time ? pick_suspects(suspects, step) : 0;
        suspects->steps += picked > 0;
        if (picked > 0)
            return picked;
        suspects->stage = CLOSING_CONTROLS;
        suspects->group = 0;
    }
    return (step[0] = next_control(suspects)) != NULL;
}

void suspects_close(struct suspects *suspects)
{
    for (int i = 0; i < suspects->count; i++) {
        struct pair *pair = suspects->pairs[i];
        pair->slow = is_confirmed(suspects->survey, pair);
        pair->doubtful = judge_looks_slow(suspects->survey, pair) && !pair->slow;
    }
    free(suspects->pairs);
}
