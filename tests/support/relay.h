/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A slow network between two nodes of the test. It forwards the connections made to it, can hold
 * back what the connecting side sends, and never passes on the news that a side has hung up.
 */
#ifndef TESTS_RELAY_H
#define TESTS_RELAY_H

#include <sys/types.h>

#define EVERY_CONNECTION (~0U)

struct relay *relay_new(const char *target);
/* To a target on the loopback of that process's network namespace. */
struct relay *relay_into(pid_t process, const char *target);
const char *relay_address(const struct relay *relay);

/* Bit n stands for the nth connection made to the relay. 0 lets all that was held go on. */
void relay_hold(struct relay *relay, unsigned connections);

/* Closes the first connection in place of the target's nth reply. Later ones go to the next. */
void relay_cut(struct relay *relay, int reply, const char *next_target);

/* Bytes a second for each connection, each way. 0 is no limit. */
void relay_limit(struct relay *relay, size_t rate);

#endif
