/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Linked into the command, which then gives every pair the same rate and latency: a busy machine
 * would make a pair slow now and then, and fail a test of something else. FAULT may be one of:
 *
 *   die, stop, hang   while it measures its second partner
 *   driver            it hangs while it looks for its GPU
 *   started           the ranks that it starts cannot find their device
 *   stall             puts fail, once most of their time is up
 *   mute              its RPCs and answers are lost
 *   short             puts leave out their last bytes
 *   garble            its answers lose their last byte
 *   blank             its answers are empty objects
 */
#include "tools/check/measure.h"

#include <errno.h>
#include <gpuwire.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SMALL 8

__typeof__(gw_put) __real_gw_put, __wrap_gw_put;
__typeof__(gw_notify) __real_gw_notify, __wrap_gw_notify;
__typeof__(gw_device_find) __real_gw_device_find, __wrap_gw_device_find;
__typeof__(probe_measure) __real_probe_measure, __wrap_probe_measure;

static bool fault_is(const char *name)
{
    const char *fault = getenv("FAULT");
    return fault && strcmp(fault, name) == 0;
}

int __wrap_probe_measure(struct probe *probe, double gb_per_s_to_prove, struct figures *figures)
{
    int status = __real_probe_measure(probe, gb_per_s_to_prove, figures);

    figures->gb_per_s = figures->p50_us = figures->p99_us = figures->least_us = 1;
    return status;
}

int __wrap_gw_device_find(const char *text, struct gw_device *device)
{
    while (fault_is("driver"))
        pause();
    if (fault_is("started") && getenv("GPUWIRE_CHECK_STARTED"))
        text = "cuda:7";
    return __real_gw_device_find(text, device);
}

int __wrap_gw_notify(gw_peer *peer, const void *bytes, size_t length,
                     const struct gw_transfer_options *options, gw_request **request)
{
    bool is_answer = length > 1 && *(const char *)bytes == '{';

    if (is_answer && fault_is("mute"))
        return 0;
    if (is_answer && fault_is("blank"))
        return __real_gw_notify(peer, "{}", 2, options, request);
    return __real_gw_notify(peer, bytes, length - (is_answer && fault_is("garble")), options,
                            request);
}

int __wrap_gw_put(gw_region *local, gw_remote *remote, const struct gw_segment *segments,
                  size_t count, const struct gw_transfer_options *options, gw_request **request)
{
    /* Each partner gets one run of small puts, for latency. */
    static int partners;
    static bool was_small;
    struct gw_segment segment = segments[0];
    bool small = segment.length <= SMALL;

    partners += small && !was_small;
    was_small = small;
    if (partners == 2 && fault_is("die"))
        raise(SIGKILL);
    if (partners == 2 && fault_is("stop")) {
        unsetenv("FAULT");
        raise(SIGSTOP);
    }
    while (partners == 2 && fault_is("hang"))
        pause();
    if (fault_is("stall")) {
        poll(NULL, 0, options->timeout_ms * 6 / 10);
        return -ETIMEDOUT;
    }
    if (fault_is("short") && !small)
        segment.length -= SMALL;
    return __real_gw_put(local, remote, &segment, count, options, request);
}
