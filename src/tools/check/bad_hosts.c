/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/check/bad_hosts.h"

#include <string.h>

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static bool crosses_nodes(const struct survey *survey, const struct pair *pair)
{
    return survey->ranks[pair->from].node != survey->ranks[pair->to].node;
}

void bad_hosts_mark(const struct survey *survey, bool (*is_bad)(const struct pair *),
                    bool (*is_surely_bad)(const struct pair *), bool *bad)
{
    const struct pair *end = survey->pairs + survey->pair_count;
    bool sends_well[GW_MAX_RANKS] = {false};
    bool receives_well[GW_MAX_RANKS] = {false};
    bool confirmed[GW_MAX_RANKS] = {false}; /* by node: it is in a surely bad pair */

    for (const struct pair *at = survey->pairs; at < end; at++) {
        int from = survey->ranks[at->from].node;
        if (is_surely_bad(at)) {
            confirmed[from] = confirmed[survey->ranks[at->to].node] = true;
            bad[from] |= !crosses_nodes(survey, at);
        } else if (crosses_nodes(survey, at) && pair_passed(at) && !is_bad(at)) {
            sends_well[at->from] = receives_well[at->to] = true;
        }
    }
    for (const struct pair *at = survey->pairs; at < end; at++) {
        if (!is_bad(at) || !crosses_nodes(survey, at) ||
            sends_well[at->from] == receives_well[at->to])
            continue;
        int node = survey->ranks[sends_well[at->from] ? at->to : at->from].node;
        bad[node] |= confirmed[node];
    }
}

static bool is_plain(const char *name)
{
    return strspn(name, ALPHANUMERIC) > 0 && !name[strspn(name, ALPHANUMERIC "._-")];
}

json_t *bad_hosts_list(const struct survey *survey, const bool *bad)
{
    json_t *names = json_array();
    json_t *listed = json_object();

    for (const struct rank *at = survey->ranks; at < survey->ranks + survey->rank_count; at++) {
        if (at->node < 0 || !bad[at->node] || !is_plain(at->host) ||
            json_object_get(listed, at->host))
            continue;
        json_object_set_new(listed, at->host, json_true());
        json_array_append_new(names, json_string(at->host));
    }
    json_decref(listed);
    return names;
}
