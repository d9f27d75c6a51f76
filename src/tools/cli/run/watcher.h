/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The process that reads which cards a job is on. It tells the job's owner of any outside the
 * claim, and the lock holder whether the claimed ones are in use. It is this program run again,
 * since a driver need not work after fork.
 */
#ifndef GW_TOOLS_CLI_RUN_WATCHER_H
#define GW_TOOLS_CLI_RUN_WATCHER_H

#include "tools/claim/scan.h"
#include "tools/cli/run/card_line.h"

#define WATCHER_NAME "gw-watcher"

enum { WATCHER_VENDOR, WATCHER_TAG, WATCHER_CARDS, WATCHER_LINE, WATCHER_OPERANDS };

struct watcher_command {
    char *words[1 + WATCHER_OPERANDS + 1]; /* they point into the rest */
    char name[sizeof WATCHER_NAME];
    char vendor[16];
    char tag[24];
    char cards[GW_MAX_DEVICES * GW_CARD_ID_SIZE + 1];
    struct card_line line;
};

void watcher_command(const struct claimant *claimant, char *const *job,
                     struct watcher_command *command);

/* Gives an exit status only if it cannot watch: it ends when the lock holder does. */
int watcher_main(char *const *operands);

#endif
