/* SPDX-License-Identifier: Apache-2.0 */
#ifndef GW_TOOLS_CLI_STATUS_H
#define GW_TOOLS_CLI_STATUS_H

#include "tools/claim/folder.h"
#include "tools/claim/gpu_set.h"

/* Reads the GPU sets' cards, their claims and the queue into the arrays that --json prints. */
int status_gather(struct gpu_set *gpu_sets, int count, json_t *cards, json_t *queue);

/* The table for people, from the arrays that --json prints. Their text is escaped already. */
void status_print(const json_t *cards, const json_t *queue);

#endif
