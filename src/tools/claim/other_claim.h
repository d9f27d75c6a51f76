/* SPDX-License-Identifier: Apache-2.0 */
/* Another claimant's entry. It is only ever read, and nothing in it is trusted. */
#ifndef GW_TOOLS_CLAIM_OTHER_CLAIM_H
#define GW_TOOLS_CLAIM_OTHER_CLAIM_H

#include "tools/claim/entry.h"
#include "tools/claim/gpu_set.h"

#include <errno.h>
#include <sys/stat.h>

struct other_claim {
    int fd;
    struct stat file;
    pid_t locker;   /* 0 if it cannot be seen from here */
    json_t *record; /* once read; NULL if it is not of a known format */
    bool read;
};

/*
 * -ENOENT if it has gone or is no entry, and -ESRCH if its process has ended. Any other failure
 * means that it could not be told. Call other_claim_close whatever this gives.
 */
int other_claim_open(const struct folder *folder, const struct entry_name *name,
                     struct other_claim *other_claim);
void other_claim_close(struct other_claim *other_claim);

static inline bool other_claim_is_absent(int status)
{
    return status == -ENOENT || status == -ESRCH;
}

/* A field of its record, or NULL. */
json_t *other_claim_field(struct other_claim *other_claim, const char *key);

/* Whether it claims the card, or waits for it. One that cannot be understood wants every card. */
bool other_claim_wants(struct other_claim *other_claim, const char *id);

/* The cards in a list of its record, such as "cards"; all if there is no such list. */
uint64_t other_claim_cards(struct other_claim *other_claim, const char *key,
                           const struct gpu_set *gpu_set);

/* The process that its record names, if that lives and can be seen from here; else 0. */
pid_t other_claim_process(struct other_claim *other_claim);

/* True only if that is certain. */
bool other_claim_process_has_ended(struct other_claim *other_claim);

/* A waiter that is stopped, frozen or stuck. It keeps its place, but is passed over meanwhile. */
bool other_claim_is_suspended(const struct other_claim *other_claim);

#endif
