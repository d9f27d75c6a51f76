/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What a node costs: host memory through large transfers, and CPU time while connected and idle.
 *
 *   footprint DEVICE SIZE IDLE_TIME
 *
 * Two processes each make their buffer before opening their node, so that the growth of resident
 * memory is the node's alone: staging buffers, and with them stacks, TLS state and device streams.
 * Each prints one JSON object.
 */
#include "base/quantity.h"
#include "pair.h"
#include "tools/common/pattern.h"
#include "tools/common/report.h"
#include "tools/common/system.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEPTH 4
#define SAMPLE_PERIOD_MS 5
#define SETTLE_MS 200

struct side {
    int other; /* a socket to the other process */
    struct buffer buffer;
    gw_node *node;
    int64_t resident_before;
    int64_t resident_peak;
};

/* Sampled, as not every kernel keeps a peak, and that one would take in the runtime's start. */
static int64_t sample_resident(struct side *side)
{
    char line[128];
    FILE *statm = fopen("/proc/self/statm", "re");
    require(statm && fgets(line, sizeof line, statm), "cannot read /proc/self/statm");
    fclose(statm);

    int64_t bytes = strtoll(line + strcspn(line, " "), NULL, 10) * sysconf(_SC_PAGESIZE);
    require(bytes > 0, "this kernel does not report resident memory");
    if (bytes > side->resident_peak)
        side->resident_peak = bytes;
    return bytes;
}

static void tell(const struct side *side, const char *text)
{
    require(send(side->other, text, strlen(text) + 1, 0) > 0, "the other process has gone");
}

static void hear(struct side *side, char *text, size_t size)
{
    struct pollfd readable = {.fd = side->other, .events = POLLIN};
    while (poll(&readable, 1, SAMPLE_PERIOD_MS) == 0)
        sample_resident(side);
    require(recv(side->other, text, size, 0) > 0, "the other process has gone");
}

static void open_side(struct side *side, const char *device, const char *key,
                      const struct image *data)
{
    struct buffer *buffer = &side->buffer;
    struct gw_options options = {.size = sizeof options, .key = key, .transport = GW_TRANSPORT_TCP};

    check(gw_device_find(device, &buffer->device));
    check(gw_alloc(buffer->device, buffer->bytes, &buffer->memory));
    require(!image_write(data, buffer) && !image_check(data, buffer), "cannot fill the buffer");
    side->resident_before = sample_resident(side);
    check(gw_open(&options, &side->node));
    check(gw_register(side->node, buffer->memory, buffer->bytes, NULL, &buffer->region));
}

static void own(struct side *side)
{
    char done[8];

    check(gw_expose(side->buffer.region, "buffer", GW_READ | GW_WRITE));
    check(gw_listen(side->node, "127.0.0.1:0"));
    tell(side, gw_address(side->node));
    hear(side, done, sizeof done);
}

static void move(struct side *side, gw_remote *remote, bool get)
{
    struct gw_segment all = {.length = side->buffer.bytes};
    gw_request *requests[DEPTH];

    for (int i = 0; i < DEPTH; i++)
        check((get ? gw_get : gw_put)(side->buffer.region, remote, &all, 1, NULL, &requests[i]));
    for (int i = 0; i < DEPTH; i++) {
        int result;
        while ((result = gw_wait(requests[i], SAMPLE_PERIOD_MS)) == -EINPROGRESS)
            sample_resident(side);
        check(result);
        gw_request_free(requests[i]);
    }
}

static void drive(struct side *side, const struct image *data)
{
    char address[256];
    gw_peer *peer;
    gw_remote *remote;

    hear(side, address, sizeof address);
    check(gw_connect(side->node, address, NULL, &peer));
    check(gw_lookup(peer, "buffer", GW_FOREVER, &remote));
    move(side, remote, false);
    require(!image_poison(data, &side->buffer), "cannot poison the buffer");
    move(side, remote, true);
    require(!image_check(data, &side->buffer), "the data arrived wrong");
    tell(side, "done");
}

static void idle_and_report(struct side *side, const char *role, int idle_ms)
{
    char done[8];

    sample_resident(side);
    poll(NULL, 0, SETTLE_MS);
    int64_t cpu = gw_cpu_time();
    int64_t start = gw_now();
    poll(NULL, 0, idle_ms);
    double cores = (double)(gw_cpu_time() - cpu) / (double)(gw_now() - start);

    /* Neither may hang up while the other still counts. */
    tell(side, "done");
    hear(side, done, sizeof done);
    report_fields(json_pack("{ss sI sf}", "role", role, "resident_growth_bytes",
                            (json_int_t)(side->resident_peak - side->resident_before), "idle_cores",
                            cores));
}

int main(int argc, char **argv)
{
    struct side side = {0};
    uint64_t idle_ms;
    struct token key;

    report_configure(true, false);
    if (argc != 4 || gw_parse_size(argv[2], &side.buffer.bytes) < 0 ||
        gw_parse_time(argv[3], &idle_ms) < 0 || idle_ms > INT32_MAX)
        return report_finish(MISUSE("usage: footprint DEVICE SIZE IDLE_TIME"));
    require(!random_token(&key), "no key");
    pid_t child = fork_pair(SOCK_SEQPACKET, &side.other);

    struct image data = {.seed = child ? 1 : 2};
    open_side(&side, argv[1], key.text, &data);
    if (child)
        drive(&side, &data);
    else
        own(&side);
    idle_and_report(&side, child ? "initiator" : "owner", (int)idle_ms);
    gw_close(side.node);
    check(gw_free(side.buffer.device, side.buffer.memory));

    int status;
    require(!child || (waitpid(child, &status, 0) == child && status == 0), "the owner failed");
    return report_finish(STATUS_OK);
}
