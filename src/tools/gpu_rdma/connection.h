/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One end of gpu-rdma's protocol. Each side posts a receive, then they connect. The client sends a
 * record of its buffer, and the server answers with one for a buffer of that length. The client
 * writes that buffer, reads it, and disconnects.
 *
 * gpu-rdma has no way to refuse, and its client would wait for ever. So a refusal is a record of
 * zeros, which makes that client's write fail.
 *
 * Calls give a negative errno and keep a message, as the library's do.
 */
#ifndef GW_TOOLS_GPU_RDMA_CONNECTION_H
#define GW_TOOLS_GPU_RDMA_CONNECTION_H

#include "tools/gpu_rdma/manager.h"
#include "transports/rma/verbs/port.h"

#define RECORD_BYTES 16

/* Little-endian on the wire, in this order. */
struct record {
    uint64_t address;
    uint32_t length;
    uint32_t key;
};

/* The wr_id of a completion. */
enum work { WORK_RECEIVE, WORK_SEND, WORK_MOVE, WORK_KINDS };

struct connection {
    struct rdma_cm_id *id;
    /* With a protection domain of its own, so that no key reaches another connection's memory. */
    struct gw_port port;
    struct ibv_cq *completions;
    uint8_t records[2][RECORD_BYTES]; /* for WORK_RECEIVE and WORK_SEND */
    struct gw_mr records_pin;
};

/* Makes the id's queue pair and posts the receive. Call connection_close whatever this gives. */
int connection_open(struct connection *connection, struct rdma_cm_id *id);

/* The two halves of closing. After the first the peer reaches no memory. Neither frees the id. */
void connection_cut(struct connection *connection);
void connection_close(struct connection *connection);

struct rdma_conn_param connection_parameters(void);

/* -EAGAIN if none waits; gw_port_fd then polls readable at the next. */
int connection_next_completion(struct connection *connection, struct ibv_wc *completion);

int connection_send(struct connection *connection, struct record record);

/* Reads what a completion of WORK_RECEIVE brought. */
int connection_received(const struct connection *connection, const struct ibv_wc *completion,
                        struct record *record);

/* Posts an RDMA READ or WRITE of at most port.max_message bytes. */
int connection_move(struct connection *connection, bool read, struct ibv_sge local,
                    uint64_t remote_address, uint32_t remote_key);

#endif
