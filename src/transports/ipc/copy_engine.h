/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Copies between our device memory and a same-host peer's mapped memory. No thread owns an engine:
 * the one that posts starts the copy, the one that waits sees it end, and the control thread does
 * whatever is left.
 */
#ifndef GW_TRANSPORTS_IPC_COPY_ENGINE_H
#define GW_TRANSPORTS_IPC_COPY_ENGINE_H

#include "core/plan/plan.h"

struct gw_ipc_engine;
struct gw_ipc_engines;

int gw_ipc_engines_open(gw_node *node);
/* After the control thread has stopped, and every plan is freed. */
void gw_ipc_engines_close(struct gw_ipc_engines *engines);

/* On the control thread. Gives how long it may sleep. */
int64_t gw_ipc_engines_poll(struct gw_ipc_engines *engines);

/* Does now what could block later. */
int gw_ipc_prepare(gw_node *node, struct gw_device device);
/* Puts a list's segments on its device, where that helps and works. */
void gw_ipc_prepare_list(struct gw_plan *plan);

/* With the lock held. */
struct gw_ipc_engine *gw_ipc_engine_of(gw_node *node, struct gw_device device);
void gw_ipc_offer(gw_request *request);

/* From a caller's thread: does what is quick, unless another thread is at it. */
void gw_ipc_progress(struct gw_ipc_engine *engine);
/* Around a spell of calls to gw_ipc_progress, so that the control thread can rest. */
void gw_ipc_join(struct gw_ipc_engine *engine);
void gw_ipc_leave(struct gw_ipc_engine *engine);

#endif
