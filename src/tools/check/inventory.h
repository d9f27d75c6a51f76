/* SPDX-License-Identifier: Apache-2.0 */
/* The GPUs and RDMA devices that this process sees, as JSON objects for rank 0. */
#ifndef GW_TOOLS_CHECK_INVENTORY_H
#define GW_TOOLS_CHECK_INVENTORY_H

#include "tools/common/report.h"

#include <gpuwire.h>
#include <jansson.h>

/* Each GPU's name, with its PCI address. GW_MEMORY_AUTO stands for every kind. */
json_t *inventory_gpus(enum gw_memory kind);

/* A GPU's product name; empty for host memory, or if the GPU does not answer. */
struct escaped inventory_model(struct gw_device device);

/* Each RDMA device's name, with whether a node of these options can use one of its ports. */
json_t *inventory_rdma(const struct gw_options *options);

#endif
