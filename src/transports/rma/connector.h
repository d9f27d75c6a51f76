/* SPDX-License-Identifier: Apache-2.0 */
/* Connects a queue pair on a thread of its own, since a silent neighbour makes that slow. */
#ifndef GW_TRANSPORTS_RMA_CONNECTOR_H
#define GW_TRANSPORTS_RMA_CONNECTOR_H

#include "base/loop.h"

struct gw_connector;
struct gw_qp;
struct gw_qp_address;
struct gw_verbs;

/* On success it has the queue pair, and posts `done` to the RDMA thread. */
int gw_connector_start(struct gw_verbs *verbs, struct gw_qp *qp, const struct gw_qp_address *peer,
                       struct gw_task *done, struct gw_connector **connector);

/* From `done`. Frees the connector, and gives the queue pair back whatever the result. */
int gw_connector_finish(struct gw_connector *connector, struct gw_qp **qp);

/* On the RDMA thread, instead. The queue pair is closed, now or later. */
void gw_connector_abandon(struct gw_connector *connector);

/* Waits for those that were abandoned. */
void gw_connectors_drain(struct gw_verbs *verbs);

#endif
