/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/check/output.h"

static json_t *rank_fields(const struct survey *survey, int number)
{
    const struct rank *rank = &survey->ranks[number];
    json_t *fields =
        json_pack("{si ss ss ss}", "rank", number, "state", rank_state_name(rank->state), "host",
                  rank->host, "device", rank->device);

    if (rank->starter >= 0)
        json_object_set_new(fields, "started_by", json_integer(rank->starter));
    if (rank->state != RANK_PRESENT)
        json_object_set_new(fields, "error", json_string(rank->error));
    return fields;
}

static json_t *pair_fields(const struct survey *survey, const struct pair *pair)
{
    /* clang-format off */
    json_t *fields = json_pack("{si si sb sb ss ss sI}",
        "from", pair->from,
        "to", pair->to,
        "ok", pair_passed(pair),
        "tested", pair->state != PAIR_UNTESTED,
        "device", survey->ranks[pair->from].device,
        "remote_device", survey->ranks[pair->to].device,
        "bytes", (json_int_t)survey->bytes);
    json_t *result = !pair_passed(pair) ? json_pack("{ss}", "error", say_result(survey, pair).text)
        : json_pack("{ss ss ss sf sf sf si sb sb sb}",
            "transport", gw_transport_name(pair->transport),
            "path", path_name(pair->path),
            "reason", pair->reason,
            "gb_per_s", pair->gb_per_s,
            "p50_us", pair->p50_us,
            "p99_us", pair->p99_us,
            "measurements", pair->measurements,
            "slow", pair->slow,
            "slower_path", pair->slower_path,
            "unused_rdma", pair->unused_rdma);
    /* clang-format on */
    json_object_update(fields, result);
    json_decref(result);
    return fields;
}

json_t *output_fields(const struct survey *survey, const struct conclusion *conclusion)
{
    json_t *ranks = json_array();
    json_t *pairs = json_array();

    for (int i = 0; i < survey->rank_count; i++)
        json_array_append_new(ranks, rank_fields(survey, i));
    for (int i = 0; i < survey->pair_count; i++)
        json_array_append_new(pairs, pair_fields(survey, &survey->pairs[i]));
    return json_pack("{ss sb si sf sO sO sO so so}", "launcher", survey->launcher, "sampled",
                     survey_is_sampled(survey), "rounds", survey->rounds, "seconds",
                     survey->seconds, "findings", conclusion->findings, "bad_hosts",
                     conclusion->bad_hosts, "untested_gpus", survey->left_out, "ranks", ranks,
                     "pairs", pairs);
}
