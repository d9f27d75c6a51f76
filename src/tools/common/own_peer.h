/* SPDX-License-Identifier: Apache-2.0 */
/* The `gpuwire serve` that ping and bench start for themselves when they are given no address. */
#ifndef GW_TOOLS_COMMON_OWN_PEER_H
#define GW_TOOLS_COMMON_OWN_PEER_H

#include "tools/common/options.h"
#include "tools/common/system.h"

#include <sys/types.h>

struct own_peer {
    pid_t pid; /* 0 while there is none */
    struct token key;
    struct endpoint endpoint;
};

/* Call it from the main thread: the peer is killed when the thread that started it ends. */
int own_peer_start(struct own_peer *peer, const struct options *options, struct gw_device device);

/* The same for any command line of this program that prints its "address" as serve does. */
int own_peer_run(struct own_peer *peer, char *const *words, char *variable_setting);

/* Fails if the peer did not end well. Does nothing if there is none. */
int own_peer_stop(struct own_peer *peer);

#endif
