/* SPDX-License-Identifier: Apache-2.0 */
/* ping --classic. Every wait has a deadline, and notices a server that goes. */
#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"
#include "tools/common/client.h"
#include "tools/gpu_rdma/classic.h"
#include "tools/gpu_rdma/pinned.h"
#include "transports/rma/verbs/library.h"

#include <poll.h>
#include <string.h>

#define RESOLVE_LIMIT_MS 5000
#define GOODBYE_LIMIT_MS 1000
#define REJECTED_BY_SERVER 28 /* InfiniBand's "consumer reject" */

struct session {
    struct client client;
    struct manager manager;
    struct connection connection;
    bool connected;
    struct pinned sent;
    struct pinned returned;
    struct record lent;
};

/* ---- Waiting ---- */

static int64_t deadline_of(const struct session *session)
{
    return gw_now() + session->client.timeout_ms * GW_MS;
}

/* Sleeps until there may be an event or a completion. */
static int doze(const struct session *session, int64_t deadline_ns)
{
    struct pollfd watched[] = {
        {.fd = session->manager.channel->fd, .events = POLLIN},
        {.fd = session->connected ? gw_port_fd(&session->connection.port) : -1, .events = POLLIN}};

    if (ms_until(deadline_ns) == 0)
        return gw_fail(-ETIMEDOUT, "no answer within %g s", session->client.timeout_ms / 1e3);
    if (poll(watched, GW_COUNT(watched), ms_until(deadline_ns)) < 0 && errno != EINTR)
        return gw_fail_system("poll");
    return 0;
}

static int explain(const struct manager_event *event)
{
    switch (event->type) {
    case RDMA_CM_EVENT_ADDR_ERROR:
    case RDMA_CM_EVENT_ROUTE_ERROR:
        return gw_fail(-EHOSTUNREACH, "no RDMA port here has a way there (%s)",
                       strerror(-event->status));
    case RDMA_CM_EVENT_REJECTED:
        return gw_fail(-ECONNREFUSED, event->status == REJECTED_BY_SERVER
                                          ? "the server refused; its log says why"
                                          : "refused: no gpu-rdma or --classic server listens");
    case RDMA_CM_EVENT_DISCONNECTED:
        return gw_fail(-ECONNRESET, "the server disconnected, or died");
    default:
        return gw_fail(-EIO, "%s, status %d", cm.event_str(event->type), event->status);
    }
}

static int await_event(struct session *session, enum rdma_cm_event_type type, int64_t deadline_ns)
{
    struct manager_event event;
    int result;

    while ((result = manager_next_event(&session->manager, &event)) == -EAGAIN)
        if ((result = doze(session, deadline_ns)) < 0)
            break;
    return result < 0 || event.type == type ? result : explain(&event);
}

static int await_completion(struct session *session, int64_t deadline_ns, struct ibv_wc *completion)
{
    int result;

    while ((result = connection_next_completion(&session->connection, completion)) == -EAGAIN) {
        struct manager_event event;
        result = manager_next_event(&session->manager, &event);
        if (result == 0)
            return explain(&event);
        if (result != -EAGAIN || (result = doze(session, deadline_ns)) < 0)
            return result;
    }
    if (result == 0 && completion->status != IBV_WC_SUCCESS)
        return gw_fail(-EIO, "%s", gw_ibv.wc_status_str(completion->status));
    return result;
}

/* ---- The protocol ---- */

static int find_route(struct session *session, const char *address, int64_t deadline_ns)
{
    struct rdma_cm_id *id = session->manager.id;
    union gw_endpoint server;

    int result = manager_resolve(address, deadline_ns, &server);
    if (result < 0)
        return result;
    replace_loopback(&server);
    if (cm.resolve_addr(id, NULL, &server.any, RESOLVE_LIMIT_MS) < 0)
        return gw_fail_system("no RDMA port here has a way there");
    result = await_event(session, RDMA_CM_EVENT_ADDR_RESOLVED, deadline_ns);
    if (result < 0)
        return result;
    if (cm.resolve_route(id, RESOLVE_LIMIT_MS) < 0)
        return gw_fail_system("no RDMA port here has a way there");
    return await_event(session, RDMA_CM_EVENT_ROUTE_RESOLVED, deadline_ns);
}

static int connect_to_server(struct session *session)
{
    struct rdma_conn_param parameters = connection_parameters();

    if (cm.connect(session->manager.id, &parameters) < 0)
        return gw_fail_system("rdma_connect");
    int result = await_event(session, RDMA_CM_EVENT_ESTABLISHED, deadline_of(session));
    session->connected = result == 0;
    return result;
}

static int borrow(struct session *session)
{
    struct record asked = pinned_record(&session->sent);
    int64_t deadline_ns = deadline_of(session);

    int result = connection_send(&session->connection, asked);
    for (int awaited = 2; awaited > 0 && result == 0; awaited--) {
        struct ibv_wc completion;
        result = await_completion(session, deadline_ns, &completion);
        if (result == 0 && completion.wr_id == WORK_RECEIVE)
            result = connection_received(&session->connection, &completion, &session->lent);
    }
    if (result < 0)
        return result;
    if (session->lent.length == 0)
        return gw_fail(-EPERM,
                       "it refused %u bytes: RDMA cannot reach its memory, or that is over its "
                       "cap; its log says which",
                       asked.length);
    if (session->lent.length < asked.length)
        return gw_fail(-EPROTO, "it lent %u bytes, not %u", session->lent.length, asked.length);
    return 0;
}

static int move(struct session *session, bool get, double *us)
{
    struct pinned *pinned = get ? &session->returned : &session->sent;
    int64_t start = gw_now();
    int64_t deadline_ns = deadline_of(session);
    int result = 0;

    for (uint64_t done = 0; done < pinned->buffer.bytes && result == 0;) {
        struct ibv_sge part = pinned_part(pinned, done, session->connection.port.max_message);
        struct ibv_wc completion;
        result = connection_move(&session->connection, get, part, session->lent.address + done,
                                 session->lent.key);
        if (result == 0)
            result = await_completion(session, deadline_ns, &completion);
        done += part.length;
    }
    if (result == 0 && get)
        result = pinned_flush(pinned);
    *us = (double)(gw_now() - start) / 1e3;
    return result < 0 ? FAIL("the %s failed: %s", get ? "get" : "put", gw_error()) : STATUS_OK;
}

/* ---- The command ---- */

static int open_buffers(struct session *session, uint64_t bytes)
{
    struct connection *connection = &session->connection;
    struct gw_device device = session->client.device;

    int result = pinned_open(&session->sent, connection, device, bytes, PINNED_SOURCE);
    if (result < 0)
        return result;
    return pinned_open(&session->returned, connection, device, bytes, PINNED_SINK);
}

static void print_result(struct session *session, struct round_trip *trip)
{
    struct client *client = &session->client;
    const struct rdma_cm_id *id = session->manager.id;

    trip->route = (struct route){.transport = GW_TRANSPORT_VERBS, .path = GW_PATH_DIRECT};
    client->remote_device = (struct gw_device){0}; /* the protocol does not say */
    client_print_ends(client);
    report_text("path    verbs, direct, gpu-rdma's protocol on %s:%d\n", id->verbs->device->name,
                id->port_num);
    report_fields(client_fields(client, &trip->route, trip->bytes));
    report_fields(json_pack("{sb}", "classic", true));
}

static int ping(struct session *session, const struct options *options, struct round_trip *trip)
{
    uint64_t bytes = trip->bytes;
    struct client *client = &session->client;
    struct image data = {.text = options->text};

    if (manager_open(&session->manager) < 0)
        return FAIL("--classic needs RDMA: %s", gw_error());
    if (client_find_server(client, options) || client_check_room(client, bytes, 2) ||
        random_bytes(&data.seed, sizeof data.seed))
        return STATUS_FAILED;
    if (find_route(session, client->endpoint.text, deadline_of(session)) < 0)
        return FAIL("cannot connect to %s: %s", client->endpoint.text, gw_error());
    /* All before connecting, since a server gives a client only so long. */
    if (connection_open(&session->connection, session->manager.id) < 0 ||
        open_buffers(session, bytes) < 0)
        return FAIL("%s", gw_error());
    if (image_write(&data, &session->sent.buffer) || image_poison(&data, &session->returned.buffer))
        return STATUS_FAILED;
    if (connect_to_server(session) < 0)
        return FAIL("cannot connect to %s: %s", client->endpoint.text, gw_error());
    if (borrow(session) < 0)
        return FAIL("no buffer from %s: %s", client->endpoint.text, gw_error());
    if (move(session, false, &trip->put_us) || move(session, true, &trip->get_us))
        return STATUS_FAILED;

    /* The kernel repeats a lost goodbye only while the connection is open. */
    session->connected = false;
    if (cm.disconnect(session->manager.id) == 0)
        await_event(session, RDMA_CM_EVENT_DISCONNECTED, gw_now() + GOODBYE_LIMIT_MS * GW_MS);
    if (image_check(&data, &session->returned.buffer))
        return STATUS_FAILED;
    print_result(session, trip);
    return STATUS_OK;
}

int classic_ping(const struct options *options, struct round_trip *trip)
{
    struct session session = {0};

    if (trip->bytes > UINT32_MAX)
        return MISUSE("--classic takes a --size under 4 GiB: its protocol has 32 bits for it");
    int status = client_begin(&session.client, options);
    if (status == STATUS_OK)
        status = ping(&session, options, trip);
    connection_cut(&session.connection);
    pinned_close(&session.sent);
    pinned_close(&session.returned);
    connection_close(&session.connection);
    manager_close(&session.manager);
    return client_close(&session.client, status);
}
