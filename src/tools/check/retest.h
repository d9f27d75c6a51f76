/* SPDX-License-Identifier: Apache-2.0 */
/* The second look: pairs that seemed slow are measured again, alone, before they are called so. */
#ifndef GW_TOOLS_CHECK_RETEST_H
#define GW_TOOLS_CHECK_RETEST_H

#include "tools/check/survey.h"

/* A pair is slow once it has been so this often. */
#define MEASUREMENTS 5

struct retest {
    struct survey *survey;
    struct pair **pairs; /* slowest first */
    int count;
    int steps; /* that measured slow pairs */

    /* Controls go before the retests and after them, so that a change of load blames no pair. */
    enum { TIERS, OPENING_CONTROLS, RETESTS, CLOSING_CONTROLS } stage;
    int group;            /* whose controls are next */
    struct pair *control; /* being measured, or NULL */
    int controls;         /* measurements of them so far */
    int turn;
};

/* After baseline_groups. On success, call retest_close. */
int retest_open(struct retest *retest, struct survey *survey);

/*
 * Picks pairs that share no machine, and so no network card or processor. Gives their number; 0 at
 * the end. Once it is not `in_time`, only controls are picked.
 */
int retest_pick(struct retest *retest, bool in_time, struct pair **step);

/* Marks those that are slow, and those that are still in doubt. */
void retest_close(struct retest *retest);

#endif
