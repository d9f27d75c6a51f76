/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A host's GPUs may be wired unequally by design, as with an NVLink bridge on each two cards and
 * PCIe between the rest. A design gives every GPU as many fast partners; a fault does not.
 */
#ifndef GW_TOOLS_CHECK_WIRING_H
#define GW_TOOLS_CHECK_WIRING_H

#include "tools/check/survey.h"

#define MAX_TIERS 3

/* Moves the pairs that are slower by design to this tier. False if there are none. */
bool wiring_split_groups(struct survey *survey, int tier);

/* Whether the group is one of two between which a split was made. */
bool wiring_is_split(const struct survey *survey, const struct group *group);

/* Undoes each split that the groups' best pairs did not show when they were measured again. */
void wiring_merge_unconfirmed(struct survey *survey);

#endif
