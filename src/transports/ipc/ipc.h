/* SPDX-License-Identifier: Apache-2.0 */
/* The transport within one host and user: mappings, cross-memory attach, and Unix lanes. */
#ifndef GW_TRANSPORTS_IPC_IPC_H
#define GW_TRANSPORTS_IPC_IPC_H

#include "core/node/transport.h"

extern const struct gw_transport_ops gw_ipc_transport;

#endif
