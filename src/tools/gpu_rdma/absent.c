/* SPDX-License-Identifier: Apache-2.0 */
/* Built in place of the rest of this folder where rdma-core's headers are missing. */
#include "base/error.h"
#include "tools/common/report.h"
#include "tools/gpu_rdma/classic.h"

#define CAUSE "gpuwire was built without rdma-core's headers"

int classic_check(void)
{
    return gw_fail(-ENODEV, CAUSE);
}

int classic_serve(const struct options *options, const char *address, int signal_fd)
{
    (void)options;
    (void)address;
    (void)signal_fd;
    return FAIL("--classic needs RDMA: " CAUSE);
}

int classic_ping(const struct options *options, struct round_trip *trip)
{
    (void)trip;
    return classic_serve(options, NULL, -1);
}
