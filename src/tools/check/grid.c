/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/check/grid.h"

const struct mark_name mark_names[] = {
    [MARK_NONE] = {"-", "no pair"},
    [MARK_FINE] = {"", "fine"},
    [MARK_SLOWER_PATH] = {"^", "slower path"},
    [MARK_SLOW] = {"!", "slow"},
    [MARK_UNTESTED] = {"?", "not tested"},
    [MARK_FAILED] = {"X", "failed"},
};

enum mark mark_of(const struct pair *pair)
{
    if (!pair)
        return MARK_NONE;
    if (!pair_passed(pair))
        return pair_failed(pair) ? MARK_FAILED : MARK_UNTESTED;
    if (pair->slow)
        return MARK_SLOW;
    return pair->slower_path || pair->unused_rdma ? MARK_SLOWER_PATH : MARK_FINE;
}

double grid_figure(const struct grid *grid, const struct pair *pair)
{
    return grid->metric == METRIC_THROUGHPUT ? pair->gb_per_s : pair->p50_us;
}

static bool is_worse(const struct grid *grid, const struct pair *a, const struct pair *b)
{
    if (mark_of(a) != mark_of(b))
        return mark_of(a) > mark_of(b);
    return grid->metric == METRIC_THROUGHPUT ? a->gb_per_s < b->gb_per_s : a->p50_us > b->p50_us;
}

static bool fits_by_host(const struct survey *survey, int most_side)
{
    for (int rank = 0; rank < survey->rank_count; rank++)
        if (survey->ranks[rank].node < 0)
            return false;
    return survey->node_count > 1 && survey->node_count <= most_side;
}

void grid_fill(struct grid *grid, const struct survey *survey, enum metric metric, int most_side)
{
    int block = (survey->rank_count + most_side - 1) / most_side;
    int index_of[GW_MAX_RANKS];

    *grid = (struct grid){.survey = survey, .metric = metric};
    if (block > 1)
        grid->unit = fits_by_host(survey, most_side) ? UNIT_HOST : UNIT_BLOCK;
    for (int rank = 0; rank < survey->rank_count; rank++) {
        index_of[rank] = grid->unit == UNIT_HOST ? survey->ranks[rank].node : rank / block;
        if (index_of[rank] == grid->side)
            grid->first_rank[grid->side++] = rank;
    }
    for (const struct pair *at = survey->pairs; at < survey->pairs + survey->pair_count; at++) {
        const struct pair **cell = &grid->cells[index_of[at->from]][index_of[at->to]];
        if (!*cell || is_worse(grid, at, *cell))
            *cell = at;
    }
}

struct phrase grid_title(const struct grid *grid)
{
    static const char *const units[] = {
        [UNIT_RANK] = "from each row's rank to each column's",
        [UNIT_HOST] = "of the worst pair from each row's host to each column's",
        [UNIT_BLOCK] = "of the worst pair from each row's ranks to each column's",
    };
    return phrase("%s %s", grid->metric == METRIC_THROUGHPUT ? "Throughput (GB/s)" : "Latency (us)",
                  units[grid->unit]);
}

int grid_number(const struct grid *grid, int index)
{
    return grid->unit == UNIT_HOST ? index : grid->first_rank[index];
}

struct phrase grid_label(const struct grid *grid, int index)
{
    const struct survey *survey = grid->survey;
    const struct rank *rank = &survey->ranks[grid->first_rank[index]];
    int end = index + 1 < grid->side ? grid->first_rank[index + 1] : survey->rank_count;

    if (grid->unit == UNIT_BLOCK)
        return phrase("to %d", end - 1);
    if (rank->node < 0)
        return phrase("(%s)", rank_state_name(rank->state));
    if (grid->unit == UNIT_HOST || !shows_device(rank))
        return phrase("%s", rank->host);
    return phrase("%s %s", rank->host, rank->device);
}

struct phrase grid_text(const struct grid *grid, const struct pair *pair)
{
    return phrase("%s%s", pair && pair_passed(pair) ? say_figure(grid_figure(grid, pair)).text : "",
                  mark_names[mark_of(pair)].sign);
}

bool grid_has(const struct grid *grid, enum mark mark)
{
    for (int row = 0; row < grid->side; row++)
        for (int column = 0; column < grid->side; column++)
            if (mark_of(grid->cells[row][column]) == mark)
                return true;
    return false;
}
