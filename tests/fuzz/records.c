/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The target records: what the command's processes say to each other, and ranks when they meet. The
 * input's first byte picks a part, which the real code plays against peers that say the rest.
 */
#include "hollow.h"
#include "tools/common/options.h"
#include "tools/common/report.h"
#include "tools/gpu_rdma/connection.h"

#include <infiniband/verbs.h>
#include <signal.h>
#include <unistd.h>

/* In the order of the digits 0 to 7. */
enum part { SERVE, PING, CLASSIC, ROOT, VISITOR, LEADER, LEADER_IN_JSON, FOLLOWER, PARTS };

static enum part part;

static void play(const struct command *command, const char *const *words)
{
    struct options options;
    sigset_t signals;

    sigprocmask(SIG_BLOCK, NULL, &signals);
    must(options_parse(command, (char *const *)words, &options) == STATUS_OK);
    options.json = part == LEADER_IN_JSON;
    report_configure(options.json, false);
    report_finish(command->run(&options));
    report_take_cause();
    sigprocmask(SIG_SETMASK, &signals, NULL);
    signal(SIGINT, SIG_DFL);
    signal(SIGTERM, SIG_DFL);
}
#define RUN(command, ...) play(&(command), (const char *[]){"-d", "host", __VA_ARGS__, NULL})

INSTEAD_OF(int, gw_notice_place, (void))
{
    return 0;
}

/* In a check, the ranks have met already. */
INSTEAD_OF(int, gw_join, (gw_node * node, const struct gw_job_options *options, gw_job **job))
{
    *job = NULL;
    return part <= VISITOR ? __real_gw_join(node, options, job) : 0;
}

INSTEAD_OF(const char *, gw_rank_address, (gw_job * job, int rank))
{
    return job ? __real_gw_rank_address(job, rank) : rank >= 0 && rank < 4 ? "192.0.2.3:3" : NULL;
}

/* The program that it would start is the fuzzer. */
INSTEAD_OF(int, own_peer_run, (void))
{
    return FAIL("no process starts here");
}

static void join(void)
{
    gw_node *node;
    gw_job *job = NULL;

    must(gw_open(NULL, &node) == 0);
    if (checked(gw_join(node, NULL, &job)) == 0)
        for (int rank = 0; rank < 4; rank++)
            must(!gw_rank_address(job, rank) || is_printable(gw_rank_address(job, rank)));
    gw_job_free(job);
}

static void read_classic_record(const uint8_t *data, size_t size)
{
    const struct ibv_wc completion = {.opcode = IBV_WC_RECV, .byte_len = (uint32_t)size};
    struct connection connection = {0};
    struct record record;

    memcpy(connection.records[WORK_RECEIVE], data, GW_MIN(size, (size_t)RECORD_BYTES));
    must((checked(connection_received(&connection, &completion, &record)) == 0) ==
         (size == RECORD_BYTES));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static char *ranks[] = {NULL, "WORLD_SIZE=4", "MASTER_ADDR=192.0.2.1", "MASTER_PORT=1", NULL};

    if (size == 0)
        return 0;
    part = data[0] % PARTS;
    ranks[0] = part == VISITOR || part == FOLLOWER ? "RANK=1" : "RANK=0";
    environ = ranks;
    watch_output();
    hollow_start(data + 1, size - 1, part == SERVE ? -EIO : -EAGAIN);

    if (part == SERVE)
        RUN(serve_command, "--max-client", "32k", "--max-total", "64k");
    else if (part == PING)
        RUN(ping_command, "-a", "192.0.2.1", "-s", "hi");
    else if (part == CLASSIC)
        read_classic_record(data + 1, size - 1);
    else if (part <= VISITOR)
        join();
    else
        RUN(check_command, "--size", "64", "--report", "/dev/null");
    return 0;
}
