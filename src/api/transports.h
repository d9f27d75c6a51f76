/* SPDX-License-Identifier: Apache-2.0 */
/* The one list of transports. A new one is a folder under transports/, and a row here. */
#ifndef GW_API_TRANSPORTS_H
#define GW_API_TRANSPORTS_H

#include "core/node/transport.h"

/* The best first, and then NULL. */
extern const struct gw_transport_ops *const gw_all_transports[];

#endif
