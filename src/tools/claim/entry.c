/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/entry.h"

#include "base/error.h"
#include "tools/claim/process.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The job inherits the descriptor, so it goes above those that scripts like to use. */
#define HIGH_DESCRIPTOR 240

static int refuse(void)
{
    /* Docker makes it so, for a mount whose source is missing. */
    if (errno == EACCES)
        return gw_fail(-EACCES,
                       "cannot write in the claim folder %s; ask its owner to chmod 1777 it",
                       folder_path());
    return gw_fail_system("cannot write in the claim folder %s", folder_path());
}

int entry_lock(struct entry *entry, enum entry_holder holder)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = holder, .l_len = 1};

    entry->holder = holder;
    if (fcntl(entry->fd, F_SETLK, &lock))
        return gw_fail_system("cannot lock a file in the claim folder %s", folder_path());
    return 0;
}

static int write_record(const struct entry *entry)
{
    char text[ENTRY_MAX_BYTES];

    size_t length = json_dumpb(entry->record, text, sizeof text - 1, JSON_COMPACT);
    if (length == 0 || length >= sizeof text)
        return gw_fail(-E2BIG, "the claim's record is too long");
    text[length++] = '\n';
    errno = ENOSPC; /* what a short write means */
    return pwrite(entry->fd, text, length, 0) == (ssize_t)length ? 0 : refuse();
}

/* Until it is locked nobody else can open it, and so nobody can lock it first. */
static int create(const struct folder *folder, const char *name, struct entry *entry)
{
    struct stat info;

    entry->fd = openat(folder->fd, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (entry->fd < 0)
        return refuse();
    int high = fcntl(entry->fd, F_DUPFD_CLOEXEC, HIGH_DESCRIPTOR);
    if (high >= 0) {
        close(entry->fd);
        entry->fd = high;
    }
    int status = entry_lock(entry, entry->holder);
    if (status == 0)
        status = write_record(entry);
    if (status)
        return status;
    if (fchmod(entry->fd, 0644) || fstat(entry->fd, &info))
        return refuse();
    entry->device = info.st_dev;
    entry->inode = info.st_ino;
    return 0;
}

static int publish(const struct folder *folder, struct entry *entry)
{
    struct entry_name draft;

    entry->fd = -1;
    int status = entry_name_make(entry->name.kind, entry->name.arrival_ns, &entry->name);
    if (status == 0)
        status = entry_name_make(ENTRY_DRAFT, wall_clock_ns(), &draft);
    if (status == 0)
        status = create(folder, draft.text, entry);
    if (status == 0 && renameat(folder->fd, draft.text, folder->fd, entry->name.text))
        status = refuse();
    if (status && entry->fd >= 0) {
        unlinkat(folder->fd, draft.text, 0);
        close(entry->fd);
    }
    return status;
}

static void describe_process(json_t *record, pid_t pid)
{
    struct process process = {0};

    process_read(pid, &process);
    json_object_set_new(record, "pid", json_integer(pid));
    json_object_set_new(record, "started", json_integer(process.started));
    json_object_set_new(record, "space", json_string(process_space()));
}

int entry_publish(const struct folder *folder, enum entry_kind kind, int64_t arrival_ns,
                  json_t *record, struct entry *entry)
{
    struct entry made = {.name = {.kind = kind, .arrival_ns = arrival_ns}, .record = record};

    if (!record)
        return gw_fail_memory();
    json_object_set_new(record, "format", json_integer(ENTRY_FORMAT));
    describe_process(record, getpid());
    int status = publish(folder, &made);
    if (status)
        json_decref(record);
    else
        *entry = made;
    return status;
}

int entry_assign(struct entry *entry, pid_t pid)
{
    describe_process(entry->record, pid);
    return write_record(entry);
}

int entry_update(struct entry *entry, json_t *fields)
{
    int failed = json_object_update(entry->record, fields);

    json_decref(fields);
    return failed ? gw_fail_memory() : write_record(entry);
}

json_t *entry_read(int fd)
{
    char text[ENTRY_MAX_BYTES];

    ssize_t length = pread(fd, text, sizeof text, 0);
    json_t *record =
        length > 0 ? json_loadb(text, (size_t)length, JSON_DISABLE_EOF_CHECK, NULL) : NULL;
    if (json_integer_value(json_object_get(record, "format")) == ENTRY_FORMAT)
        return record;
    json_decref(record);
    return NULL;
}

void entry_follow(struct entry *entry, int first_fd)
{
    json_t *record = entry_read(first_fd);
    struct stat first;

    if (!record || json_equal(record, entry->record)) {
        json_decref(record);
        return;
    }
    json_decref(entry->record);
    entry->record = record;
    if (fstat(first_fd, &first) == 0 &&
        (first.st_dev != entry->device || first.st_ino != entry->inode))
        write_record(entry);
}

int entry_renew(struct folder *folder, struct entry *entry)
{
    char path[PATH_MAX + sizeof entry->name.text + 1];
    struct stat info;

    snprintf(path, sizeof path, "%s/%s", folder_path(), entry->name.text);
    if (lstat(path, &info) == 0 && info.st_dev == entry->device && info.st_ino == entry->inode) {
        futimens(entry->fd, NULL);
        return 0;
    }
    struct entry again = *entry;
    folder_close(folder);
    int status = folder_open(folder, true);
    if (status == 0)
        status = publish(folder, &again);
    if (status)
        return status;
    close(entry->fd);
    *entry = again;
    return 1;
}

void entry_close(struct entry *entry)
{
    if (!entry->record)
        return;
    close(entry->fd);
    json_decref(entry->record);
    entry->record = NULL;
}

void entry_remove(const struct folder *folder, struct entry *entry)
{
    if (entry->record)
        unlinkat(folder->fd, entry->name.text, 0);
    entry_close(entry);
}
