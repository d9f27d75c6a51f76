/* SPDX-License-Identifier: Apache-2.0 */
/*
 * How far a GPU is from an RDMA device, as hwloc sees it. HWLOC_XMLFILE can describe the machine.
 */
#ifndef GW_TRANSPORTS_RMA_VERBS_TOPOLOGY_H
#define GW_TRANSPORTS_RMA_VERBS_TOPOLOGY_H

/* The nearest thing that the two share. The values are on the wire. */
enum gw_distance {
    GW_SAME_SWITCH = 0,
    GW_SAME_HOST_BRIDGE = 1,
    GW_SAME_PROCESSOR = 2,
    GW_ACROSS_PROCESSORS = 3,
};

/* -ENODEV says why hwloc is not there, or does not know one of the two. */
int gw_topology_distance(const char *pci_address, const char *rdma_device,
                         enum gw_distance *distance);

#endif
