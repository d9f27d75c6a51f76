/* SPDX-License-Identifier: Apache-2.0 */
/* What the doctor is asked to do, and what its caller does for it. */
#ifndef GW_TOOLS_DOCTOR_OPTIONS_H
#define GW_TOOLS_DOCTOR_OPTIONS_H

#include "tools/doctor/finding.h"

#include <gpuwire.h>
#include <jansson.h>

/* One checked round trip. */
struct doctor_transfer {
    const char *address; /* NULL: to a second process on this host */
    const char *device;
    const char *remote_device;
    const char *rdma_devices;
    enum gw_transport transport;
    int timeout_ms;
};

struct doctor_options {
    const char *peer;   /* HOST:PORT, or NULL */
    const char *device; /* for the transfer to the peer; NULL: the first GPU that works */
    int timeout_ms;     /* for each thing that is tried */

    /* Gives the object of `gpuwire ping --json`, or NULL. Called at most once in a process. */
    json_t *(*ping)(const struct doctor_transfer *transfer);
    /* The texts that these two get are not escaped. */
    void (*show)(const char *area, const struct finding *finding);
    void (*progress)(const char *action);
};

#endif
