/* SPDX-License-Identifier: Apache-2.0 */
/* What run, hold and gg share: the options that ask for GPUs, the wait, and their two endings. */
#ifndef GW_TOOLS_CLI_RUN_H
#define GW_TOOLS_CLI_RUN_H

#include "tools/claim/queue.h"
#include "tools/common/options.h"
#include "tools/common/report.h"

#include <jansson.h>

/* The options below fill this. */
extern struct request asked;
extern bool asked_by_gg; /* which has no options, so messages must not advise any */
extern const struct option option_count, option_gpus, option_memory, option_wait, option_time,
    option_grace;

/* clang-format off */
#define CLAIM_OPTIONS \
    {&option_count, "how many GPUs (default: 1, or all of LIST)"}, \
    {&option_gpus, "choose among these, such as 0,2-3, rocm:1 or UUIDs"}, \
    {&option_wait, "give up after this; 0 tries once (default: never)"}
/* clang-format on */

/* Stores a double from 0 to 1. */
int value_fraction(const struct option *option, const char *text);

/* "2d3h", "1h30m", "45s" or "250ms": the two largest units. */
struct time_text {
    char text[32];
};
struct time_text time_text(int64_t nanoseconds);

/* "2 idle GPUs" or "1 GPU with 16 GiB free". */
struct need_text {
    char text[64];
};
struct need_text need_text(int64_t count, uint64_t memory);

/*
 * Waits for what is `asked`, and says so meanwhile. Gives a negative errno, having reported the
 * cause; after a signal it does not return, and if the driver hangs past --wait it exits with
 * `hung_status`. Call queue_leave whatever it gives.
 */
int claim_as_asked(const char *command, int hung_status, struct claimant *claimant);

/* The words as one would type them. A long command is cut. */
struct escaped command_line(char *const *words);

/* The JSON fields that name a card. */
json_t *card_fields(const struct gw_card *card);

/* Each claims what is `asked`, and gives the exit status. */
int run_job(char *const *words);
int run_hold(double load);

#endif
