/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/check/setup.h"

#include "tools/check/rpc.h"
#include "tools/check/words.h"

#include <string.h>

static void set_broken(struct survey *survey, struct rank *rank, const char *error)
{
    if (rank->state == RANK_PRESENT) {
        rank->state = RANK_BROKEN;
        rank->error = survey_keep(survey, error);
    }
}

/* Consumes the RPC. A rank whose answer has an error, or lacks the text `needed`, is broken. */
static void call_all(struct rank_conns *rank_conns, json_t *rpc, const char *needed)
{
    struct survey *survey = rank_conns->survey;

    for (int i = 0; i < survey->rank_count; i++)
        rank_conns_send(rank_conns, i, json_incref(rpc));
    json_decref(rpc);
    rank_conns_collect(rank_conns);
    for (int i = 0; i < survey->rank_count; i++) {
        json_t *answer = rank_conns->lines[i].answer;
        const char *error = text_of(answer, "error");
        if (error || (answer && !text_of(answer, needed)))
            set_broken(survey, &survey->ranks[i], error ? error : NONSENSE);
    }
}

/* ---- Hosts ---- */

/* Numbers distinct keys from 0. */
static int number_of(json_t *numbers, const char *key)
{
    if (!json_object_get(numbers, key))
        json_object_set_new(numbers, key, json_integer((json_int_t)json_object_size(numbers)));
    return (int)json_integer_value(json_object_get(numbers, key));
}

/* Before any driver is called, so that a rank which hangs or crashes there has a host. */
static void learn_hosts(struct rank_conns *rank_conns)
{
    struct survey *survey = rank_conns->survey;
    json_t *machines = json_object();
    json_t *nodes = json_object();

    call_all(rank_conns, json_pack("{ss}", "do", "introduce"), "host");
    rank_conns_hear_unreachable(rank_conns);
    for (int i = 0; i < survey->rank_count; i++) {
        json_t *answer = rank_conns->lines[i].answer;
        struct rank *rank = &survey->ranks[i];
        if (!text_of(answer, "host"))
            continue;
        rank->host = survey_keep(survey, text_of(answer, "host"));
        rank->root = survey_keep(survey, text_of(answer, "root"));
        rank->machine = number_of(machines, survey_keep(survey, text_of(answer, "machine")));
        rank->node = number_of(nodes, phrase("%d %s", rank->machine, rank->host).text);
    }
    survey->machine_count = (int)json_object_size(machines);
    survey->node_count = (int)json_object_size(nodes);
    json_decref(machines);
    json_decref(nodes);
}

/* ---- Options ---- */

static struct phrase say_differences(json_t *own, json_t *other)
{
    struct phrase all = {""};
    const char *name;
    json_t *value;

    json_object_foreach (own, name, value) {
        const char *here = json_string_value(value);
        const char *there = text_of(other, name);
        if (there && strcmp(here, there) != 0)
            phrase_append(
                &all, "; ",
                phrase("%s is %s there and %s on rank 0", name, escape_string(there).text, here)
                    .text);
    }
    return all;
}

/* Rank 0 judges by its own options, so one that only another rank was given would be ignored. */
static int refuse_differing_options(const struct rank_conns *rank_conns)
{
    for (int i = 1; i < rank_conns->survey->rank_count; i++) {
        if (rank_conns->survey->ranks[i].state != RANK_PRESENT || !rank_conns->lines[i].answer)
            continue;
        struct phrase differences = say_differences(
            rank_conns->self->job_options, json_object_get(rank_conns->lines[i].answer, "options"));
        if (differences.text[0])
            return MISUSE("%s has other options: %s. Give every rank the same",
                          say_rank(rank_conns->survey, i).text, differences.text);
    }
    return STATUS_OK;
}

/* ---- A rank for every GPU ---- */

/* False if it was in the set. GPUs go by PCI address, as ranks may number them differently. */
static bool add_gpu(struct survey *survey, json_t *gpus, const struct rank *rank,
                    const char *address)
{
    struct phrase key = phrase("%d %s", rank->node, address);

    if (json_object_get(gpus, key.text) || json_object_set_new(gpus, key.text, json_true()))
        return false;
    if (rank->node >= 0 && address[0])
        survey->gpus[rank->node].count++;
    return true;
}

/* A host with a broken or lost rank gets no model, as that rank's GPUs went uncounted. */
static void learn_models(struct rank_conns *rank_conns)
{
    struct survey *survey = rank_conns->survey;

    for (int i = 0; i < survey->rank_count; i++) {
        const char *model = text_of(rank_conns->lines[i].answer, "model");
        int node = survey->ranks[i].node;
        if (node >= 0 && model && model[0] && !survey->gpus[node].model)
            survey->gpus[node].model = survey_keep(survey, model);
    }
    for (const struct rank *at = survey->ranks; at < survey->ranks + survey->rank_count; at++)
        if (at->node >= 0 && at->state != RANK_PRESENT)
            survey->gpus[at->node].model = NULL;
}

static void add_ranks(struct survey *survey, int starter, json_t *answer, json_t *taken)
{
    const struct rank *rank = &survey->ranks[starter];
    bool fixed = json_is_true(json_object_get(answer, "fixed"));
    const char *device;
    json_t *value;

    json_object_foreach (json_object_get(answer, "gpus"), device, value) {
        const char *address = survey_keep(survey, json_string_value(value));
        if (!add_gpu(survey, taken, rank, address))
            continue;
        struct rank *added = fixed ? NULL : survey_add_rank(survey, starter, device);
        if (added)
            added->gpu = address;
        else
            json_array_append_new(
                survey->left_out,
                json_pack("{ss ss}", "host", rank->host, "device", survey_keep(survey, device)));
    }
}

int setup_find_ranks(struct rank_conns *rank_conns)
{
    struct survey *survey = rank_conns->survey;
    int launched = survey->rank_count;

    learn_hosts(rank_conns);
    int status = refuse_differing_options(rank_conns);
    if (status)
        return status;
    json_t *taken = json_object();
    call_all(rank_conns, json_pack("{ss}", "do", "list"), "device");
    learn_models(rank_conns);
    for (int i = 0; i < launched; i++) {
        json_t *answer = rank_conns->lines[i].answer;
        struct rank *rank = &survey->ranks[i];
        rank->device = survey_keep(survey, text_of(answer, "device"));
        rank->gpu = survey_keep(survey, text_of(json_object_get(answer, "gpus"), rank->device));
        add_gpu(survey, taken, rank, rank->gpu);
    }
    for (int i = 0; i < launched; i++)
        if (survey->ranks[i].state == RANK_PRESENT)
            add_ranks(survey, i, rank_conns->lines[i].answer, taken);
    json_decref(taken);
    if (launched > 1)
        return rank_conns_allow_descriptors(survey->rank_count);
    if (survey->ranks[0].state != RANK_PRESENT)
        return FAIL("%s", survey->ranks[0].error);
    survey_add_rank(survey, 0, "host");
    return STATUS_OK;
}

/* Those of one starter follow each other. Gives the rank after them. */
static int end_of_starter(const struct survey *survey, int first)
{
    int end = first;

    while (end < survey->rank_count && survey->ranks[end].starter == survey->ranks[first].starter)
        end++;
    return end;
}

static void learn_port(struct rank_conns *rank_conns, struct rank *rank, size_t index)
{
    struct survey *survey = rank_conns->survey;
    const char *beside = survey->ranks[rank->starter].control;
    json_t *answer = rank_conns->lines[rank->starter].answer;
    const char *port = json_string_value(json_array_get(json_object_get(answer, "ports"), index));
    struct gw_host_port host;
    struct gw_host_port address;
    char text[GW_ADDRESS_SIZE];

    if (!port || gw_address_parse(port, &address) || gw_address_parse(beside, &host)) {
        const char *error = text_of(answer, "error");
        set_broken(survey, rank,
                   error    ? error
                   : answer ? NONSENSE
                            : "the rank that was to start it is lost");
        return;
    }
    host.port = address.port;
    gw_address_format(&host, text);
    rank->control = survey_keep(survey, text);
}

static int start_ranks(struct rank_conns *rank_conns)
{
    struct survey *survey = rank_conns->survey;
    int launched = rank_conns->self->place.ranks;

    for (int first = launched, end; first < survey->rank_count; first = end) {
        json_t *devices = json_array();
        end = end_of_starter(survey, first);
        for (int i = first; i < end; i++)
            json_array_append_new(devices, json_string(survey->ranks[i].device));
        rank_conns_send(rank_conns, survey->ranks[first].starter,
                        json_pack("{ss so}", "do", "start", "devices", devices));
    }
    rank_conns_collect(rank_conns);
    for (int first = launched, end; first < survey->rank_count; first = end) {
        end = end_of_starter(survey, first);
        for (int i = first; i < end; i++)
            learn_port(rank_conns, &survey->ranks[i], (size_t)(i - first));
    }
    return rank_conns_connect(rank_conns, launched);
}

int setup_prepare(struct rank_conns *rank_conns)
{
    struct survey *survey = rank_conns->survey;
    bool rdma = survey->expects_rdma && survey->machine_count > 1;

    if (start_ranks(rank_conns))
        return STATUS_FAILED;
    call_all(
        rank_conns,
        json_pack("{ss sI sb}", "do", "prepare", "bytes", (json_int_t)survey->bytes, "rdma", rdma),
        "address");
    for (int i = 0; i < survey->rank_count; i++) {
        json_t *answer = rank_conns->lines[i].answer;
        struct rank *rank = &survey->ranks[i];
        rank->address = survey_keep(survey, text_of(answer, "address"));
        rank->kind = (enum gw_memory)json_integer_value(json_object_get(answer, "kind"));
        rank->rdma = json_incref(rank->starter < 0 ? json_object_get(answer, "rdma")
                                                   : survey->ranks[rank->starter].rdma);
    }
    return STATUS_OK;
}
