/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/check/team.h"

#include "base/clock.h"
#include "tools/check/orders.h"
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
                                 .timeout_ms = options->timeout_ms};
    return gw_open(&control, node) < 0 ? FAIL("%s", gw_last_error()) : STATUS_OK;
}

static void set_awaited(struct team *team, int rank, bool awaited)
{
    team->awaited += awaited - team->lines[rank].awaited;
    team->lines[rank].awaited = awaited;
}

/* Hanging up is what ends a stopped rank, should it ever go on. */
static void lose(struct team *team, int rank, const char *cause)
{
    struct rank *lost = &team->survey->ranks[rank];

    if (lost->state == RANK_PRESENT) {
        lost->state = RANK_LOST;
        lost->error = survey_keep(team->survey, cause);
    }
    set_awaited(team, rank, false);
    gw_peer_free(team->lines[rank].peer);
    team->lines[rank].peer = NULL;
}

static void lose_to_silence(struct team *team, int rank)
{
    lose(team, rank, "it stopped answering");
}

/* ---- Listening ---- */

static int by_peer(const void *left, const void *right)
{
    uintptr_t a = ((const struct caller *)left)->peer;
    uintptr_t b = ((const struct caller *)right)->peer;
    return (a > b) - (a < b);
}

/* 0, which has no line, if the peer is no rank's. */
static int rank_of(const struct team *team, const gw_peer *peer)
{
    struct caller key = {.peer = (uintptr_t)peer};
    const struct caller *found =
        bsearch(&key, team->callers, (size_t)team->caller_count, sizeof key, by_peer);
    return found ? found->rank : 0;
}

static void hear(struct team *team, const struct gw_event *event)
{
    int rank = event->peer ? rank_of(team, event->peer) : (int)event->request->tag;
    struct line *line = &team->lines[rank];

    if (!line->peer)
        return;
    if (event->type == GW_EVENT_GONE) {
        lose(team, rank, event->error);
    } else if (event->type == GW_EVENT_DONE && event->status == -ETIMEDOUT) {
        lose_to_silence(team, rank);
    } else if (event->type == GW_EVENT_CONNECTED) {
        set_awaited(team, rank, false);
    } else if (event->type == GW_EVENT_NOTIFICATION && line->awaited) {
        line->answer = protocol_read(event);
        if (!line->answer)
            line->answer = json_pack("{ss}", "error", NONSENSE);
        set_awaited(team, rank, false);
    }
}

static void take_events(struct team *team, int timeout_ms)
{
    struct pollfd nodes[TEAM_NODES];
    const struct gw_event *event;
    nfds_t count = 0;

    for (; count < TEAM_NODES && team->nodes[count]; count++) {
        nodes[count] = (struct pollfd){.events = POLLIN};
        gw_event_fd(team->nodes[count], &nodes[count].fd);
    }
    poll(nodes, count, timeout_ms);
    for (nfds_t i = 0; i < count; i++) {
        while (gw_next_event(team->nodes[i], 0, &event) == 0) {
            hear(team, event);
            gw_event_free(event);
        }
    }
}

/* ---- Orders ---- */

static void tell(struct team *team, int rank, json_t *order)
{
    team->lines[rank].spoken_ns = gw_now();
    /* If the rank has gone, an event is about to say so. */
    protocol_send(team->lines[rank].peer, order, (uint64_t)rank, NULL);
}

void team_order(struct team *team, int rank, json_t *order)
{
    struct line *line = &team->lines[rank];

    json_decref(line->answer);
    line->answer = NULL;
    if (rank == 0) {
        team->own_order = order;
    } else if (line->peer) {
        set_awaited(team, rank, true);
        tell(team, rank, order);
    } else {
        json_decref(order);
    }
}

void team_collect(struct team *team)
{
    int timeout_ms = team->self->options->timeout_ms;
    int64_t start = gw_now();

    for (int rank = 1; rank < team->survey->rank_count; rank++)
        if (team->lines[rank].peer && start - team->lines[rank].spoken_ns > timeout_ms * GW_MS)
            tell(team, rank, json_pack("{ss}", "do", "wait"));
    if (team->own_order)
        team->lines[0].answer = member_obey(team->self, team->own_order);
    json_decref(team->own_order);
    team->own_order = NULL;

    take_events(team, 0);
    while (team->awaited > 0 && !ending_signal && gw_now() - start < answer_time_ns(timeout_ms))
        take_events(team, TICK_MS);
    for (int rank = 1; team->awaited > 0 && !ending_signal; rank++)
        if (team->lines[rank].awaited)
            lose_to_silence(team, rank);
}

/* ---- Beginning and end ---- */

int team_allow_descriptors(int ranks)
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

static int call(struct team *team, int rank)
{
    struct gw_connect_options options = {.size = sizeof options, .flags = GW_CONNECT_NONBLOCK};
    const struct rank *called = &team->survey->ranks[rank];
    gw_node **node = &team->nodes[rank / GW_MAX_PEERS];

    if (!*node && open_control_node(team->self->options, node))
        return STATUS_FAILED;
    team->lines[rank].spoken_ns = gw_now();
    if (called->state != RANK_PRESENT)
        return STATUS_OK;
    if (gw_connect(*node, called->control, &options, &team->lines[rank].peer) < 0)
        lose(team, rank, gw_last_error());
    else
        set_awaited(team, rank, true);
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

int team_call(struct team *team, int first)
{
    int ranks = team->survey->rank_count;
    int status = STATUS_OK;

    for (int rank = first; rank < ranks && status == STATUS_OK; rank++)
        status = call(team, rank);
    for (int rank = 0; rank < ranks; rank++)
        team->callers[rank] = (struct caller){(uintptr_t)team->lines[rank].peer, rank};
    qsort(team->callers, (size_t)ranks, sizeof *team->callers, by_peer);
    team->caller_count = ranks;
    if (status == STATUS_OK)
        team_collect(team);
    for (int rank = first; rank < ranks; rank++)
        if (team->survey->ranks[rank].state == RANK_LOST)
            set_unreachable(team->survey, &team->survey->ranks[rank]);
    return status;
}

static bool awaits_call_back(const struct team *team, json_int_t rank)
{
    return rank > 0 && rank < team->survey->rank_count && team->survey->ranks[rank].unreachable &&
           !team->lines[rank].answer;
}

void team_hear_unreachable(struct team *team)
{
    int64_t end = 0;
    int awaited = 0;

    for (int rank = 1; rank < team->survey->rank_count; rank++) {
        if (!awaits_call_back(team, rank))
            continue;
        end = team->lines[rank].spoken_ns + 2 * call_back_ns(team->self->options->timeout_ms);
        awaited++;
    }
    while (awaited > 0 && !ending_signal) {
        const struct gw_event *event;
        if (gw_next_event(team->self->control, TICK_MS, &event) < 0) {
            if (gw_now() >= end)
                return;
            continue;
        }
        json_t *message = event->type == GW_EVENT_NOTIFICATION ? protocol_read(event) : NULL;
        json_int_t rank = json_integer_value(json_object_get(message, "rank"));
        if (awaits_call_back(team, rank)) {
            team->lines[rank].answer = json_incref(message);
            awaited--;
        }
        json_decref(message);
        gw_event_free(event);
    }
}

int team_open(struct team *team, struct member *self, struct survey *survey)
{
    struct line *lines = calloc(GW_MAX_RANKS, sizeof *lines);
    struct caller *callers = calloc(GW_MAX_RANKS, sizeof *callers);

    *team = (struct team){.self = self, .survey = survey};
    if (!lines || !callers) {
        free(lines);
        free(callers);
        return FAIL("out of memory for %d ranks", survey->rank_count);
    }
    team->lines = lines;
    team->callers = callers;
    for (int i = 0; i < survey->rank_count; i++) {
        const char *address = self->on_loopback ? LOOPBACK : gw_rank_address(self->job, i);
        struct rank *rank = &survey->ranks[i];
        rank->control = survey_keep(survey, address);
        if (!address) {
            rank->state = RANK_MISSING;
            rank->error = "it did not start in time, cannot reach rank 0, or has another key";
        }
    }
    return team_call(team, 1);
}

void team_close(struct team *team, bool ok)
{
    if (!team->lines)
        return;
    int ranks = team->survey->rank_count;
    int64_t end = gw_now() + (ending_signal ? FAREWELL_NS / 10 : FAREWELL_NS);

    /* A rank's answer to this order is to hang up. */
    for (int rank = 1; rank < ranks; rank++)
        team_order(team, rank, json_pack("{ss sb}", "do", "end", "ok", ok));
    while (team->awaited > 0 && gw_now() < end)
        take_events(team, TICK_MS);
    for (int i = 0; i < TEAM_NODES; i++)
        gw_close(team->nodes[i]);
    for (int rank = 0; rank < ranks; rank++)
        json_decref(team->lines[rank].answer);
    free(team->lines);
    free(team->callers);
}
