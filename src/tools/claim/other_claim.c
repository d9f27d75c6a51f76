/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/other_claim.h"

#include "base/clock.h"
#include "base/error.h"
#include "tools/claim/process.h"
#include "tools/claim/signals.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

/* A waiter renews its entry every second. */
#define SILENT_SECONDS 3
#define LONGEST_DECISION GW_SECOND

json_t *other_claim_field(struct other_claim *other_claim, const char *key)
{
    if (!other_claim->read)
        other_claim->record = entry_read(other_claim->fd);
    other_claim->read = true;
    return json_object_get(other_claim->record, key);
}

/* The record's pid, if it means the same here; else 0. */
static pid_t named_pid(struct other_claim *other_claim)
{
    const char *space = json_string_value(other_claim_field(other_claim, "space"));
    json_int_t pid = json_integer_value(other_claim_field(other_claim, "pid"));

    bool is_local = space && *space && strcmp(space, process_space()) == 0;
    return is_local && pid > 0 && pid <= INT_MAX ? (pid_t)pid : 0;
}

pid_t other_claim_process(struct other_claim *other_claim)
{
    pid_t pid = named_pid(other_claim);
    struct process process;

    bool lives = pid && process_read(pid, &process) &&
                 process.started == json_integer_value(other_claim_field(other_claim, "started"));
    return lives ? pid : 0;
}

static bool is_held_by(const struct other_claim *other_claim, enum entry_holder holder)
{
    struct flock lock = {.l_type = F_RDLCK, .l_start = holder, .l_len = 1};
    return fcntl(other_claim->fd, F_GETLK, &lock) || lock.l_type != F_UNLCK;
}

bool other_claim_process_has_ended(struct other_claim *other_claim)
{
    pid_t pid = named_pid(other_claim);
    return pid &&
           process_has_ended(pid, json_integer_value(other_claim_field(other_claim, "started")));
}

/* A lock holder may be stopped, or slow. */
static bool is_kept_too_long(struct other_claim *other_claim)
{
    return !is_held_by(other_claim, HOLDER_CLAIMANT) && !is_held_by(other_claim, HOLDER_JOB) &&
           other_claim_process_has_ended(other_claim);
}

/*
 * A job's lock holder takes a moment to find out whether descendants need the claim. Waiting for
 * that lets a command that follows a job find the job's cards free.
 */
static bool is_given_up(struct other_claim *other_claim)
{
    int64_t deadline = gw_now() + LONGEST_DECISION;

    while (is_kept_too_long(other_claim) && gw_now() < deadline) {
        if (!is_held_by(other_claim, HOLDER_JOB_LOCK) || other_claim_is_suspended(other_claim))
            return true;
        signals_nap(GW_MS);
        /* The lock holder rewrites the record if it turns the claim into a hold. */
        json_decref(other_claim->record);
        other_claim->record = NULL;
        other_claim->read = false;
    }
    return false;
}

static int refuse(const struct entry_name *name)
{
    /* Whatever a user can make of a file, as against this process running out of something. */
    if (errno == ENOENT || errno == ELOOP || errno == EACCES || errno == EPERM || errno == ENXIO ||
        errno == EWOULDBLOCK)
        return -ENOENT;
    return gw_fail_system("cannot read %s/%s", folder_path(), name->text);
}

int other_claim_open(const struct folder *folder, const struct entry_name *name,
                     struct other_claim *other_claim)
{
    /* Only a write lock conflicts with this, and only the file's owner can take one. */
    struct flock lock = {.l_type = F_RDLCK};

    *other_claim = (struct other_claim){.read = false};
    other_claim->fd =
        openat(folder->fd, name->text, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (other_claim->fd < 0 || fstat(other_claim->fd, &other_claim->file))
        return refuse(name);
    if (!S_ISREG(other_claim->file.st_mode))
        return -ENOENT;
    if (fcntl(other_claim->fd, F_GETLK, &lock))
        return gw_fail_system("cannot test the lock on %s/%s", folder_path(), name->text);
    if (lock.l_type != F_UNLCK) {
        other_claim->locker = lock.l_pid > 0 ? lock.l_pid : 0;
        bool over = lock.l_start == HOLDER_LOCK
                        ? is_kept_too_long(other_claim)
                        : lock.l_start == HOLDER_JOB_LOCK && is_given_up(other_claim);
        return over ? -ESRCH : 0;
    }
    /* The lock holder may have been killed, and the job may have closed its descriptors. */
    return name->kind == ENTRY_CLAIM && other_claim_process(other_claim) ? 0 : -ESRCH;
}

void other_claim_close(struct other_claim *other_claim)
{
    if (other_claim->fd >= 0)
        close(other_claim->fd);
    json_decref(other_claim->record);
    *other_claim = (struct other_claim){.fd = -1};
}

static bool lists(const json_t *ids, const char *id)
{
    for (size_t i = 0; i < json_array_size(ids); i++) {
        const char *listed = json_string_value(json_array_get(ids, i));
        if (listed && strcmp(listed, id) == 0)
            return true;
    }
    return !json_is_array(ids);
}

bool other_claim_wants(struct other_claim *other_claim, const char *id)
{
    return lists(other_claim_field(other_claim, "cards"), id);
}

uint64_t other_claim_cards(struct other_claim *other_claim, const char *key,
                           const struct gpu_set *gpu_set)
{
    uint64_t cards = 0;

    for (int i = 0; i < gpu_set->count; i++)
        if (lists(other_claim_field(other_claim, key), gpu_set->cards[i].id))
            cards |= card_bit(i);
    return cards;
}

bool other_claim_is_suspended(const struct other_claim *other_claim)
{
    time_t now = wall_clock_ns() / GW_SECOND;
    struct process process;

    return other_claim->file.st_mtime < now - SILENT_SECONDS ||
           other_claim->file.st_mtime > now + SILENT_SECONDS ||
           (process_read(other_claim->locker, &process) && process.stopped);
}
