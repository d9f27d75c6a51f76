/* SPDX-License-Identifier: Apache-2.0 */
#include "base/numbers.h"
#include "tools/check/baseline.h"
#include "tools/check/grid.h"
#include "tools/check/output.h"

#include <string.h>

#define MOST_SIDE 16

static void print_legend(const struct grid *grid)
{
    bool any = false;

    for (enum mark mark = MARK_SLOWER_PATH; mark <= MARK_FAILED; mark++) {
        if (!grid_has(grid, mark))
            continue;
        report_text("   %s %s", mark_names[mark].sign, mark_names[mark].meaning);
        any = true;
    }
    if (any)
        report_text("\n");
}

static void print_grid(const struct survey *survey, enum metric metric)
{
    struct grid grid;
    int width = 0;
    int cell = 5;

    grid_fill(&grid, survey, metric, MOST_SIDE);
    for (int row = 0; row < grid.side; row++) {
        width = GW_MAX(width, (int)strlen(grid_label(&grid, row).text));
        for (int column = 0; column < grid.side; column++)
            cell = GW_MAX(cell, (int)strlen(grid_text(&grid, grid.cells[row][column]).text));
    }
    report_text("\n%s\n%5s %*s", grid_title(&grid).text, "", width, "");
    for (int column = 0; column < grid.side; column++)
        report_text("  %*d", cell, grid_number(&grid, column));
    for (int row = 0; row < grid.side; row++) {
        report_text("\n%5d %-*s", grid_number(&grid, row), width, grid_label(&grid, row).text);
        for (int column = 0; column < grid.side; column++)
            report_text("  %*s", cell, grid_text(&grid, grid.cells[row][column]).text);
    }
    report_text("\n");
    if (metric == METRIC_LATENCY)
        print_legend(&grid);
}

static void print_groups(const struct survey *survey)
{
    if (survey->group_count > 0)
        report_text("\n%-28s %-14s %7s %9s %9s\n", "memory", "path", "pairs", "GB/s", "us");
    for (const struct group *at = survey->groups; at < survey->groups + survey->group_count; at++) {
        report_text("%-28s %-14s %7d %9s %9s\n", say_group(survey, at).text,
                    say_path(at->first).text, at->pairs, say_figure(baseline_best_rate(at)).text,
                    say_figure(at->p50_us).text);
        if (at->first->reason[0])
            report_text("    no faster path: %s\n", at->first->reason);
    }
}

/* As scontrol's NodeName= and sbatch's --exclude take them. */
static void print_bad_hosts(const json_t *names)
{
    size_t count = json_array_size(names);

    for (size_t i = 0; i < count; i++)
        report_text("%s%s%s", i == 0 ? "bad hosts    " : ",",
                    json_string_value(json_array_get(names, i)), i + 1 == count ? "\n" : "");
}

void output_text(const struct survey *survey, const struct conclusion *conclusion)
{
    static const char *const results[] = {
        [RESULT_PASSED] = "ok", [RESULT_WARNING] = "warning", [RESULT_FAILED] = "not ok"};
    json_t *finding;

    report_text("%s\n", say_scope(survey).text);
    print_grid(survey, METRIC_THROUGHPUT);
    print_grid(survey, METRIC_LATENCY);
    print_groups(survey);
    report_text("\n");
    for (size_t i = 0; (finding = json_array_get(conclusion->findings, i)); i++)
        report_text("%-12s %s\n", finding_text(finding, "kind"), finding_text(finding, "text"));
    print_bad_hosts(conclusion->bad_hosts);
    report_text("%-12s %s\n", results[conclusion_result(conclusion)], conclusion->verdict.text);
}
