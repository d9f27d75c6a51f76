/* SPDX-License-Identifier: Apache-2.0 */
/* gpuwire check: every rank of a job against every other. */
#include "base/address.h"
#include "base/clock.h"
#include "base/numbers.h"
#include "cli/check/conduct.h"
#include "cli/check/orders.h"
#include "cli/check/output.h"
#include "cli/check/rounds.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define DEFAULT_BYTES (8 * GW_MIB)
#define DEFAULT_TIMEOUT_MS 30000
#define RANKS_A_SECOND 100 /* that rank 0 can be expected to meet */
#define MOST_RANKS_UNSAMPLED 256
#define DEFAULT_SAMPLE 16
/* Besides rank 0's two for each other rank. */
#define OWN_DESCRIPTORS 128

static struct {
    const char *root;
    const char *folder;
    const char *report;
    int sample;
    bool strict;
} given;

static int value_root(const struct option *option, const char *text)
{
    struct gw_host_port root;

    if (gw_address_parse(text, &root) || !root.host[0] || root.port == 0)
        return MISUSE("%s takes HOST, HOST:PORT or [IPV6]:PORT, not '%s'", option->name, text);
    return value_text(option, text);
}

static int value_sample(const struct option *option, const char *text)
{
    if (strcmp(text, "all") != 0)
        return value_number(option, text);
    given.sample = GW_MAX_RANKS;
    return STATUS_OK;
}

static const struct option option_root = {0, "--root", "HOST", value_root, &given.root, 0, 0};
static const struct option option_folder = {
    .name = "--folder", .value = "FOLDER", .parse = value_text, .to = &given.folder};
static const struct option option_report = {
    .name = "--report", .value = "FILE.html", .parse = value_text, .to = &given.report};
static const struct option option_sample = {0, "--sample",  "N|all", value_sample, &given.sample,
                                            2, GW_MAX_RANKS};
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
    json_decref(conclusion.findings);
    return conclusion.ok ? status : FAIL("%s", conclusion.verdict.text);
}

static int lead(struct member *self, int rounds, int64_t start_ns)
{
    struct survey survey;
    struct team team = {0};
    FILE *page = NULL;

    int status = survey_open(&survey, self->place.ranks, rounds);
    survey.launcher = self->place.launcher;
    survey.bytes = self->options->size;
    status = status || team_open(&team, self, &survey) || open_page(&page) || conduct(&team);
    survey.seconds = (double)(gw_now() - start_ns) / 1e9;
    if (status == STATUS_OK)
        status = present(&survey, self->options, page);
    if (page)
        fclose(page);
    /* All is said before any rank exits: at the first failure, mpirun kills the rest. */
    status = report_finish(status);
    team_close(&team, status == STATUS_OK);
    survey_free(&survey);
    return status;
}

/* ---- Every rank ---- */

static int count_rounds(int ranks, int *rounds)
{
    int sample = given.sample;

    if (ranks < 2)
        return MISUSE("one rank makes no pair: start two or more, as in 'srun -N 2 gpuwire check'");
    if (sample == 0)
        sample = ranks > MOST_RANKS_UNSAMPLED ? DEFAULT_SAMPLE : ranks;
    *rounds = GW_MIN(sample, rounds_in_all(ranks));
    if (*rounds > MAX_PAIRS / ranks)
        return MISUSE("that is more than %d pairs: for %d ranks, give --sample %d or less",
                      MAX_PAIRS, ranks, MAX_PAIRS / ranks);
    return STATUS_OK;
}

static int allow_descriptors(int ranks)
{
    rlim_t needed = OWN_DESCRIPTORS + 2 * (rlim_t)ranks;
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
        return STATUS_OK;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    if (limit.rlim_max < needed)
        return FAIL("rank 0 needs %ju open files for %d ranks, and 'ulimit -Hn' allows %ju",
                    (uintmax_t)needed, ranks, (uintmax_t)limit.rlim_max);
    return STATUS_OK;
}

static void note_signal(int number)
{
    ending_signal = number;
}

static int join(struct member *member, gw_node **control, bool *dismissed)
{
    struct sigaction ending = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    struct gw_job_options options = {.size = sizeof options,
                                     .root = given.root,
                                     .folder = given.folder,
                                     .timeout_ms = member->options->timeout_ms,
                                     .flags = GW_JOIN_PARTIAL};

    if (open_control_node(member->options, control))
        return STATUS_FAILED;
    int result = gw_join(*control, &options, &member->job);
    *dismissed = result == -EACCES; /* rank 0 is there, with another key */
    if (result < 0)
        return FAIL("%s", gw_last_error());
    /* From here on there are results worth printing when a launcher ends the job. */
    sigaction(SIGINT, &ending, NULL);
    sigaction(SIGTERM, &ending, NULL);
    return STATUS_OK;
}

/* Launchers mix all ranks' messages, and "rank 0 is missing" may be this host's own fault. */
static void sign_cause(const struct member *member)
{
    struct escaped cause = report_take_cause();

    if (cause.text[0])
        report_cause("rank %d (%s): %s", member->place.rank, member_host(member).text, cause.text);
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
        status = (rank == 0 && allow_descriptors(member->place.ranks)) ||
                 join(member, &control, &dismissed);
    if (status == STATUS_OK)
        status =
            rank == 0 ? lead(member, rounds, start) : member_follow(member, control, &dismissed);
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

static int run(const struct options *options)
{
    struct options settled = *options;
    struct member member = {.options = &settled, .place.size = sizeof member.place};

    if (!settled.size)
        settled.size = DEFAULT_BYTES;
    int result = gw_rank_info(&member.place);
    if (!settled.timeout_ms)
        settled.timeout_ms = DEFAULT_TIMEOUT_MS + member.place.ranks / RANKS_A_SECOND * 1000;
    if (result == -ENOENT)
        return MISUSE("%s, as in 'srun -N 2 gpuwire check' or 'mpirun -n 2 gpuwire check'. With no "
                      "launcher, try 'gpuwire ping'",
                      gw_last_error());
    return result < 0 ? MISUSE("%s", gw_last_error()) : take_part(&member);
}

const struct command check_command = {
    .name = "check",
    .summary = "under srun or mpirun, test every pair of ranks",
    .description =
        "Run it as 'srun -N 8 gpuwire check' or 'mpirun gpuwire check'. Each rank takes its local\n"
        "GPU and puts data into every other's. Rank 0 prints throughput and latency, and names\n"
        "what failed, what is slow, and the host that those have in common.\n",
    .options =
        (const struct option_use[]){
            {&option_report, "also write a page with heat maps"},
            {&option_device, "default: the host's GPUs in turn, else host"},
            {&option_size, "of each put (default: 8M)"},
            {&option_sample, "partners a rank (default: all; 16 past 256 ranks)"},
            {&option_strict, "fail at warnings too, such as a slow pair"},
            {&option_timeout, "limit on meeting, connecting, measuring (default: 30s)"},
            {&option_root, "where rank 0 is, with an optional :PORT"},
            {&option_folder, "or a shared folder to meet in"},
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
