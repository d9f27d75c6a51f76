/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Peers that behave as the command's own never do.
 *
 *   puppet client ADDRESS   obeys lines on stdin, and prints one for each:
 *       ask TEXT            sends the text; prints the answer
 *       spoil NAME          fills a region with ones; prints how many bytes were not zero before
 *       flood COUNT         sends empty questions without waiting for the answers
 *   puppet mute             a server that never answers
 *   puppet faulty           a server whose 128 KiB buffer is the same 64 KiB twice
 */
#include "tools/common/protocol.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define HALF ((size_t)65536)
#define LIMIT_MS 60000

static void check(int result)
{
    if (result < 0) {
        fprintf(stderr, "puppet: %s\n", gw_last_error());
        exit(1);
    }
}

static void ask(gw_node *node, gw_peer *peer, const char *text)
{
    check(gw_notify(peer, text, strlen(text), NULL, NULL));
    for (bool answered = false; !answered;) {
        const struct gw_event *event;
        check(gw_next_event(node, LIMIT_MS, &event));
        answered = event->type == GW_EVENT_NOTIFICATION;
        if (answered)
            printf("%.*s\n", (int)event->length, (const char *)event->data);
        gw_event_free(event);
    }
}

static void spoil(gw_node *node, gw_peer *peer, const char *name)
{
    static char bytes[HALF];
    struct gw_segment all = {.length = sizeof bytes};
    gw_remote *remote;
    gw_region *region;
    gw_request *request;
    size_t used = 0;

    if (gw_lookup(peer, name, LIMIT_MS, &remote) < 0) {
        puts("no such region");
        return;
    }
    check(gw_register(node, bytes, sizeof bytes, NULL, &region));
    memset(bytes, 1, sizeof bytes);
    check(gw_get(region, remote, &all, 1, NULL, &request));
    check(gw_wait(request, GW_FOREVER));
    for (size_t i = 0; i < sizeof bytes; i++)
        used += bytes[i] != 0;
    memset(bytes, 1, sizeof bytes);
    check(gw_put(region, remote, &all, 1, NULL, &request));
    check(gw_wait(request, GW_FOREVER));
    check(gw_deregister(region, GW_FOREVER));
    printf("%zu\n", used);
}

static void flood(gw_peer *peer, long count)
{
    while (count-- > 0 && gw_notify(peer, "", 0, NULL, NULL) == 0)
        continue;
    puts("flooded");
}

static void obey(gw_node *node, const char *address)
{
    gw_peer *peer;
    char line[1024];

    check(gw_connect(node, address, NULL, &peer));
    while (fgets(line, sizeof line, stdin)) {
        line[strcspn(line, "\n")] = 0;
        if (strncmp(line, "ask ", 4) == 0)
            ask(node, peer, line + 4);
        else if (strncmp(line, "spoil ", 6) == 0)
            spoil(node, peer, line + 6);
        else if (strncmp(line, "flood ", 6) == 0)
            flood(peer, strtol(line + 6, NULL, 10));
        else
            abort();
    }
}

static void expose_faulty_buffer(gw_node *node)
{
    gw_region *region;

    int fd = memfd_create("faulty", 0);
    char *memory = mmap(NULL, 2 * HALF, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (ftruncate(fd, HALF) < 0 || memory == MAP_FAILED ||
        mmap(memory + HALF, HALF, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) ==
            MAP_FAILED)
        abort();
    check(gw_register(node, memory, 2 * HALF, NULL, &region));
    check(gw_expose(region, "faulty", GW_READ | GW_WRITE));
}

static void serve(gw_node *node, bool answers)
{
    expose_faulty_buffer(node);
    check(gw_listen(node, "127.0.0.1:0"));
    puts(gw_address(node));
    for (;;) {
        const struct gw_event *event;
        check(gw_next_event(node, GW_FOREVER, &event));
        if (answers && event->type == GW_EVENT_NOTIFICATION) {
            json_t *answer =
                json_pack("{ss si si}", "name", "faulty", "cpu_ns", 0, "peak_rss_bytes", 0);
            check(protocol_send(event->peer, answer, 0, NULL));
        }
        gw_event_free(event);
    }
}

int main(int argc, char **argv)
{
    gw_node *node;

    if (argc < 2)
        return 2;
    setlinebuf(stdout);
    check(gw_open(NULL, &node));
    if (argc == 3)
        obey(node, argv[2]);
    else
        serve(node, strcmp(argv[1], "faulty") == 0);
    gw_close(node);
    return 0;
}
