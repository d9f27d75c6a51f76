/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/common/timing.h"

#include "base/clock.h"
#include "base/quantity.h"

#include <errno.h>
#include <stdlib.h>

#define PHASE_NS GW_SECOND
#define WARM_UP_NS (GW_SECOND / 10)
#define LEAST_ITERATIONS 3
#define MOST_SAMPLES 1000000
#define TICK_MS 200

/* A loop posts `least` requests, then goes on until `most` or until its time is up. */
struct loop {
    const char *name;
    int least;
    int most;
    int64_t duration_ns;
    int64_t start_ns;
    int posted;
    int ended;
};

static struct loop begin(const char *name, const struct workload *work, int most)
{
    return (struct loop){
        .name = name,
        .least = work->iterations ? work->iterations : LEAST_ITERATIONS,
        .most = work->iterations ? work->iterations : most,
        .duration_ns = PHASE_NS,
        .start_ns = gw_now(),
    };
}

static bool goes_on(const struct loop *loop)
{
    return loop->posted < loop->least ||
           (loop->posted < loop->most && gw_now() - loop->start_ns < loop->duration_ns);
}

static void show_progress(const struct loop *loop, const struct workload *work)
{
    if (!report_progress_due())
        return;
    double elapsed = (double)(gw_now() - loop->start_ns);
    double done = (double)loop->ended / loop->least;
    if (loop->most > loop->least && elapsed / (double)loop->duration_ns < done)
        done = elapsed / (double)loop->duration_ns;
    report_progress("%s %s, %s: %d%%, %d requests, %.3g GB/s", work->get ? "get" : "put",
                    gw_format_size(work->bytes).text, loop->name, done < 1 ? (int)(100 * done) : 99,
                    loop->ended, (double)work->bytes * loop->ended / elapsed);
}

static int post(struct loop *loop, const struct workload *work, gw_request **request)
{
    if ((work->get ? gw_get_list : gw_put_list)(work->list, work->options, request) < 0)
        return FAIL("%s", gw_last_error());
    loop->posted++;
    return STATUS_OK;
}

/* ---- One at a time ---- */

static int ascending(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left;
    int64_t b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

int64_t percentile(int64_t *samples, int count, int percent)
{
    qsort(samples, (size_t)count, sizeof *samples, ascending);
    return samples[((int64_t)count * percent + 99) / 100 - 1];
}

static int sample(struct loop *loop, const struct workload *work, int64_t *post_ns,
                  int64_t *total_ns)
{
    while (goes_on(loop)) {
        gw_request *request;
        int64_t start = gw_now();
        if (post(loop, work, &request))
            return STATUS_FAILED;
        post_ns[loop->ended] = gw_now() - start;
        while (gw_wait(request, TICK_MS) == -EINPROGRESS)
            show_progress(loop, work);
        total_ns[loop->ended++] = gw_now() - start;
        if (client_end_request(request, work->get, NULL))
            return STATUS_FAILED;
        show_progress(loop, work);
    }
    return STATUS_OK;
}

int time_latency(const struct workload *work, struct latency *latency)
{
    struct loop loop = begin("latency", work, MOST_SAMPLES);
    int64_t *post_ns = malloc((size_t)loop.most * sizeof *post_ns);
    int64_t *total_ns = malloc((size_t)loop.most * sizeof *total_ns);

    int status = post_ns && total_ns ? sample(&loop, work, post_ns, total_ns)
                                     : FAIL("out of memory for %d samples", loop.most);
    if (status == STATUS_OK)
        *latency = (struct latency){
            .iterations = loop.ended,
            .p50_us = (double)percentile(total_ns, loop.ended, 50) / 1e3,
            .p99_us = (double)percentile(total_ns, loop.ended, 99) / 1e3,
            .post_us = (double)percentile(post_ns, loop.ended, 50) / 1e3,
        };
    free(post_ns);
    free(total_ns);
    return status;
}

/* ---- Many in flight ---- */

static int stream(struct loop *loop, const struct workload *work, struct route *route)
{
    gw_request *slots[MAX_DEPTH] = {0};
    size_t depth = 0;

    while (depth < (size_t)work->depth && goes_on(loop))
        if (post(loop, work, &slots[depth++]))
            return STATUS_FAILED;
    while (loop->ended < loop->posted) {
        size_t slot;
        int result = gw_wait_any(slots, depth, TICK_MS, &slot);
        if (result < 0 && result != -EINPROGRESS)
            return FAIL("%s", gw_last_error());
        if (result == 0) {
            /* Copying the route costs time, so only the last request gives it. */
            bool more = goes_on(loop);
            bool last = ++loop->ended == loop->posted && !more;
            if (client_end_request(slots[slot], work->get, last ? route : NULL))
                return STATUS_FAILED;
            slots[slot] = NULL;
            if (more && post(loop, work, &slots[slot]))
                return STATUS_FAILED;
        }
        show_progress(loop, work);
    }
    return STATUS_OK;
}

int time_warm_up(const struct workload *work, struct route *route)
{
    struct loop loop = begin("warm-up", work, MOST_SAMPLES);

    loop.least = 1;
    loop.duration_ns = WARM_UP_NS;
    return stream(&loop, work, route);
}

int time_throughput(const struct workload *work, struct throughput *throughput, struct route *route)
{
    struct loop loop = begin("throughput", work, INT32_MAX);

    if (stream(&loop, work, route))
        return STATUS_FAILED;
    double elapsed_ns = (double)(gw_now() - loop.start_ns);
    *throughput = (struct throughput){
        .iterations = loop.ended,
        .seconds = elapsed_ns / 1e9,
        .gb_per_s = (double)work->bytes * loop.ended / elapsed_ns,
    };
    return STATUS_OK;
}
