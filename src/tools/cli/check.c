/* SPDX-License-Identifier: Apache-2.0 */
/* gpuwire check: every GPU of a job, or of this host, against every other. */
#include "base/clock.h"
#include "base/numbers.h"
#include "base/own_address.h"
#include "tools/check/alarm.h"
#include "tools/check/coordinator.h"
#include "tools/check/output.h"
#include "tools/check/rounds.h"
#include "tools/check/rpc.h"
#include "tools/check/setup.h"
#include "tools/check/values.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DEFAULT_BYTES (8 * GW_MIB)
#define DEFAULT_TIMEOUT_MS 30000
#define RANKS_A_SECOND 100 /* that rank 0 can be expected to meet */
#define MOST_RANKS_UNSAMPLED 256
#define DEFAULT_SAMPLE 16

static struct {
    const char *root;
    const char *folder;
    const char *report;
    int sample;
    double min_gb_per_s;
    struct gw_port_range ports;
    bool strict;
} given;

static const struct option option_root = {0, "--root", "HOST", value_root, &given.root, 0, 0};
static const struct option option_folder = {
    .name = "--folder", .value = "FOLDER", .parse = value_text, .to = &given.folder};
static const struct option option_report = {
    .name = "--report", .value = "FILE.html", .parse = value_text, .to = &given.report};
static const struct option option_sample = {0, "--sample",  "N|all", value_sample, &given.sample,
                                            2, GW_MAX_RANKS};
static const struct option option_min_rate = {
    .name = "--min-rate", .value = "RATE", .parse = value_rate, .to = &given.min_gb_per_s};
static const struct option option_ports = {
    .name = "--ports", .value = "FIRST-LAST", .parse = value_ports, .to = &given.ports};
static const struct option option_strict = {0, "--strict", NULL, value_switch, &given.strict, 0, 0};

/* ---- Rank 0 ---- */

/* Opened before the work, to fail early, and emptied after it, so that an old one is not lost. */
static int open_page(FILE **page)
{
    if (given.report && !(*page = fopen(given.report, "ae")))
        return FAIL("cannot write the report %s: %s", given.report, strerror(errno));
    return STATUS_OK;
}

static int write_page(FILE *page, const struct survey *survey, const struct conclusion *conclusion)
{
    bool emptied = ftruncate(fileno(page), 0) == 0 || errno == EINVAL; /* a pipe is empty */

    if (emptied)
        output_page(survey, conclusion, page);
    if (!emptied || fflush(page) != 0 || ferror(page))
        return FAIL("cannot write the report %s: %s", given.report, strerror(errno));
    return STATUS_OK;
}

static int present(const struct survey *survey, const struct options *options, FILE *page)
{
    struct conclusion conclusion = conclude(survey, given.strict);

    int status = page ? write_page(page, survey, &conclusion) : STATUS_OK;
    if (options->json)
        report_fields(output_fields(survey, &conclusion));
    else
        output_text(survey, &conclusion);
    conclusion_free(&conclusion);
    return conclusion.ok ? status : FAIL("%s", conclusion.verdict.text);
}

static int count_rounds(int ranks, int *rounds)
{
    int sample = given.sample;

    if (sample == 0)
        sample = ranks > MOST_RANKS_UNSAMPLED ? DEFAULT_SAMPLE : ranks;
    *rounds = GW_MIN(sample, rounds_in_all(ranks));
    if (*rounds > MAX_PAIRS / ranks)
        return MISUSE("that is more than %d pairs: for %d ranks, give --sample %d or less",
                      MAX_PAIRS, ranks, MAX_PAIRS / ranks);
    return STATUS_OK;
}

/* Each rank listens twice: for RPCs and for data. The meeting's port is free again by then. */
static int refuse_too_few_ports(const struct survey *survey)
{
    int ranks[GW_MAX_RANKS] = {0}; /* by machine */
    int ports = given.ports.last - given.ports.first + 1;
    const struct rank *fullest = survey->ranks;

    for (const struct rank *at = survey->ranks; at < survey->ranks + survey->rank_count; at++)
        if (at->node >= 0 && ++ranks[at->machine] > ranks[fullest->machine])
            fullest = at;
    int most = ranks[fullest->machine];
    if (given.ports.first && ports < 2 * most)
        return MISUSE("--ports %d-%d has %d ports, and %s needs %d: two for each of its %d ranks",
                      given.ports.first, given.ports.last, ports, fullest->host, 2 * most, most);
    return STATUS_OK;
}

static int measure_all(struct rank_conns *rank_conns)
{
    int rounds = 0;

    int status = setup_find_ranks(rank_conns);
    if (status == STATUS_OK)
        status = refuse_too_few_ports(rank_conns->survey);
    if (status == STATUS_OK)
        status = count_rounds(rank_conns->survey->rank_count, &rounds);
    return status ? status
                  : survey_list_pairs(rank_conns->survey, rounds) || setup_prepare(rank_conns) ||
                        coordinate(rank_conns);
}

static int lead(struct member *self, int64_t start_ns)
{
    struct survey survey;
    struct rank_conns rank_conns = {0};
    FILE *page = NULL;

    int status = survey_open(&survey, self->place.ranks);
    survey.launcher = self->place.launcher;
    survey.bytes = self->options->size;
    survey.min_gb_per_s = given.min_gb_per_s;
    survey.expects_rdma = self->options->transport != GW_TRANSPORT_TCP && !self->options->encrypt;
    status = status || rank_conns_open(&rank_conns, self, &survey) || open_page(&page);
    if (status == STATUS_OK)
        status = measure_all(&rank_conns);
    survey.seconds = (double)(gw_now() - start_ns) / 1e9;
    survey.suspended_s = alarm_longest_suspension_s();
    if (status == STATUS_OK)
        status = present(&survey, self->options, page);
    if (page)
        fclose(page);
    /* All is said before any rank exits: at the first failure, mpirun kills the rest. */
    status = report_finish(status);
    rank_conns_close(&rank_conns, status == STATUS_OK);
    survey_free(&survey);
    return status;
}

/* ---- Every rank ---- */

static void note_signal(int number)
{
    ending_signal = number;
}

/* Called once there are results worth printing when a launcher ends the job. */
static void catch_ending_signals(void)
{
    struct sigaction ending = {.sa_handler = note_signal, .sa_flags = SA_RESTART};

    sigaction(SIGINT, &ending, NULL);
    sigaction(SIGTERM, &ending, NULL);
}

static int join(struct member *member, gw_node **control, bool *dismissed)
{
    struct gw_job_options options = {.size = sizeof options,
                                     .root = given.root,
                                     .folder = given.folder,
                                     .timeout_ms = member->options->timeout_ms,
                                     .flags = GW_JOIN_PARTIAL,
                                     .first_port = given.ports.first,
                                     .last_port = given.ports.last};

    if (open_control_node(member->options, control))
        return STATUS_FAILED;
    int result = gw_join(*control, &options, &member->job);
    *dismissed = result == -EACCES; /* rank 0 is there, with another key */
    if (result == -EADDRINUSE && given.ports.first)
        return FAIL("%s; " PORTS_TAKEN, gw_last_error());
    return result < 0 ? FAIL("%s", gw_last_error()) : STATUS_OK;
}

/* Launchers mix all ranks' messages, and "rank 0 is missing" may be this host's own fault. */
static void sign_cause(const struct member *member)
{
    struct escaped cause = report_take_cause();
    int suspended_s = alarm_longest_suspension_s();
    struct phrase remark = {""};

    if (suspended_s)
        remark = phrase(", after it was suspended for %d s", suspended_s);
    if (cause.text[0])
        report_cause("rank %d (%s)%s: %s", member->place.rank, member_host(member).text,
                     remark.text, cause.text);
}

static int take_part(struct member *member)
{
    int rank = member->place.rank;
    int64_t start = gw_now();
    gw_node *control = NULL;
    bool dismissed = false;
    int rounds = 0;

    int status = count_rounds(member->place.ranks, &rounds);
    bool misused = status != STATUS_OK;
    if (status == STATUS_OK)
        status = (rank == 0 && rank_conns_allow_descriptors(member->place.ranks)) ||
                 join(member, &control, &dismissed);
    if (status == STATUS_OK) {
        member->control = control;
        catch_ending_signals();
        status = rank == 0 ? lead(member, start) : member_follow(member, control, &dismissed);
    }
    if (rank > 0 && !misused)
        sign_cause(member);
    member_close(member);
    gw_job_free(member->job);
    gw_close(control);

    /* A job prints one JSON object: rank 0's, or rank 1's if it has lost rank 0. */
    if (rank > 1 || (rank == 1 && (dismissed || misused || ending_signal)))
        report_configure(false, false);
    return status;
}

/* ---- Ranks that no launcher started ---- */

/* Its starter reads its output, and reports for both if rank 0 is lost. */
static int be_started_rank(struct member *member)
{
    gw_node *control = NULL;
    bool dismissed;

    report_configure(true, true);
    catch_ending_signals();
    int status = open_control_node(member->options, &control);
    if (status == STATUS_OK)
        status = member_listen(member, control, member->on_loopback ? gw_loopback() : "");
    if (status == STATUS_OK)
        report_fields(json_pack("{ss}", "address", strrchr(gw_address(control), ':')));
    if (report_finish(status) == STATUS_OK)
        member_follow(member, control, &dismissed);
    member_close(member);
    gw_close(control);
    return STATUS_OK;
}

static int check_this_host(struct member *member)
{
    int64_t start = gw_now();
    struct token key;

    if (given.root || given.folder)
        return MISUSE(
            "%s is for the ranks of a job: start two or more, as in 'srun -N 2 gpuwire check'",
            given.root ? option_root.name : option_folder.name);
    /* A key for this run alone, which the started ranks inherit. No thread reads variables yet. */
    if (random_token(&key) || setenv("GPUWIRE_KEY", key.text, 1))
        return FAIL("cannot set GPUWIRE_KEY: %s", strerror(errno));
    report_message("testing only this host; for a cluster, run 'srun -N 2 gpuwire check' or "
                   "'mpirun gpuwire check'");
    catch_ending_signals();
    int status = lead(member, start);
    member_close(member);
    return status;
}

/* There, a pass would be taken for one of all its nodes. */
static bool is_in_job_of_several_nodes(void)
{
    const char *nodes = getenv("SLURM_JOB_NUM_NODES");
    return nodes && strtol(nodes, NULL, 10) > 1;
}

static const char *say_switch(bool on)
{
    return on ? "on" : "off";
}

/* Those that decide the verdict, or that both ends of a pair need alike. */
static json_t *list_job_options(const struct options *options)
{
    const char *transport = gw_transport_name(options->transport);
    struct phrase unset = {"unset"};
    struct phrase rate = given.min_gb_per_s > 0 ? phrase("%gGB/s", given.min_gb_per_s) : unset;
    struct phrase sample = given.sample == GW_MAX_RANKS ? phrase("all")
                           : given.sample               ? phrase("%d", given.sample)
                                                        : unset;
    struct phrase ports =
        given.ports.first ? phrase("%d-%d", given.ports.first, given.ports.last) : unset;

    /* clang-format off */
    return json_pack("{ss ss ss ss ss ss ss ss ss ss ss}",
        option_size.name, phrase("%" PRIu64, options->size).text,
        option_sample.name, sample.text,
        option_min_rate.name, rate.text,
        option_strict.name, say_switch(given.strict),
        option_timeout.name, phrase("%.10gs", options->timeout_ms / 1e3).text,
        option_ports.name, ports.text,
        option_transport.name, transport ? transport : "auto",
        option_encrypt.name, say_switch(options->encrypt),
        option_plaintext.name, say_switch(options->plaintext),
        option_verify.name, say_switch(options->verify),
        option_report.name, given.report ? "set" : unset.text);
    /* clang-format on */
}

/* Only rank 0 reads these, so another rank may leave them out. */
static void omit_unset_options(json_t *job_options, const struct options *options)
{
    const struct {
        const struct option *option;
        bool set;
    } of_rank_0[] = {{&option_size, options->size},
                     {&option_sample, given.sample},
                     {&option_min_rate, given.min_gb_per_s > 0},
                     {&option_strict, given.strict},
                     {&option_report, given.report}};

    for (size_t i = 0; i < GW_COUNT(of_rank_0); i++)
        if (!of_rank_0[i].set)
            json_object_del(job_options, of_rank_0[i].option->name);
}

/* Ranks compare their options and the verdict rests on them, whether typed or in variables. */
static struct options with_variables(const struct options *options)
{
    struct gw_options node = options_for_node(options);
    struct options all = *options;

    all.transport = node.transport;
    all.encrypt = node.flags & GW_ENCRYPT;
    all.plaintext = node.flags & GW_PLAINTEXT;
    all.timeout_ms = node.timeout_ms ? options_timeout_ms(options) : 0;
    return all;
}

static int run(const struct options *options)
{
    struct options settled = with_variables(options);
    struct member member = {
        .options = &settled, .place.size = sizeof member.place, .ports = given.ports};

    int result = gw_rank_info(&member.place);
    if (result == -ENOENT && is_in_job_of_several_nodes())
        return MISUSE("%s, as in 'srun gpuwire check'", gw_last_error());
    if (result == -ENOENT)
        member.place = (struct gw_rank_info){.launcher = "none", .ranks = 1};
    else if (result < 0)
        return MISUSE("%s", gw_last_error());
    member.on_loopback = member.place.ranks == 1;
    if (!settled.size)
        settled.size = DEFAULT_BYTES;
    if (!settled.timeout_ms)
        settled.timeout_ms = DEFAULT_TIMEOUT_MS + member.place.ranks / RANKS_A_SECOND * 1000;
    if (alarm_start() < 0)
        return FAIL("%s", gw_last_error());
    if (is_started_rank())
        return be_started_rank(&member);
    member.job_options = list_job_options(&settled);
    if (member.place.rank != 0)
        omit_unset_options(member.job_options, options);
    int status = member.on_loopback ? check_this_host(&member) : take_part(&member);
    json_decref(member.job_options);
    return status;
}

const struct command check_command = {
    .name = "check",
    .summary = "test every pair of GPUs, of this host or of a job",
    .description =
        "Run it as 'srun -N 8 gpuwire check' or 'mpirun gpuwire check'. Every GPU of the job puts\n"
        "data into every other. Rank 0 prints throughput and latency, and names what failed,\n"
        "what is slow, and the bad hosts. With no launcher it tests this host's GPUs, with\n"
        "each other and with host memory.\n",
    .options =
        (const struct option_use[]){
            {&option_report, "also write a page with heat maps"},
            {&option_device, "test only this (default: every GPU, else host)"},
            {&option_size, "of each put (default: 8M)"},
            {&option_sample, "partners a rank (default: all; 16 past 256 ranks)"},
            {&option_min_rate, "fail pairs under this, such as 20GB/s or 100Gb/s"},
            {&option_strict, "fail at warnings too, such as a rank with no GPU"},
            {&option_timeout, "limit on meeting, connecting, measuring (default: 30s)"},
            {&option_root, "where rank 0 is, with an optional :PORT"},
            {&option_folder, "or a shared folder to meet in"},
            {&option_ports, "listen only on these TCP ports (default: any)"},
            {&option_transport, "how the data travels (default: auto)"},
            {&option_interface, "the network interface to test, such as ib0"},
            {&option_lanes, "TCP streams (default: fits the CPUs)"},
            {&option_encrypt, "encrypt everything, and so use only tcp"},
            {&option_plaintext, "do not encrypt tcp"},
            {&option_verify, "check each timed put, not only the last"},
            RDMA_OPTIONS,
            {NULL, NULL},
        },
    .run = run,
};
