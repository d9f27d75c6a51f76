/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/rma/verbs/topology.h"

#include "base/error.h"
#include "base/library.h"
#include "base/numbers.h"

#if __has_include(<hwloc.h>)
#include <hwloc.h>
#endif

#if HWLOC_API_VERSION >= 0x20000 && HWLOC_API_VERSION < 0x30000

#include <pthread.h>

#define BLACKLIST 1UL /* HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, from 2.1 */

static struct {
    __typeof__(&hwloc_topology_init) init;
    __typeof__(&hwloc_topology_set_io_types_filter) set_io_types_filter;
    __typeof__(&hwloc_topology_load) load;
    __typeof__(&hwloc_get_obj_by_depth) get_obj_by_depth;
    int (*set_components)(hwloc_topology_t, unsigned long, const char *);
} hwloc;

/* Read once and kept: reading takes tens of milliseconds. */
static hwloc_topology_t machine;
static struct gw_saved_status loaded;

static int read_machine(void)
{
    static const struct gw_symbol symbols[] = {
        {"hwloc_topology_init", &hwloc.init, false},
        {"hwloc_topology_set_io_types_filter", &hwloc.set_io_types_filter, false},
        {"hwloc_topology_load", &hwloc.load, false},
        {"hwloc_get_obj_by_depth", &hwloc.get_obj_by_depth, false},
        {"hwloc_topology_set_components", &hwloc.set_components, true},
    };
    /* These start GPU runtimes, talk to X servers, or move the calling thread between CPUs. */
    static const char *const unwanted[] = {"cuda", "nvml",      "opencl", "rsmi",
                                           "gl",   "levelzero", "x86"};

    if (gw_library_bind("libhwloc.so.15", symbols, GW_COUNT(symbols)))
        return -ENODEV;
    if (hwloc.init(&machine))
        return gw_fail(-ENODEV, "hwloc does not start");
    for (size_t i = 0; hwloc.set_components && i < GW_COUNT(unwanted); i++)
        hwloc.set_components(machine, BLACKLIST, unwanted[i]);
    if (hwloc.set_io_types_filter(machine, HWLOC_TYPE_FILTER_KEEP_ALL) || hwloc.load(machine))
        return gw_fail(-ENODEV, "hwloc cannot read this machine's topology");
    return 0;
}

static void load_once(void)
{
    gw_status_save(&loaded, read_machine());
}

/* DOMAIN:BUS:DEVICE.FUNCTION, in hex of any width. */
static bool is_at(const struct hwloc_pcidev_attr_s *pci, const char *address)
{
    const unsigned long fields[] = {pci->domain, pci->bus, pci->dev, pci->func};

    for (size_t i = 0; i < GW_COUNT(fields); i++) {
        char *end;
        if (strtoul(address, &end, 16) != fields[i] || end == address)
            return false;
        address = end + (*end != '\0');
    }
    return true;
}

static hwloc_obj_t find_pci_device(const char *address)
{
    hwloc_obj_t found = hwloc.get_obj_by_depth(machine, HWLOC_TYPE_DEPTH_PCI_DEVICE, 0);
    while (found && !is_at(&found->attr->pcidev, address))
        found = found->next_cousin;
    return found;
}

static hwloc_obj_t find_rdma_device(const char *name)
{
    hwloc_obj_t found = hwloc.get_obj_by_depth(machine, HWLOC_TYPE_DEPTH_OS_DEVICE, 0);
    while (found && !(found->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS && found->name &&
                      strcmp(found->name, name) == 0))
        found = found->next_cousin;
    return found;
}

static bool is_above(hwloc_obj_t ancestor, hwloc_obj_t object)
{
    while (object && object != ancestor)
        object = object->parent;
    return object != NULL;
}

static enum gw_distance distance_between(hwloc_obj_t gpu, hwloc_obj_t nic)
{
    hwloc_obj_t shared = gpu;

    while (!is_above(shared, nic))
        shared = shared->parent;
    if (shared->type == HWLOC_OBJ_BRIDGE)
        return shared->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_HOST ? GW_SAME_HOST_BRIDGE
                                                                           : GW_SAME_SWITCH;
    if (shared->type == HWLOC_OBJ_PCI_DEVICE)
        return GW_SAME_SWITCH;
    while (shared && shared->type != HWLOC_OBJ_PACKAGE)
        shared = shared->parent;
    return shared ? GW_SAME_PROCESSOR : GW_ACROSS_PROCESSORS;
}

int gw_topology_distance(const char *pci_address, const char *rdma_device,
                         enum gw_distance *distance)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, load_once);
    if (loaded.status)
        return gw_status_restore(&loaded);
    hwloc_obj_t gpu = find_pci_device(pci_address);
    hwloc_obj_t nic = find_rdma_device(rdma_device);
    if (!gpu || !nic)
        return gw_fail(-ENODEV, "hwloc does not find %s",
                       GW_SHOWN(gpu ? rdma_device : pci_address));
    *distance = distance_between(gpu, nic);
    return 0;
}

#else

int gw_topology_distance(const char *pci_address, const char *rdma_device,
                         enum gw_distance *distance)
{
    (void)pci_address;
    (void)rdma_device;
    (void)distance;
    return gw_fail(-ENODEV, "this gpuwire was built without hwloc 2");
}

#endif
