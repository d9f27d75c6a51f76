/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The targets control, lanes and link. Two nodes go through a connection's whole life while the
 * input changes their messages on the wire that the program is named after. Any call may then fail.
 * None may hang, leak, stray outside a region, write a read-only one, or show a peer's text
 * unescaped.
 */
#include "world.h"

#include <sys/eventfd.h>
#include <unistd.h>

#define SIZED(type, ...) (&(struct type){.size = sizeof(struct type), __VA_ARGS__})
#define TIMEOUT_MS 5000
#define NOT_EXPOSED "\x1b[2J"

enum place { HOST, CARD, PLACES, READ_ONLY = PLACES, REGIONS };
static const char *const names[REGIONS] = {"host", "card", "read-only"};

/* The input's first byte picks a row, and has these flags. */
enum { VERIFYING = 0x40, RAIL_FAILS = 0x80 };
static const struct setting {
    enum gw_transport transport;
    uint64_t flags;
} settings[] = {
    {GW_TRANSPORT_LOCAL, 0}, {GW_TRANSPORT_TCP, GW_PLAINTEXT}, {GW_TRANSPORT_TCP, 0},
    {GW_TRANSPORT_VERBS, 0}, {GW_TRANSPORT_AUTO, GW_NO_LOCAL},
};
static const size_t settings_of[] = {
    [WIRE_CONTROL] = GW_COUNT(settings), [WIRE_STREAM] = 3, [WIRE_LINK] = 1};

struct end {
    gw_node *node;
    char *memory[REGIONS];
    gw_region *regions[REGIONS];
    gw_peer *peer;
    gw_remote *remotes[REGIONS];
};

static unsigned transfer_flags;
static bool unedited;

/* With no edits everything must work, which shows that the scene gets as far as it means to. */
static bool works(int status)
{
    must(status == 0 || !unedited);
    return checked(status) == 0;
}

static void check_log(void *context, enum gw_log_level level, const char *line)
{
    (void)context, (void)level;
    must(is_printable(line));
}

static void open_end(struct end *end, const struct setting *setting, int card)
{
    must(gw_open(SIZED(gw_options, .key = WORLD_KEY, .transport = setting->transport,
                       .flags = setting->flags, .lanes = 1, .timeout_ms = TIMEOUT_MS,
                       .staging_bytes = 4 * GW_MIB),
                 &end->node) == 0);
    end->memory[HOST] = buffer_new(ON_HOST);
    end->memory[CARD] = buffer_new(card);
    end->memory[READ_ONLY] = buffer_new(ON_HOST_NOT_TO_BE_WRITTEN);
    for (int i = 0; i < REGIONS; i++) {
        must(gw_register(end->node, end->memory[i], BUFFER_BYTES, NULL, &end->regions[i]) == 0);
        must(gw_expose(end->regions[i], names[i], GW_READ | (i == READ_ONLY ? 0 : GW_WRITE)) == 0);
    }
    memset(end->memory[HOST], 'a' + card, BUFFER_BYTES);
}

static void read_events(struct end *end)
{
    const struct gw_event *event;

    while (gw_next_event(end->node, 0, &event) == 0) {
        must(is_printable(event->error) && event->length <= GW_MAX_NOTIFICATION);
        if (event->type == GW_EVENT_CONNECTED)
            end->peer = event->peer;
        gw_event_free(event);
    }
}

static void close_end(struct end *end)
{
    static const char zeros[BUFFER_BYTES];

    read_events(end);
    gw_close(end->node);
    must(memcmp(end->memory[READ_ONLY], zeros, sizeof zeros) == 0);
}

static bool look_up(struct end *end, enum place place)
{
    struct gw_peer_info info = {.size = sizeof info};

    must(gw_peer_info(end->peer, &info) == 0);
    must(is_printable(info.reason) && is_printable(info.error));
    return works(gw_lookup(end->peer, names[place], TIMEOUT_MS, &end->remotes[place]));
}

static gw_request *post(const struct end *end, bool put, enum place local, enum place remote)
{
    static const struct gw_segment segments[] = {{0, 100, 20}, {BUFFER_BYTES - 9, 4000, 9}};
    const bool notifies = put && local == remote;
    gw_request *request = NULL;

    checked((put ? gw_put : gw_get)(
        end->regions[local], end->remotes[remote], segments, GW_COUNT(segments),
        SIZED(gw_transfer_options, .flags = transfer_flags, .notification = notifies ? "hi" : NULL,
              .notification_length = notifies ? 2 : 0),
        &request));
    return request;
}

/* Strided, both up and down, and over two regions of each side. */
static gw_request *post_blocks(const struct end *end, bool put, enum place place)
{
    const struct gw_block blocks[] = {
        {end->regions[place], end->remotes[place], 200, 300, 4, 0, 1, {{5, 4, 16}}},
        {end->regions[place], end->remotes[put ? place : READ_ONLY], 400, 4090, 6, 0, 2,
         .dimensions = {{3, 6, -8}, {2, 32, -64}}},
    };
    gw_request *request = NULL;

    checked((put ? gw_put_blocks : gw_get_blocks)(
        blocks, GW_COUNT(blocks), SIZED(gw_transfer_options, .flags = transfer_flags), &request));
    return request;
}

static int finish(gw_request *request)
{
    struct gw_request_info info = {.size = sizeof info};

    if (!request)
        return gw_fail(-ECONNRESET, "the post was refused");
    int status = checked(gw_wait(request, GW_FOREVER));
    must(status != -EINPROGRESS && gw_request_info(request, &info) == 0);
    must(is_printable(info.reason) && is_printable(info.error));
    gw_request_free(request);
    return status;
}

static void transfer_every_way(const struct end *end)
{
    enum { WAYS = 2 * PLACES * PLACES };
    gw_request *requests[WAYS];

    for (size_t i = 0; i < WAYS; i++)
        requests[i] = post(end, i % 2, i / 2 % PLACES, i / 2 / PLACES);
    for (size_t i = 0; i < WAYS; i++)
        works(finish(requests[i]));
    for (size_t i = 0; i < WAYS / 2; i++)
        works(finish(post_blocks(end, i % 2, i / 2)));
}

static void withdraw_in_mid_transfer(const struct end *user, const struct end *owner)
{
    gw_request *requests[] = {post(user, true, HOST, CARD), post(user, false, HOST, CARD)};

    take_turns();
    works(gw_deregister(owner->regions[CARD], TIMEOUT_MS));
    finish(requests[0]);
    finish(requests[1]);
    must(finish(post(user, true, CARD, CARD)) != 0 || !unedited);
}

/* The put is left unanswered, so the new connection has to retire the old one. */
static void reconnect_in_mid_transfer(struct end *user, const struct end *owner)
{
    gw_request *request = post(user, true, CARD, HOST);

    take_turns();
    take_turns();
    gw_peer_free(user->peer);
    finish(request);
    if (works(gw_connect(user->node, gw_address(owner->node), NULL, &user->peer)) &&
        look_up(user, HOST))
        works(finish(post(user, true, HOST, HOST)));
}

static void play(struct end *user, struct end *owner, bool rail_fails)
{
    const struct gw_names *listed;
    gw_remote *none;

    must(gw_listen(owner->node, "127.0.0.1:0") == 0);
    if (!works(gw_connect(user->node, gw_address(owner->node), NULL, &user->peer)))
        return;
    if (!works(
            gw_lookup_many(user->peer, names, REGIONS, GW_LOOKUP_WAIT, TIMEOUT_MS, user->remotes)))
        return;
    if (works(gw_peer_names(user->peer, TIMEOUT_MS, &listed))) {
        must(listed->count == REGIONS || !unedited);
        gw_names_free(listed);
    }
    checked(gw_lookup(user->peer, NOT_EXPOSED, TIMEOUT_MS, &none));
    if (rail_fails)
        nic_fail_once(0);
    transfer_every_way(user);
    works(finish(post(user, false, HOST, READ_ONLY)));
    finish(post(user, true, HOST, READ_ONLY));
    gw_remote_free(user->remotes[READ_ONLY]);

    read_events(owner);
    if (owner->peer && look_up(owner, HOST))
        works(finish(post(owner, true, HOST, HOST)));
    withdraw_in_mid_transfer(user, owner);
    reconnect_in_mid_transfer(user, owner);
}

/* A leaked descriptor is most often the lowest one. */
static int lowest_free_descriptor(void)
{
    int fd = eventfd(0, 0);
    close(fd);
    return fd;
}

static enum wire fuzzed_wire(void)
{
    if (strcmp(program_invocation_short_name, "fuzz_lanes") == 0)
        return WIRE_STREAM;
    return strcmp(program_invocation_short_name, "fuzz_link") == 0 ? WIRE_LINK : WIRE_CONTROL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct end user = {0}, owner = {0};

    if (size == 0)
        return 0;
    const struct setting *setting = &settings[data[0] % VERIFYING % settings_of[fuzzed_wire()]];
    const int free_descriptor = lowest_free_descriptor();
    transfer_flags = data[0] & VERIFYING ? GW_VERIFY : 0;
    /* The scene's transfers overlap, so a verification may rightly fail. */
    unedited = size == 1 && !transfer_flags;
    gw_set_log(GW_LOG_DEBUG, check_log, NULL);
    edits_start(fuzzed_wire(), data + 1, size - 1);
    sockets_reset();
    turns_reset();

    open_end(&user, setting, 0);
    open_end(&owner, setting, 1);
    play(&user, &owner, data[0] & RAIL_FAILS);
    close_end(&user);
    close_end(&owner);
    buffers_free();
    nic_reset();
    must(lowest_free_descriptor() == free_descriptor);
    return 0;
}
