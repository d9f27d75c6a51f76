/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/check/verdict.h"

#include "cluster/ranges.h"
#include "tools/check/bad_hosts.h"

#define MOST_GPUS_NAMED 8

static void add_clause(struct phrase *verdict, struct phrase clause)
{
    phrase_append(verdict, "; ", clause.text);
}

static void say_failures(const struct survey *survey, struct phrase *verdict)
{
    bool chosen[GW_MAX_RANKS];
    int failed = survey_count(survey, pair_failed);

    for (enum rank_state state = RANK_MISSING; state <= RANK_LOST; state++) {
        for (int i = 0; i < survey->rank_count; i++)
            chosen[i] = survey->ranks[i].state == state;
        struct gw_rank_list list = gw_list_ranks(chosen, survey->rank_count);
        if (list.count > 0)
            add_clause(verdict, phrase("%s %s %s", say_ranks(survey, chosen).text,
                                       list.count == 1 ? "is" : "are", rank_state_name(state)));
    }
    if (failed > 0)
        add_clause(verdict, phrase("%d pair%s failed", failed, plural(failed)));
    if (survey->interruption)
        add_clause(verdict, phrase("signal %d ended the check", survey->interruption));
}

static void say_pairs(const struct survey *survey, const json_t *findings, struct phrase *verdict)
{
    int slow = survey_count(survey, pair_is_slow);
    int doubtful = survey_count(survey, pair_is_doubtful);
    int slower = survey_count(survey, pair_took_slower_path);

    add_clause(verdict, phrase("%d of %d pairs moved their data correctly",
                               survey_count(survey, pair_passed), survey->pair_count));
    if (slow > 0)
        add_clause(verdict, phrase("%d %s slow", slow, slow == 1 ? "is" : "are"));
    if (doubtful > 0)
        add_clause(verdict, phrase("%d may be slow", doubtful));
    if (slower > 0)
        add_clause(verdict, phrase("%d took a slower path", slower));
    if (survey_count(survey, pair_left_rdma_unused) > 0)
        add_clause(verdict, phrase("RDMA devices went unused ('gpuwire doctor' says why; to test "
                                   "TCP, give --transport tcp)"));
    else if (findings_have(findings, "unused_rdma"))
        add_clause(verdict, phrase("RDMA devices went unused"));
}

static void say_gpus(const struct survey *survey, const json_t *findings, struct phrase *verdict)
{
    size_t count = json_array_size(survey->left_out);
    struct phrase names = {""};

    if (findings_have(findings, "no_gpu"))
        add_clause(verdict, phrase("not every rank has a GPU"));
    else if (survey->group_count > 0 && !survey_has_gpu(survey))
        add_clause(verdict, phrase("no rank used a GPU"));
    if (findings_have(findings, "fewer_gpus"))
        add_clause(verdict, phrase("hosts have unequal numbers of GPUs"));
    for (size_t i = 0; i < count && i < MOST_GPUS_NAMED; i++) {
        const json_t *gpu = json_array_get(survey->left_out, i);
        phrase_append(&names, ", ",
                      phrase("%s %s", finding_text(gpu, "host"), finding_text(gpu, "device")).text);
    }
    if (count > MOST_GPUS_NAMED)
        phrase_append(&names, " ", phrase("and %zu more", count - MOST_GPUS_NAMED).text);
    if (count > 0)
        add_clause(verdict, phrase("not tested: %s", names.text));
}

struct conclusion conclude(const struct survey *survey, bool strict)
{
    struct findings_list list;

    find_all(survey, strict, &list);
    struct conclusion conclusion = {.ok = !list.fail && !survey->interruption,
                                    .findings = list.all,
                                    .bad_hosts = bad_hosts_list(survey, list.bad_nodes)};
    if (list.fail && survey->suspended_s) {
        json_array_clear(conclusion.bad_hosts);
        conclusion.verdict = phrase("rank 0 was suspended for %d s, which may be the cause, so no "
                                    "host is blamed: run the check again",
                                    survey->suspended_s);
    }
    say_failures(survey, &conclusion.verdict);
    say_pairs(survey, list.all, &conclusion.verdict);
    say_gpus(survey, list.all, &conclusion.verdict);
    return conclusion;
}

void conclusion_free(struct conclusion *conclusion)
{
    json_decref(conclusion->findings);
    json_decref(conclusion->bad_hosts);
}

enum result conclusion_result(const struct conclusion *conclusion)
{
    if (!conclusion->ok)
        return RESULT_FAILED;
    return json_array_size(conclusion->findings) > 0 ? RESULT_WARNING : RESULT_PASSED;
}
