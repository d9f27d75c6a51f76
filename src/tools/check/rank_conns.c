/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/check/rank_conns.h"

#include "base/clock.h"
#include "base/own_address.h"
#include "tools/check/rpc.h"
#include "tools/check/words.h"
#include "tools/common/protocol.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define FAREWELL_NS (5 * GW_SECOND)
/* Besides rank 0's two for each other rank. */
#define OWN_DESCRIPTORS 128

int open_control_node(const struct options *options, gw_node **node)
{
    struct gw_options control = {.size = sizeof control,
                                 .transport = GW_TRANSPORT_TCP,
                                 .lanes = 1,
                                 .flags = GW_NO_VARIABLES,
                                 .timeout_ms = options->timeout_ms};
    return gw_open(&control, node) < 0 ? FAIL("%s", gw_last_error()) : STATUS_OK;
}

static void set_awaited(struct rank_conns *rank_conns, int rank, bool awaited)
{
    rank_conns->awaited += awaited - rank_conns->lines[rank].awaited;
    rank_conns->lines[rank].awaited = awaited;
}

/* Hanging up is what ends a stopped rank, should it ever go on. */
static void lose(struct rank_conns *rank_conns, int rank, const char *cause)
{
    struct rank *lost = &rank_conns->survey->ranks[rank];

    if (lost->state == RANK_PRESENT) {
        lost->state = RANK_LOST;
        lost->error = survey_keep(rank_conns->survey, cause);
    }
    set_awaited(rank_conns, rank, false);
    gw_peer_free(rank_conns->lines[rank].peer);
    rank_conns->lines[rank].peer = NULL;
}

static void lose_to_silence(struct rank_conns *rank_conns, int rank)
{
    lose(rank_conns, rank, "it stopped answering");
}

/* ---- Listening ---- */

static int by_peer(const void *left, const void *right)
{
    uintptr_t a = ((const struct caller *)left)->peer;
    uintptr_t b = ((const struct caller *)right)->peer;
    return (a > b) - (a < b);
}

/* 0, which has no line, if the peer is no rank's. */
static int rank_of(const struct rank_conns *rank_conns, const gw_peer *peer)
{
    struct caller key = {.peer = (uintptr_t)peer};
    const struct caller *found =
        bsearch(&key, rank_conns->callers, (size_t)rank_conns->caller_count, sizeof key, by_peer);
    return found ? found->rank : 0;
}

static void hear(struct rank_conns *rank_conns, const struct gw_event *event)
{
    int rank = event->peer ? rank_of(rank_conns, event->peer) : (int)event->request->tag;
    struct line *line = &rank_conns->lines[rank];

    if (!line->peer)
        return;
    if (event->type == GW_EVENT_GONE) {
        lose(rank_conns, rank, event->error);
    } else if (event->type == GW_EVENT_DONE && event->status == -ETIMEDOUT) {
        lose_to_silence(rank_conns, rank);
    } else if (event->type == GW_EVENT_CONNECTED) {
        set_awaited(rank_conns, rank, false);
    } else if (event->type == GW_EVENT_NOTIFICATION && line->awaited) {
        line->answer = protocol_read(event);
        if (!line->answer)
            line->answer = json_pack("{ss}", "error", NONSENSE);
        set_awaited(rank_conns, rank, false);
    }
}

static void take_events(struct rank_conns *rank_conns, int timeout_ms)
{
    struct pollfd nodes[RANK_CONNS_NODES];
    const struct gw_event *event;
    nfds_t count = 0;

    for (; count < RANK_CONNS_NODES && rank_conns->nodes[count]; count++) {
        nodes[count] = (struct pollfd){.events = POLLIN};
        gw_event_fd(rank_conns->nodes[count], &nodes[count].fd);
    }
    poll(nodes, count, timeout_ms);
    for (nfds_t i = 0; i < count; i++) {
        while (gw_next_event(rank_conns->nodes[i], 0, &event) == 0) {
            hear(rank_conns, event);
            gw_event_free(event);
        }
    }
}

/* ---- RPCs ---- */

static void tell(struct rank_conns *rank_conns, int rank, json_t *rpc)
{
    rank_conns->lines[rank].spoken_ns = gw_now();
    /* If the rank has gone, an event is about to say so. */
    protocol_send(rank_conns->lines[rank].peer, rpc, (uint64_t)rank, NULL);
}

void rank_conns_send(struct rank_conns *rank_conns, int rank, json_t *rpc)
{
    struct line *line = &rank_conns->lines[rank];

    json_decref(line->answer);
    line->answer = NULL;
    if (rank == 0) {
        rank_conns->own_rpc = rpc;
    } else if (line->peer) {
        set_awaited(rank_conns, rank, true);
        tell(rank_conns, rank, rpc);
    } else {
        json_decref(rpc);
    }
}

void rank_conns_collect(struct rank_conns *rank_conns)
{
    int timeout_ms = rank_conns->self->options->timeout_ms;
    int64_t start = gw_now();

    for (int rank = 1; rank < rank_conns->survey->rank_count; rank++)
        if (rank_conns->lines[rank].peer &&
            start - rank_conns->lines[rank].spoken_ns > timeout_ms * GW_MS)
            tell(rank_conns, rank, json_pack("{ss}", "do", "wait"));
    if (rank_conns->own_rpc)
        rank_conns->lines[0].answer = member_obey(rank_conns->self, rank_conns->own_rpc);
    json_decref(rank_conns->own_rpc);
    rank_conns->own_rpc = NULL;

    take_events(rank_conns, 0);
    while (rank_conns->awaited > 0 && !ending_signal &&
           gw_now() - start < answer_time_ns(timeout_ms))
        take_events(rank_conns, TICK_MS);
    for (int rank = 1; rank_conns->awaited > 0 && !ending_signal; rank++)
        if (rank_conns->lines[rank].awaited)
            lose_to_silence(rank_conns, rank);
}

/* ---- Beginning and end ---- */

int rank_conns_allow_descriptors(int ranks)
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

static int call(struct rank_conns *rank_conns, int rank)
{
    struct gw_connect_options options = {.size = sizeof options, .flags = GW_CONNECT_NONBLOCK};
    const struct rank *called = &rank_conns->survey->ranks[rank];
    gw_node **node = &rank_conns->nodes[rank / GW_MAX_PEERS];

    if (!*node && open_control_node(rank_conns->self->options, node))
        return STATUS_FAILED;
    rank_conns->lines[rank].spoken_ns = gw_now();
    if (called->state != RANK_PRESENT)
        return STATUS_OK;
    if (gw_connect(*node, called->control, &options, &rank_conns->lines[rank].peer) < 0)
        lose(rank_conns, rank, gw_last_error());
    else
        set_awaited(rank_conns, rank, true);
    return STATUS_OK;
}

static void set_unreachable(struct survey *survey, struct rank *rank)
{
    struct phrase cause =
        strstr(rank->error, rank->control)
            ? phrase("rank 0 cannot reach it (%s)", rank->error)
            : phrase("rank 0 cannot reach it at %s (%s)", rank->control, rank->error);

    rank->unreachable = true;
    rank->error = survey_keep(survey, phrase("%s; " FIREWALL_HINT, cause.text).text);
}

int rank_conns_connect(struct rank_conns *rank_conns, int first)
{
    int ranks = rank_conns->survey->rank_count;
    int status = STATUS_OK;

    for (int rank = first; rank < ranks && status == STATUS_OK; rank++)
        status = call(rank_conns, rank);
    for (int rank = 0; rank < ranks; rank++)
        rank_conns->callers[rank] = (struct caller){(uintptr_t)rank_conns->lines[rank].peer, rank};
    qsort(rank_conns->callers, (size_t)ranks, sizeof *rank_conns->callers, by_peer);
    rank_conns->caller_count = ranks;
    if (status == STATUS_OK)
        rank_conns_collect(rank_conns);
    for (int rank = first; rank < ranks; rank++)
        if (rank_conns->survey->ranks[rank].state == RANK_LOST)
            set_unreachable(rank_conns->survey, &rank_conns->survey->ranks[rank]);
    return status;
}

static bool awaits_call_back(const struct rank_conns *rank_conns, json_int_t rank)
{
    return rank > 0 && rank < rank_conns->survey->rank_count &&
           rank_conns->survey->ranks[rank].unreachable && !rank_conns->lines[rank].answer;
}

void rank_conns_hear_unreachable(struct rank_conns *rank_conns)
{
    int64_t end = 0;
    int awaited = 0;

    for (int rank = 1; rank < rank_conns->survey->rank_count; rank++) {
        if (!awaits_call_back(rank_conns, rank))
            continue;
        end = rank_conns->lines[rank].spoken_ns +
              2 * call_back_ns(rank_conns->self->options->timeout_ms);
        awaited++;
    }
    while (awaited > 0 && !ending_signal) {
        const struct gw_event *event;
        if (gw_next_event(rank_conns->self->control, TICK_MS, &event) < 0) {
            if (gw_now() >= end)
                return;
            continue;
        }
        json_t *message = event->type == GW_EVENT_NOTIFICATION ? protocol_read(event) : NULL;
        json_int_t rank = json_integer_value(json_object_get(message, "rank"));
        if (awaits_call_back(rank_conns, rank)) {
            rank_conns->lines[rank].answer = json_incref(message);
            awaited--;
        }
        json_decref(message);
        gw_event_free(event);
    }
}

int rank_conns_open(struct rank_conns *rank_conns, struct member *self, struct survey *survey)
{
    struct line *lines = calloc(GW_MAX_RANKS, sizeof *lines);
    struct caller *callers = calloc(GW_MAX_RANKS, sizeof *callers);

    *rank_conns = (struct rank_conns){.self = self, .survey = survey};
    if (!lines || !callers) {
        free(lines);
        free(callers);
        return FAIL("out of memory for %d ranks", survey->rank_count);
    }
    rank_conns->lines = lines;
    rank_conns->callers = callers;
    for (int i = 0; i < survey->rank_count; i++) {
        const char *address = self->on_loopback ? gw_loopback() : gw_rank_address(self->job, i);
        struct rank *rank = &survey->ranks[i];
        rank->control = survey_keep(survey, address);
        if (!address) {
            rank->state = RANK_MISSING;
            rank->error = "did not start in time, cannot reach rank 0, or used another key";
        }
    }
    return rank_conns_connect(rank_conns, 1);
}

void rank_conns_close(struct rank_conns *rank_conns, bool ok)
{
    if (!rank_conns->lines)
        return;
    int ranks = rank_conns->survey->rank_count;
    int64_t end = gw_now() + (ending_signal ? FAREWELL_NS / 10 : FAREWELL_NS);

    /* A rank's answer to this RPC is to hang up. */
    for (int rank = 1; rank < ranks; rank++)
        rank_conns_send(rank_conns, rank, json_pack("{ss sb}", "do", "end", "ok", ok));
    while (rank_conns->awaited > 0 && gw_now() < end)
        take_events(rank_conns, TICK_MS);
    for (int i = 0; i < RANK_CONNS_NODES; i++)
        gw_close(rank_conns->nodes[i]);
    for (int rank = 0; rank < ranks; rank++)
        json_decref(rank_conns->lines[rank].answer);
    free(rank_conns->lines);
    free(rank_conns->callers);
}
