/* SPDX-License-Identifier: Apache-2.0 */
/* The matrix, at a size that can be shown. Where a cell holds many pairs, it shows the worst. */
#ifndef GW_TOOLS_CHECK_GRID_H
#define GW_TOOLS_CHECK_GRID_H

#include "tools/check/words.h"

#define MAX_GRID_SIDE 64

enum metric { METRIC_THROUGHPUT, METRIC_LATENCY };
enum grid_unit { UNIT_RANK, UNIT_HOST, UNIT_BLOCK };

/* From best to worst. */
enum mark { MARK_NONE, MARK_FINE, MARK_SLOWER_PATH, MARK_SLOW, MARK_UNTESTED, MARK_FAILED };

struct grid {
    const struct survey *survey;
    enum metric metric;
    enum grid_unit unit;
    int side;
    int first_rank[MAX_GRID_SIDE];
    const struct pair *cells[MAX_GRID_SIDE][MAX_GRID_SIDE]; /* by sender; NULL if it has no pair */
};

void grid_fill(struct grid *grid, const struct survey *survey, enum metric metric, int most_side);

/* The unit of the figures, and what a cell stands for. */
struct phrase grid_title(const struct grid *grid);

/* A column's heading is a number; a row's says what that stands for. */
int grid_number(const struct grid *grid, int index);
struct phrase grid_label(const struct grid *grid, int index);

double grid_figure(const struct grid *grid, const struct pair *pair);
enum mark mark_of(const struct pair *pair);

/* The cell as text: its figure, if it has one, and its mark's sign. */
struct phrase grid_text(const struct grid *grid, const struct pair *pair);

struct mark_name {
    const char *sign;
    const char *meaning;
};
extern const struct mark_name mark_names[MARK_FAILED + 1];

bool grid_has(const struct grid *grid, enum mark mark);

#endif
