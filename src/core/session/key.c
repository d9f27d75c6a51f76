/* SPDX-License-Identifier: Apache-2.0 */
#include "core/session/key.h"

#include "net/tls.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define SHORTEST 16
#define READ_LIMIT ((size_t)4 * GW_KEY_SIZE)
#define NEW_KEY_PREFIX "gpuwire-1-"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* The same text must give the same key, whichever editor or shell it came through. */
static int adopt(const char *text, size_t length, const char *source, char key[GW_KEY_SIZE])
{
    const size_t mark = sizeof BYTE_ORDER_MARK - 1;
    const char *end = text + length;

    if (length >= READ_LIMIT)
        return gw_fail(-EINVAL, "the key in %s is longer than %d bytes", source, GW_KEY_SIZE - 1);
    if (memchr(text, '\0', length))
        return gw_fail(-EINVAL, "the key in %s is not plain text; save it as UTF-8", source);
    if (length >= mark && memcmp(text, BYTE_ORDER_MARK, mark) == 0)
        text += mark;
    while (text < end && strchr(" \t\r\n", *text))
        text++;
    while (text < end && strchr(" \t\r\n", end[-1]))
        end--;
    length = (size_t)(end - text);
    if (memchr(text, '\n', length) || memchr(text, '\r', length))
        return gw_fail(-EINVAL, "the key in %s has more than one line", source);
    if (length < SHORTEST || length >= GW_KEY_SIZE)
        return gw_fail(-EINVAL, "the key in %s has a length of %zu bytes; it needs from %d to %d",
                       source, length, SHORTEST, GW_KEY_SIZE - 1);
    memcpy(key, text, length);
    key[length] = '\0';
    return 0;
}

int gw_key_path(char path[PATH_MAX])
{
    const char *base = getenv("XDG_CONFIG_HOME");
    const char *below = "";
    struct passwd entry;
    struct passwd *user = NULL;
    char scratch[4096];

    if (!base || base[0] != '/') {
        below = "/.config";
        base = getenv("HOME");
        if (!base || !base[0]) {
            getpwuid_r(geteuid(), &entry, scratch, sizeof scratch, &user);
            base = user ? user->pw_dir : NULL;
        }
    }
    if (!base)
        return gw_fail(-ENOENT, "there is no home folder for the key; set GPUWIRE_KEY");
    if (snprintf(path, PATH_MAX, "%s%s/gpuwire/key", base, below) >= PATH_MAX - 32)
        return gw_fail(-ENAMETOOLONG, "the key file's path is too long; set GPUWIRE_KEY");
    return 0;
}

/*
 * A mounted secret is root's, and whoever mounted it has chosen who may read it: a group, or on a
 * read-only mount everyone in the container. Its reader could not change the mode anyway.
 */
static bool is_private(int fd, const struct stat *file)
{
    mode_t excess = S_IWGRP | S_IRWXO | (geteuid() == 0 ? S_IWUSR : 0);
    struct statvfs mount;

    if (!(file->st_mode & (S_IRWXG | S_IRWXO)))
        return true;
    return file->st_uid == 0 &&
           (!(file->st_mode & excess) || (fstatvfs(fd, &mount) == 0 && mount.f_flag & ST_RDONLY));
}

static int read_file(const char *path, char key[GW_KEY_SIZE])
{
    char text[READ_LIMIT];
    struct stat file;

    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 && errno == EACCES && stat(path, &file) == 0 && file.st_uid == 0)
        return gw_fail(-EACCES,
                       "the key file %s is root's, and closed to this user; give it mode 440 and a "
                       "group of ours (in Kubernetes, by fsGroup)",
                       GW_SHOWN(path));
    if (fd < 0)
        return gw_fail_system("cannot read the key file %s", GW_SHOWN(path));
    ssize_t length = fstat(fd, &file) == 0 ? read(fd, text, sizeof text) : -1;
    int status;
    if (length < 0)
        status = gw_fail_system("cannot read the key file %s", GW_SHOWN(path));
    else if (!is_private(fd, &file))
        status = gw_fail(-EACCES, "other users can reach the key file %s; %s", GW_SHOWN(path),
                         file.st_uid == geteuid() ? "run chmod 600 on it"
                         : file.st_uid == 0       ? "give it mode 440, or mount it read-only"
                                                  : "use a copy of your own, with mode 600");
    else
        status = adopt(text, (size_t)length, GW_SHOWN(path), key);
    explicit_bzero(text, sizeof text);
    close(fd);
    return status;
}

static void make_folders(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

/* The file appears whole or not at all, and of many ranks starting at once the first one wins. */
static int make_file(char *path)
{
    uint64_t random[4];
    char draft[PATH_MAX];

    int status = gw_random(random, sizeof random);
    if (status)
        return status;
    make_folders(path);
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    int fd = mkostemp(draft, O_CLOEXEC);
    bool made =
        fd >= 0 &&
        dprintf(fd, NEW_KEY_PREFIX "%016" PRIx64 "%016" PRIx64 "%016" PRIx64 "%016" PRIx64 "\n",
                random[0], random[1], random[2], random[3]) > 0 &&
        fsync(fd) == 0 && (link(draft, path) == 0 || errno == EEXIST);
    if (!made)
        status = gw_fail_system("cannot make the key file %s (GPUWIRE_KEY can stand in for it)",
                                GW_SHOWN(path));
    if (fd >= 0) {
        close(fd);
        unlink(draft);
    }
    explicit_bzero(random, sizeof random);
    return status;
}

int gw_key_find(const char *given, char key[GW_KEY_SIZE], char advice[GW_ERROR_SIZE])
{
    const char *source = given ? "the key option" : "GPUWIRE_KEY";
    const char *text = given ? given : getenv("GPUWIRE_KEY");
    char path[PATH_MAX];

    if (given || (text && text[0])) {
        snprintf(advice, GW_ERROR_SIZE,
                 "ours comes from %s; give the peer the same text, in its key option, its "
                 "GPUWIRE_KEY or its key file",
                 source);
        return adopt(text, strnlen(text, READ_LIMIT), source, key);
    }
    int status = gw_key_path(path);
    if (status)
        return status;
    snprintf(advice, GW_ERROR_SIZE,
             "ours is in %s; copy the peer's ~/.config/gpuwire/key there with mode 600, or set "
             "GPUWIRE_KEY to the same text on both",
             GW_SHOWN(path));
    status = read_file(path, key);
    if (status != -ENOENT)
        return status;
    status = make_file(path);
    return status ? status : read_file(path, key);
}
