/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/check/findings.h"

#include "base/numbers.h"
#include "cluster/ranges.h"
#include "tools/check/bad_hosts.h"
#include "tools/check/baseline.h"
#include "tools/check/fault_location.h"
#include "tools/check/rpc.h"

#include <string.h>

/* Of each kind. The matrix and the JSON's pairs have the rest. */
#define MOST_LISTED 12

const char *finding_text(const json_t *finding, const char *field)
{
    const char *text = json_string_value(json_object_get(finding, field));
    return text ? text : "";
}

bool findings_have(const json_t *findings, const char *kind)
{
    for (size_t i = 0; i < json_array_size(findings); i++)
        if (strcmp(finding_text(json_array_get(findings, i), "kind"), kind) == 0)
            return true;
    return false;
}

/* Consumes `ranks`, which may be NULL. */
static json_t *add(json_t *findings, const char *kind, struct phrase text, json_t *ranks)
{
    json_t *finding = json_pack("{ss ss so}", "kind", kind, "text", text.text, "ranks",
                                ranks ? ranks : json_array());
    return json_array_append_new(findings, finding) == 0 ? finding : NULL;
}

/* ---- Ranks ---- */

static json_t *list_chosen(const struct survey *survey, const bool *chosen)
{
    json_t *ranks = json_array();

    for (int rank = 0; rank < survey->rank_count; rank++)
        if (chosen[rank])
            json_array_append_new(ranks, json_integer(rank));
    return ranks;
}

static void blame(const struct survey *survey, const bool *chosen, struct findings_list *list)
{
    for (int i = 0; i < survey->rank_count; i++)
        if (chosen[i] && survey->ranks[i].node >= 0 && !strstr(survey->ranks[i].error, PORTS_TAKEN))
            list->bad_nodes[survey->ranks[i].node] = true;
}

static bool any_is_present(const struct survey *survey)
{
    for (int i = 0; i < survey->rank_count; i++)
        if (survey->ranks[i].state == RANK_PRESENT)
            return true;
    return false;
}

/* Whether rank 0 failed to connect to several other hosts, and reached none. */
static bool is_root_cut_off(const struct survey *survey)
{
    const struct rank *first = NULL;
    bool several = false;

    for (const struct rank *at = survey->ranks; at < survey->ranks + survey->rank_count; at++) {
        if (at->node < 0 || at->node == survey->ranks[0].node)
            continue;
        if (!at->unreachable)
            return false;
        first = first ? first : at;
        several |= at->node != first->node;
    }
    return several;
}

/* One finding for each cause. */
static void find_absent(const struct survey *survey, enum rank_state state,
                        struct findings_list *list)
{
    bool told[GW_MAX_RANKS] = {false};
    bool chosen[GW_MAX_RANKS];
    int listed = 0;

    for (int first = 0; first < survey->rank_count; first++) {
        const struct rank *rank = &survey->ranks[first];
        if (rank->state != state || told[first])
            continue;
        bool rest = ++listed > MOST_LISTED;
        for (int i = 0; i < survey->rank_count; i++) {
            chosen[i] = survey->ranks[i].state == state && !told[i] &&
                        (rest || survey->ranks[i].error == rank->error);
            told[i] |= chosen[i];
        }
        add(list->all, rank_state_name(state),
            phrase("%s: %s", say_ranks(survey, chosen).text, rest ? "other causes" : rank->error),
            list_chosen(survey, chosen));
        list->fail = true;
        /*
         * What breaks every rank, such as a wrong option or a site's firewall, is no host's fault.
         */
        if (any_is_present(survey) && !(rank->unreachable && is_root_cut_off(survey)))
            blame(survey, chosen, list);
    }
}

static void find_ranks_without_gpu(const struct survey *survey, bool strict,
                                   struct findings_list *list)
{
    bool chosen[GW_MAX_RANKS];
    bool some_without = false;

    for (int i = 0; i < survey->rank_count; i++) {
        chosen[i] = survey->ranks[i].kind == GW_MEMORY_HOST && survey->ranks[i].starter < 0;
        some_without |= chosen[i];
    }
    if (!some_without || !survey_has_gpu(survey))
        return;
    add(list->all, "no_gpu",
        phrase("%s used host memory, while other ranks used a GPU", say_ranks(survey, chosen).text),
        list_chosen(survey, chosen));
    if (strict)
        blame(survey, chosen, list);
}

/* The most GPUs that any host of this model has. */
static int most_gpus(const struct survey *survey, const char *model)
{
    int most = 0;

    for (int node = 0; node < survey->node_count; node++)
        if (survey->gpus[node].model == model)
            most = GW_MAX(most, survey->gpus[node].count);
    return most;
}

/* Only a warning, since a launcher may give hosts unequal shares on purpose. */
static void find_hosts_with_fewer_gpus(const struct survey *survey, bool strict,
                                       struct findings_list *list)
{
    bool chosen[GW_MAX_RANKS];
    int count = 0;

    for (int node = 0; node < survey->node_count; node++) {
        const struct node_gpus *gpus = &survey->gpus[node];
        int most = gpus->model ? most_gpus(survey, gpus->model) : 0;
        const char *host = "";
        if (gpus->count >= most)
            continue;
        list->bad_nodes[node] |= strict;
        if (++count > MOST_LISTED)
            continue;
        for (int i = 0; i < survey->rank_count; i++) {
            chosen[i] = survey->ranks[i].node == node;
            host = chosen[i] ? survey->ranks[i].host : host;
        }
        add(list->all, "fewer_gpus",
            phrase("host %s shows %d GPU%s, where like hosts show %d: unless the job was given "
                   "fewer there, run 'gpuwire doctor' on it",
                   host, gpus->count, plural(gpus->count), most),
            list_chosen(survey, chosen));
    }
    if (count > MOST_LISTED)
        add(list->all, "fewer_gpus", phrase("and %d more hosts", count - MOST_LISTED), NULL);
}

static json_t *find_usable_rdma(const struct survey *survey)
{
    json_t *names = json_object();
    const char *name;
    json_t *usable;

    for (int i = 0; i < survey->rank_count; i++) {
        json_object_foreach (survey->ranks[i].rdma, name, usable) {
            if (json_is_true(usable))
                json_object_set_new(names, name, json_true());
        }
    }
    return names;
}

/* A device that works on no host is taken to be uncabled, and matters only if pairs fall to TCP. */
static void find_unusable_rdma(const struct survey *survey, struct findings_list *list)
{
    json_t *usable_somewhere = find_usable_rdma(survey);
    bool told[GW_MAX_RANKS] = {false};
    int count = 0;

    for (int i = 0; i < survey->rank_count; i++) {
        const struct rank *rank = &survey->ranks[i];
        struct phrase names = {""};
        const char *name;
        json_t *usable;
        json_object_foreach (rank->rdma, name, usable) {
            if (!json_is_true(usable) && json_object_get(usable_somewhere, name))
                phrase_append(&names, ", ", escape_string(name).text);
        }
        if (!names.text[0] || rank->node < 0 || told[rank->node])
            continue;
        told[rank->node] = list->bad_nodes[rank->node] = list->fail = true;
        if (++count <= MOST_LISTED)
            add(list->all, "unused_rdma",
                phrase("host %s cannot use %s, which other hosts can: run 'gpuwire doctor' there",
                       rank->host, names.text),
                json_pack("[i]", i));
    }
    if (count > MOST_LISTED)
        add(list->all, "unused_rdma", phrase("and %d more hosts", count - MOST_LISTED), NULL);
    json_decref(usable_somewhere);
}

/* ---- Pairs ---- */

static struct phrase say_failure(const struct survey *survey, const struct pair *pair)
{
    (void)survey;
    return phrase("%s", pair->error);
}

static struct phrase say_reason(const struct pair *pair)
{
    return pair->reason[0] ? phrase(" (%s)", pair->reason) : phrase("%s", "");
}

static struct phrase say_unused_rdma(const struct survey *survey, const struct pair *pair)
{
    const struct rank *from = &survey->ranks[pair->from];
    const struct rank *owner = json_object_size(from->rdma) ? from : &survey->ranks[pair->to];

    return phrase("took tcp, though %s has %s%s", owner->host,
                  escape_string(json_object_iter_key(json_object_iter(owner->rdma))).text,
                  say_reason(pair).text);
}

static struct phrase say_slower_path(const struct survey *survey, const struct pair *pair)
{
    (void)survey;
    return phrase("took %s, where like pairs took %s%s", say_path(pair).text,
                  say_path(pair->group->faster->first).text, say_reason(pair).text);
}

static struct phrase say_slowness(const struct survey *survey, const struct pair *pair)
{
    struct phrase rate = say_figure(pair->gb_per_s);
    struct phrase best = say_figure(baseline_yardstick(pair));

    if (baseline_lags(pair))
        return phrase("%s GB/s and %s us, where like pairs reach %s GB/s and %s us", rate.text,
                      say_figure(pair->p50_us).text, best.text,
                      say_figure(pair->group->p50_us).text);
    if (baseline_trails(pair))
        return phrase("%s GB/s, where like pairs reach %s", rate.text, best.text);
    return phrase("%s GB/s, where --min-rate asks for %s", rate.text,
                  say_figure(survey->min_gb_per_s).text);
}

static bool is_or_may_be_slow(const struct pair *pair)
{
    return pair->slow || pair->doubtful;
}

/* Unused RDMA has a finding of its own. */
static bool is_on_slower_path(const struct pair *pair)
{
    return pair->slower_path && !pair->unused_rdma;
}

/* Inside a host it is only a warning, since many boards give only some GPUs peer access. */
static bool is_on_slower_path_between_hosts(const struct pair *pair)
{
    return is_on_slower_path(pair) && pair->span == SPAN_HOSTS;
}

static const struct fault {
    const char *kind;
    const char *pairs;
    bool (*is)(const struct pair *);
    bool (*is_evidence)(const struct pair *); /* towards a fault location */
    bool (*fails)(const struct pair *);       /* without --strict */
    struct phrase (*say)(const struct survey *, const struct pair *);
} faults[] = {
    {"failed", "failed pairs", pair_failed, pair_failed, pair_failed, say_failure},
    {"unused_rdma", "pairs that left RDMA unused", pair_left_rdma_unused, pair_left_rdma_unused,
     pair_left_rdma_unused, say_unused_rdma},
    {"slower_path", "pairs on a slower path", is_on_slower_path, is_on_slower_path,
     is_on_slower_path_between_hosts, say_slower_path},
    {"slow", "slow pairs", pair_is_slow, is_or_may_be_slow, pair_is_slow, say_slowness},
};

static void add_fault_location(const struct survey *survey, const struct fault *fault,
                               const struct fault_location *fault_location, json_t *findings)
{
    static const char *const kinds[] = {"rank", "node", "link"};
    const struct rank *rank = &survey->ranks[fault_location->rank];
    const struct rank *other = &survey->ranks[fault_location->other];
    int all = survey_count(survey, fault->is_evidence);
    const char *pairs =
        all > survey_count(survey, fault->is) ? "slow or unconfirmed pairs" : fault->pairs;
    struct phrase share = fault_location->pairs == all
                              ? phrase("all %d %s", all, pairs)
                              : phrase("%d of the %d %s", fault_location->pairs, all, pairs);
    const char *role = !fault_location->received ? ", always as the sender"
                       : !fault_location->sent   ? ", always as the receiver"
                                                 : "";
    struct phrase text;
    bool chosen[GW_MAX_RANKS];

    for (int i = 0; i < survey->rank_count; i++)
        chosen[i] = fault_location->kind == FAULT_LOCATION_RANK
                        ? i == fault_location->rank
                        : survey->ranks[i].node == rank->node ||
                              (fault_location->kind == FAULT_LOCATION_LINK &&
                               survey->ranks[i].node == other->node);
    if (fault_location->kind == FAULT_LOCATION_RANK)
        text =
            phrase("%s is in %s%s", say_rank(survey, fault_location->rank).text, share.text, role);
    else if (fault_location->kind == FAULT_LOCATION_NODE)
        text = phrase("host %s (%s) is in %s%s", rank->host,
                      gw_list_ranks(chosen, survey->rank_count).text, share.text, role);
    else
        text =
            phrase("%s run %s %s %s %s", share.text, fault_location->received ? "between" : "from",
                   rank->host, fault_location->received ? "and" : "to", other->host);
    json_object_set_new(add(findings, fault->kind, text, list_chosen(survey, chosen)), "common",
                        json_string(kinds[fault_location->kind]));
}

static void find_pairs(const struct survey *survey, const struct fault *fault, bool strict,
                       struct findings_list *list)
{
    bool (*fails)(const struct pair *) = strict ? fault->is : fault->fails;
    json_t *findings = list->all;
    struct fault_location fault_locations[MAX_FAULT_LOCATIONS];
    int count = survey_count(survey, fault->is);
    int fault_location_count =
        count ? find_fault_locations(survey, fault->is_evidence, fault->is, fault_locations) : 0;
    int listed = 0;

    if (survey_count(survey, fails) > 0) {
        list->fail = true;
        bad_hosts_mark(survey, fault->is_evidence, fails, list->bad_nodes);
    }
    for (int i = 0; i < fault_location_count; i++)
        add_fault_location(survey, fault, &fault_locations[i], findings);
    for (const struct pair *at = survey->pairs; listed < GW_MIN(count, MOST_LISTED); at++) {
        if (!fault->is(at))
            continue;
        add(findings, fault->kind,
            phrase("%s to %s: %s", say_rank(survey, at->from).text, say_rank(survey, at->to).text,
                   fault->say(survey, at).text),
            json_pack("[ii]", at->from, at->to));
        listed++;
    }
    if (count > listed)
        add(findings, fault->kind, phrase("and %d more", count - listed), NULL);
}

void find_all(const struct survey *survey, bool strict, struct findings_list *list)
{
    int doubtful = survey_count(survey, pair_is_doubtful);

    *list = (struct findings_list){.all = json_array()};
    for (enum rank_state state = RANK_MISSING; state <= RANK_LOST; state++)
        find_absent(survey, state, list);
    find_unusable_rdma(survey, list);
    for (size_t i = 0; i < GW_COUNT(faults); i++)
        find_pairs(survey, &faults[i], strict, list);
    find_ranks_without_gpu(survey, strict, list);
    find_hosts_with_fewer_gpus(survey, strict, list);
    if (doubtful > 0)
        add(list->all, "unconfirmed",
            phrase("%d pair%s looked slow, but could not be measured often enough to say", doubtful,
                   plural(doubtful)),
            NULL);
    list->fail |= strict && json_array_size(list->all) > 0;
}
