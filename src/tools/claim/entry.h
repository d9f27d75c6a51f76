/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A claimant's own file: a place in the queue, or a claim. It counts while a process has a lock on
 * it, and nobody else ever writes to it. There is no shared lock for a stopped process to sit on.
 */
#ifndef GW_TOOLS_CLAIM_ENTRY_H
#define GW_TOOLS_CLAIM_ENTRY_H

#include "tools/claim/folder.h"

#include <jansson.h>
#include <sys/types.h>

#define ENTRY_FORMAT 1
#define ENTRY_MAX_BYTES 16384

/* Each locks the byte of its number. These locks survive exec, and no child inherits them. */
enum entry_holder {
    HOLDER_CLAIMANT,
    HOLDER_LOCK, /* of a claim that ends with the process that it names */
    HOLDER_JOB,
    HOLDER_JOB_LOCK, /* it becomes the claimant if the job's descendants need the claim */
};

struct entry {
    struct entry_name name;
    json_t *record; /* NULL while there is no entry */
    int fd;
    dev_t device;
    ino_t inode;
    enum entry_holder holder;
};

/* Consumes the record. The file appears whole and locked. */
int entry_publish(const struct folder *folder, enum entry_kind kind, int64_t arrival_ns,
                  json_t *record, struct entry *entry);

/* For a child of the claimant, and for the claimant once it has closed a second descriptor. */
int entry_lock(struct entry *entry, enum entry_holder holder);

/* Names the process whose life is the entry's, for when no lock is left to say so. */
int entry_assign(struct entry *entry, pid_t pid);

/* Consumes the fields, and rewrites the record with them in place. */
int entry_update(struct entry *entry, json_t *fields);

/* The record in a file, or NULL if it is not of a known format or is being rewritten. */
json_t *entry_read(int fd);

/*
 * Adopts the record in the entry's first file, which the claimant updates even once it is deleted.
 */
void entry_follow(struct entry *entry, int first_fd);

/* Shows that the holder is awake. Gives 1 if it had to put the entry, or the folder, back. */
int entry_renew(struct folder *folder, struct entry *entry);

/* Both do nothing if there is no entry. After a close, other holders keep it. */
void entry_close(struct entry *entry);
void entry_remove(const struct folder *folder, struct entry *entry);

#endif
