/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Between two GPUs a mapping can succeed and its copies still go nowhere, as PCIe peer copies do
 * behind some IOMMUs. So before the first mapping between a pair, the importer reads and writes a
 * page that the owner keeps for that. All on the IPC thread.
 */
#ifndef GW_TRANSPORTS_IPC_SELF_TEST_H
#define GW_TRANSPORTS_IPC_SELF_TEST_H

#include "base/codec.h"
#include "gpuwire.h"

struct gw_ipc;
struct gw_ipc_conn;
struct gw_target;

/* 0 if the device copies to and from the target's correctly, -EAGAIN if that is not known yet. */
int gw_self_test_result(const struct gw_ipc_conn *conn, struct gw_device device,
                        const struct gw_target *target);

/* The importer asks, the owner answers with a share of its page, and the importer runs the test. */
int gw_self_test_ask(struct gw_writer *question, struct gw_device device);
int gw_self_test_answer(gw_node *node, struct gw_device device, struct gw_reader *question,
                        struct gw_writer *answer);
int gw_self_test_run(struct gw_ipc_conn *conn, struct gw_device device,
                     const struct gw_target *target, struct gw_reader *answer);

void gw_self_test_forget(struct gw_ipc_conn *conn);
void gw_self_test_free_pages(struct gw_ipc *ipc);

#endif
