/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/check/culprit.h"

#include <stdlib.h>
#include <string.h>

/* A fault in one direction spoils half of a node's pairs, less those inside the node. */
#define LEAST_SHARE 0.25
/* If its pairs fare hardly worse than the rest, the fault is everywhere. */
#define LEAST_CONTRAST 1.25

/* Of one rank, or one node. */
struct tally {
    struct culprit culprit;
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

static int unit_of(const struct survey *survey, enum culprit_kind kind, int rank)
{
    return kind == CULPRIT_RANK ? rank : survey->ranks[rank].node;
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
    tally->several |= tally->culprit.pairs > 0 && partner != tally->partner;
    tally->partner = partner;
    tally->culprit.rank = rank;
    tally->culprit.pairs++;
}

static bool stands_out(const struct tally *tally, int tested, int bad)
{
    double share = (double)tally->culprit.pairs / tally->tested;
    int others = tested - tally->tested;

    return tally->sure && tally->several && share >= LEAST_SHARE && others > 0 &&
           share >= LEAST_CONTRAST * (bad - tally->culprit.pairs) / others;
}

/* It has no pairs if there is none. */
static struct culprit worst(const struct hunt *hunt, enum culprit_kind kind)
{
    const struct survey *survey = hunt->survey;
    struct tally *tallies = hunt->tallies;
    struct culprit found = {.pairs = 0};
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
        tallies[from].culprit.sent += bad;
        tallies[to].culprit.received += bad;
        /* Several bad pairs inside a node point at it, whatever the other nodes do. */
        tallies[from].several |= bad && to == from && tallies[from].culprit.pairs > 2;
    }
    for (const struct tally *at = tallies; at < tallies + survey->rank_count; at++)
        if (at->culprit.pairs > found.pairs && stands_out(at, tested, all_bad))
            found = at->culprit;
    found.kind = kind;
    return found;
}

/* Whether the rest all run between the same two nodes, and between more than two ranks. */
static bool find_link(const struct hunt *hunt, struct culprit *link)
{
    const struct survey *survey = hunt->survey;
    const struct rank *ranks = survey->ranks;
    bool sure = false;

    *link = (struct culprit){.kind = CULPRIT_LINK};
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
static bool is_wholly_bad(const struct hunt *hunt, const struct culprit *link)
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

int find_culprits(const struct survey *survey, bool (*is_bad)(const struct pair *),
                  bool (*is_surely_bad)(const struct pair *), struct culprit culprits[MAX_CULPRITS])
{
    struct hunt hunt = {.survey = survey,
                        .is_bad = is_bad,
                        .is_surely_bad = is_surely_bad,
                        .blamed = calloc((size_t)survey->rank_count, sizeof *hunt.blamed),
                        .tallies = calloc((size_t)survey->rank_count, sizeof *hunt.tallies)};
    int count = 0;

    while (hunt.blamed && hunt.tallies && count < MAX_CULPRITS) {
        struct culprit rank = worst(&hunt, CULPRIT_RANK);
        struct culprit node = worst(&hunt, CULPRIT_NODE);
        struct culprit found = node.pairs > rank.pairs ? node : rank;
        struct culprit link;
        if (find_link(&hunt, &link) && (link.pairs > found.pairs || is_wholly_bad(&hunt, &link)))
            found = link;
        if (found.pairs == 0)
            break;
        culprits[count++] = found;
        if (found.kind == CULPRIT_LINK)
            break;
        for (int i = 0; i < survey->rank_count; i++)
            hunt.blamed[i] |=
                unit_of(survey, found.kind, i) == unit_of(survey, found.kind, found.rank);
    }
    free(hunt.blamed);
    free(hunt.tallies);
    return count;
}
