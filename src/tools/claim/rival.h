/* SPDX-License-Identifier: Apache-2.0 */
/* Another claimant's entry. It is only ever read, and nothing in it is trusted. */
#ifndef GW_TOOLS_CLAIM_RIVAL_H
#define GW_TOOLS_CLAIM_RIVAL_H

#include "tools/claim/deck.h"
#include "tools/claim/entry.h"

#include <errno.h>
#include <sys/stat.h>

struct rival {
    int fd;
    struct stat file;
    pid_t locker;   /* 0 if it cannot be seen from here */
    json_t *record; /* once read; NULL if it is not of a known format */
    bool read;
};

/*
 * -ENOENT if it has gone or is no entry, and -ESRCH if its process has ended. Any other failure
 * means that it could not be told. Call rival_close whatever this gives.
 */
int rival_open(const struct folder *folder, const struct entry_name *name, struct rival *rival);
void rival_close(struct rival *rival);

static inline bool rival_is_absent(int status)
{
    return status == -ENOENT || status == -ESRCH;
}

/* A field of its record, or NULL. */
json_t *rival_field(struct rival *rival, const char *key);

/* Whether it claims the card, or waits for it. One that cannot be understood wants every card. */
bool rival_wants(struct rival *rival, const char *id);

/* The cards in a list of its record, such as "cards"; all if there is no such list. */
uint64_t rival_cards(struct rival *rival, const char *key, const struct deck *deck);

/* The process that its record names, if that lives and can be seen from here; else 0. */
pid_t rival_process(struct rival *rival);

/* True only if that is certain. */
bool rival_process_has_ended(struct rival *rival);

/* A waiter that is stopped, frozen or stuck. It keeps its place, but is passed over meanwhile. */
bool rival_is_suspended(const struct rival *rival);

#endif
