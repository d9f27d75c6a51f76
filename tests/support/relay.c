/* SPDX-License-Identifier: Apache-2.0 */
#include "support.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <unistd.h>

#define MAX_CONNECTIONS 8
#define CAPACITY (256 * KIB)
#define LONGEST_BURST_MS 20

/* One direction of a connection. Held bytes are read all the same, or a reset would drop them. */
struct flow {
    int from, to;
    bool ended;
    int64_t sent_at;
    size_t length;
    char bytes[CAPACITY];
};

struct relay {
    struct plain_socket *listener;
    int target_port;
    int network; /* the target's namespace, or -1 for this one */
    pthread_t thread;
    atomic_uint held;
    atomic_size_t rate;
    atomic_bool stopping;
    atomic_int replies_left; /* until the first connection is cut */
    int next_port;
    bool asked; /* bytes have come from its connecting side since the last reply */
    size_t count;
    struct flow flows[2 * MAX_CONNECTIONS]; /* towards the target, then back */
};

static void accept_connection(struct relay *relay)
{
    int near = accept4(relay->listener->fd, NULL, NULL, SOCK_CLOEXEC);
    if (near < 0)
        return;
    int far = relay->count < COUNT(relay->flows) ? connect_to_port(relay->target_port) : -1;
    if (far < 0) {
        close(near);
        return;
    }
    struct flow *out = &relay->flows[relay->count++], *back = &relay->flows[relay->count++];
    out->from = back->to = near;
    out->to = back->from = far;
}

static bool is_held(struct relay *relay, size_t flow)
{
    return flow % 2 == 0 && atomic_load(&relay->held) >> flow / 2 & 1;
}

/* A slow link acknowledges bytes as they cross it, so a limited relay keeps few of them. */
static size_t capacity(struct relay *relay)
{
    return relay->rate ? CAPACITY / 16 : CAPACITY;
}

static void count_reply(struct relay *relay, size_t flow)
{
    bool is_reply = flow == 1 && relay->asked;

    relay->asked = flow == 0;
    if (!is_reply || relay->replies_left == 0 || --relay->replies_left > 0)
        return;
    shutdown(relay->flows->from, SHUT_RDWR);
    shutdown(relay->flows->to, SHUT_RDWR);
    relay->target_port = relay->next_port;
}

static void forward(struct relay *relay, size_t index)
{
    struct flow *flow = &relay->flows[index];
    if (!flow->ended && flow->length < capacity(relay)) {
        ssize_t got = recv(flow->from, flow->bytes + flow->length, capacity(relay) - flow->length,
                           MSG_DONTWAIT);
        flow->ended = got == 0 || (got < 0 && errno != EAGAIN);
        flow->length += got > 0 ? (size_t)got : 0;
        if (got > 0 && index < 2)
            count_reply(relay, index);
    }
    const size_t rate = relay->rate, elapsed = (size_t)(now_ms() - flow->sent_at);
    const size_t allowed =
        rate ? rate * (elapsed < LONGEST_BURST_MS ? elapsed : LONGEST_BURST_MS) / 1000 : CAPACITY;
    if (flow->length > 0 && allowed > 0 && !is_held(relay, index)) {
        ssize_t sent = send(flow->to, flow->bytes, flow->length < allowed ? flow->length : allowed,
                            MSG_DONTWAIT | MSG_NOSIGNAL);
        flow->sent_at = now_ms();
        size_t gone = sent >= 0 ? (size_t)sent : errno == EAGAIN ? 0 : flow->length;
        flow->length -= gone;
        memmove(flow->bytes, flow->bytes + gone, flow->length);
    }
}

static void *run(void *object)
{
    struct relay *relay = object;
    /* This moves only the thread, and the listener stays where it was made. */
    if (relay->network >= 0 && setns(relay->network, CLONE_NEWNET) != 0)
        return NULL;
    while (!atomic_load(&relay->stopping)) {
        struct pollfd watched[1 + 2 * MAX_CONNECTIONS] = {{relay->listener->fd, POLLIN, 0}};
        for (size_t i = 0; i < relay->count; i++) {
            const struct flow *flow = &relay->flows[i];
            bool has_room = !flow->ended && flow->length < capacity(relay);
            watched[1 + i] = (struct pollfd){has_room ? flow->from : -1, POLLIN, 0};
        }
        poll(watched, 1 + relay->count, 1);
        if (watched[0].revents)
            accept_connection(relay);
        for (size_t i = 0; i < relay->count; i++)
            forward(relay, i);
    }
    return NULL;
}

static void stop(void *object)
{
    struct relay *relay = object;
    atomic_store(&relay->stopping, true);
    pthread_join(relay->thread, NULL);
    for (size_t i = 0; i < relay->count; i++)
        close(relay->flows[i].from);
    if (relay->network >= 0)
        close(relay->network);
}

static struct relay *start_relay(int network, const char *target)
{
    struct relay *relay = scratch(sizeof *relay);
    relay->listener = socket_listening();
    relay->network = network;
    relay->target_port = port_of(target);
    require(pthread_create(&relay->thread, NULL, run, relay) == 0);
    defer(UNBLOCK, stop, relay);
    return relay;
}

struct relay *relay_new(const char *target)
{
    return start_relay(-1, target);
}

struct relay *relay_into(pid_t process, const char *target)
{
    int network = open(text("/proc/%d/ns/net", (int)process), O_RDONLY | O_CLOEXEC);
    require(network >= 0);
    return start_relay(network, target);
}

const char *relay_address(const struct relay *relay)
{
    return relay->listener->address;
}

void relay_hold(struct relay *relay, unsigned connections)
{
    atomic_store(&relay->held, connections);
}

void relay_cut(struct relay *relay, int reply, const char *next_target)
{
    relay->next_port = port_of(next_target);
    atomic_store(&relay->replies_left, reply);
}

void relay_limit(struct relay *relay, size_t rate)
{
    atomic_store(&relay->rate, rate);
}
