/* SPDX-License-Identifier: Apache-2.0 */
/* What a set of bad pairs has in common. */
#ifndef GW_TOOLS_CHECK_FAULT_LOCATION_H
#define GW_TOOLS_CHECK_FAULT_LOCATION_H

#include "tools/check/survey.h"

#define MAX_FAULT_LOCATIONS 8

enum fault_location_kind { FAULT_LOCATION_RANK, FAULT_LOCATION_NODE, FAULT_LOCATION_LINK };

struct fault_location {
    enum fault_location_kind kind;
    int rank;  /* of a node, one of its ranks */
    int other; /* a rank at a link's other end */
    int pairs; /* the bad pairs that it accounts for, and no earlier fault location does */
    int sent;  /* of them, those in which it was the sender */
    int received;
};

/*
 * Gives their number, the one with the most pairs first. Scattered faults have none, and each has a
 * pair that is surely bad.
 */
int find_fault_locations(const struct survey *survey, bool (*is_bad)(const struct pair *),
                         bool (*is_surely_bad)(const struct pair *),
                         struct fault_location fault_locations[MAX_FAULT_LOCATIONS]);

#endif
