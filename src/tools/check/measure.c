/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/check/measure.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "tools/check/rpc.h"
#include "tools/common/timing.h"

#include <errno.h>

#define LATENCY_BYTES 8
#define LEAST_SAMPLES 5
#define MOST_SAMPLES 100
#define LATENCY_NS (50 * GW_MS)
#define THROUGHPUT_NS (50 * GW_MS)
#define PROOF_PUTS 64
#define PROOF_NS (200 * GW_MS)
/* A link that takes this long over one put is full with one. */
#define CRAWL_NS GW_SECOND

/* Never 0, which means the default. */
static int time_left(const struct probe *probe)
{
    int left = ms_until(probe->deadline);
    return left ? left : 1;
}

/* Takes one event, if one comes in time. */
static bool hang_up_unless(gw_node *node, const gw_peer *wanted, int timeout_ms)
{
    const struct gw_event *event;

    if (gw_next_event(node, timeout_ms, &event) < 0)
        return false;
    if (event->peer != wanted)
        gw_peer_free(event->peer);
    gw_event_free(event);
    return true;
}

void hang_up_on_callers(gw_node *node)
{
    while (hang_up_unless(node, NULL, 0))
        continue;
}

static int call(struct probe *probe, const char *address)
{
    struct gw_connect_options options = {
        .size = sizeof options, .flags = GW_CONNECT_NONBLOCK, .timeout_ms = time_left(probe)};
    struct gw_peer_info info = {.size = sizeof info};

    if (gw_connect(probe->node, address, &options, &probe->peer) < 0)
        return FAIL("%s", gw_last_error());
    while (gw_peer_info(probe->peer, &info) == 0 && info.status == -EINPROGRESS) {
        if (ending_signal)
            return FAIL("interrupted");
        hang_up_unless(probe->node, probe->peer, TICK_MS);
    }
    if (info.status < 0)
        return FAIL("%s", info.error);
    if (gw_lookup(probe->peer, INBOX_NAME, time_left(probe), &probe->inbox) < 0)
        return FAIL("cannot reach its buffer: %s", gw_last_error());
    return STATUS_OK;
}

static int start_put(struct probe *probe, int slot, uint64_t bytes, unsigned flags)
{
    struct gw_segment segment = {.length = bytes};
    struct gw_transfer_options options = {
        .size = sizeof options, .flags = flags, .timeout_ms = time_left(probe)};

    if (gw_put(probe->outbox->region, probe->inbox, &segment, 1, &options, &probe->puts[slot]))
        return FAIL("%s", gw_last_error());
    return STATUS_OK;
}

static int end_put(struct probe *probe, int slot, struct route *route)
{
    gw_request *request = probe->puts[slot];

    probe->puts[slot] = NULL;
    while (gw_wait(request, TICK_MS) == -EINPROGRESS)
        if (ending_signal)
            gw_cancel(request);
    return client_end_request(request, false, route);
}

static int time_put(struct probe *probe, uint64_t bytes, int64_t *ns)
{
    int64_t start = gw_now();
    int status = start_put(probe, 0, bytes, 0) || end_put(probe, 0, NULL);
    *ns = gw_now() - start;
    return status;
}

static int measure_latency(struct probe *probe, struct figures *figures)
{
    int64_t samples[MOST_SAMPLES];
    int64_t end = gw_now() + LATENCY_NS;
    int count = 0;

    while (count < LEAST_SAMPLES || (count < MOST_SAMPLES && gw_now() < end))
        if (time_put(probe, GW_MIN(LATENCY_BYTES, probe->outbox->bytes), &samples[count++]))
            return STATUS_FAILED;
    figures->p50_us = (double)percentile(samples, count, 50) / 1e3;
    figures->p99_us = (double)percentile(samples, count, 99) / 1e3;
    figures->least_us = (double)samples[0] / 1e3;
    return STATUS_OK;
}

static int measure_throughput(struct probe *probe, double to_prove, struct figures *figures)
{
    uint64_t bytes = probe->outbox->bytes;
    unsigned flags = probe->verify ? GW_VERIFY : 0;
    int64_t duration = to_prove > 0 ? PROOF_NS : THROUGHPUT_NS;
    int64_t start = gw_now();
    int posted = 0;
    bool enough = false;

    for (; posted < probe->depth; posted++)
        if (start_put(probe, posted, bytes, flags))
            return STATUS_FAILED;
    for (int ended = 0; ended < posted;) {
        if (end_put(probe, ended % probe->depth, ended == 0 ? &figures->route : NULL))
            return STATUS_FAILED;
        int64_t elapsed = gw_now() - start;
        figures->gb_per_s = (double)bytes * ++ended / (double)elapsed;
        enough |= elapsed >= duration ||
                  (to_prove > 0 && ended >= PROOF_PUTS && figures->gb_per_s >= to_prove);
        if (!enough && start_put(probe, posted++ % probe->depth, bytes, flags))
            return STATUS_FAILED;
    }
    return STATUS_OK;
}

static void probe_hang_up(struct probe *probe)
{
    gw_peer_free(probe->peer);
    for (int slot = 0; slot < PROBE_DEPTH; slot++) {
        if (!probe->puts[slot])
            continue;
        gw_wait(probe->puts[slot], GW_FOREVER);
        gw_request_free(probe->puts[slot]);
        probe->puts[slot] = NULL;
    }
    if (probe->inbox)
        gw_remote_free(probe->inbox);
    probe->peer = NULL;
    probe->inbox = NULL;
}

int probe_reach(struct probe *probe, const char *address, int limit_ms, uint64_t seed)
{
    struct image data = {.seed = seed};
    int64_t warm_up_ns = 0;

    probe_hang_up(probe);
    probe->deadline = gw_now() + limit_ms * GW_MS;
    /* The data is new only after the warm-up, so the receiver's check speaks for the timed puts. */
    int status = call(probe, address) || time_put(probe, probe->outbox->bytes, &warm_up_ns) ||
                 image_write(&data, probe->outbox);
    probe->depth = warm_up_ns < CRAWL_NS ? PROBE_DEPTH : 1;
    if (status)
        probe_hang_up(probe);
    return status;
}

int probe_measure(struct probe *probe, double gb_per_s_to_prove, struct figures *figures)
{
    probe->deadline = gw_now() + probe->timeout_ms * GW_MS;
    int status =
        measure_latency(probe, figures) || measure_throughput(probe, gb_per_s_to_prove, figures);
    probe_hang_up(probe);
    return status;
}
