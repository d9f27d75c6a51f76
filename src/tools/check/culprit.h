/* SPDX-License-Identifier: Apache-2.0 */
/* What a set of bad pairs has in common. */
#ifndef GW_TOOLS_CHECK_CULPRIT_H
#define GW_TOOLS_CHECK_CULPRIT_H

#include "tools/check/survey.h"

#define MAX_CULPRITS 8

enum culprit_kind { CULPRIT_RANK, CULPRIT_NODE, CULPRIT_LINK };

struct culprit {
    enum culprit_kind kind;
    int rank;  /* of a node, one of its ranks */
    int other; /* a rank at a link's other end */
    int pairs; /* the bad pairs that it accounts for, and no earlier culprit does */
    int sent;  /* of them, those in which it was the sender */
    int received;
};

/*
 * Gives their number, the one with the most pairs first. Scattered faults have none, and each has a
 * pair that is surely bad.
 */
int find_culprits(const struct survey *survey, bool (*is_bad)(const struct pair *),
                  bool (*is_surely_bad)(const struct pair *),
                  struct culprit culprits[MAX_CULPRITS]);

#endif
