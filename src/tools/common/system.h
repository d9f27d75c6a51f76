/* SPDX-License-Identifier: Apache-2.0 */
/* Deadlines, this process's memory, SIGPIPE, and randomness. */
#ifndef GW_TOOLS_COMMON_SYSTEM_H
#define GW_TOOLS_COMMON_SYSTEM_H

#include "base/clock.h"

#include <stddef.h>
#include <stdint.h>

/* What is left until a gw_now() deadline, rounded up; 0 once it has passed. */
int ms_until(int64_t deadline_ns);

int64_t peak_resident_bytes(void);

void ignore_broken_pipes(void);
/* Puts back what the caller had set, for a job that this process becomes or starts. */
void restore_broken_pipes(void);

int random_bytes(void *bytes, size_t length);

/* 128 random bits in hexadecimal. */
struct token {
    char text[33];
};
int random_token(struct token *token);

#endif
