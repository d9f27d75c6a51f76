/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/tcp/dialler.h"

#include "base/clock.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/numbers.h"
#include "core/node/links.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/session/socket_hello.h"
#include "net/socket.h"
#include "transports/lanes/lane.h"
#include "transports/lanes/lanes.h"
#include "transports/lanes/messages.h"
#include "transports/tcp/connection.h"

#include <stdlib.h>

/* To connect, and on a link that has never worked also to be accepted. */
#define ATTEMPT_TIME (3 * GW_SECOND)
/* An attempt holds no slice up, so it can wait for its hello to be sent again. */
#define ATTEMPT_DOUBLINGS 3
/* How long even small transfers wait for the link that was dialled, before others are tried. */
#define FIRST_LINK_TIME (200 * GW_MS)
/* With no lane, how long attempts may be refused before the connection ends. */
#define REFUSAL_TIME (10 * GW_SECOND)
/* A link that goes silent again sooner than this is left alone for longer each time. */
#define STEADY_TIME (10 * GW_SECOND)

struct attempt {
    struct gw_dlist_node link;
    struct gw_tcp_conn *conn;
    struct gw_link *over;
    struct gw_socket_id id;
    int fd;
    struct gw_watch watch;
    bool greeted;
    bool hung_up;
    int64_t deadline;
    struct gw_socket_wait wait;
};

static struct gw_links *links_of(const struct gw_tcp_conn *conn)
{
    return conn->lanes.peer->links;
}

/* ---- One attempt ---- */

static void free_attempt(struct attempt *attempt)
{
    gw_loop_unwatch(&attempt->conn->lanes.peer->node->control, attempt->fd, &attempt->watch);
    gw_dlist_remove(&attempt->link);
    free(attempt);
}

static void abandon(struct attempt *attempt)
{
    int fd = attempt->fd;

    free_attempt(attempt);
    gw_socket_abort(fd);
}

static void socket_ready(struct gw_watch *watch, uint32_t events)
{
    struct attempt *attempt = GW_CONTAINER_OF(watch, struct attempt, watch);
    struct gw_lanes *lanes = &attempt->conn->lanes;

    attempt->hung_up |= (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
    gw_loop_post(&lanes->peer->node->control, &lanes->review);
}

static int start_attempt(struct gw_tcp_conn *conn, struct gw_link *link, int index)
{
    struct attempt *attempt = malloc(sizeof *attempt);
    if (!attempt)
        return gw_fail_memory();
    *attempt = (struct attempt){.conn = conn,
                                .over = link,
                                .id = {(uint8_t)index, ++conn->generation},
                                .watch.ready = socket_ready,
                                .deadline = gw_now() + ATTEMPT_TIME};

    int status = gw_tcp_make_room(conn);
    if (status || (status = gw_link_connect(links_of(conn), link, &attempt->fd))) {
        free(attempt);
        return status;
    }
    gw_dlist_append(&conn->attempts, &attempt->link);
    status = gw_loop_watch(&conn->lanes.peer->node->control, attempt->fd, &attempt->watch);
    if (status)
        abandon(attempt);
    return status;
}

/* Nothing but the hello goes before UP, since what has accepted may be another host. */
static int check_attempt(struct attempt *attempt, int64_t now)
{
    int status = attempt->greeted ? 0 : gw_socket_connected(attempt->fd);

    if (status == 0 && !attempt->greeted) {
        attempt->greeted = true;
        /* A peer that is stopped answers late, and is not at fault. */
        if (attempt->over->worked)
            attempt->deadline = GW_NEVER;
        status = gw_socket_greet(attempt->conn->lanes.peer, attempt->id, attempt->fd);
    }
    if (status && status != -EINPROGRESS)
        return status;
    if (attempt->greeted && attempt->hung_up)
        return gw_fail(-ECONNRESET, "it was closed at once");
    bool silent = attempt->greeted && gw_socket_check(attempt->fd, &attempt->wait,
                                                      ATTEMPT_DOUBLINGS) == GW_SOCKET_SILENT;
    return silent || now >= attempt->deadline ? gw_fail(-ETIMEDOUT, "no answer") : 0;
}

/* Gives the connection's cause once it has had no lane for too long. */
static int note_failure(struct gw_tcp_conn *conn, struct gw_link *link, int status)
{
    const char *where = GW_LINK_TEXT(links_of(conn), link);
    bool unreachable = status == -ETIMEDOUT || status == -EHOSTUNREACH || status == -ENETUNREACH;
    int64_t now = gw_now();

    gw_log(GW_LOG_DEBUG, "cannot open a lane to %s: %s", where, gw_error());
    gw_link_failed(link, false);
    /* Other peers give descriptors up in time, and meanwhile the requests' timeouts apply. */
    if (status == -EMFILE && !conn->refused++)
        gw_log(GW_LOG_WARN, "a lane to %s has to wait: %s", where, gw_error());
    if (!link->worked || status == -EMFILE || gw_tcp_lanes_up(conn, 0, GW_CONNECTION_LANES))
        return 0;
    if (!conn->failing_since)
        conn->failing_since = now;
    if (now - conn->failing_since <
        (unreachable ? GW_DEAD_AFTER_SECONDS * GW_SECOND : REFUSAL_TIME))
        return 0;
    return gw_fail(-ECONNRESET, "no lane can be opened to %s: %s", where, gw_error());
}

int gw_dialler_on_up(struct gw_tcp_conn *conn, struct gw_socket_id id)
{
    GW_EACH (struct attempt, attempt, &conn->attempts, link) {
        if (attempt->id.index != id.index || attempt->id.generation != id.generation)
            continue;
        int fd = attempt->fd;
        if (!attempt->over->worked)
            gw_log(GW_LOG_INFO, "lanes to %s also go to %s", conn->lanes.peer->address,
                   GW_LINK_TEXT(links_of(conn), attempt->over));
        gw_link_works(links_of(conn), attempt->over);
        conn->failing_since = 0;
        free_attempt(attempt);
        gw_loop_post(&conn->lanes.peer->node->control, &conn->lanes.review);
        return gw_tcp_add_lane(conn, id, fd);
    }
    gw_lane_decline(&conn->lanes, id.index);
    return 0;
}

void gw_dialler_on_fault(struct gw_tcp_conn *conn, const struct gw_lane *lane)
{
    int first = lane->index - lane->index % conn->lanes.count;
    struct gw_link *link = conn->links[lane->index / conn->lanes.count];
    bool silent = lane->fault == GW_LANE_SILENT;
    bool has_others = gw_tcp_lanes_up(conn, 0, GW_CONNECTION_LANES) >
                      gw_tcp_lanes_up(conn, first, conn->lanes.count);

    /* A peer that exits resets its lanes too. */
    gw_log(silent ? GW_LOG_WARN : GW_LOG_DEBUG, "a lane to %s %s, and is being replaced",
           GW_LINK_TEXT(links_of(conn), link), silent ? "has gone silent" : "was reset");
    if (silent ? gw_now() - lane->opened_at > STEADY_TIME : lane->carried)
        link->pause = 0;
    gw_link_failed(link, silent && has_others);
}

/* ---- Which links ---- */

static int group_count(const struct gw_tcp_conn *conn)
{
    return gw_lanes_limit(&conn->lanes) / conn->lanes.count;
}

static bool is_taken(const struct gw_tcp_conn *conn, int index)
{
    GW_EACH (const struct attempt, attempt, &conn->attempts, link) {
        if (attempt->id.index == index)
            return true;
    }
    return conn->lanes.at[index] != NULL;
}

static int taken_in(const struct gw_tcp_conn *conn, int group)
{
    int taken = 0;

    for (int i = 0; i < conn->lanes.count; i++)
        taken += is_taken(conn, group * conn->lanes.count + i);
    return taken;
}

/* How many of its two NICs no other link is using; 0 for one that has a group. */
static int unused_nics(const struct gw_tcp_conn *conn, const struct gw_link *link, int64_t now)
{
    bool ours = true;
    bool theirs = true;

    for (int group = 0; group < group_count(conn); group++) {
        const struct gw_link *other = conn->links[group];
        if (other == link)
            return 0;
        if (other && (other->due <= now ||
                      gw_tcp_lanes_up(conn, group * conn->lanes.count, conn->lanes.count))) {
            ours &= other->ours != link->ours;
            theirs &= other->theirs != link->theirs;
        }
    }
    return ours + theirs;
}

/* Links within a subnet come first, and among those, and among the rest, ones with two new NICs. */
static void choose_links(struct gw_tcp_conn *conn, int64_t now)
{
    struct gw_links *links = links_of(conn);
    int group = 1;

    for (int pass = 0; pass < 4; pass++) {
        for (struct gw_link *link = links->at + 1; link < links->at + links->count; link++) {
            while (group < group_count(conn) && conn->links[group])
                group++;
            if (group < group_count(conn) && link->due <= now && link->same_subnet == (pass < 2) &&
                unused_nics(conn, link, now) >= 2 - pass % 2)
                conn->links[group] = link;
        }
    }
}

/* A link gets one lane until it has shown that it works. */
static int fill_group(struct gw_tcp_conn *conn, int group, int wanted)
{
    struct gw_link *link = conn->links[group];
    const int first = group * conn->lanes.count;
    bool trusted =
        (link->worked && !link->pause) || gw_tcp_lanes_up(conn, first, conn->lanes.count);
    int missing = (trusted ? GW_MIN(wanted, conn->lanes.count) : 1) - taken_in(conn, group);

    for (int index = first; missing > 0; index++) {
        if (is_taken(conn, index))
            continue;
        int status = start_attempt(conn, link, index);
        if (status)
            return note_failure(conn, link, status);
        missing--;
    }
    return 0;
}

static int open_lanes(struct gw_tcp_conn *conn, int wanted, int64_t now)
{
    struct gw_links *links = links_of(conn);
    bool in_trouble = conn->laneless_since && now - conn->laneless_since >= FIRST_LINK_TIME;
    int status = 0;

    conn->links[0] = links->at;
    for (int group = 1; group < group_count(conn); group++)
        if (conn->links[group] && conn->links[group]->due > now && !taken_in(conn, group))
            conn->links[group] = NULL;
    if (wanted > 1 || in_trouble || links->at->due > now)
        choose_links(conn, now);
    for (int group = 0; group < group_count(conn) && status == 0; group++)
        if (conn->links[group] && conn->links[group]->due <= now)
            status = fill_group(conn, group, wanted);
    return status;
}

/* ---- When ---- */

static void timer_fired(struct gw_timer *timer)
{
    gw_lanes_review_locked(&GW_CONTAINER_OF(timer, struct gw_tcp_conn, timer)->lanes);
}

static void review_by(struct gw_tcp_conn *conn, int64_t when)
{
    gw_node *node = conn->lanes.peer->node;

    gw_lock(node);
    conn->timer.fire = timer_fired;
    gw_timer_set(&node->timers, &conn->timer, when);
    gw_unlock(node);
}

/* While some lane is up, links that have failed are tried again only when there is traffic. */
static void plan_review(struct gw_tcp_conn *conn, int64_t now)
{
    struct gw_links *links = links_of(conn);
    int64_t next_due = GW_NEVER;
    int64_t when = GW_NEVER;

    for (struct gw_link *link = links->at; link < links->at + links->count; link++) {
        if (conn->laneless_since && link->worked)
            link->due = GW_MIN(link->due, now + GW_LONGEST_LINK_PAUSE);
        if (link->due > now)
            next_due = GW_MIN(next_due, link->due);
    }
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): one that was freed has left the list */
    GW_EACH (const struct attempt, attempt, &conn->attempts, link) {
        when = GW_MIN(when, attempt->wait.since ? now + GW_SOCKET_CHECK_PERIOD : attempt->deadline);
    }
    if (conn->laneless_since) {
        int64_t patience_ends = conn->laneless_since + FIRST_LINK_TIME;
        when = GW_MIN(GW_MIN(when, next_due), patience_ends > now ? patience_ends : GW_NEVER);
    }
    conn->lanes.review_at = next_due;
    review_by(conn, when);
}

int gw_dialler_advance(struct gw_tcp_conn *conn, int wanted)
{
    int64_t now = gw_now();
    int status = 0;

    GW_EACH (struct attempt, attempt, &conn->attempts, link) {
        int failure = status ? 0 : check_attempt(attempt, now);
        if (failure) {
            status = note_failure(conn, attempt->over, failure);
            abandon(attempt);
        }
    }
    if (!wanted || gw_tcp_lanes_up(conn, 0, GW_CONNECTION_LANES))
        conn->laneless_since = conn->failing_since = 0;
    else if (!conn->laneless_since)
        conn->laneless_since = now;
    if (status == 0 && wanted)
        status = open_lanes(conn, wanted, now);
    plan_review(conn, now);
    return status;
}

void gw_dialler_stop(struct gw_tcp_conn *conn)
{
    GW_EACH (struct attempt, attempt, &conn->attempts, link) {
        abandon(attempt);
    }
    review_by(conn, GW_NEVER);
}
