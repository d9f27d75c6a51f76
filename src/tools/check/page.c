/* SPDX-License-Identifier: Apache-2.0 */
/* The HTML report: one file, with no script and nothing to fetch. */
#include "tools/check/baseline.h"
#include "tools/check/grid.h"
#include "tools/check/output.h"

#include <math.h>
#include <stdarg.h>
#include <time.h>

#define MOST_SIDE_WITH_FIGURES 16
#define SHADES 8
/* A scale that spanned only the noise would make noise look like news. */
#define LEAST_SPAN 4.0

static const char head[] =
    "<!DOCTYPE html>\n<html lang=en>\n<meta charset=utf-8>\n"
    "<meta name=viewport content='width=device-width,initial-scale=1'>\n"
    "<meta http-equiv=Content-Security-Policy"
    " content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<title>gpuwire check</title>\n<style>\n"
    "body{font:15px/1.45 system-ui,sans-serif;color:#1b2430;background:#fff;"
    "max-width:76em;margin:2em auto;padding:0 1.5em}\n"
    "h1{font-size:1.6em;margin:0}h2{font-size:1.05em;margin:2em 0 .6em}\n"
    "p{margin:.4em 0}small,.scope{color:#566}\n"
    ".verdict{margin:1em 0;padding:.7em 1em;border-left:6px solid;overflow-wrap:anywhere}\n"
    ".good{border-color:#1a7f37;background:#e9f7ec}.warn{border-color:#d98200;background:#fff5e0}\n"
    ".bad{border-color:#c62828;background:#fdecea}\n"
    ".list{border-collapse:collapse}\n"
    ".list td,.list th{padding:.3em 1.2em .3em 0;border-bottom:1px solid #dde;text-align:left;"
    "vertical-align:top}\n"
    ".list td:last-child{overflow-wrap:anywhere}.list td:not(:last-child){white-space:nowrap}\n"
    ".common{font-weight:600}.wide{overflow-x:auto}.hosts{overflow-wrap:anywhere}\n"
    ".map{border-spacing:2px;font-size:13px;font-variant-numeric:tabular-nums}\n"
    ".map td{min-width:3.3em;height:2.1em;padding:0 .4em;text-align:center}\n"
    ".map th{font-weight:400;color:#566;padding:0}\n"
    ".map th[scope=row]{text-align:left;padding-right:.7em;white-space:nowrap;max-width:16em;"
    "overflow:hidden;text-overflow:ellipsis}\n"
    ".dense{border-spacing:1px;font-size:10px;line-height:1}.dense td{min-width:14px;height:14px;"
    "padding:0}\n"
    ".key span{display:inline-block;min-width:1.6em;text-align:center;white-space:pre}\n"
    ".key b{font-weight:400;margin:0 .5em}.key .m{margin-left:1em}\n"
    ".s0{background:#e3eefa}.s1{background:#c6dcf3}.s2{background:#a3c6ea}.s3{background:#7cadde}\n"
    ".s4{background:#5a95d1}.s5{background:#336fb3}.s6{background:#235797}.s7{background:#153e75}\n"
    ".m0{color:#99a}.m2{background:#7b3fb5}.m3{background:#ffb020}.m4{background:#d5d7db}\n"
    ".m5{background:#c62828}.s5,.s6,.s7,.m2,.m5{color:#fff}\n"
    "</style>\n<h1>gpuwire check</h1>\n";

static void write_escaped(FILE *page, const char *text)
{
    for (; *text; text++) {
        if (*text == '<' || *text == '>' || *text == '&' || *text == '"' || *text == '\'')
            fprintf(page, "&#%d;", *text);
        else
            fputc(*text, page);
    }
}

/* Writes markup, in which each $ stands for the next argument: a text, which stays text. */
static void put(FILE *page, const char *markup, ...)
{
    va_list texts;

    va_start(texts, markup);
    for (; *markup; markup++) {
        if (*markup == '$')
            write_escaped(page, va_arg(texts, const char *));
        else
            fputc(*markup, page);
    }
    va_end(texts);
}

/* ---- Heat maps ---- */

/* Logarithmic, since paths differ by orders of magnitude. */
struct scale {
    double worst;
    double best;
};

static struct scale find_scale(const struct grid *grid)
{
    double least = INFINITY;
    double most = 0;

    for (int row = 0; row < grid->side; row++) {
        for (int column = 0; column < grid->side; column++) {
            const struct pair *pair = grid->cells[row][column];
            if (mark_of(pair) != MARK_FINE)
                continue;
            least = fmin(least, grid_figure(grid, pair));
            most = fmax(most, grid_figure(grid, pair));
        }
    }
    if (grid->metric == METRIC_THROUGHPUT)
        return (struct scale){fmin(least, most / LEAST_SPAN), most};
    return (struct scale){fmax(most, least * LEAST_SPAN), least};
}

static struct phrase class_of(const struct grid *grid, struct scale scale, const struct pair *pair)
{
    if (mark_of(pair) != MARK_FINE)
        return phrase("m%d", mark_of(pair));
    double share = log(grid_figure(grid, pair) / scale.worst) / log(scale.best / scale.worst);
    return phrase("s%d", (int)fmin(share * SHADES, SHADES - 1));
}

static void write_key(FILE *page, const struct grid *grid, struct scale scale)
{
    put(page, "<p class=key>");
    if (grid_has(grid, MARK_FINE)) {
        put(page, "<b>$</b>", say_figure(scale.worst).text);
        for (int shade = 0; shade < SHADES; shade++)
            fprintf(page, "<span class=s%d> </span>", shade);
        put(page, "<b>$</b>", say_figure(scale.best).text);
    }
    for (enum mark mark = MARK_SLOWER_PATH; mark <= MARK_FAILED; mark++)
        if (grid_has(grid, mark))
            put(page, "<span class='m $'>$</span><b>$</b>", phrase("m%d", mark).text,
                mark_names[mark].sign, mark_names[mark].meaning);
    put(page, "</p>\n");
}

static void write_row(FILE *page, const struct grid *grid, struct scale scale, int row)
{
    const struct survey *survey = grid->survey;
    struct phrase label = phrase("%d %s", grid_number(grid, row), grid_label(grid, row).text);

    put(page, "<tr><th scope=row title=\"$\">$", label.text, label.text);
    for (int column = 0; column < grid->side; column++) {
        const struct pair *pair = grid->cells[row][column];
        if (!pair) {
            put(page, "<td>");
            continue;
        }
        put(page, "<td class=$ title=\"$ to $: $\">$", class_of(grid, scale, pair).text,
            say_rank(survey, pair->from).text, say_rank(survey, pair->to).text,
            say_result(survey, pair).text,
            grid->side > MOST_SIDE_WITH_FIGURES ? mark_names[mark_of(pair)].sign
                                                : grid_text(grid, pair).text);
    }
    put(page, "\n");
}

static void write_map(FILE *page, const struct survey *survey, enum metric metric)
{
    struct grid grid;

    grid_fill(&grid, survey, metric, MAX_GRID_SIDE);
    struct scale scale = find_scale(&grid);
    bool dense = grid.side > MOST_SIDE_WITH_FIGURES;
    int heading_span = dense && grid_number(&grid, grid.side - 1) > 99 ? 4 : 1;

    put(page, "<h2>$</h2>\n", grid_title(&grid).text);
    write_key(page, &grid, scale);
    put(page, "<div class=wide><table class='map$'>\n<tr><th>", dense ? " dense" : "");
    for (int column = 0; column < grid.side; column += heading_span)
        fprintf(page, "<th scope=col%s>%d", heading_span > 1 ? " colspan=4 align=left" : "",
                grid_number(&grid, column));
    put(page, "\n");
    for (int row = 0; row < grid.side; row++)
        write_row(page, &grid, scale, row);
    put(page, "</table></div>\n");
}

/* ---- Lists ---- */

static void write_findings(FILE *page, json_t *findings)
{
    json_t *finding;

    if (json_array_size(findings) == 0)
        return;
    put(page, "<h2>Findings</h2>\n<table class=list>\n");
    for (size_t i = 0; (finding = json_array_get(findings, i)); i++)
        put(page, "<tr$><td>$<td>$\n", json_object_get(finding, "common") ? " class=common" : "",
            finding_text(finding, "kind"), finding_text(finding, "text"));
    put(page, "</table>\n");
}

static void write_bad_hosts(FILE *page, const json_t *names)
{
    size_t count = json_array_size(names);

    for (size_t i = 0; i < count; i++)
        put(page, i == 0 ? "<h2>Bad hosts</h2>\n<p class=hosts>$" : ",$",
            json_string_value(json_array_get(names, i)));
    if (count > 0)
        put(page, "</p>\n");
}

static void write_groups(FILE *page, const struct survey *survey)
{
    if (survey->group_count == 0)
        return;
    put(page, "<h2>Paths</h2>\n<table class=list>\n"
              "<tr><th>Memory<th>Path<th>Pairs<th>GB/s<th>us<th>Why no faster path\n");
    for (const struct group *at = survey->groups; at < survey->groups + survey->group_count; at++)
        put(page, "<tr><td>$<td>$<td>$<td>$<td>$<td>$\n", say_group(survey, at).text,
            say_path(at->first).text, phrase("%d", at->pairs).text,
            say_figure(baseline_best_rate(at)).text, say_figure(at->p50_us).text,
            at->first->reason);
    put(page, "</table>\n<p><small>The figures are those of the best pairs. "
              "GB is 10<sup>9</sup> bytes; latency is the median time of an 8-byte put. "
              "Point at a cell of a map for its pair.</small></p>\n");
}

void output_page(const struct survey *survey, const struct conclusion *conclusion, FILE *page)
{
    static const char *const classes[] = {
        [RESULT_PASSED] = "good", [RESULT_WARNING] = "warn", [RESULT_FAILED] = "bad"};
    static const char *const results[] = {
        [RESULT_PASSED] = "Passed", [RESULT_WARNING] = "Warning", [RESULT_FAILED] = "Failed"};
    enum result result = conclusion_result(conclusion);
    time_t now = time(NULL);
    struct tm parts;
    char date[64] = "";

    if (localtime_r(&now, &parts))
        strftime(date, sizeof date, "%Y-%m-%d %H:%M %Z", &parts);
    fputs(head, page);
    put(page, "<p class=scope>$<br>$; launcher: $; gpuwire $</p>\n", say_scope(survey).text, date,
        survey->launcher, gw_version());
    put(page, "<p class='verdict $'><b>$:</b> $</p>\n", classes[result], results[result],
        conclusion->verdict.text);
    write_bad_hosts(page, conclusion->bad_hosts);
    write_findings(page, conclusion->findings);
    write_map(page, survey, METRIC_THROUGHPUT);
    write_map(page, survey, METRIC_LATENCY);
    write_groups(page, survey);
    put(page, "</html>\n");
}
