/* SPDX-License-Identifier: Apache-2.0 */
/* gpuwire bench: latency and throughput, with the data checked outside the timed parts. */
#include "base/clock.h"
#include "base/quantity.h"
#include "tools/common/rails.h"
#include "tools/common/timing.h"

#include <string.h>

#define DEFAULT_DEPTH 16
#define MOST_BYTES_IN_FLIGHT (UINT64_C(1) << 30)

static const uint64_t sweep_sizes[] = {8, 4 << 10, 64 << 10, 1 << 20, 16 << 20, 256 << 20, 0};

/* The measurement of one size. */
struct trial {
    struct client *client;
    const struct buffer *buffer;
    struct scatter scatter;
    struct image source;
    struct image destination;
    struct workload work;

    struct route route;
    struct latency latency;
    struct throughput throughput;
    double cpu_cores;
    json_int_t remote_peak_bytes;
};

/* ---- The data ---- */

/* Sets the source, and poisons the destination. Remote memory is set through the local buffer. */
static int prime(struct trial *trial)
{
    const struct buffer *buffer = trial->buffer;

    if (trial->work.get)
        return image_write(&trial->source, buffer) ||
               client_move(trial->client, buffer, false, NULL, NULL) ||
               image_poison(&trial->destination, buffer);
    return image_poison(&trial->destination, buffer) ||
           client_move(trial->client, buffer, false, NULL, NULL) ||
           image_write(&trial->source, buffer);
}

/* A put is read back in one piece, so that a mistake in scattering cannot undo itself. */
static int verify(struct trial *trial)
{
    if (!trial->work.get && (image_poison(&trial->destination, trial->buffer) ||
                             client_move(trial->client, trial->buffer, true, NULL, NULL)))
        return STATUS_FAILED;
    return image_check(&trial->destination, trial->buffer);
}

/* ---- Measuring ---- */

/* The CPU time that both processes have used so far. */
static int read_usage(struct trial *trial, int64_t *cpu_ns)
{
    json_t *answer;
    json_int_t remote_ns = 0;

    if (client_ask(trial->client, json_pack("{ss}", "ask", "usage"), &answer))
        return STATUS_FAILED;
    int bad = json_unpack(answer, "{sI sI}", "cpu_ns", &remote_ns, "peak_rss_bytes",
                          &trial->remote_peak_bytes);
    json_decref(answer);
    if (bad || remote_ns < 0 || remote_ns > INT64_MAX / 2)
        return FAIL("the server did not say how much CPU time it has used");
    *cpu_ns = gw_cpu_time() + remote_ns;
    return STATUS_OK;
}

static int measure_throughput(struct trial *trial)
{
    int64_t cpu_before;
    int64_t cpu_after;

    /* The wall time takes in the two questions, as the CPU time does. */
    int64_t start = gw_now();
    if (read_usage(trial, &cpu_before) ||
        time_throughput(&trial->work, &trial->throughput, &trial->route) ||
        read_usage(trial, &cpu_after))
        return STATUS_FAILED;
    trial->cpu_cores = (double)(cpu_after - cpu_before) / (double)(gw_now() - start);
    return STATUS_OK;
}

static int choose_depth(const struct options *options, uint64_t bytes)
{
    uint64_t fits = MOST_BYTES_IN_FLIGHT / bytes;
    int depth = options->depth;

    if (depth == 0)
        depth = fits >= DEFAULT_DEPTH ? DEFAULT_DEPTH : fits > 0 ? (int)fits : 1;
    return options->iterations && options->iterations < depth ? options->iterations : depth;
}

static int measure(struct trial *trial, const struct options *options, uint64_t bytes)
{
    struct client *client = trial->client;
    size_t count = options->segments ? (size_t)options->segments : 1;
    uint64_t seed;

    if (random_bytes(&seed, sizeof seed) || client_allocate(client, bytes, 1) ||
        scatter_make(&trial->scatter, bytes, count, seed))
        return STATUS_FAILED;
    trial->buffer = &client->buffers[0];
    trial->source = (struct image){.seed = seed};
    trial->destination =
        (struct image){.seed = seed, .scatter = &trial->scatter, .get = options->get};
    trial->work = (struct workload){.options = &client->transfer,
                                    .bytes = bytes,
                                    .get = options->get,
                                    .iterations = options->iterations,
                                    .depth = choose_depth(options, bytes)};

    int status = STATUS_OK;
    if (gw_prepare_list(trial->buffer->region, client->scratch, trial->scatter.segments, count,
                        &trial->work.list) < 0) {
        status = FAIL("%s", gw_last_error());
    } else {
        if (time_warm_up(&trial->work, &trial->route) || prime(trial) ||
            time_latency(&trial->work, &trial->latency) || verify(trial) || prime(trial) ||
            measure_throughput(trial) || verify(trial))
            status = STATUS_FAILED;
        gw_list_free(trial->work.list);
    }
    scatter_free(&trial->scatter);
    return status;
}

/* ---- Results ---- */

static json_t *trial_fields(const struct trial *trial, const struct options *options)
{
    json_t *fields = client_fields(trial->client, &trial->route, trial->work.bytes);
    /* clang-format off */
    json_t *more = json_pack("{ss si si si si sf sf sf sf sf sf sI sI}",
        "op", options->get ? "get" : "put",
        "segments", options->segments ? options->segments : 1,
        "depth", trial->work.depth,
        "iterations", trial->throughput.iterations,
        "latency_iterations", trial->latency.iterations,
        "seconds", trial->throughput.seconds,
        "gb_per_s", trial->throughput.gb_per_s,
        "p50_us", trial->latency.p50_us,
        "p99_us", trial->latency.p99_us,
        "post_us", trial->latency.post_us,
        "cpu_cores", trial->cpu_cores,
        "peak_rss_bytes", (json_int_t)peak_resident_bytes(),
        "remote_peak_rss_bytes", trial->remote_peak_bytes);
    /* clang-format on */
    json_object_update(fields, more);
    json_decref(more);
    return fields;
}

static bool same_route(const struct route *a, const struct route *b)
{
    return a->transport == b->transport && a->path == b->path &&
           strcmp(a->reason.text, b->reason.text) == 0;
}

/* `shown` is the route that heads the table so far; a new one starts a new table. */
static void print_row(const struct trial *trial, const struct options *options, struct route *shown)
{
    if (!same_route(shown, &trial->route)) {
        if (shown->transport == GW_TRANSPORT_AUTO)
            client_print_ends(trial->client);
        client_print_route(trial->client, &trial->route);
        report_text("\n%-3s %10s %8s %5s %9s %10s %10s %8s %9s\n", "op", "size", "segments",
                    "depth", "GB/s", "p50 us", "p99 us", "post us", "CPU cores");
        *shown = trial->route;
    }
    report_text("%-3s %10s %8d %5d %9.*f %10.1f %10.1f %8.1f %9.2f\n", options->get ? "get" : "put",
                gw_format_size(trial->work.bytes).text, options->segments ? options->segments : 1,
                trial->work.depth, trial->throughput.gb_per_s < 0.1 ? 5 : 2,
                trial->throughput.gb_per_s, trial->latency.p50_us, trial->latency.p99_us,
                trial->latency.post_us, trial->cpu_cores);
}

static int bench(struct client *client, const struct options *options)
{
    const uint64_t one_size[] = {options->size, 0};
    struct trial trial = {.client = client};
    struct route shown = {0};
    json_t *results = json_array();
    int status = STATUS_OK;

    for (const uint64_t *size = options->size ? one_size : sweep_sizes; *size && !status; size++) {
        if (*size < (uint64_t)options->segments)
            continue;
        status = measure(&trial, options, *size);
        if (status == STATUS_OK) {
            print_row(&trial, options, &shown);
            json_array_append_new(results, trial_fields(&trial, options));
        }
    }
    if (shown.transport != GW_TRANSPORT_AUTO) {
        report_text("\n");
        rails_print(client->node, client->peer);
    }
    if (status == STATUS_OK)
        report_text("ok      data verified; peak resident memory %s here, %s at the peer\n",
                    gw_format_size((uint64_t)peak_resident_bytes()).text,
                    gw_format_size((uint64_t)trial.remote_peak_bytes).text);
    /* A sweep that fails part way still gives what it measured. */
    if (options->size)
        report_fields(json_incref(json_array_get(results, 0)));
    else
        report_fields(json_pack("{sO}", "results", results));
    json_decref(results);
    return status;
}

static int run(const struct options *options)
{
    struct client client;

    if (options->size && (uint64_t)options->segments > options->size)
        return MISUSE("--segments %d is more than the %ju bytes of --size, the whole transfer",
                      options->segments, (uintmax_t)options->size);
    int status = client_open(&client, options);
    if (status == STATUS_OK)
        status = bench(&client, options);
    return client_close(&client, status);
}

const struct command bench_command = {
    .name = "bench",
    .summary = "measure throughput and latency",
    .description =
        "Times one request at a time for latency, then several in flight for throughput.\n"
        "The data is random, and is checked after each phase. GB is 10^9 bytes.\n",
    .options =
        (const struct option_use[]){
            CLIENT_OPTIONS,
            {&option_op, "the direction (default: put)"},
            {&option_size, "of a whole transfer (default: sweep 8 to 256M)"},
            {&option_segments, "cut it up and scatter it on both sides (default: 1)"},
            {&option_iterations, "requests a phase (default: about a second's worth)"},
            {&option_depth, "requests in flight (default: 16, at most 1G)"},
            {NULL, NULL},
        },
    .run = run,
};
