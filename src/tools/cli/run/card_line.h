/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Finding where a job sets a visible-devices variable itself, which overrides the one it is given.
 */
#ifndef GW_TOOLS_CLI_RUN_CARD_LINE_H
#define GW_TOOLS_CLI_RUN_CARD_LINE_H

#include "tools/claim/gpu_set.h"

/* "run.sh, line 3: export CUDA_VISIBLE_DEVICES=0", or empty if there is none. */
struct card_line {
    char text[400];
};

/* The first in a command's words, or in the scripts that they name, relative to that folder. */
struct card_line card_line_any(int folder_fd, char *const *words);

/* The first that spells out a number which is not one of those cards. */
struct card_line card_line_outside(char *const *words, const struct gpu_set *gpu_set,
                                   uint64_t cards);

#endif
