/* SPDX-License-Identifier: Apache-2.0 */
/* What ping and bench share: a connection to a server, its scratch buffer, and local buffers. */
#ifndef GW_TOOLS_COMMON_CLIENT_H
#define GW_TOOLS_COMMON_CLIENT_H

#include "tools/common/own_peer.h"
#include "tools/common/pattern.h"
#include "tools/common/route.h"

#define CLIENT_BUFFERS 2

/* The help for the options that client_open reads. */
/* clang-format off */
#define CLIENT_OPTIONS \
    {&option_address, "a 'gpuwire serve' (default: start one on loopback)"}, \
    {&option_port, "its port (default: 20886)"}, \
    {&option_device, "local memory (default: first GPU, else host)"}, \
    {&option_remote_device, "without -a, the peer's memory (default: as -d)"}, \
    {&option_transport, "how bytes travel (default: auto, local on one host)"}, \
    {&option_interface, "with -a, the network interface for TCP, such as ib0"}, \
    {&option_lanes, "TCP streams (default: fits the CPUs)"}, \
    {&option_timeout, "limit on connecting, and on a stall (default: 60s)"}, \
    {&option_encrypt, "encrypt everything, and so use only tcp"}, \
    {&option_plaintext, "do not encrypt tcp, if the other end agrees"}, \
    {&option_verify, "check each transfer in the destination's memory"}, \
    RDMA_OPTIONS
/* clang-format on */

struct client {
    struct own_peer own;
    gw_node *node;
    gw_peer *peer;
    struct endpoint endpoint;
    int lanes;
    bool encrypted;
    struct gw_transfer_options transfer; /* for the timed transfers */
    int timeout_ms;
    struct gw_device device;
    struct gw_device remote_device;
    gw_remote *scratch;
    struct buffer buffers[CLIENT_BUFFERS];
};

/* Call client_close whatever this gives. */
int client_open(struct client *client, const struct options *options);

/* Its first two steps, for another protocol: check the options; find, or start, the server. */
int client_begin(struct client *client, const struct options *options);
int client_find_server(struct client *client, const struct options *options);

/* Gives `status`, or a failure of its own. */
int client_close(struct client *client, int status);

/* Fails unless `count` local buffers of this size fit, beside that of the client's own peer. */
int client_check_room(const struct client *client, uint64_t bytes, int count);

/* Replaces the scratch buffer and the first `count` local buffers with ones of this size. */
int client_allocate(struct client *client, uint64_t bytes, int count);

/* See protocol.h. Consumes the question. The caller frees the answer, unless it passes NULL. */
int client_ask(struct client *client, json_t *question, json_t **answer);

/* Moves a whole buffer to or from the scratch buffer and waits. The last two may be NULL. */
int client_move(struct client *client, const struct buffer *buffer, bool get,
                const struct gw_transfer_options *options, struct route *route);

/* Frees a request that has ended, and gives its result. `route` may be NULL. */
int client_end_request(gw_request *request, bool get, struct route *route);

/* The JSON fields that ping and bench share. */
json_t *client_fields(const struct client *client, const struct route *route, uint64_t bytes);

/* The same for people: who talks to whom, and how. */
void client_print_ends(const struct client *client);
void client_print_route(const struct client *client, const struct route *route);

#endif
