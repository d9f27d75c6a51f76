/* SPDX-License-Identifier: Apache-2.0 */
/* gpuwire serve: lends each client a scratch buffer. One thread, which never waits for a client. */
#include "base/numbers.h"
#include "base/quantity.h"
#include "tools/common/lender.h"
#include "tools/common/protocol.h"
#include "tools/common/report.h"
#include "tools/common/system.h"
#include "tools/gpu_rdma/classic.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define RECLAIM_PERIOD_MS 100
/* Without a limit, a client that asks and never listens would fill the node's request queue. */
#define MAX_ANSWERS_UNDER_WAY 64

static const struct caps default_caps = {.client = 4096 * GW_MIB, .total = 16384 * GW_MIB};

struct scratch {
    struct scratch *next;
    struct buffer buffer;
};

struct client {
    struct client *next;
    gw_peer *peer;
    struct visitor visitor; /* its number is the tag of its answers */
    int answers_under_way;
    struct scratch *scratch;
};

struct server {
    gw_node *node;
    struct lender lender;
    struct client *clients;
    struct scratch *withdrawn;
};

/* ---- Scratch buffers ---- */

static void free_scratch(struct server *server, struct scratch *scratch)
{
    if (gw_free(scratch->buffer.device, scratch->buffer.memory) < 0)
        report_message("cannot free a scratch buffer: %s", gw_last_error());
    server->lender.lent -= scratch->buffer.bytes;
    free(scratch);
}

/* Frees the withdrawn buffers that nobody reaches any more; the rest get another try later. */
static void reclaim(struct server *server)
{
    for (struct scratch **link = &server->withdrawn; *link;) {
        struct scratch *scratch = *link;
        if (scratch->buffer.region && gw_deregister(scratch->buffer.region, 0) < 0) {
            link = &scratch->next;
        } else {
            *link = scratch->next;
            free_scratch(server, scratch);
        }
    }
}

static void withdraw(struct server *server, struct client *client)
{
    if (client->scratch) {
        client->scratch->next = server->withdrawn;
        server->withdrawn = client->scratch;
        client->scratch = NULL;
    }
    reclaim(server);
}

/* ---- Answers ---- */

__attribute__((format(printf, 2, 3))) static json_t *refuse(struct client *client,
                                                            const char *format, ...)
{
    char cause[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    visitor_refuse(&client->visitor, cause);
    return json_pack("{ss}", "error", escape_string(cause).text);
}

static json_t *lend_scratch(struct server *server, struct client *client, uint64_t bytes)
{
    struct gw_size_text size = gw_format_size(bytes);

    withdraw(server, client);
    if (lender_check(&server->lender, bytes) < 0)
        return refuse(client, "%s", gw_last_error());

    /* Any key holder may look any name up, so the name is what keeps clients apart. */
    struct token name;
    if (random_token(&name))
        return refuse(client, "no random name for the buffer");
    struct scratch *scratch = calloc(1, sizeof *scratch);
    if (!scratch)
        return refuse(client, "out of memory");
    struct buffer *buffer = &scratch->buffer;
    *buffer = (struct buffer){.device = server->lender.device, .bytes = bytes};
    if (gw_alloc(buffer->device, bytes, &buffer->memory) < 0) {
        free(scratch);
        return refuse(client, "cannot allocate %s: %s", size.text, gw_last_error());
    }
    server->lender.lent += bytes;
    client->scratch = scratch;

    struct gw_region_options where = {.size = sizeof where, .device = buffer->device};
    if (gw_register(server->node, buffer->memory, bytes, &where, &buffer->region) < 0 ||
        gw_expose(buffer->region, name.text, GW_READ | GW_WRITE) < 0) {
        json_t *refusal = refuse(client, "cannot expose %s: %s", size.text, gw_last_error());
        withdraw(server, client);
        return refusal;
    }
    visitor_log(&client->visitor, "has %s", size.text);
    return json_pack("{ss}", "name", name.text);
}

static json_t *show_text(struct client *client, uint64_t bytes)
{
    if (!client->scratch || bytes > client->scratch->buffer.bytes)
        return refuse(client, "the text is longer than the scratch buffer");
    if (visitor_show(&client->visitor, &client->scratch->buffer, bytes) < 0)
        return refuse(client, "%s", gw_last_error());
    return json_object();
}

static json_t *answer(struct server *server, struct client *client, json_t *question)
{
    json_int_t protocol;
    json_int_t bytes = 0;
    const char *ask;

    if (json_unpack(question, "{sI ss s?I}", "protocol", &protocol, "ask", &ask, "bytes", &bytes))
        return refuse(client, "that is no question for gpuwire serve");
    if (protocol != PROTOCOL_VERSION)
        return refuse(client, "gpuwire %s speaks protocol %d, not %lld", gw_version(),
                      PROTOCOL_VERSION, protocol);
    if (strcmp(ask, "usage") == 0)
        return json_pack("{sI sI}", "cpu_ns", (json_int_t)gw_cpu_time(), "peak_rss_bytes",
                         (json_int_t)peak_resident_bytes());
    bool lend = strcmp(ask, "scratch") == 0;
    if (!lend && strcmp(ask, "show") != 0)
        return refuse(client, "unknown question '%.64s'", ask);
    if (bytes <= 0)
        return refuse(client, "the size must be at least 1 byte");
    return lend ? lend_scratch(server, client, (uint64_t)bytes)
                : show_text(client, (uint64_t)bytes);
}

/* ---- Clients ---- */

static void admit(struct server *server, gw_peer *peer)
{
    struct client *client = calloc(1, sizeof *client);
    if (!client) {
        gw_peer_free(peer);
        return;
    }
    *client = (struct client){.next = server->clients, .peer = peer};
    server->clients = client;

    struct gw_peer_info info = {.size = sizeof info, .address = ""};
    gw_peer_info(peer, &info);
    lender_admit(&server->lender, &client->visitor, info.address);
}

static void dismiss(struct server *server, struct client *client, const char *why)
{
    struct client **link = &server->clients;

    while (*link != client)
        link = &(*link)->next;
    *link = client->next;
    gw_peer_free(client->peer);
    withdraw(server, client);
    lender_dismiss(&server->lender, &client->visitor, why);
    free(client);
}

static void hear(struct server *server, struct client *client, json_t *question)
{
    if (client->answers_under_way == MAX_ANSWERS_UNDER_WAY) {
        dismiss(server, client, "cut off: it asks faster than it takes the answers");
        return;
    }
    lender_hear(&server->lender, &client->visitor);
    json_t *reply = answer(server, client, question);
    if (protocol_send(client->peer, reply, client->visitor.number, NULL) < 0)
        dismiss(server, client, "gone before its answer");
    else
        client->answers_under_way++;
}

static void handle(struct server *server, const struct gw_event *event)
{
    if (event->type == GW_EVENT_CONNECTED) {
        admit(server, event->peer);
        return;
    }
    bool done = event->type == GW_EVENT_DONE;
    struct client *client = server->clients;
    while (client &&
           (done ? client->visitor.number != event->request->tag : client->peer != event->peer))
        client = client->next;
    if (!client)
        return;

    if (done) {
        client->answers_under_way--;
    } else if (event->type == GW_EVENT_NOTIFICATION) {
        json_t *question = protocol_read(event);
        hear(server, client, question);
        json_decref(question);
    } else if (event->type == GW_EVENT_GONE) {
        dismiss(server, client, "gone");
    }
}

/* ---- The server ---- */

static int take_events(struct server *server, int signal_fd)
{
    struct pollfd watched[] = {{.fd = signal_fd, .events = POLLIN}, {.events = POLLIN}};

    if (gw_event_fd(server->node, &watched[1].fd) < 0)
        return FAIL("%s", gw_last_error());
    /* One event a turn, so that no flood of them keeps a signal waiting. */
    while (!lender_is_finished(&server->lender)) {
        if (poll(watched, 2, server->withdrawn ? RECLAIM_PERIOD_MS : -1) < 0 && errno != EINTR)
            return FAIL("poll: %s", strerror(errno));
        if (watched[0].revents)
            return STATUS_OK;
        reclaim(server);

        const struct gw_event *event;
        int result = gw_next_event(server->node, 0, &event);
        if (result == 0) {
            handle(server, event);
            gw_event_free(event);
        } else if (result != -EAGAIN) {
            return FAIL("%s", gw_last_error());
        }
    }
    return lender_status(&server->lender);
}

static int start(struct server *server, const struct options *options, const char *address)
{
    struct gw_options node = options_for_node(options);

    if (lender_open(&server->lender, options, default_caps))
        return STATUS_FAILED;
    if (gw_open(&node, &server->node) < 0 || gw_listen(server->node, address) < 0)
        return FAIL("%s", gw_last_error());
    return lender_announce(&server->lender, gw_address(server->node));
}

static void stop(struct server *server)
{
    while (server->clients)
        dismiss(server, server->clients, "cut off: the server is stopping");
    gw_close(server->node);
    for (struct scratch *scratch = server->withdrawn; scratch; scratch = scratch->next)
        scratch->buffer.region = NULL; /* went with the node */
    reclaim(server);
}

static int serve(const struct options *options, const char *address, int signal_fd)
{
    struct server server = {0};

    int status = start(&server, options, address);
    if (status == STATUS_OK)
        status = take_events(&server, signal_fd);
    stop(&server);
    return status;
}

static int run(const struct options *options)
{
    struct endpoint endpoint;
    if (options_endpoint(options, &endpoint))
        return STATUS_USAGE;

    /* Before any thread exists, so that all inherit the mask. */
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    int signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
    if (signal_fd < 0)
        return FAIL("signalfd: %s", strerror(errno));

    int status = (options->classic ? classic_serve : serve)(options, endpoint.text, signal_fd);
    close(signal_fd);
    return status;
}

const struct command serve_command = {
    .name = "serve",
    .summary = "lend scratch buffers to ping and bench",
    .description =
        "Gives each ping or bench that holds the key a zeroed scratch buffer of its own,\n"
        "and runs until SIGINT or SIGTERM.\n",
    .options =
        (const struct option_use[]){
            {&option_address, "address to listen on (default: all)"},
            {&option_port, "port, or 0 for a free one (default: 20886)"},
            {&option_device, "where buffers live (default: first GPU, else host)"},
            {&option_transport, "what clients may use (default: auto)"},
            {&option_interface, "listen only on this network interface, such as ib0"},
            {&option_lanes, "most TCP streams a client (default: fits the CPUs)"},
            {&option_encrypt, "encrypt everything, and so use only tcp"},
            {&option_plaintext, "do not encrypt tcp, if the other end agrees"},
            RDMA_OPTIONS,
            {&option_max_client, "cap on one client's buffer (default: 4G)"},
            {&option_max_total, "cap on all (default: 16G, at most half the device)"},
            {&option_classic, "speak gpu-rdma's protocol: RDMA, no key, 64M and 1G"},
            {&option_timeout, "limit on an answer, or a classic stay (default: 60s)"},
            {&option_quiet, "do not log clients"},
            {NULL, NULL},
        },
    .run = run,
};
