/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A first transfer, into GPU memory if there is a GPU.
 *
 *   hello owner :20886         on one machine
 *   hello put HOST:20886       on another with the same key, or on the same one
 */
#include <gpuwire.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH 64

static void check(int status)
{
    if (status < 0) {
        fprintf(stderr, "hello: %s\n", gw_last_error());
        exit(1);
    }
}

static void own(gw_node *node, const char *address)
{
    struct gw_device device;
    void *memory;
    gw_region *region;

    check(gw_device_find(NULL, &device));
    check(gw_alloc(device, LENGTH, &memory)); /* or cudaMalloc, or a tensor's pointer */
    check(gw_register(node, memory, LENGTH, NULL, &region));
    check(gw_expose(region, "greeting", GW_READ | GW_WRITE));
    check(gw_listen(node, address));
    printf("listening on %s\n", gw_address(node));
    fflush(stdout);

    /* The transfer needs nothing from this thread, which only waits to hear of it. */
    for (int notified = 0; !notified;) {
        const struct gw_event *event;
        check(gw_next_event(node, GW_FOREVER, &event));
        notified = event->type == GW_EVENT_NOTIFICATION;
        gw_event_free(event);
    }
    check(gw_deregister(region, GW_FOREVER));

    char text[LENGTH];
    check(gw_copy(device, text, memory, LENGTH));
    printf("%s memory holds: %.*s\n", gw_memory_name(device.kind), LENGTH, text);
    check(gw_free(device, memory));
}

static void put(gw_node *node, const char *address)
{
    static char text[LENGTH] = "hello from another process";
    struct gw_segment all = {.length = LENGTH};
    struct gw_transfer_options tell_owner = {.size = sizeof tell_owner, .notification = ""};
    gw_region *region;
    gw_peer *peer;
    gw_remote *remote;
    gw_request *request;

    check(gw_register(node, text, LENGTH, NULL, &region));
    check(gw_connect(node, address, NULL, &peer));
    check(gw_lookup(peer, "greeting", 5000, &remote));
    check(gw_put(region, remote, &all, 1, &tell_owner, &request));
    check(gw_wait(request, GW_FOREVER));

    struct gw_request_info info = {.size = sizeof info};
    check(gw_request_info(request, &info));
    printf("put %d bytes over %s\n", LENGTH, gw_transport_name(info.transport));
}

int main(int argc, char **argv)
{
    if (argc != 3 || (strcmp(argv[1], "owner") != 0 && strcmp(argv[1], "put") != 0)) {
        fputs("usage: hello owner|put ADDRESS\n", stderr);
        return 2;
    }
    gw_node *node;
    check(gw_open(NULL, &node));
    if (strcmp(argv[1], "owner") == 0)
        own(node, argv[2]);
    else
        put(node, argv[2]);
    gw_close(node); /* frees every handle made from the node */
    return 0;
}
