/* SPDX-License-Identifier: Apache-2.0 */
/*
 * What many peers cost one node, and how soon it hears of their death.
 *
 *   peers TRANSPORT COUNT
 *
 * A second process makes that many connections at once, and puts 4 KiB through each. It is then
 * stopped with a put to it waiting on each, and killed. The owner prints one JSON object.
 */
#include "pair.h"
#include "tools/common/options.h"
#include "tools/common/report.h"
#include "tools/common/system.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define SHARE 4096
#define LANES 2
#define PATIENCE_MS 120000

static const struct gw_transfer_options announced = {.size = sizeof announced, .notification = ""};

static struct {
    enum gw_transport transport;
    int count;
    struct token key;
    int other; /* a socket to the other process */
    gw_node *node;
    char *memory;
    gw_region *region;
    gw_peer **peers;
    gw_request **requests;
} side;

static void open_node(char fill)
{
    struct gw_options options = {
        .size = sizeof options, .key = side.key.text, .transport = side.transport, .lanes = LANES};
    size_t bytes = (size_t)side.count * SHARE;

    side.peers = allocate_zeroed((size_t)side.count, sizeof(gw_peer *));
    side.requests = allocate_zeroed((size_t)side.count, sizeof(gw_request *));
    side.memory = memset(allocate_zeroed(bytes, 1), fill, bytes);
    check(gw_open(&options, &side.node));
    check(gw_register(side.node, side.memory, bytes, NULL, &side.region));
    check(gw_expose(side.region, "buffer", GW_READ | GW_WRITE));
}

static void await_all(enum gw_event_type type)
{
    for (int i = 0; i < side.count; i++) {
        const struct gw_event *event;
        check(gw_next_event(side.node, PATIENCE_MS, &event));
        require(event->type == type, event->status ? event->error : "an event came out of turn");
        side.peers[i] = event->peer;
        gw_event_free(event);
    }
}

static gw_remote **look_up_all(void)
{
    gw_remote **remotes = allocate_zeroed((size_t)side.count, sizeof(gw_remote *));

    for (int i = 0; i < side.count; i++)
        check(gw_lookup(side.peers[i], "buffer", PATIENCE_MS, &remotes[i]));
    return remotes;
}

static void put_to_all(gw_remote **remotes)
{
    for (int i = 0; i < side.count; i++) {
        struct gw_segment share = {(uint64_t)i * SHARE, (uint64_t)i * SHARE, SHARE};
        check(gw_put(side.region, remotes[i], &share, 1, &announced, &side.requests[i]));
    }
    free(remotes);
}

static void meet(void)
{
    char word = 0;
    require(send(side.other, &word, 1, 0) == 1 && recv(side.other, &word, 1, 0) == 1,
            "the other process has gone");
}

static void visit(void)
{
    struct gw_connect_options at_once = {.size = sizeof at_once, .flags = GW_CONNECT_NONBLOCK};
    char address[256] = "";

    open_node('v');
    require(recv(side.other, address, sizeof address - 1, 0) > 0, "the other process has gone");
    meet();
    for (int i = 0; i < side.count; i++)
        check(gw_connect(side.node, address, &at_once, &side.peers[i]));
    await_all(GW_EVENT_CONNECTED);
    meet();
    put_to_all(look_up_all());
    for (;;)
        pause();
}

static void report_since(const char *field, int64_t start_ns)
{
    report_fields(json_pack("{sf}", field, (double)(gw_now() - start_ns) / GW_MS));
}

static void watch_it_die(pid_t visitor)
{
    gw_remote **remotes = look_up_all();

    require(kill(visitor, SIGSTOP) == 0 && waitpid(visitor, NULL, WUNTRACED) == visitor, "no stop");
    put_to_all(remotes);
    int64_t start = gw_now();
    kill(visitor, SIGKILL);
    for (int i = 0; i < side.count; i++)
        require(gw_wait(side.requests[i], GW_FOREVER) == -ECONNRESET, "a put outlived its peer");
    report_since("kill_to_last_failure_ms", start);
    waitpid(visitor, NULL, 0);
}

static void own(pid_t visitor)
{
    open_node('o');
    check(gw_listen(side.node, "127.0.0.1:0"));
    send(side.other, gw_address(side.node), strlen(gw_address(side.node)), 0);
    int64_t resident = peak_resident_bytes();
    meet();
    int64_t cpu = gw_cpu_time();
    int64_t start = gw_now();
    await_all(GW_EVENT_CONNECTED);
    report_since("connect_ms", start);

    meet();
    start = gw_now();
    await_all(GW_EVENT_NOTIFICATION);
    report_since("look_up_and_put_ms", start);
    require(!memchr(side.memory, 'o', (size_t)side.count * SHARE), "the data arrived wrong");
    report_fields(json_pack("{sf sI}", "owner_cpu_ms", (double)(gw_cpu_time() - cpu) / GW_MS,
                            "resident_growth_bytes",
                            (json_int_t)(peak_resident_bytes() - resident)));
    watch_it_die(visitor);
    start = gw_now();
    gw_close(side.node);
    report_since("close_ms", start);
}

int main(int argc, char **argv)
{
    struct option transport = {.name = "TRANSPORT", .to = &side.transport};
    struct option count = {.name = "COUNT", .to = &side.count, .least = 1, .most = GW_MAX_PEERS};
    struct rlimit descriptors;

    report_configure(true, false);
    if (argc != 3)
        return report_finish(MISUSE("usage: peers TRANSPORT COUNT"));
    if (value_transport(&transport, argv[1]) || value_number(&count, argv[2]))
        return report_finish(STATUS_USAGE);
    require(!random_token(&side.key) && !getrlimit(RLIMIT_NOFILE, &descriptors), "no key");
    descriptors.rlim_cur = descriptors.rlim_max;
    setrlimit(RLIMIT_NOFILE, &descriptors);

    pid_t visitor = fork_pair(SOCK_SEQPACKET, &side.other);
    if (visitor == 0)
        visit();
    report_fields(json_pack("{ss si}", "transport", argv[1], "peers", side.count));
    own(visitor);
    return report_finish(STATUS_OK);
}
