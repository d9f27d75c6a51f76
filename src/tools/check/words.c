/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/check/words.h"

#include "base/quantity.h"
#include "cluster/ranges.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>

struct phrase phrase(const char *format, ...)
{
    struct phrase said;
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(said.text, sizeof said.text, format, arguments);
    va_end(arguments);
    /* JSON refuses a character that was cut in two. */
    size_t end = sizeof said.text - 2;
    if (length >= (int)sizeof said.text) {
        while (end > 0 && (said.text[end] & 0xc0) == 0x80)
            end--;
        said.text[end] = '\0';
    }
    return said;
}

void phrase_append(struct phrase *list, const char *separator, const char *text)
{
    *list = phrase("%s%s%s", list->text, list->text[0] ? separator : "", text);
}

struct phrase say_figure(double figure)
{
    int decimals = figure < 1 ? 3 : figure < 10 ? 2 : figure < 100 ? 1 : 0;

    if (figure > 0 && figure < 0.01)
        decimals = 1 - (int)floor(log10(figure));
    return phrase("%.*f", decimals, figure);
}

bool shows_device(const struct rank *rank)
{
    return rank->kind > GW_MEMORY_HOST || rank->starter >= 0;
}

struct phrase say_rank(const struct survey *survey, int rank)
{
    const struct rank *at = &survey->ranks[rank];

    if (at->node < 0)
        return phrase("rank %d", rank);
    if (shows_device(at))
        return phrase("rank %d (%s, %s)", rank, at->host, at->device);
    return phrase("rank %d (%s)", rank, at->host);
}

struct phrase say_ranks(const struct survey *survey, const bool *chosen)
{
    struct gw_rank_list list = gw_list_ranks(chosen, survey->rank_count);
    int first = 0;

    while (first + 1 < survey->rank_count && !chosen[first])
        first++;
    if (list.count == 1)
        return say_rank(survey, first);
    for (int rank = first; rank < survey->rank_count; rank++)
        if (chosen[rank] &&
            (survey->ranks[rank].node < 0 || survey->ranks[rank].node != survey->ranks[first].node))
            return phrase("%s", list.text);
    return phrase("%s (%s)", list.text, survey->ranks[first].host);
}

struct phrase say_path(const struct pair *pair)
{
    return phrase("%s, %s", gw_transport_name(pair->transport), path_name(pair->path));
}

static const char *kind_name(const struct rank *rank)
{
    const char *name = gw_memory_name(rank->kind);
    return name ? name : "unknown";
}

struct phrase say_group(const struct survey *survey, const struct group *group)
{
    static const char *const spans[] = {[SPAN_ONE_GPU] = "on one GPU",
                                        [SPAN_ONE_HOST] = "on one host",
                                        [SPAN_HOSTS] = "between hosts"};
    const struct pair *pair = group->first;

    return phrase("%s to %s, %s", kind_name(&survey->ranks[pair->from]),
                  kind_name(&survey->ranks[pair->to]),
                  pair->tier > 0 ? "slower links" : spans[pair->span]);
}

struct phrase say_result(const struct survey *survey, const struct pair *pair)
{
    int absent = survey->ranks[pair->from].state != RANK_PRESENT ? pair->from : pair->to;

    if (pair_passed(pair))
        return phrase("%s GB/s, %s us (%s)", say_figure(pair->gb_per_s).text,
                      say_figure(pair->p50_us).text, say_path(pair).text);
    if (pair_failed(pair))
        return phrase("%s", pair->error);
    if (survey->ranks[absent].state == RANK_PRESENT)
        return phrase("not tested: the check was interrupted");
    return phrase("not tested: rank %d is %s", absent,
                  rank_state_name(survey->ranks[absent].state));
}

struct phrase say_scope(const struct survey *survey)
{
    struct phrase pairs = phrase("all %d ordered pairs", survey->pair_count);

    if (survey_is_sampled(survey))
        pairs = phrase("a sample of %d of the %d ordered pairs", survey->pair_count,
                       survey->rank_count * (survey->rank_count - 1));
    return phrase("%d ranks on %d host%s; %s; puts of %s; %.1f s", survey->rank_count,
                  survey->node_count, plural(survey->node_count), pairs.text,
                  gw_format_size(survey->bytes).text, survey->seconds);
}
