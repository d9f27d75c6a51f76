/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/check/wiring.h"

#include <math.h>

/* A group has two speeds if a quarter of its pairs reach less than this share of the best. */
#define SLOWER_SHARE 0.6

static bool has_two_speeds(const struct survey *survey, const struct group *group)
{
    const struct pair *pair = group->first;

    return pair->span == SPAN_ONE_HOST && survey->ranks[pair->from].kind > GW_MEMORY_HOST &&
           survey->ranks[pair->to].kind > GW_MEMORY_HOST &&
           group->lower_quartile_gb_per_s < SLOWER_SHARE * group->gb_per_s;
}

static bool is_fast(const struct group *group, const struct pair *pair)
{
    return pair && pair->group == group &&
           pair->gb_per_s > sqrt(group->gb_per_s * group->lower_quartile_gb_per_s);
}

/* Marks the machines on which the group's fast pairs follow no design. */
static void find_uneven(const struct survey *survey, const struct group *group, bool *uneven)
{
    int partners[GW_MAX_RANKS] = {0}; /* by rank: fast ones */
    const struct pair *end = survey->pairs + survey->pair_count;

    for (const struct pair *at = survey->pairs; at < end; at++)
        partners[at->from] += is_fast(group, at);
    for (const struct pair *at = survey->pairs; at < end; at++)
        if (at->group == group)
            uneven[survey->ranks[at->from].machine] |=
                partners[at->from] == 0 || partners[at->from] != partners[at->to] ||
                is_fast(group, at) != is_fast(group, survey_find(survey, at->to, at->from));
}

static bool split_group(struct survey *survey, const struct group *group, int tier)
{
    bool uneven[GW_MAX_RANKS] = {false};
    bool split = false;

    /* A sample lacks most partners. But in a job so large, a quarter of the pairs is no fault. */
    if (!survey_is_sampled(survey))
        find_uneven(survey, group, uneven);
    for (struct pair *at = survey->pairs; at < survey->pairs + survey->pair_count; at++) {
        if (at->group == group && !is_fast(group, at) && !uneven[survey->ranks[at->from].machine]) {
            at->tier = tier;
            split = true;
        }
    }
    return split;
}

bool wiring_split_groups(struct survey *survey, int tier)
{
    bool split = false;

    for (const struct group *at = survey->groups; at < survey->groups + survey->group_count; at++)
        if (has_two_speeds(survey, at))
            split |= split_group(survey, at, tier);
    return split;
}

/* The group from which this one was split, or NULL. */
static const struct group *faster_tier(const struct survey *survey, const struct group *group)
{
    const struct pair *own = group->first;

    for (const struct group *at = survey->groups; at < survey->groups + survey->group_count; at++) {
        const struct pair *pair = at->first;
        if (at->tier == group->tier - 1 && pair->span == own->span &&
            pair->transport == own->transport && pair->path == own->path &&
            survey->ranks[pair->from].kind == survey->ranks[own->from].kind &&
            survey->ranks[pair->to].kind == survey->ranks[own->to].kind)
            return at;
    }
    return NULL;
}

bool wiring_is_split(const struct survey *survey, const struct group *group)
{
    for (const struct group *at = survey->groups; at < survey->groups + survey->group_count; at++)
        if (faster_tier(survey, at) == group)
            return true;
    return group->tier > 0;
}

static double latest_best_rate(const struct group *group)
{
    double best = 0;

    for (int i = 0; i < CONTROLS && group->best[i]; i++)
        best = fmax(best, group->best[i]->latest_gb_per_s);
    return best;
}

void wiring_merge_unconfirmed(struct survey *survey)
{
    for (const struct group *at = survey->groups; at < survey->groups + survey->group_count; at++) {
        const struct group *faster = faster_tier(survey, at);
        if (!faster || latest_best_rate(at) < SLOWER_SHARE * latest_best_rate(faster))
            continue;
        /* Slower tiers move up with it, so that no tier is left without one above. */
        for (struct pair *pair = survey->pairs; pair < survey->pairs + survey->pair_count; pair++) {
            const struct group *above = pair->group;
            while (above && above != at)
                above = faster_tier(survey, above);
            pair->tier -= above == at;
        }
    }
}
