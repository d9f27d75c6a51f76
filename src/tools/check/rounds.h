/* SPDX-License-Identifier: Apache-2.0 */
/* A round-robin tournament: in a round each rank meets one other, and in all rounds every other. */
#ifndef GW_TOOLS_CHECK_ROUNDS_H
#define GW_TOOLS_CHECK_ROUNDS_H

int rounds_in_all(int ranks);

/*
 * -1 for the one rank that sits out, if their number is odd. The first few rounds make a fair
 * sample: they pair ranks at all distances, and any two in a row link every rank to every other.
 */
int rounds_partner(int ranks, int round, int rank);

#endif
