/* SPDX-License-Identifier: Apache-2.0 */
/* serve --classic and ping --classic, which speak gpu-rdma's protocol. */
#ifndef GW_TOOLS_GPU_RDMA_CLASSIC_H
#define GW_TOOLS_GPU_RDMA_CLASSIC_H

#include "tools/common/options.h"
#include "tools/common/route.h"

struct round_trip {
    uint64_t bytes;
    double put_us;
    double get_us;
    struct route route;
};

/* A negative errno, with a message, on a machine where the protocol cannot run. */
int classic_check(void);

/* Runs until `signal_fd` polls readable, or with options->once until its client has gone. */
int classic_serve(const struct options *options, const char *address, int signal_fd);

/* Sends trip->bytes, fills in the rest, and prints the ends and the path. */
int classic_ping(const struct options *options, struct round_trip *trip);

#endif
