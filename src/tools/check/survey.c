/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/check/survey.h"

#include "tools/check/rounds.h"

#include <stdlib.h>
#include <string.h>

static int by_ranks(const void *left, const void *right)
{
    const struct pair *a = left;
    const struct pair *b = right;
    return a->from != b->from ? a->from - b->from : a->to - b->to;
}

static const struct rank blank_rank = {.error = "",
                                       .host = "",
                                       .device = "",
                                       .gpu = "",
                                       .starter = -1,
                                       .control = "",
                                       .root = "",
                                       .address = "",
                                       .node = -1};

int survey_open(struct survey *survey, int ranks)
{
    *survey = (struct survey){
        .ranks = calloc(GW_MAX_RANKS, sizeof *survey->ranks),
        .gpus = calloc((size_t)ranks, sizeof *survey->gpus),
        .left_out = json_array(),
        .texts = json_object(),
    };
    if (!survey->ranks || !survey->gpus || !survey->left_out || !survey->texts)
        return FAIL("out of memory for the results of %d ranks", ranks);
    while (survey->rank_count < ranks)
        survey->ranks[survey->rank_count++] = blank_rank;
    return STATUS_OK;
}

void survey_free(struct survey *survey)
{
    for (int i = 0; i < survey->rank_count; i++)
        json_decref(survey->ranks[i].rdma);
    free(survey->ranks);
    free(survey->gpus);
    free(survey->pairs);
    json_decref(survey->left_out);
    json_decref(survey->texts);
}

struct rank *survey_add_rank(struct survey *survey, int starter, const char *device)
{
    if (survey->rank_count == GW_MAX_RANKS)
        return NULL;
    const struct rank *beside = &survey->ranks[starter];
    struct rank *rank = &survey->ranks[survey->rank_count++];

    *rank = blank_rank;
    rank->starter = starter;
    rank->device = survey_keep(survey, device);
    rank->host = beside->host;
    rank->root = beside->root;
    rank->machine = beside->machine;
    rank->node = beside->node;
    return rank;
}

int survey_list_pairs(struct survey *survey, int rounds)
{
    int ranks = survey->rank_count;

    survey->rounds = rounds;
    survey->pairs = calloc((size_t)ranks * (size_t)rounds, sizeof *survey->pairs);
    if (!survey->pairs)
        return FAIL("out of memory for the results of %d ranks", ranks);
    for (int from = 0; from < ranks; from++) {
        for (int round = 0; round < rounds; round++) {
            int to = rounds_partner(ranks, round, from);
            if (to >= 0)
                survey->pairs[survey->pair_count++] =
                    (struct pair){.from = from, .to = to, .error = "", .reason = ""};
        }
    }
    qsort(survey->pairs, (size_t)survey->pair_count, sizeof *survey->pairs, by_ranks);
    return STATUS_OK;
}

static struct gw_host_port split(const char *text)
{
    struct gw_host_port address = {.port = 0};

    gw_address_parse(text, &address); /* one that makes no sense fails its pairs */
    return address;
}

struct data_address survey_data_address(const struct survey *survey, const struct pair *pair)
{
    const struct rank *to = &survey->ranks[pair->to];
    struct gw_host_port data = split(to->address);
    struct data_address address;

    if (!data.host[0]) {
        /* Rank 0 knows its own host only as loopback. */
        bool beside_root =
            strcmp(split(to->control).host, split(survey->ranks[0].control).host) == 0;
        memcpy(data.host, split(beside_root ? survey->ranks[pair->from].root : to->control).host,
               sizeof data.host);
    }
    gw_address_format(&data, address.text);
    return address;
}

const char *survey_keep(struct survey *survey, const char *text)
{
    struct escaped escaped = escape_string(text ? text : "");

    if (!json_object_get(survey->texts, escaped.text))
        json_object_set_new(survey->texts, escaped.text, json_string(escaped.text));
    const char *kept = json_string_value(json_object_get(survey->texts, escaped.text));
    return kept ? kept : "out of memory";
}

struct pair *survey_find(const struct survey *survey, int from, int to)
{
    struct pair key = {.from = from, .to = to};
    return bsearch(&key, survey->pairs, (size_t)survey->pair_count, sizeof key, by_ranks);
}

int survey_count(const struct survey *survey, bool (*is)(const struct pair *))
{
    int count = 0;

    for (int i = 0; i < survey->pair_count; i++)
        count += is(&survey->pairs[i]);
    return count;
}

bool survey_has_gpu(const struct survey *survey)
{
    for (int i = 0; i < survey->rank_count; i++)
        if (survey->ranks[i].kind > GW_MEMORY_HOST)
            return true;
    return false;
}

bool survey_is_sampled(const struct survey *survey)
{
    return survey->rounds < rounds_in_all(survey->rank_count);
}

bool survey_both_present(const struct survey *survey, const struct pair *pair)
{
    return survey->ranks[pair->from].state == RANK_PRESENT &&
           survey->ranks[pair->to].state == RANK_PRESENT;
}

bool survey_same_machine(const struct survey *survey, const struct pair *pair)
{
    return survey->ranks[pair->from].machine == survey->ranks[pair->to].machine;
}

bool pair_passed(const struct pair *pair)
{
    return pair->state == PAIR_PASSED;
}

bool pair_failed(const struct pair *pair)
{
    return pair->state == PAIR_FAILED;
}

bool pair_is_slow(const struct pair *pair)
{
    return pair->slow;
}

bool pair_is_doubtful(const struct pair *pair)
{
    return pair->doubtful;
}

bool pair_took_slower_path(const struct pair *pair)
{
    return pair->slower_path;
}

bool pair_left_rdma_unused(const struct pair *pair)
{
    return pair->unused_rdma;
}

const char *rank_state_name(enum rank_state state)
{
    static const char *const names[] = {[RANK_PRESENT] = "present",
                                        [RANK_MISSING] = "missing",
                                        [RANK_BROKEN] = "broken",
                                        [RANK_LOST] = "lost"};
    return names[state];
}
