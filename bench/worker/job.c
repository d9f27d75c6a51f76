/* SPDX-License-Identifier: Apache-2.0 */
#include "worker/job.h"

#include "pair.h"
#include "tools/common/system.h"
#include "tools/common/timing.h"

#include <stdlib.h>
#include <string.h>

#define MOST_REQUESTS 200000
#define WARM_UP_SHARE 8

struct times {
    int count;
    int64_t wall_ns;
    int64_t post_ns[MOST_REQUESTS];
    int64_t total_ns[MOST_REQUESTS];
};

static enum posting read_posting(const char *text)
{
    if (strcmp(text, "prepared") == 0)
        return POST_PREPARED;
    if (strcmp(text, "unprepared") == 0)
        return POST_UNPREPARED;
    require(strcmp(text, "fresh") == 0, "posting is prepared, unprepared or fresh");
    return POST_FRESH;
}

void job_read(struct job *job, json_t *fields)
{
    json_error_t error;
    json_int_t page_bytes;
    const char *posting;
    int get;
    int busy = 0;
    int batch = 0;
    int after = 0;

    *job = (struct job){0};
    if (json_unpack_ex(fields, &error, 0, "{si si si sI ss sb s?b s?b s?b si si}", "tensors",
                       &job->tensors, "pool", &job->pool, "count", &job->count, "page_bytes",
                       &page_bytes, "posting", &posting, "get", &get, "busy", &busy, "batch",
                       &batch, "after", &after, "depth", &job->depth, "milliseconds",
                       &job->milliseconds))
        give_up(error.text);
    job->page_bytes = (size_t)page_bytes;
    job->posting = read_posting(posting);
    job->get = get;
    job->busy = busy;
    job->batch = batch;
    job->after = after;
    require(job->tensors > 0 && job->tensors <= MAX_TENSORS && job->count > 0 &&
                job->count <= job->pool && page_bytes > 0 && page_bytes < INT64_MAX / job->pool &&
                job->depth > 0 && job->depth <= MAX_IN_FLIGHT && job->milliseconds > 0,
            "a number in the job is out of range");
    /* Requests in flight are unordered, so what fresh ones leave could not be predicted. */
    require(job->posting == POST_FRESH ? job->depth == 1 : job->tensors == 1,
            "fresh pages go one request at a time, and a list has one tensor");
}

/* ---- Pages ---- */

/* Brings a random choice of the pool's pages to the front. */
static void draw(uint32_t *order, const struct job *job)
{
    for (int i = 0; i < job->count; i++) {
        long other = i + random() % (job->pool - i);
        uint32_t drawn = order[other];
        order[other] = order[i];
        order[i] = drawn;
    }
}

static void choose(struct pages *pages, const struct job *job, const struct mover *mover)
{
    draw(pages->from, job);
    draw(pages->to, job);
    mover->choose();
}

static void note_origins(struct pages *pages, const struct job *job)
{
    for (int k = 0; k < job->count; k++)
        pages->origins[pages->to[k]] = 1 + pages->from[k];
}

void pages_make(struct pages *pages, const struct job *job)
{
    size_t pool = (size_t)job->pool;

    pages->from = allocate_zeroed(pool, sizeof *pages->from);
    pages->to = allocate_zeroed(pool, sizeof *pages->to);
    pages->origins = allocate_zeroed(pool, sizeof *pages->origins);
    for (uint32_t i = 0; i < pool; i++)
        pages->from[i] = pages->to[i] = i;
}

void pages_free(struct pages *pages)
{
    free(pages->from);
    free(pages->to);
    free(pages->origins);
}

/* ---- Timing ---- */

static void run(const struct job *job, struct pages *pages, const struct mover *mover,
                int64_t duration_ns, struct times *times)
{
    int64_t posted_at[MAX_IN_FLIGHT] = {0};
    int64_t start = gw_now();
    int64_t now = start;
    int posted = 0;
    int ended = 0;

    do {
        while (posted - ended < job->depth && posted < MOST_REQUESTS && now - start < duration_ns) {
            if (job->posting == POST_FRESH) {
                choose(pages, job, mover);
                note_origins(pages, job);
            }
            int slot = posted % job->depth;
            posted_at[slot] = gw_now();
            mover->post(slot);
            times->post_ns[posted++] = gw_now() - posted_at[slot];
        }
        int slot = ended % job->depth;
        mover->wait(slot);
        now = gw_now();
        times->total_ns[ended++] = now - posted_at[slot];
    } while (ended < posted || (posted < MOST_REQUESTS && now - start < duration_ns));
    times->count = ended;
    times->wall_ns = now - start;
}

/* One at a time, only the time from post to completion counts. */
static double moving_ns(const struct job *job, const struct times *times)
{
    double sum = 0;

    if (job->depth > 1)
        return (double)times->wall_ns;
    for (int i = 0; i < times->count; i++)
        sum += (double)times->total_ns[i];
    return sum;
}

json_t *job_time(const struct job *job, struct pages *pages, const struct mover *mover)
{
    static struct times times;
    int64_t duration_ns = job->milliseconds * GW_MS;

    choose(pages, job, mover);
    run(job, pages, mover, duration_ns / WARM_UP_SHARE, &times);
    mover->clear();
    memset(pages->origins, 0, (size_t)job->pool * sizeof *pages->origins);

    int64_t start = gw_now();
    int64_t cpu_before = mover->cpu_ns();
    run(job, pages, mover, duration_ns, &times);
    double cpu_ns = (double)(mover->cpu_ns() - cpu_before);
    double cores = cpu_ns / (double)(gw_now() - start);
    note_origins(pages, job);

    double bytes = (double)job->page_bytes * job->count * job->tensors * times.count;
    /* clang-format off */
    return json_pack("{sf sf sf sf sf si}",
        "gb_per_s", bytes / moving_ns(job, &times),
        "p50_us", (double)percentile(times.total_ns, times.count, 50) / 1e3,
        "p99_us", (double)percentile(times.total_ns, times.count, 99) / 1e3,
        "post_us", (double)percentile(times.post_ns, times.count, 50) / 1e3,
        "cpu_cores", cores,
        "requests", times.count);
    /* clang-format on */
}
