/* SPDX-License-Identifier: Apache-2.0 */
/* gpuwire ping: one round trip, compared byte for byte. */
#include "tools/cli/ping.h"

#include "base/clock.h"
#include "base/quantity.h"
#include "tools/common/client.h"
#include "tools/common/rails.h"
#include "tools/gpu_rdma/classic.h"

#include <string.h>

#define DEFAULT_BYTES (UINT64_C(1) << 20)

static int timed_move(struct client *client, const struct buffer *buffer, bool get,
                      struct route *route, double *us)
{
    int64_t start = gw_now();
    int status = client_move(client, buffer, get, &client->transfer, route);
    *us = (double)(gw_now() - start) / 1e3;
    return status;
}

static int ping(struct client *client, const struct options *options, struct round_trip *trip)
{
    struct image data = {.text = options->text};
    const struct buffer *sent = &client->buffers[0];
    const struct buffer *returned = &client->buffers[1];
    struct route put;
    struct route get;

    if (random_bytes(&data.seed, sizeof data.seed) || client_allocate(client, trip->bytes, 2) ||
        image_write(&data, sent) || image_poison(&data, returned) ||
        timed_move(client, sent, false, &put, &trip->put_us) ||
        timed_move(client, returned, true, &get, &trip->get_us) || image_check(&data, returned))
        return STATUS_FAILED;
    if (options->text &&
        client_ask(client, json_pack("{ss sI}", "ask", "show", "bytes", (json_int_t)trip->bytes),
                   NULL))
        return STATUS_FAILED;

    /* If the two ways differ, the slower is the news. */
    const struct route *route = put.path == GW_PATH_DIRECT && get.path != put.path ? &get : &put;
    trip->route = *route;
    client_print_ends(client);
    client_print_route(client, route);
    rails_print(client->node, client->peer);
    report_fields(client_fields(client, route, trip->bytes));
    return STATUS_OK;
}

static int connect_and_ping(const struct options *options, struct round_trip *trip)
{
    struct client client;

    int status = client_open(&client, options);
    if (status == STATUS_OK)
        status = ping(&client, options, trip);
    return client_close(&client, status);
}

int ping_run(const struct options *options, struct route *route)
{
    struct round_trip trip = {.bytes = options->size ? options->size : DEFAULT_BYTES};

    if (options->text && options->size)
        return MISUSE("give either --text or --size, not both");
    if (options->text)
        trip.bytes = strlen(options->text);
    int status = (options->classic ? classic_ping : connect_and_ping)(options, &trip);
    if (status)
        return status;
    *route = trip.route;
    if (options->text)
        report_text("text    %s\n", escape_string(options->text).text);
    report_text("ok      %s put in %.0f us, got back in %.0f us, and verified\n",
                gw_format_size(trip.bytes).text, trip.put_us, trip.get_us);
    report_fields(json_pack("{sf sf}", "put_us", trip.put_us, "get_us", trip.get_us));
    return STATUS_OK;
}

static int run(const struct options *options)
{
    return ping_run(options, &(struct route){0});
}

const struct command ping_command = {
    .name = "ping",
    .summary = "put data, get it back and compare",
    .description =
        "Puts data into a peer's memory, gets it back into another buffer and compares.\n"
        "Says which path it took, and why no faster one was available.\n",
    .options =
        (const struct option_use[]){
            CLIENT_OPTIONS,
            {&option_text, "send this text, which the server logs"},
            {&option_size, "or this many random bytes (default: 1M)"},
            {&option_classic, "speak gpu-rdma's protocol, which needs RDMA"},
            {NULL, NULL},
        },
    .run = run,
};
