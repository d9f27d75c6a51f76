/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/check/fault_location.h"

#include <stdlib.h>
#include <string.h>

/* A fault in one direction spoils half of a node's pairs, less those inside the node. */
#define LEAST_SHARE 0.25
/* If its pairs fare hardly worse than the rest, the fault is everywhere. */
#define LEAST_CONTRAST 1.25

/* Of one rank, or one node. */
struct tally {
    struct fault_location fault_location;
    int tested;
    int partner;  /* at the other end of one of its bad pairs */
    bool several; /* whether another has another */
    bool sure;
};

struct hunt {
    const struct survey *survey;
    bool (*is_bad)(const struct pair *);
    bool (*is_surely_bad)(const struct pair *);
    bool *blamed; /* by rank */
    struct tally *tallies;
};

static int unit_of(const struct survey *survey, enum fault_location_kind kind, int rank)
{
    return kind == FAULT_LOCATION_RANK ? rank : survey->ranks[rank].node;
}

static bool is_open(const struct hunt *hunt, const struct pair *pair)
{
    return pair->state != PAIR_UNTESTED && !hunt->blamed[pair->from] && !hunt->blamed[pair->to];
}

static void count_end(struct tally *tally, int rank, int partner, bool bad)
{
    tally->tested++;
    if (!bad)
        return;
    tally->several |= tally->fault_location.pairs > 0 && partner != tally->partner;
    tally->partner = partner;
    tally->fault_location.rank = rank;
    tally->fault_location.pairs++;
}

static bool stands_out(const struct tally *tally, int tested, int bad)
{
    double share = (double)tally->fault_location.pairs / tally->tested;
    int others = tested - tally->tested;

    return tally->sure && tally->several && share >= LEAST_SHARE && others > 0 &&
           share >= LEAST_CONTRAST * (bad - tally->fault_location.pairs) / others;
}

/* It has no pairs if there is none. */
static struct fault_location worst(const struct hunt *hunt, enum fault_location_kind kind)
{
    const struct survey *survey = hunt->survey;
    struct tally *tallies = hunt->tallies;
    struct fault_location found = {.pairs = 0};
    int tested = 0;
    int all_bad = 0;

    memset(tallies, 0, (size_t)survey->rank_count * sizeof *tallies);
    for (const struct pair *at = survey->pairs; at < survey->pairs + survey->pair_count; at++) {
        if (!is_open(hunt, at))
            continue;
        int from = unit_of(survey, kind, at->from);
        int to = unit_of(survey, kind, at->to);
        bool bad = hunt->is_bad(at);
        tested++;
        all_bad += bad;
        count_end(&tallies[from], at->from, to, bad);
        if (to != from)
            count_end(&tallies[to], at->to, from, bad);
        if (hunt->is_surely_bad(at))
            tallies[from].sure = tallies[to].sure = true;
        tallies[from].fault_location.sent += bad;
        tallies[to].fault_location.received += bad;
        /* Several bad pairs inside a node point at it, whatever the other nodes do. */
        tallies[from].several |= bad && to == from && tallies[from].fault_location.pairs > 2;
    }
    for (const struct tally *at = tallies; at < tallies + survey->rank_count; at++)
        if (at->fault_location.pairs > found.pairs && stands_out(at, tested, all_bad))
            found = at->fault_location;
    found.kind = kind;
    return found;
}

/* Whether the rest all run between the same two nodes, and between more than two ranks. */
static bool find_link(const struct hunt *hunt, struct fault_location *link)
{
    const struct survey *survey = hunt->survey;
    const struct rank *ranks = survey->ranks;
    bool sure = false;

    *link = (struct fault_location){.kind = FAULT_LOCATION_LINK};
    for (const struct pair *at = survey->pairs; at < survey->pairs + survey->pair_count; at++) {
        if (!is_open(hunt, at) || !hunt->is_bad(at))
            continue;
        sure |= hunt->is_surely_bad(at);
        if (link->pairs++ == 0) {
            link->rank = at->from;
            link->other = at->to;
        }
        int from = ranks[at->from].node;
        int to = ranks[at->to].node;
        link->sent += from == ranks[link->rank].node && to == ranks[link->other].node;
        link->received += to == ranks[link->rank].node && from == ranks[link->other].node;
    }
    return sure && link->pairs > 2 && ranks[link->rank].node != ranks[link->other].node &&
           link->sent + link->received == link->pairs;
}

/* Whether no good pair runs along the link, in the ways in which its bad pairs do. */
static bool is_wholly_bad(const struct hunt *hunt, const struct fault_location *link)
{
    const struct survey *survey = hunt->survey;
    int near = survey->ranks[link->rank].node;
    int far = survey->ranks[link->other].node;

    for (const struct pair *at = survey->pairs; at < survey->pairs + survey->pair_count; at++) {
        int from = survey->ranks[at->from].node;
        int to = survey->ranks[at->to].node;
        bool along = (from == near && to == far) || (link->received && from == far && to == near);
        if (along && is_open(hunt, at) && !hunt->is_bad(at))
            return false;
    }
    return true;
}

int find_fault_locations(const struct survey *survey, bool (*is_bad)(const struct pair *),
                         bool (*is_surely_bad)(const struct pair *),
                         struct fault_location fault_locations[MAX_FAULT_LOCATIONS])
{
    struct hunt hunt = {.survey = survey,
                        .is_bad = is_bad,
                        .is_surely_bad = is_surely_bad,
                        .blamed = calloc((size_t)survey->rank_count, sizeof *hunt.blamed),
                        .tallies = calloc((size_t)survey->rank_count, sizeof *hunt.tallies)};
    int count = 0;

    while (hunt.blamed && hunt.tallies && count < MAX_FAULT_LOCATIONS) {
        struct fault_location rank = worst(&hunt, FAULT_LOCATION_RANK);
        struct fault_location node = worst(&hunt, FAULT_LOCATION_NODE);
        struct fault_location found = node.pairs > rank.pairs ? node : rank;
        struct fault_location link;
        if (find_link(&hunt, &link) && (link.pairs > found.pairs || is_wholly_bad(&hunt, &link)))
            found = link;
        if (found.pairs == 0)
            break;
        fault_locations[count++] = found;
        if (found.kind == FAULT_LOCATION_LINK)
            break;
        for (int i = 0; i < survey->rank_count; i++)
            hunt.blamed[i] |=
                unit_of(survey, found.kind, i) == unit_of(survey, found.kind, found.rank);
    }
    free(hunt.blamed);
    free(hunt.tallies);
    return count;
}
