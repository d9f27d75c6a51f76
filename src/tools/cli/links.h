/* SPDX-License-Identifier: Apache-2.0 */
/* gpu-rdma's commands, such as cuda_rdma_server: links to this binary that run serve and ping. */
#ifndef GW_TOOLS_CLI_LINKS_H
#define GW_TOOLS_CLI_LINKS_H

#include "tools/common/options.h"

/* The command that a program of this file name is; NULL if it is none of them. */
const struct command *link_find(const char *program);

#endif
