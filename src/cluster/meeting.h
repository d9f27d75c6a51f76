/* SPDX-License-Identifier: Apache-2.0 */
/*
 * How ranks learn each other's addresses. Each opens a node for the purpose. Rank 0's listens, and
 * exposes a region named after the job, by which the others, the visitors, know that they have come
 * to the right place. A visitor sends a hello, is answered once all have come, and gets the table.
 * One for which there is no seat hangs up, and rank 0 calls it back.
 *
 *   hello    u32 rank, u64 visitor, u32 milliseconds left, u16 port to call back, entry
 *   answer   u8 gw_answer
 *   table    u8 whether a job with missing ranks goes on, then an entry a rank
 *   entry    text host, u16 port
 *
 * In a hello an empty host is "wherever this came from", and in the table "where you found rank 0".
 * Port 0 is a missing rank.
 */
#ifndef GW_CLUSTER_MEETING_H
#define GW_CLUSTER_MEETING_H

#include "base/clock.h"
#include "base/codec.h"
#include "cluster/launcher.h"
#include "cluster/notice.h"
#include "cluster/port_range.h"

#include <stdlib.h>
#include <string.h>

#define GW_MEETING_VERSION 1
#define GW_MEETING_PORTS 4
/* Visitors that may wait on their connections. Each takes two descriptors, often of 1,024. */
#define GW_MEETING_SEATS 128
#define GW_TABLE_NAME "table"
#define GW_ENTRY_SIZE (4 + GW_HOST_SIZE + 2)

enum gw_answer {
    GW_ANSWER_READY = 1,
    GW_ANSWER_LATER = 2, /* no seat is free: hang up, and wait for a call */
    GW_ANSWER_TAKEN = 3, /* another visitor has this rank */
};

struct gw_meeting {
    gw_node *node;
    char name[64];
    int rank;
    int ranks;
    bool partial;
    int64_t deadline;
    struct gw_host_port own; /* the caller's node; no host if it listens on every address */
    struct gw_port_range range;

    /* Where to look for rank 0. It takes the first of the ports that is free. */
    char root[GW_HOST_SIZE];
    int ports[GW_MEETING_PORTS];
    int port_count;
    struct gw_notice notice;

    /* The result. The caller frees the table. */
    uint8_t *table;
    size_t table_size;
    char root_found[GW_HOST_SIZE];
};

int gw_meeting_hold(struct gw_meeting *meeting);
int gw_meeting_visit(struct gw_meeting *meeting);

/* How long rank 0 may take to get round to everyone: a handshake can cost it milliseconds. */
static inline int64_t gw_meeting_rush(const struct gw_meeting *meeting)
{
    return 2 * GW_SECOND + 10 * GW_MS * meeting->ranks;
}

/* How long past the deadline the table may take to reach everyone. */
static inline int64_t gw_meeting_grace(const struct gw_meeting *meeting)
{
    return 3 * GW_SECOND + gw_meeting_rush(meeting);
}

static inline int gw_listening_port(gw_node *node)
{
    return (int)strtol(strrchr(gw_address(node), ':') + 1, NULL, 10);
}

/* As a timeout that is never 0, which would mean the default. */
static inline int gw_ms_left(int64_t deadline)
{
    int64_t left = (deadline - gw_now()) / GW_MS;
    return left < 1 ? 1 : left < INT32_MAX ? (int)left + 1 : INT32_MAX;
}

static inline void gw_write_entry(struct gw_writer *writer, const char *host, int port)
{
    gw_write_text(writer, host);
    gw_write_u16(writer, (uint16_t)port);
}

static inline void gw_read_entry(struct gw_reader *reader, struct gw_host_port *entry)
{
    gw_read_text(reader, entry->host, sizeof entry->host);
    entry->port = gw_read_u16(reader);
}

#endif
