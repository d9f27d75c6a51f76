/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/rma/mrs.h"

#include "base/log.h"
#include "core/node/region.h"
#include "transports/rma/flush.h"
#include "transports/rma/verbs/topology.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef _Atomic(struct gw_registration *) registration_slot; /* changed under the lock */

/* A key that peers can use exists only from gw_expose on, and has only the rights given there. */
struct gw_mrs {
    char reason[GW_ERROR_SIZE];
    _Atomic(struct gw_flush_buffer *) flush_buffer;
    struct port_mrs {
        registration_slot own;
        registration_slot exposed;
        enum gw_distance distance;
    } ports[];
};

struct proof {
    struct gw_mr_self_test self_test;
    gw_region *region;
    int port;
    struct gw_flush_buffer *flush_buffer;
};

static int prove(struct gw_mr_self_test *self_test, enum gw_method method)
{
    struct proof *proof = GW_CONTAINER_OF(self_test, struct proof, self_test);
    return gw_flush_buffer_prepare(proof->region->node->verbs, proof->region->placement.device,
                                   proof->port, method, &proof->flush_buffer);
}

static int pin(gw_region *region, int port, unsigned access, registration_slot *slot)
{
    struct gw_verbs *verbs = region->node->verbs;
    struct gw_device device = region->placement.device;
    unsigned rights = (region->placement.writable ? GW_MR_LOCAL_WRITE : 0) |
                      (access & GW_READ ? GW_MR_REMOTE_READ : 0) |
                      (access & GW_WRITE ? GW_MR_REMOTE_WRITE : 0);
    struct proof proof = {{prove}, region, port, NULL};
    struct gw_registration *made;

    int status = gw_registration_open_tested(&verbs->ports[port], &region->placement, region->base,
                                             region->length, rights, &proof.self_test, &made);
    if (status)
        return status;
    gw_log(GW_LOG_DEBUG, "%s registered %" PRIu64 " bytes on %s: %s, in %u chunks",
           verbs->ports[port].device, region->length, GW_DEVICE_TEXT(device), made->method,
           made->chunks.count);
    gw_lock(region->node);
    region->mrs->flush_buffer = proof.flush_buffer;
    *slot = made;
    gw_unlock(region->node);
    return 0;
}

static void fall_back(gw_region *region)
{
    char refusal[GW_ERROR_SIZE];

    snprintf(refusal, sizeof refusal, "%s", gw_error());
    if (gw_verbs_prepare_staging(region->node->verbs))
        gw_error_set("%s, and for staging %s", refusal, gw_error());
    else
        gw_error_set("%s", refusal);
    gw_log(GW_LOG_INFO, "verbs do not reach a region directly: %s", gw_error());
    gw_lock(region->node);
    snprintf(region->mrs->reason, sizeof region->mrs->reason, "%s", gw_error());
    gw_unlock(region->node);
}

/* A port that hwloc does not find counts as far, so with no hwloc all are alike. */
static void measure_distances(gw_region *region)
{
    const struct gw_verbs *verbs = region->node->verbs;
    struct gw_device device = region->placement.device;
    struct gw_device_info info = {0};

    if (device.kind == GW_MEMORY_HOST || verbs->port_count < 2 ||
        gw_memory_ops(device.kind)->describe(device.index, &info))
        return;
    for (int port = 0; port < verbs->port_count; port++) {
        enum gw_distance *distance = &region->mrs->ports[port].distance;
        *distance = GW_ACROSS_PROCESSORS;
        if (gw_topology_distance(info.pci_address, verbs->ports[port].device, distance))
            gw_log(GW_LOG_DEBUG, "no distance from %s to %s: %s", GW_DEVICE_TEXT(device),
                   verbs->ports[port].device, gw_error());
    }
}

int gw_mrs_open(gw_region *region)
{
    const struct gw_verbs *verbs = region->node->verbs;

    if (!verbs)
        return 0;
    region->mrs =
        calloc(1, sizeof *region->mrs + (size_t)verbs->port_count * sizeof *region->mrs->ports);
    if (!region->mrs)
        return gw_fail_memory();
    measure_distances(region);
    for (int port = 0; port < verbs->port_count; port++)
        if (pin(region, port, 0, &region->mrs->ports[port].own))
            fall_back(region);
    return 0;
}

/* It counts against memlock a second time, so it goes unless a request may be using its key. */
static bool drop_own_pin(gw_region *region, struct port_mrs *mrs)
{
    gw_lock(region->node);
    struct gw_registration *spare = region->requests ? NULL : atomic_exchange(&mrs->own, NULL);
    gw_unlock(region->node);
    bool dropped = spare != NULL;
    gw_registration_close(spare);
    return dropped;
}

void gw_mrs_expose(gw_region *region, unsigned access)
{
    for (int port = 0; region->mrs && port < region->node->verbs->port_count; port++) {
        struct port_mrs *mrs = &region->mrs->ports[port];

        int status = pin(region, port, access, &mrs->exposed);
        bool dropped = status && drop_own_pin(region, mrs);
        if (dropped)
            status = pin(region, port, access, &mrs->exposed);
        if (status == 0) {
            drop_own_pin(region, mrs);
            continue;
        }
        fall_back(region);
        if (dropped)
            pin(region, port, 0, &mrs->own);
    }
}

void gw_mrs_close(gw_region *region)
{
    /* The slots stay set, and are only compared with NULL: old plans may ask for their reach. */
    for (int port = 0; region->mrs && port < region->node->verbs->port_count; port++) {
        gw_registration_close(region->mrs->ports[port].own);
        gw_registration_close(region->mrs->ports[port].exposed);
    }
}

static const struct gw_registration *either(const struct port_mrs *mrs)
{
    const struct gw_registration *own = mrs->own;
    return own ? own : mrs->exposed;
}

struct gw_reach gw_mrs_reach(const gw_region *region)
{
    const struct gw_verbs *verbs = region->node->verbs;
    struct gw_reach reach = {.can_stage = verbs->can_stage};

    for (int port = 0; port < verbs->port_count; port++) {
        reach.direct |= either(&region->mrs->ports[port]) ? 1U << port : 0;
        reach.distance[port] = (uint8_t)region->mrs->ports[port].distance;
    }
    return reach;
}

const struct gw_flush_buffer *gw_mrs_flush_buffer(const gw_region *region)
{
    return region->mrs->flush_buffer;
}

const struct gw_chunks *gw_mrs_for_us(const gw_region *region, int port)
{
    const struct gw_registration *found = either(&region->mrs->ports[port]);
    return found ? &found->chunks : NULL;
}

const struct gw_chunks *gw_mrs_for_peer(const gw_region *region, int port)
{
    const struct gw_registration *found = region->mrs->ports[port].exposed;
    return found ? &found->chunks : NULL;
}

const char *gw_mrs_reason(const gw_region *region)
{
    return region->mrs ? region->mrs->reason : "";
}
