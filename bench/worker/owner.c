/* SPDX-License-Identifier: Apache-2.0 */
#include "worker/owner.h"

#include "pair.h"
#include "tools/common/system.h"
#include "worker/load.h"
#include "worker/tensors.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct message {
    enum order order;
    struct job job;
};

static int other;
static pid_t owner;

static void tell(const void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t part = send(other, (const char *)bytes + done, length - done, MSG_NOSIGNAL);
        require(part > 0 || errno == EINTR, "the other process has gone");
        done += part > 0 ? (size_t)part : 0;
    }
}

/* False once the other process has hung up. */
static bool hear(void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t part = recv(other, (char *)bytes + done, length - done, 0);
        if (part == 0 || (part < 0 && errno != EINTR))
            return false;
        done += part > 0 ? (size_t)part : 0;
    }
    return true;
}

static void check_data(const struct tensors *tensors)
{
    size_t pool = (size_t)tensors->job.pool;
    uint32_t *origins = allocate_zeroed(pool, sizeof *origins);

    require(hear(origins, pool * sizeof *origins), "the initiator has gone");
    tensors_check(tensors, origins);
    free(origins);
}

static int64_t obey(const struct message *message, gw_node *node, struct gw_device device)
{
    static struct tensors tensors;

    switch (message->order) {
    case OWNER_EXPOSE:
        tensors_make(&tensors, &message->job, device, message->job.get, node);
        for (int t = 0; t < message->job.tensors; t++)
            check(gw_expose(tensors.regions[t], tensor_name(t).text, GW_READ | GW_WRITE));
        break;
    case OWNER_WITHDRAW:
        tensors_free(&tensors);
        break;
    case OWNER_CLEAR:
        tensors_clear(&tensors);
        break;
    case OWNER_CHECK:
        check_data(&tensors);
        break;
    case OWNER_CPU_TIME:
        return gw_cpu_time();
    case OWNER_START_LOAD:
        load_start(device);
        break;
    case OWNER_STOP_LOAD:
        return load_stop();
    }
    return 0;
}

static void serve(const char *device_text, const struct gw_options *options)
{
    struct owner_address address = {0};
    struct gw_device device;
    struct message message;
    gw_node *node;

    check(gw_device_find(device_text, &device));
    check(gw_open(options, &node));
    check(gw_listen(node, "127.0.0.1:0"));
    snprintf(address.text, sizeof address.text, "%s", gw_address(node));
    tell(&address, sizeof address);
    while (hear(&message, sizeof message)) {
        int64_t answer = obey(&message, node, device);
        tell(&answer, sizeof answer);
    }
    gw_close(node);
}

struct owner_address owner_start(const char *device, const struct gw_options *options)
{
    struct owner_address address;

    owner = fork_pair(SOCK_STREAM, &other);
    if (owner == 0) {
        serve(device, options);
        exit(0);
    }
    require(hear(&address, sizeof address), "the owner did not start");
    return address;
}

void owner_stop(void)
{
    int status;

    close(other);
    require(waitpid(owner, &status, 0) == owner && status == 0, "the owner failed");
}

int64_t owner_order(enum order order, const struct job *job, const uint32_t *origins)
{
    struct message message = {.order = order, .job = job ? *job : (struct job){0}};
    int64_t answer;

    tell(&message, sizeof message);
    if (origins)
        tell(origins, (size_t)message.job.pool * sizeof *origins);
    require(hear(&answer, sizeof answer), "the owner has gone");
    return answer;
}
