/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/rival.h"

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

json_t *rival_field(struct rival *rival, const char *key)
{
    if (!rival->read)
        rival->record = entry_read(rival->fd);
    rival->read = true;
    return json_object_get(rival->record, key);
}

/* The record's pid, if it means the same here; else 0. */
static pid_t named_pid(struct rival *rival)
{
    const char *space = json_string_value(rival_field(rival, "space"));
    json_int_t pid = json_integer_value(rival_field(rival, "pid"));

    bool is_local = space && *space && strcmp(space, process_space()) == 0;
    return is_local && pid > 0 && pid <= INT_MAX ? (pid_t)pid : 0;
}

pid_t rival_process(struct rival *rival)
{
    pid_t pid = named_pid(rival);
    struct process process;

    bool lives = pid && process_read(pid, &process) &&
                 process.started == json_integer_value(rival_field(rival, "started"));
    return lives ? pid : 0;
}

static bool is_held_by(const struct rival *rival, enum entry_holder holder)
{
    struct flock lock = {.l_type = F_RDLCK, .l_start = holder, .l_len = 1};
    return fcntl(rival->fd, F_GETLK, &lock) || lock.l_type != F_UNLCK;
}

bool rival_process_has_ended(struct rival *rival)
{
    pid_t pid = named_pid(rival);
    return pid && process_has_ended(pid, json_integer_value(rival_field(rival, "started")));
}

/* A keeper may be stopped, or slow. */
static bool is_kept_too_long(struct rival *rival)
{
    return !is_held_by(rival, HOLDER_CLAIMANT) && !is_held_by(rival, HOLDER_JOB) &&
           rival_process_has_ended(rival);
}

/*
 * A job's keeper takes a moment to find out whether descendants need the claim. Waiting for that
 * lets a command that follows a job find the job's cards free.
 */
static bool is_given_up(struct rival *rival)
{
    int64_t deadline = gw_now() + LONGEST_DECISION;

    while (is_kept_too_long(rival) && gw_now() < deadline) {
        if (!is_held_by(rival, HOLDER_JOB_KEEPER) || rival_is_suspended(rival))
            return true;
        signals_nap(GW_MS);
        /* The keeper rewrites the record if it turns the claim into a hold. */
        json_decref(rival->record);
        rival->record = NULL;
        rival->read = false;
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

int rival_open(const struct folder *folder, const struct entry_name *name, struct rival *rival)
{
    /* Only a write lock conflicts with this, and only the file's owner can take one. */
    struct flock lock = {.l_type = F_RDLCK};

    *rival = (struct rival){.read = false};
    rival->fd =
        openat(folder->fd, name->text, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (rival->fd < 0 || fstat(rival->fd, &rival->file))
        return refuse(name);
    if (!S_ISREG(rival->file.st_mode))
        return -ENOENT;
    if (fcntl(rival->fd, F_GETLK, &lock))
        return gw_fail_system("cannot test the lock on %s/%s", folder_path(), name->text);
    if (lock.l_type != F_UNLCK) {
        rival->locker = lock.l_pid > 0 ? lock.l_pid : 0;
        bool over = lock.l_start == HOLDER_KEEPER
                        ? is_kept_too_long(rival)
                        : lock.l_start == HOLDER_JOB_KEEPER && is_given_up(rival);
        return over ? -ESRCH : 0;
    }
    /* The keeper may have been killed, and the job may have closed its descriptors. */
    return name->kind == ENTRY_CLAIM && rival_process(rival) ? 0 : -ESRCH;
}

void rival_close(struct rival *rival)
{
    if (rival->fd >= 0)
        close(rival->fd);
    json_decref(rival->record);
    *rival = (struct rival){.fd = -1};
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

bool rival_wants(struct rival *rival, const char *id)
{
    return lists(rival_field(rival, "cards"), id);
}

uint64_t rival_cards(struct rival *rival, const char *key, const struct deck *deck)
{
    uint64_t cards = 0;

    for (int i = 0; i < deck->count; i++)
        if (lists(rival_field(rival, key), deck->cards[i].id))
            cards |= card_bit(i);
    return cards;
}

bool rival_is_suspended(const struct rival *rival)
{
    time_t now = wall_clock_ns() / GW_SECOND;
    struct process process;

    return rival->file.st_mtime < now - SILENT_SECONDS ||
           rival->file.st_mtime > now + SILENT_SECONDS ||
           (process_read(rival->locker, &process) && process.stopped);
}
