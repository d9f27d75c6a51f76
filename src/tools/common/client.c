/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/common/client.h"

#include "base/clock.h"
#include "base/quantity.h"
#include "tools/common/protocol.h"
#include "tools/common/rails.h"

#include <errno.h>
#include <string.h>

#define TICK_MS 200

/* ---- The connection ---- */

int client_begin(struct client *client, const struct options *options)
{

    *client = (struct client){.timeout_ms = options_timeout_ms(options)};
    if (!options->address && options->interface)
        return MISUSE("--interface needs --address: a peer of our own is on loopback");
    if (!options->address)
        return STATUS_OK;
    if (options->remote_device)
        return MISUSE("--remote-device does not go with --address: 'serve -d' chooses the device");
    return options_server(options, &client->endpoint);
}

int client_find_server(struct client *client, const struct options *options)
{
    if (gw_device_find(options->device, &client->device) < 0)
        return FAIL("%s", gw_last_error());
    if (options->address)
        return STATUS_OK;
    client->remote_device = client->device;
    if (options->remote_device &&
        gw_device_find(options->remote_device, &client->remote_device) < 0)
        return FAIL("--remote-device: %s", gw_last_error());
    int status = own_peer_start(&client->own, options, client->remote_device);
    client->endpoint = client->own.endpoint;
    return status;
}

int client_open(struct client *client, const struct options *options)
{
    if (client_begin(client, options))
        return STATUS_USAGE;
    if (client_find_server(client, options))
        return STATUS_FAILED;

    struct gw_options node = options_for_node(options);
    if (client->own.pid)
        node.key = client->own.key.text;
    struct gw_peer_info info = {.size = sizeof info};
    if (gw_open(&node, &client->node) < 0 ||
        gw_connect(client->node, client->endpoint.text, NULL, &client->peer) < 0 ||
        gw_peer_info(client->peer, &info) < 0)
        return FAIL("%s", gw_last_error());
    client->lanes = info.lanes;
    client->encrypted = info.encrypted;
    client->transfer = (struct gw_transfer_options){.size = sizeof client->transfer,
                                                    .flags = options->verify ? GW_VERIFY : 0};
    if (info.transport == GW_TRANSPORT_TCP && info.lanes < options->lanes)
        report_message("using %d of %d lanes: the server allows no more (serve --lanes)",
                       info.lanes, options->lanes);
    return STATUS_OK;
}

int client_close(struct client *client, int status)
{
    if (status && client->peer)
        report_fields(rails_fields(client->node, client->peer));
    gw_close(client->node); /* first, as failed runs leave requests on the buffers */
    for (int i = 0; i < CLIENT_BUFFERS; i++) {
        struct buffer *buffer = &client->buffers[i];
        if (buffer->memory && gw_free(buffer->device, buffer->memory) < 0 && !status)
            status = FAIL("%s", gw_last_error());
    }
    int stopped = own_peer_stop(&client->own);
    return status ? status : stopped;
}

/* ---- Questions ---- */

static int await_answer(struct client *client, json_t **answer)
{
    int64_t deadline = gw_now() + client->timeout_ms * GW_MS;

    for (;;) {
        const struct gw_event *event;
        int result = gw_next_event(client->node, ms_until(deadline), &event);
        if (result == -EAGAIN)
            return FAIL("no answer from %s within %g s; is it a 'gpuwire serve'?",
                        client->endpoint.text, client->timeout_ms / 1e3);
        if (result < 0)
            return FAIL("%s", gw_last_error());

        bool answered = event->type == GW_EVENT_NOTIFICATION;
        int status = STATUS_OK;
        if (answered)
            *answer = protocol_read(event);
        else if (event->type == GW_EVENT_GONE || event->status < 0)
            status = FAIL("no answer from %s: %s", client->endpoint.text, event->error);
        gw_event_free(event);
        if (answered || status)
            return status;
    }
}

int client_ask(struct client *client, json_t *question, json_t **answer)
{
    json_t *object = NULL;

    json_object_set_new(question, "protocol", json_integer(PROTOCOL_VERSION));
    if (protocol_send(client->peer, question, 0, NULL) < 0)
        return FAIL("%s", gw_last_error());
    if (await_answer(client, &object))
        return STATUS_FAILED;

    const char *error = json_string_value(json_object_get(object, "error"));
    int status = STATUS_OK;
    if (error)
        status = FAIL("the server refused: %s", error);
    else if (!json_is_object(object))
        status = FAIL("%s does not answer like a 'gpuwire serve'", client->endpoint.text);
    if (status == STATUS_OK && answer)
        *answer = object;
    else
        json_decref(object);
    return status;
}

/* ---- Buffers ---- */

/* Host memory is overcommitted, so without this the out-of-memory killer would give the answer. */
static int check_room(const struct client *client, struct gw_device device, uint64_t bytes,
                      int local_count)
{
    struct gw_device_info info = {.size = sizeof info};
    int count = 0;

    if (device.kind == client->device.kind && device.index == client->device.index)
        count += local_count;
    if (client->own.pid && device.kind == client->remote_device.kind &&
        device.index == client->remote_device.index)
        count++;
    if (gw_device_info(device, &info) < 0)
        return FAIL("%s", gw_last_error());
    if (count > 0 && bytes > info.total_bytes / (uint64_t)count)
        return FAIL("%d x %s does not fit in %s memory, which has %s", count,
                    gw_format_size(bytes).text, device_name(device).text,
                    gw_format_size(info.total_bytes).text);
    return STATUS_OK;
}

int client_check_room(const struct client *client, uint64_t bytes, int count)
{
    return check_room(client, client->device, bytes, count) ||
           (client->own.pid && check_room(client, client->remote_device, bytes, count));
}

static int borrow_scratch(struct client *client, uint64_t bytes)
{
    json_t *answer;
    struct gw_region_info info = {.size = sizeof info};

    if (client->scratch)
        gw_remote_free(client->scratch);
    client->scratch = NULL;
    if (client_ask(client, json_pack("{ss sI}", "ask", "scratch", "bytes", (json_int_t)bytes),
                   &answer))
        return STATUS_FAILED;

    const char *name = json_string_value(json_object_get(answer, "name"));
    int status = STATUS_OK;
    if (!name)
        status = FAIL("the server named no scratch buffer");
    else if (gw_lookup(client->peer, name, client->timeout_ms, &client->scratch) < 0 ||
             gw_remote_info(client->scratch, &info) < 0)
        status = FAIL("cannot reach the scratch buffer: %s", gw_last_error());
    else
        client->remote_device = info.device;
    json_decref(answer);
    return status;
}

static int replace_buffer(struct client *client, struct buffer *buffer, uint64_t bytes)
{
    struct gw_region_options where = {.size = sizeof where, .device = client->device};

    if (buffer->memory && (gw_deregister(buffer->region, client->timeout_ms) < 0 ||
                           gw_free(buffer->device, buffer->memory) < 0))
        return FAIL("%s", gw_last_error());
    *buffer = (struct buffer){.device = client->device, .bytes = bytes};
    if (gw_alloc(buffer->device, bytes, &buffer->memory) < 0 ||
        gw_register(client->node, buffer->memory, bytes, &where, &buffer->region) < 0)
        return FAIL("%s", gw_last_error());
    return STATUS_OK;
}

int client_allocate(struct client *client, uint64_t bytes, int count)
{
    if (client_check_room(client, bytes, count) || borrow_scratch(client, bytes))
        return STATUS_FAILED;
    for (int i = 0; i < count; i++)
        if (replace_buffer(client, &client->buffers[i], bytes))
            return STATUS_FAILED;
    return STATUS_OK;
}

/* ---- Transfers ---- */

int client_end_request(gw_request *request, bool get, struct route *route)
{
    struct gw_request_info info = {.size = sizeof info};
    int status = STATUS_OK;

    if (gw_request_info(request, &info) < 0)
        status = FAIL("%s", gw_last_error());
    else if (info.status < 0)
        status = FAIL("the %s failed: %s", get ? "get" : "put", info.error);
    else if (route)
        *route = (struct route){info.transport, info.path, escape_string(info.reason)};
    gw_request_free(request);
    return status;
}

int client_move(struct client *client, const struct buffer *buffer, bool get,
                const struct gw_transfer_options *options, struct route *route)
{
    struct gw_segment all = {.length = buffer->bytes};
    gw_request *request;
    int64_t start = gw_now();

    if ((get ? gw_get : gw_put)(buffer->region, client->scratch, &all, 1, options, &request) < 0)
        return FAIL("%s", gw_last_error());
    while (gw_wait(request, TICK_MS) == -EINPROGRESS)
        report_progress("%s %s: %.1f s", get ? "get" : "put", gw_format_size(buffer->bytes).text,
                        (double)(gw_now() - start) / 1e9);
    return client_end_request(request, get, route);
}

/* ---- Results ---- */

static bool verifies(const struct client *client)
{
    return client->transfer.flags & GW_VERIFY;
}

json_t *client_fields(const struct client *client, const struct route *route, uint64_t bytes)
{
    json_t *fields = json_pack(
        "{ss ss ss si sb sb ss ss sI}", "transport", gw_transport_name(route->transport), "path",
        path_name(route->path), "reason", route->reason.text, "lanes", client->lanes, "encrypted",
        client->encrypted, "verified", verifies(client), "device", device_name(client->device).text,
        "remote_device", device_name(client->remote_device).text, "bytes", (json_int_t)bytes);
    if (client->peer) {
        json_t *rails = rails_fields(client->node, client->peer);
        json_object_update(fields, rails);
        json_decref(rails);
    }
    return fields;
}

void client_print_ends(const struct client *client)
{
    report_text("local   %s\nremote  %s at %s%s\n", device_name(client->device).text,
                device_name(client->remote_device).text, escape_string(client->endpoint.text).text,
                client->own.pid ? " (a second process)" : "");
}

void client_print_route(const struct client *client, const struct route *route)
{
    report_text("path    %s, %s", gw_transport_name(route->transport), path_name(route->path));
    if (route->transport == GW_TRANSPORT_TCP)
        report_text(", %d lane%s", client->lanes, plural(client->lanes));
    report_text("%s%s\n", client->encrypted ? ", encrypted" : "",
                verifies(client) ? ", each transfer verified" : "");
    if (route->reason.text[0])
        report_text("        no faster path: %s\n", route->reason.text);
}
