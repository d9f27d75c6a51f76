/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/claim/folder.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define VARIABLE "GPUWIRE_CLAIM_DIR"
#define DIGITS 16
#define HEX "0123456789abcdef"

static const char *const prefixes[] = {
    [ENTRY_CLAIM] = "claim.", [ENTRY_DRAFT] = "draft.", [ENTRY_WAIT] = "wait."};

/* ---- Names ---- */

int64_t wall_clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * GW_SECOND + now.tv_nsec;
}

int entry_name_make(enum entry_kind kind, int64_t arrival_ns, struct entry_name *name)
{
    uint64_t salt;

    if (RAND_bytes((unsigned char *)&salt, sizeof salt) != 1)
        return gw_fail(-EIO, "OpenSSL cannot give random bytes");
    *name = (struct entry_name){.kind = kind, .arrival_ns = arrival_ns};
    snprintf(name->text, sizeof name->text, "%s%016" PRIx64 ".%016" PRIx64, prefixes[kind],
             (uint64_t)arrival_ns, salt);
    return 0;
}

static bool parse_name(const char *text, struct entry_name *name)
{
    for (size_t kind = 0; kind < GW_COUNT(prefixes); kind++) {
        if (strncmp(text, prefixes[kind], strlen(prefixes[kind])) != 0)
            continue;
        const char *rest = text + strlen(prefixes[kind]);
        if (strspn(rest, HEX) != DIGITS || rest[DIGITS] != '.' ||
            strspn(rest + DIGITS + 1, HEX) != DIGITS || rest[2 * DIGITS + 1])
            return false;
        *name = (struct entry_name){.kind = kind, .arrival_ns = strtoll(rest, NULL, 16)};
        memcpy(name->text, text, strlen(text));
        return true;
    }
    return false;
}

/* ---- The folder ---- */

const char *folder_path(void)
{
    static char path[PATH_MAX + 1];
    char here[PATH_MAX];

    if (path[0])
        return path;
    /* Not under TMPDIR, which differs by user, nor /dev/shm, which is cleared at logout. */
    const char *given = getenv(VARIABLE);
    if (!given || !*given)
        given = "/tmp/gpuwire-claims";
    bool relative = *given != '/' && getcwd(here, sizeof here);
    snprintf(path, sizeof path, "%s%s%s", relative ? here : "", relative ? "/" : "", given);
    /* With "/" or "/." at its end, a link would be followed unasked. */
    for (size_t end = strlen(path); end > 1; end--) {
        if (path[end - 1] != '/' && strcmp(path + end - 2, "/.") != 0)
            break;
        path[end - 1] = 0;
    }
    return path;
}

int folder_open(struct folder *folder, bool create)
{
    const char *path = folder_path();
    int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
    struct stat link;

    *folder = (struct folder){.fd = -1};
    if (create) {
        /* In one step, or another user could find it closed to them. */
        mode_t mask = umask(0);
        int made = mkdir(path, S_ISVTX | 0777);
        umask(mask);
        if (made && errno != EEXIST)
            return gw_fail_system("cannot make the claim folder %s (" VARIABLE " names another)",
                                  path);
    }
    bool is_link = lstat(path, &link) == 0 && S_ISLNK(link.st_mode);
    if (is_link && link.st_uid != 0 && link.st_uid != geteuid())
        return gw_fail(
            -EPERM, "the claim folder %s is another user's link; have it removed, or set " VARIABLE,
            path);
    folder->fd = open(path, is_link ? flags : flags | O_NOFOLLOW);
    if (folder->fd < 0)
        return gw_fail_system("cannot open the claim folder %s", path);
    return 0;
}

void folder_close(struct folder *folder)
{
    if (folder->fd >= 0)
        close(folder->fd);
    free(folder->listed);
    *folder = (struct folder){.fd = -1};
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct listed *)a)->name.text, ((const struct listed *)b)->name.text);
}

static int read_names(DIR *stream, struct folder *into)
{
    size_t room = 0;

    for (;;) {
        struct listed listed = {.known = false};
        errno = 0;
        const struct dirent *entry = readdir(stream);
        if (!entry)
            return errno ? gw_fail_system("cannot list the claim folder %s", folder_path()) : 0;
        if ((entry->d_type != DT_REG && entry->d_type != DT_UNKNOWN) ||
            !parse_name(entry->d_name, &listed.name))
            continue;
        if (into->count == room) {
            room = GW_MAX(2 * room, 64);
            struct listed *grown = realloc(into->listed, room * sizeof *grown);
            if (!grown)
                return gw_fail_memory();
            into->listed = grown;
        }
        into->listed[into->count++] = listed;
    }
}

static void recall(const struct folder *old, struct folder *fresh)
{
    for (size_t i = 0, j = 0; i < old->count && j < fresh->count;) {
        int order = by_name(&old->listed[i], &fresh->listed[j]);
        if (order == 0)
            fresh->listed[j] = old->listed[i];
        i += order <= 0;
        j += order >= 0;
    }
}

int folder_list(struct folder *folder, bool afresh)
{
    struct folder fresh = {.fd = folder->fd};
    struct stat info;

    if (fstat(folder->fd, &info))
        return gw_fail_system("cannot read the claim folder %s", folder_path());
    if (!afresh && folder->settled.tv_sec && folder->settled.tv_sec == info.st_ctim.tv_sec &&
        folder->settled.tv_nsec == info.st_ctim.tv_nsec)
        return 0;
    /* Some file systems keep only whole seconds. */
    if (wall_clock_ns() / GW_SECOND > info.st_ctim.tv_sec + 1)
        fresh.settled = info.st_ctim;

    int fd = openat(folder->fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *stream = fd < 0 ? NULL : fdopendir(fd);
    if (!stream) {
        int status = gw_fail_system("cannot list the claim folder %s", folder_path());
        if (fd >= 0)
            close(fd);
        return status;
    }
    int status = read_names(stream, &fresh);
    closedir(stream);
    if (status) {
        free(fresh.listed);
        return status;
    }
    if (fresh.count)
        qsort(fresh.listed, fresh.count, sizeof *fresh.listed, by_name);
    recall(folder, &fresh);
    free(folder->listed);
    *folder = fresh;
    return 0;
}
