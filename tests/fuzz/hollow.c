/* SPDX-License-Identifier: Apache-2.0 */
#include "hollow.h"

#include "base/clock.h"
#include "cluster/notice.h"
#include "gpuwire.h"

#define PEERS 4
#define MOST_EVENTS 100
#define LARGEST_BUFFER 65536

struct gw_peer {
    enum { FREE, DIALLED, CONNECTED, GONE } state;
};

static struct hollow {
    const uint8_t *start, *at, *end;
    int silence;
    int events_left;
    bool pausing;
    int64_t now;
    gw_peer peers[PEERS];
    size_t dialled;
} hollow;

void hollow_start(const uint8_t *lines, size_t size, int silence)
{
    hollow = (struct hollow){lines, lines, lines + size, silence, size ? MOST_EVENTS : 0, .now = 1};
}

/* The bytes lie at the very end of the allocation, so that reading past them shows. */
static int hand_out(struct gw_event event, const struct gw_event **taken)
{
    struct gw_event *made = malloc(sizeof event + event.length);

    must(made);
    *made = event;
    made->error = event.type == GW_EVENT_GONE ? "it has gone" : "";
    if (event.data)
        made->data = memcpy(made + 1, event.data, event.length);
    *taken = made;
    return 0;
}

static int read_line(const struct gw_event **event)
{
    const uint8_t *line = hollow.at, *end = memchr(line, '\n', (size_t)(hollow.end - line));
    gw_peer *peer = &hollow.peers[line[0] % PEERS];

    if (peer->state < CONNECTED) {
        peer->state = CONNECTED;
        return hand_out((struct gw_event){GW_EVENT_CONNECTED, .peer = peer}, event);
    }
    end = end ? end : hollow.end;
    hollow.at = hollow.end - end > 1 ? end + 1 : hollow.start;
    if (peer->state == GONE)
        return gw_fail(-EAGAIN, "there is no event");
    if (end - line > 1)
        return hand_out((struct gw_event){GW_EVENT_NOTIFICATION, .peer = peer, .data = line + 1,
                                          .length = (size_t)(end - line - 1)},
                        event);
    peer->state = GONE;
    return hand_out((struct gw_event){GW_EVENT_GONE, -ECONNRESET, .peer = peer}, event);
}

INSTEAD_OF(int, gw_next_event, (gw_node * node, int timeout_ms, const struct gw_event **event))
{
    (void)node;
    if (hollow.events_left == 0)
        return gw_fail(hollow.silence, "there is no event");
    /* One at a time, for a caller that takes all there are before it asks its next question. */
    hollow.pausing = timeout_ms == 0 && !hollow.pausing;
    if (hollow.pausing)
        return gw_fail(-EAGAIN, "there is no event");
    hollow.events_left--;
    return read_line(event);
}

INSTEAD_OF(void, gw_event_free, (const struct gw_event *event))
{
    free((void *)event);
}

INSTEAD_OF(int, gw_connect,
           (gw_node * node, const char *address, const void *options, gw_peer **peer))
{
    (void)node, (void)options;
    struct gw_host_port parsed;
    *peer = &hollow.peers[++hollow.dialled % PEERS];
    (*peer)->state = DIALLED;
    return gw_address_parse(address, &parsed);
}

INSTEAD_OF(void, gw_peer_free, (gw_peer * peer))
{
    if (peer)
        peer->state = FREE;
}

INSTEAD_OF(int, gw_peer_info, (gw_peer * peer, struct gw_peer_info *info))
{
    (void)peer;
    *info =
        (struct gw_peer_info){sizeof *info, "192.0.2.1:1", "", "", .transport = GW_TRANSPORT_TCP};
    return 0;
}

INSTEAD_OF(int, gw_rail_info, (void))
{
    return gw_fail(-ENODEV, "there is no rail");
}

INSTEAD_OF(const char *, gw_address, (void))
{
    return "192.0.2.2:2";
}

INSTEAD_OF(void, gw_service_address, (gw_node * node, struct gw_host_port *address))
{
    (void)node;
    *address = (struct gw_host_port){"192.0.2.2", 2};
}

INSTEAD_OF(int, gw_open, (const void *options, gw_node **node))
{
    (void)options;
    *node = (gw_node *)&hollow;
    return 0;
}

INSTEAD_OF(int, gw_alloc, (struct gw_device device, uint64_t length, void **memory))
{
    (void)device;
    if (length == 0 || length > LARGEST_BUFFER)
        return gw_fail_memory();
    must((*memory = calloc(1, length)));
    return 0;
}

INSTEAD_OF(int, gw_free, (struct gw_device device, void *memory))
{
    (void)device;
    free(memory);
    return 0;
}

/* A region's handle is its memory. */
INSTEAD_OF(int, gw_register,
           (gw_node * node, void *memory, uint64_t length, const void *options, gw_region **region))
{
    (void)node, (void)length, (void)options;
    *region = memory;
    return 0;
}

INSTEAD_OF(int, gw_lookup, (gw_peer * peer, const char *name, int timeout_ms, gw_remote **remote))
{
    (void)name, (void)timeout_ms;
    *remote = (gw_remote *)peer;
    return 0;
}

static const uint8_t *last_line(void)
{
    const uint8_t *newline = memrchr(hollow.start, '\n', (size_t)(hollow.end - hollow.start));
    return newline ? newline + 1 : hollow.start;
}

INSTEAD_OF(int, gw_remote_info, (gw_remote * remote, struct gw_region_info *info))
{
    (void)remote;
    *info = (struct gw_region_info){
        sizeof *info, {GW_MEMORY_HOST, 0}, (uint64_t)(hollow.end - last_line()), GW_READ};
    return 0;
}

INSTEAD_OF(int, gw_get, (gw_region * local, gw_remote *remote, const struct gw_segment *segments))
{
    (void)remote;
    memcpy(local, last_line(), GW_MIN(segments->length, (uint64_t)(hollow.end - last_line())));
    return 0;
}

INSTEAD_OF(int, gw_request_info, (gw_request * request, struct gw_request_info *info))
{
    (void)request;
    *info = (struct gw_request_info){sizeof *info, .reason = "", .error = "",
                                     .transport = GW_TRANSPORT_TCP, .path = GW_PATH_DIRECT};
    return 0;
}

INSTEAD_OF(void, gw_notice_read, (const struct gw_notice *notice, char text[GW_NOTICE_SIZE]))
{
    (void)notice;
    snprintf(text, GW_NOTICE_SIZE, "%.*s", (int)(hollow.end - hollow.start), hollow.start);
}

INSTEAD_OF(int, clock_gettime, (clockid_t clock, struct timespec *time))
{
    if (clock != CLOCK_MONOTONIC)
        return __real_clock_gettime(clock, time);
    *time = gw_timespec(hollow.now += hollow.events_left ? 5 * GW_MS : 5 * GW_SECOND);
    return 0;
}

#define SUCCEEDS(name)            \
    INSTEAD_OF(int, name, (void)) \
    {                             \
        return 0;                 \
    }

SUCCEEDS(gw_cancel)
SUCCEEDS(gw_close)
SUCCEEDS(gw_deregister)
SUCCEEDS(gw_disconnect)
SUCCEEDS(gw_event_fd)
SUCCEEDS(gw_expose)
SUCCEEDS(gw_listen)
SUCCEEDS(gw_notify)
SUCCEEDS(gw_put)
SUCCEEDS(gw_remote_free)
SUCCEEDS(gw_request_free)
SUCCEEDS(gw_thread_start) /* a thread would outlive its input, and spin, since no sleep waits */
SUCCEEDS(gw_wait)
SUCCEEDS(nanosleep)
SUCCEEDS(poll)
