/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/check/rounds.h"

int rounds_in_all(int ranks)
{
    return ranks % 2 ? ranks : ranks - 1;
}

static int common_divisor(int a, int b)
{
    while (b) {
        int rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* Steps of the golden ratio spread most evenly; one coprime to the circle visits all of it. */
static int stride(int circle)
{
    int step = circle * 618 / 1000;

    while (common_divisor(circle, step) != 1)
        step++;
    return step;
}

/* Ranks on a circle pair off around a pivot, which meets the rank outside the circle, if any. */
int rounds_partner(int ranks, int round, int rank)
{
    int circle = rounds_in_all(ranks);
    int pivot = round * stride(circle) % circle;

    if (rank == circle)
        return pivot;
    if (rank == pivot)
        return circle < ranks ? circle : -1;
    return (2 * pivot + circle - rank) % circle;
}
