/* SPDX-License-Identifier: Apache-2.0 */
#include "core/node/region.h"

#include "base/error.h"
#include "core/node/node.h"
#include "core/node/transport.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static int compare_ids(const void *a, const void *b)
{
    const gw_region *left = a;
    const gw_region *right = b;
    return (left->id > right->id) - (left->id < right->id);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const gw_region *)a)->name, ((const gw_region *)b)->name);
}

gw_region *gw_region_named(gw_node *node, const char *name)
{
    gw_region **found =
        tfind(&(gw_region){.name = (char *)name}, &node->regions_by_name, compare_names);
    return found ? *found : NULL;
}

gw_region *gw_region_numbered(gw_node *node, uint64_t id)
{
    gw_region **found = tfind(&(gw_region){.id = id}, &node->regions_by_id, compare_ids);
    return found ? *found : NULL;
}

int gw_name_check(const char *name)
{
    if (!name || !name[0])
        return gw_fail(-EINVAL, "a region's name cannot be NULL or empty");
    if (strnlen(name, GW_MAX_NAME + 1) > GW_MAX_NAME)
        return gw_fail(-E2BIG, "a region's name has at most %d bytes", GW_MAX_NAME);
    return 0;
}

static void drop_name(gw_region *region)
{
    tdelete(region, &region->node->regions_by_id, compare_ids);
    free(region->name);
    region->name = NULL;
}

int gw_region_take_name(gw_region *region, const char *name)
{
    gw_node *node = region->node;
    gw_region **slot = NULL;

    region->name = strdup(name);
    if (region->name && tsearch(region, &node->regions_by_id, compare_ids))
        slot = tsearch(region, &node->regions_by_name, compare_names);
    if (!slot) {
        drop_name(region);
        return gw_fail_memory();
    }
    if (*slot != region)
        drop_name(*slot);
    *slot = region;
    return 0;
}

void gw_region_forget_name(gw_region *region)
{
    if (!region->name)
        return;
    tdelete(region, &region->node->regions_by_name, compare_names);
    drop_name(region);
}

void gw_region_release(gw_region *region)
{
    if (--region->references)
        return;
    for (int id = 0; id < GW_TRANSPORTS; id++)
        free(region->transport_state[id]);
    free(region);
}

int gw_region_status(int status)
{
    return status == -ECANCELED ? gw_fail(-ESTALE, "the region has been deregistered or replaced")
                                : status;
}

int gw_region_check(const gw_region *region)
{
    if (region && region->why_stale)
        return gw_fail(-ESTALE, "the region%s%s is stale, so register, expose or prepare anew: %s",
                       region->name ? " " : "", region->name ? GW_SHOWN(region->name) : "",
                       region->why_stale);
    return !region || region->withdrawn ? gw_region_status(-ECANCELED) : 0;
}
