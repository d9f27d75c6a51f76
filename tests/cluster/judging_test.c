/* SPDX-License-Identifier: Apache-2.0 */
/* The rounds, and what is concluded from made-up measurements. */
#include "tools/check/baseline.h"
#include "tools/check/grid.h"
#include "tools/check/output.h"
#include "tools/check/retest.h"
#include "tools/check/rounds.h"
#include "tools/check/values.h"
#include "unit.h"

#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MOST_RANKS 70

static void every_pair_meets_once(void **state)
{
    (void)state;
    for (int ranks = 2; ranks <= MOST_RANKS; ranks++) {
        int met[MOST_RANKS][MOST_RANKS] = {{0}};
        assert_true(rounds_in_all(ranks) <= ranks);
        for (int round = 0; round < rounds_in_all(ranks); round++) {
            for (int rank = 0; rank < ranks; rank++) {
                int partner = rounds_partner(ranks, round, rank);
                if (partner < 0)
                    continue;
                assert_int_equal(rounds_partner(ranks, round, partner), rank);
                met[rank][partner]++;
            }
        }
        for (int a = 0; a < ranks; a++)
            for (int b = 0; b < ranks; b++)
                assert_int_equal(met[a][b], a != b);
    }
}

/* Two rounds make one chain, or one ring, through all the ranks. */
static void the_smallest_sample_links_every_rank(void **state)
{
    static const int sizes[] = {3, 4, 10, 16, 64, 1000, 4097, GW_MAX_RANKS};

    (void)state;
    for (size_t i = 0; i < COUNT(sizes); i++) {
        int reached = 1;
        for (int round = 1, rank = 0; reached <= sizes[i]; round ^= 1, reached++)
            if ((rank = rounds_partner(sizes[i], round, rank)) <= 0)
                break;
        assert_int_equal(reached, sizes[i]);
    }
}

/* ---- Made-up clusters ---- */

static struct survey survey;
static struct conclusion conclusion;
static int per_host;
static int steps;
static int at_once;              /* pairs in this step of the second look */
static int most_steps = INT_MAX; /* that measure suspects */
static double min_gb_per_s;
/* Changes the ranks before they are measured, if not NULL. */
static void (*equip)(struct rank *rank, int number);

/* Changes a healthy pair's figures; `measurements` counts this one. */
typedef void model(struct pair *pair);

static int host_of(int rank)
{
    return rank / per_host;
}

static bool crosses(const struct pair *pair)
{
    return host_of(pair->from) != host_of(pair->to);
}

static bool touches(const struct pair *pair, int host)
{
    return crosses(pair) && (host_of(pair->from) == host || host_of(pair->to) == host);
}

static void measure(struct pair *pair, model *fault)
{
    double best = pair->gb_per_s;

    pair->state = PAIR_PASSED;
    pair->transport = crosses(pair) ? GW_TRANSPORT_VERBS : GW_TRANSPORT_LOCAL;
    pair->path = GW_PATH_DIRECT;
    pair->gb_per_s = crosses(pair) ? 12 : 200;
    pair->p50_us = pair->least_us = 5;
    pair->measurements++;
    if (fault)
        fault(pair);
    pair->latest_gb_per_s = pair->gb_per_s;
    pair->gb_per_s = fmax(pair->gb_per_s, best);
}

static int release(void **state)
{
    (void)state;
    conclusion_free(&conclusion);
    survey_free(&survey);
    conclusion = (struct conclusion){0};
    survey = (struct survey){0};
    return 0;
}

static void check(int hosts, int ranks_a_host, int rounds, model *fault)
{
    static struct pair *step[GW_MAX_RANKS];
    int ranks = hosts * ranks_a_host;
    struct retest retest;

    release(NULL);
    per_host = ranks_a_host;
    assert_int_equal(survey_open(&survey, ranks), 0);
    assert_int_equal(survey_list_pairs(&survey, rounds ? rounds : rounds_in_all(ranks)), 0);
    survey.node_count = survey.machine_count = hosts;
    survey.min_gb_per_s = min_gb_per_s;
    survey.launcher = "slurm";
    for (int i = 0; i < ranks; i++) {
        survey.ranks[i].node = survey.ranks[i].machine = host_of(i);
        survey.ranks[i].kind = GW_MEMORY_HOST;
        survey.ranks[i].host = survey_keep(&survey, phrase("n%d", host_of(i)).text);
        if (equip)
            equip(&survey.ranks[i], i);
    }
    for (int i = 0; i < survey.pair_count; i++)
        measure(&survey.pairs[i], fault);
    baseline_groups(&survey);
    assert_int_equal(retest_open(&retest, &survey), 0);
    steps = 0;
    for (int picked; (picked = retest_pick(&retest, retest.steps < most_steps, step)); steps++)
        for (at_once = picked; picked-- > 0;)
            measure(step[picked], fault);
    retest_close(&retest);
    conclusion = conclude(&survey, false);
    most_steps = INT_MAX;
    min_gb_per_s = 0;
    equip = NULL;
}

static void expect_result(enum result result, const char *bad_hosts)
{
    struct phrase names = {""};

    for (size_t i = 0; i < json_array_size(conclusion.bad_hosts); i++)
        phrase_append(&names, ",", json_string_value(json_array_get(conclusion.bad_hosts, i)));
    assert_int_equal(conclusion_result(&conclusion), result);
    assert_string_equal(names.text, bad_hosts);
}

static const char *finding_at(size_t index)
{
    return finding_text(json_array_get(conclusion.findings, index), "text");
}

/* What the findings say that bad pairs have in common, joined by "|". */
static void expect_common(const char *expected)
{
    struct phrase all = {""};
    json_t *finding;

    for (size_t i = 0; (finding = json_array_get(conclusion.findings, i)); i++)
        if (json_object_get(finding, "common"))
            all = phrase("%s%s%s", all.text, all.text[0] ? "|" : "", finding_text(finding, "text"));
    assert_string_equal(all.text, expected);
}

static void noise(struct pair *pair)
{
    static uint64_t seed = 1;

    if (pair->measurements == 1)
        pair->gb_per_s *= (double)(1 + draw(&seed) % 100) / 100;
}

static void a_healthy_cluster_has_no_findings(void **state)
{
    (void)state;
    check(2, 8, 0, NULL); /* half of its pairs are 17 times faster than the rest */
    assert_int_equal(steps, 0);
    assert_int_equal(json_array_size(conclusion.findings), 0);
    assert_non_null(strstr(conclusion.verdict.text, "no rank used a GPU"));
    survey.ranks[0].kind = GW_MEMORY_CUDA;
    struct conclusion mixed = conclude(&survey, false);
    conclusion_free(&mixed);
    assert_null(strstr(mixed.verdict.text, "no rank used a GPU"));
    check(8, 4, 0, noise);
    assert_true(steps > 0 && conclusion.ok);
    assert_int_equal(json_array_size(conclusion.findings), 0);
    check(1, 64, 0, noise);
    assert_in_range(steps, 1, 2 * 64);
    assert_int_equal(json_array_size(conclusion.findings), 0);
}

static void slow_host(struct pair *pair)
{
    pair->gb_per_s /= touches(pair, 1) ? 4 : 1;
}

static void two_slow_hosts(struct pair *pair)
{
    pair->gb_per_s /= touches(pair, 1) || touches(pair, 5) ? 4 : 1;
}

static void slow_sender(struct pair *pair)
{
    noise(pair);
    pair->gb_per_s /= pair->from == 5 ? 4 : 1;
}

static void lagging_host(struct pair *pair)
{
    pair->least_us = pair->p50_us = touches(pair, 2) ? 2000 : 5;
}

static void slow_hosts_and_ranks_are_named(void **state)
{
    (void)state;
    check(3, 1, 0, slow_host);
    expect_common("rank 1 (n1) is in all 4 slow pairs");
    expect_result(RESULT_FAILED, "n1");

    check(4, 4, 0, slow_host);
    expect_common("host n1 (ranks 4-7) is in all 96 slow pairs");
    check(16, 1, 0, two_slow_hosts);
    expect_common("rank 1 (n1) is in 30 of the 58 slow pairs|"
                  "rank 5 (n5) is in 28 of the 58 slow pairs");
    expect_result(RESULT_FAILED, "n1,n5");
    most_steps = 2 * (MEASUREMENTS - 1);
    check(16, 1, 0, two_slow_hosts);
    expect_result(RESULT_FAILED, "n1,n5");
    check(4, 4, 0, slow_sender);
    expect_common("rank 5 (n1) is in all 15 slow pairs, always as the sender");
    expect_result(RESULT_FAILED, "n1");
    check(5, 1, 0, lagging_host);
    expect_common("rank 2 (n2) is in all 8 slow pairs");
}

static void only_two_fast_hosts(struct pair *pair)
{
    pair->gb_per_s /= crosses(pair) && host_of(pair->from) + host_of(pair->to) > 1 ? 3 : 1;
}

static void only_one_fast_receiver(struct pair *pair)
{
    pair->gb_per_s /= crosses(pair) && host_of(pair->to) > 0 ? 3 : 1;
}

static void only_two_prompt_hosts(struct pair *pair)
{
    pair->least_us = pair->p50_us = pair->from + pair->to > 1 ? 2000 : 5;
}

static void slow_hosts_are_found_however_many_they_are(void **state)
{
    (void)state;
    check(4, 1, 0, only_two_fast_hosts);
    expect_result(RESULT_FAILED, "n2,n3");
    check(4, 8, 0, only_two_fast_hosts);
    expect_result(RESULT_FAILED, "n2,n3");
    check(13, 1, 0, only_two_fast_hosts);
    expect_result(RESULT_FAILED, "n2,n3,n4,n5,n6,n7,n8,n9,n10,n11,n12");
    check(4, 1, 0, only_one_fast_receiver);
    expect_result(RESULT_FAILED, "n1,n2,n3");
    check(5, 1, 0, only_two_prompt_hosts);
    expect_result(RESULT_FAILED, "n2,n3,n4");
}

static void one_lucky_figure(struct pair *pair)
{
    pair->gb_per_s *= pair->from + pair->to == 1 && pair->measurements == 1 ? 5 : 1;
}

static void load_that_begins_after_the_controls(struct pair *pair)
{
    pair->gb_per_s /= steps >= CONTROLS || (pair->from == 2 && pair->measurements == 1) ? 5 : 1;
}

/* A third of the measurements meet a burst of other work, and by chance all of one pair's do. */
static void bursts_of_load(struct pair *pair)
{
    pair->gb_per_s /= (pair->from == 3 && pair->to == 2) || steps % 3 == 1 ? 2.1 : 1;
}

/* Hosts 0 and 1 had the uplink to themselves in their round. */
static void one_uplink_for_all(struct pair *pair)
{
    pair->gb_per_s /= pair->measurements > 1 ? at_once : pair->from + pair->to == 1 ? 1 : 8;
}

static void luck_and_load_make_no_pair_slow(void **state)
{
    (void)state;
    check(8, 1, 0, one_lucky_figure);
    expect_result(RESULT_PASSED, "");
    steps = 0;
    check(4, 1, 0, load_that_begins_after_the_controls);
    expect_result(RESULT_PASSED, "");
    steps = 0;
    check(4, 1, 0, bursts_of_load);
    expect_result(RESULT_PASSED, "");
    check(16, 1, 0, one_uplink_for_all);
    expect_result(RESULT_PASSED, "");
}

/* In the rounds four pairs share each host's card. */
static void shared_cards(struct pair *pair)
{
    pair->gb_per_s /= crosses(pair) && pair->measurements == 1 ? 4 : 1;
}

static void crowded_and_noisy(struct pair *pair)
{
    shared_cards(pair);
    noise(pair);
}

static void crowded_slow_host(struct pair *pair)
{
    shared_cards(pair);
    slow_host(pair);
}

static void slow_host_and_a_busy_link(struct pair *pair)
{
    crowded_slow_host(pair);
    pair->gb_per_s /= touches(pair, 0) && touches(pair, 2) && pair->measurements == 1 ? 3 : 1;
}

static void a_pair_alone_is_held_against_others_alone(void **state)
{
    (void)state;
    check(4, 8, 0, crowded_slow_host);
    expect_common("host n1 (ranks 8-15) is in all 384 slow pairs");
    assert_string_equal(finding_at(1),
                        "rank 0 (n0) to rank 8 (n1): 3.00 GB/s, where like pairs reach 12.0");
    check(4, 8, 0, crowded_and_noisy);
    assert_int_equal(json_array_size(conclusion.findings), 0);

    /* Pairs for which there was no time count towards a fault location, but make none by
     * themselves. */
    most_steps = MEASUREMENTS - 1;
    check(4, 8, 0, slow_host_and_a_busy_link);
    expect_common("host n1 (ranks 8-15) is in 384 of the 512 slow or unconfirmed pairs");
    assert_int_equal(survey_count(&survey, pair_is_slow), 1);
    expect_result(RESULT_FAILED, "n1");
}

static void a_least_rate_fails_a_fabric_that_is_slow_everywhere(void **state)
{
    (void)state;
    min_gb_per_s = 20;
    check(4, 2, 0, NULL);
    expect_result(RESULT_FAILED, "");
    assert_int_equal(survey_count(&survey, pair_is_slow), 48);
    assert_string_equal(finding_at(0),
                        "rank 0 (n0) to rank 2 (n1): 12.0 GB/s, where --min-rate asks for 20.0");
    min_gb_per_s = 10;
    check(4, 8, 0, shared_cards);
    expect_result(RESULT_PASSED, "");
}

static void expect_page(const char *verdict)
{
    char *page;
    size_t length;
    FILE *file = open_memstream(&page, &length);

    output_page(&survey, &conclusion, file);
    fclose(file);
    assert_non_null(strstr(page, verdict));
    free(page);
}

static void a_pair_in_doubt_is_no_pass(void **state)
{
    (void)state;
    most_steps = 0;
    check(3, 1, 0, slow_host);
    expect_result(RESULT_WARNING, "");
    expect_page("<b>Warning:</b> 6 of 6 pairs moved their data correctly; 4 may be slow");
    struct conclusion strict = conclude(&survey, true);
    conclusion_free(&strict);
    assert_false(strict.ok);
}

static void give_gpu(struct rank *rank, int number)
{
    rank->kind = GW_MEMORY_CUDA;
    rank->gpu = survey_keep(&survey, phrase("%d", number).text);
}

static void give_half_a_gpu(struct rank *rank, int number)
{
    give_gpu(rank, number / 2);
}

static void bridged_in_twos(struct pair *pair)
{
    pair->gb_per_s /= !crosses(pair) && pair->from / 2 != pair->to / 2 ? 8 : 1;
}

static void bridged_with_a_narrow_slot(struct pair *pair)
{
    bridged_in_twos(pair);
    pair->gb_per_s /= pair->from / 2 != pair->to / 2 && pair->to == 5 ? 4 : 1;
}

static void one_slow_link_inside(struct pair *pair)
{
    pair->gb_per_s /= pair->from + pair->to == 1 ? 8 : 1;
}

static void two_gpus_without_links(struct pair *pair)
{
    pair->gb_per_s /= pair->from + pair->to > 1 ? 8 : 1;
}

static void one_host_without_links(struct pair *pair)
{
    pair->gb_per_s /= !crosses(pair) && host_of(pair->from) == 1 ? 8 : 1;
}

static void gpus_that_are_wired_unequally_are_no_fault(void **state)
{
    static const struct {
        int hosts, gpus, rounds;
        model *fault;
        const char *bad_hosts;
    } cases[] = {
        {2, 8, 0, bridged_in_twos, ""},
        {64, 8, 16, bridged_in_twos, ""},
        {1, 8, 0, bridged_with_a_narrow_slot, "n0"},
        {1, 4, 0, one_slow_link_inside, "n0"},
        {1, 4, 0, two_gpus_without_links, "n0"},
        {2, 4, 0, one_host_without_links, "n1"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        equip = give_gpu;
        check(cases[i].hosts, cases[i].gpus, cases[i].rounds, cases[i].fault);
        expect_result(cases[i].bad_hosts[0] ? RESULT_FAILED : RESULT_PASSED, cases[i].bad_hosts);
    }
    equip = give_half_a_gpu;
    check(1, 3, 0, bridged_in_twos);
    expect_result(RESULT_PASSED, "");
}

static void two_busy_rounds(struct pair *pair)
{
    pair->gb_per_s /= pair->from / 2 != pair->to / 2 && pair->measurements == 1 ? 2.5 : 1;
}

static void slower_links_are_confirmed_alone(void **state)
{
    (void)state;
    equip = give_gpu;
    check(1, 4, 0, two_busy_rounds);
    expect_result(RESULT_PASSED, "");
    assert_int_equal(survey.group_count, 1);
    equip = give_gpu;
    check(1, 4, 0, bridged_in_twos);
    assert_int_equal(survey.group_count, 2);
    assert_string_equal(say_group(&survey, &survey.groups[1]).text, "cuda to cuda, slower links");
    assert_int_equal(survey.groups[1].pairs, 8);
}

static void tcp_host(struct pair *pair)
{
    if (!touches(pair, 2))
        return;
    pair->transport = GW_TRANSPORT_TCP;
    pair->gb_per_s = 1;
    pair->reason = "no verbs";
}

static void a_slower_path_is_not_a_slow_link(void **state)
{
    (void)state;
    check(3, 2, 0, tcp_host);
    expect_common("host n2 (ranks 4-5) is in all 16 pairs on a slower path");
    expect_result(RESULT_FAILED, "n2");
    assert_int_equal(survey_count(&survey, pair_is_slow), 0);
    assert_string_equal(finding_at(1),
                        "rank 0 (n0) to rank 4 (n2): took tcp, direct, where like pairs took "
                        "verbs, direct (no verbs)");
}

/* No host has a cable in the third. */
static void give_rdma_with_one_port_down(struct rank *rank, int number)
{
    rank->rdma =
        json_pack("{sb sb sb}", "mlx5_0", true, "mlx5_1", host_of(number) != 1, "mlx5_2", false);
}

static void give_rdma(struct rank *rank, int number)
{
    (void)number;
    rank->rdma = json_pack("{sb sb}", "mlx5_0", true, "mlx5_2", false);
}

static void rdma_that_is_unused_fails(void **state)
{
    (void)state;
    equip = give_rdma;
    check(3, 2, 0, NULL);
    expect_result(RESULT_PASSED, "");
    equip = give_rdma;
    check(3, 2, 0, tcp_host);
    expect_result(RESULT_FAILED, "n2");
    expect_common("host n2 (ranks 4-5) is in all 16 pairs that left RDMA unused");
    equip = give_rdma_with_one_port_down;
    check(3, 2, 0, NULL);
    expect_result(RESULT_FAILED, "n1");
    assert_string_equal(
        finding_at(0),
        "host n1 cannot use mlx5_1, which other hosts can: run 'gpuwire doctor' there");
    expect_page("<h2>Bad hosts</h2>\n<p class=hosts>n1</p>");
}

static void cut_between_hosts(struct pair *pair)
{
    pair->state = crosses(pair) ? PAIR_FAILED : PAIR_PASSED;
}

static void cut_link(struct pair *pair)
{
    pair->state = touches(pair, 1) && touches(pair, 2) ? PAIR_FAILED : PAIR_PASSED;
}

static void cut_off_rank(struct pair *pair)
{
    pair->state = crosses(pair) && (pair->from == 6 || pair->to == 6) ? PAIR_FAILED : PAIR_PASSED;
}

static void cut_link_of_lone_rank(struct pair *pair)
{
    cut_link(pair);
    if (pair->from == 5 || pair->to == 5)
        pair->state = PAIR_UNTESTED;
}

static void no_one_host_is_blamed_for_a_link_or_for_everything(void **state)
{
    (void)state;
    check(4, 1, 0, cut_link);
    expect_common("");
    expect_result(RESULT_FAILED, "");
    check(4, 4, 0, cut_link);
    expect_common("all 32 failed pairs run between n1 and n2");
    check(2, 4, 0, cut_between_hosts);
    expect_common("all 32 failed pairs run between n0 and n1");
    expect_result(RESULT_FAILED, "");
    check(2, 4, 0, cut_off_rank);
    expect_common("rank 6 (n1) is in all 8 failed pairs");
    expect_result(RESULT_FAILED, "n1");
    check(4, 2, 0, cut_link_of_lone_rank);
    expect_common("all 4 failed pairs run between n1 and n2");
    check(5, 1, 0, cut_between_hosts);
    expect_common("");
}

static void a_sample_of_the_largest_job_finds_the_host(void **state)
{
    static struct grid grid;
    char *page;
    size_t length;

    (void)state;
    check(GW_MAX_RANKS / 8, 8, 16, slow_host);
    assert_int_equal(survey.pair_count, MAX_PAIRS);
    assert_non_null(strstr(finding_at(0), "host n1 (ranks 8-15) is in all "));
    assert_in_range(json_array_size(conclusion.findings), 2, 20);
    grid_fill(&grid, &survey, METRIC_THROUGHPUT, MAX_GRID_SIDE);
    assert_true(grid.side == MAX_GRID_SIDE && grid_has(&grid, MARK_SLOW));

    FILE *file = open_memstream(&page, &length);
    output_page(&survey, &conclusion, file);
    fclose(file);
    assert_in_range(length, 1000, 2 << 20);
    free(page);
}

static void a_long_phrase_stays_valid_text(void **state)
{
    char text[3000] = "";

    (void)state;
    for (size_t i = 0; i + 3 < sizeof text; i += 3)
        memcpy(text + i, "\xe2\x82\xac", 4);
    json_t *string = json_string(phrase("a%s", text).text);
    assert_true(json_string_length(string) > 1000);
    json_decref(string);
}

static void rates_are_read_in_bits_or_bytes(void **state)
{
    static const char *const same[] = {"12.5",    "12.5GB/s", "12500 MB/s",  "100Gb/s",
                                       "100Gbps", "100gbit",  "100000Mbit/s"};
    static const char *const refused[] = {"",    "0",    "-1",    "10G", "10gb/s",
                                          "1e3", "0x10", "1.2.3", "inf", "GB/s"};
    double rate;
    const struct option option = {.name = "--min-rate", .to = &rate};

    (void)state;
    for (size_t i = 0; i < COUNT(same); i++) {
        assert_int_equal(value_rate(&option, same[i]), STATUS_OK);
        assert_true(fabs(rate - 12.5) < 1e-9);
    }
    for (size_t i = 0; i < COUNT(refused); i++)
        assert_int_equal(value_rate(&option, refused[i]), STATUS_USAGE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_pair_meets_once),
        cmocka_unit_test(the_smallest_sample_links_every_rank),
        cmocka_unit_test(a_healthy_cluster_has_no_findings),
        cmocka_unit_test(slow_hosts_and_ranks_are_named),
        cmocka_unit_test(a_pair_alone_is_held_against_others_alone),
        cmocka_unit_test(slow_hosts_are_found_however_many_they_are),
        cmocka_unit_test(luck_and_load_make_no_pair_slow),
        cmocka_unit_test(a_least_rate_fails_a_fabric_that_is_slow_everywhere),
        cmocka_unit_test(a_pair_in_doubt_is_no_pass),
        cmocka_unit_test(gpus_that_are_wired_unequally_are_no_fault),
        cmocka_unit_test(slower_links_are_confirmed_alone),
        cmocka_unit_test(rdma_that_is_unused_fails),
        cmocka_unit_test(rates_are_read_in_bits_or_bytes),
        cmocka_unit_test(a_slower_path_is_not_a_slow_link),
        cmocka_unit_test(no_one_host_is_blamed_for_a_link_or_for_everything),
        cmocka_unit_test(a_sample_of_the_largest_job_finds_the_host),
        cmocka_unit_test(a_long_phrase_stays_valid_text),
    };
    return cmocka_run_group_tests(tests, NULL, release);
}
