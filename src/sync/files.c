/* SPDX-License-Identifier: Apache-2.0 */
#include "sync/files.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

/* For headers from before Linux 4.11. */
#if !defined SYS_statx && defined __x86_64__
#define SYS_statx 332
#elif !defined SYS_statx && defined __aarch64__
#define SYS_statx 291
#endif
#define STATX_FORCE_SYNC_OF_FD 0x3000 /* AT_STATX_FORCE_SYNC | AT_EMPTY_PATH */
#define STATX_ALL_OF_STAT 0x7ff       /* STATX_BASIC_STATS */
#define FUSE_MAGIC 0x65735546
#define OVERLAY_MAGIC 0x794c7630

static const char *path_of(int fd, char *path, size_t size)
{
    char link[32];

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    const ssize_t length = readlink(link, path, size - 1);
    path[GW_MAX(length, 0)] = '\0';
    return path;
}
#define PATH_TEXT(fd) GW_SHOWN(path_of(fd, (char[1024]){0}, 1024))

/* NFS and FUSE answer fstat from a cache, which may miss another host's write for a minute. */
static long refresh_attributes(int fd)
{
    uint64_t attributes[32];

    return syscall(SYS_statx, fd, "", STATX_FORCE_SYNC_OF_FD, STATX_ALL_OF_STAT, attributes);
}

/* An old kernel or seccomp refuses statx with errors that a FUSE server may give too. */
static bool has_statx(void)
{
    return refresh_attributes(-1) && errno == EBADF;
}

static bool can_change_unseen(int fd)
{
    struct statfs system;
    const uint32_t type = fstatfs(fd, &system) ? 0 : (uint32_t)system.f_type;

    if (type == NFS_SUPER_MAGIC || type == FUSE_MAGIC)
        return !has_statx();
    /* An overlay hides the type of its layers, but only files on a disk have extents. */
    if (type == OVERLAY_MAGIC)
        return ioctl(fd, FS_IOC_FIEMAP, &(struct fiemap){.fm_length = 1}) != 0;
    /* These never clean a page, so writes through a mapping leave no trace in the file's times. */
    return type == TMPFS_MAGIC || type == RAMFS_MAGIC || type == HUGETLBFS_MAGIC;
}

/* If a second reading agrees with the first, the file held all of those bytes at one time. */
static int copy_file(int fd, const struct gw_store *copy)
{
    char piece[32 * GW_KIB];
    ssize_t got;

    for (int reading = 0; reading < 2; reading++) {
        for (uint64_t at = 0; at < copy->size; at += (uint64_t)got) {
            char *ours = copy->memory + at;
            got =
                pread(fd, reading ? piece : ours, GW_MIN(copy->size - at, sizeof piece), (off_t)at);
            if (got < 0)
                return gw_fail_system("cannot read %s", PATH_TEXT(fd));
            if (got == 0 || (reading && memcmp(piece, ours, (size_t)got) != 0))
                return gw_fail(-EBUSY, "%s was changed while it was being published",
                               PATH_TEXT(fd));
        }
    }
    return 0;
}

static int open_file(struct gw_files *files, int fd)
{
    struct gw_file *file = &files->at[files->count];

    if (fstat(fd, &file->seen) || (file->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return gw_fail_system("cannot use the descriptor of file %zu", files->count);
    const uint32_t number = GW_DATA_REGION + (uint32_t)files->count++;
    const size_t size = (size_t)file->seen.st_size;
    if (can_change_unseen(fd)) {
        file->store = (struct gw_store){GW_HOST_DEVICE, .size = size};
        int status = gw_store_open(files->agent, &file->store, files->state.id, number);
        return status ? status : copy_file(fd, &file->store);
    }
    /*
     * A write through a mapping changes the file's times only if its page was clean. So the pages
     * are cleaned after the times have been read, or one could be dirtied unseen in between.
     */
    fdatasync(fd);
    void *memory = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return gw_fail_system("cannot map %s", PATH_TEXT(fd));
    file->store = (struct gw_store){GW_HOST_DEVICE, memory, size, .is_file = true};
    return gw_store_open(files->agent, &file->store, files->state.id, number);
}

int gw_files_open(struct gw_files *files, struct gw_agent *agent, const int *fds, size_t count,
                  uint64_t version)
{
    *files =
        (struct gw_files){.agent = agent,
                          .state = {.regions = count,
                                    .begun = version,
                                    .versions = {version, version, version, .from_files = true}},
                          .stamps = {GW_HOST_DEVICE, .size = sizeof(struct gw_stamp)}};
    if (count > GW_MAX_FILES)
        return gw_fail(-E2BIG, "%zu files are more than the limit of %d", count, GW_MAX_FILES);
    files->at = calloc(count + 1, sizeof *files->at);
    int status = files->at ? gw_sync_id(&files->state.id) : gw_fail_memory();
    if (status || (status = gw_store_open(agent, &files->stamps, files->state.id, GW_STAMP_REGION)))
        return status;
    gw_stamp_set((struct gw_stamp *)files->stamps.memory, (struct gw_stamp){.begun = version});
    while (files->count < count && status == 0)
        status = open_file(files, fds[files->count]);
    return status;
}

int gw_files_describe(struct gw_files *files, const struct gw_parts *parts,
                      const struct gw_file_place *places)
{
    int status = 0;

    for (size_t i = 0; i < parts->count && status == 0; i++) {
        const struct gw_tensor *tensor = &parts->at[i].tensor;
        const struct gw_shard shard = {
            .name = tensor->name,
            .dtype = tensor->dtype,
            .whole_shape = tensor->offsets ? tensor->whole_shape : tensor->shape,
            .box = {tensor->axis_count, tensor->itemsize, tensor->offsets, tensor->shape},
            .region = (uint32_t)places[i].file,
            .offset = places[i].offset};

        if (places[i].file >= files->count || (tensor->offsets && !tensor->whole_shape) ||
            !gw_within(shard.offset, parts->at[i].bytes, files->at[shard.region].store.size))
            return gw_fail_tensor(-EINVAL, tensor->name, "%s",
                                  "it does not lie within a file, or is a shard of no whole shape");
        files->state.versions.bytes += parts->at[i].bytes;
        status = gw_manifest_add(&files->manifest, &shard);
    }
    return status;
}

void gw_files_close(struct gw_files *files)
{
    for (size_t i = 0; i < files->count; i++) {
        gw_store_close(files->agent, &files->at[i].store, 0);
        close(files->at[i].fd);
    }
    if (files->agent)
        gw_store_close(files->agent, &files->stamps, 0);
    free(files->at);
    free(files->manifest.at);
    *files = (struct gw_files){0};
}

static bool is_same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* A copy can put the time of the last write back. A file that is deleted or replaced keeps its
 * bytes. */
static bool is_unchanged(const struct stat *was, const struct stat *now)
{
    return now->st_size == was->st_size && is_same_time(now->st_mtim, was->st_mtim) &&
           (now->st_nlink < was->st_nlink || is_same_time(now->st_ctim, was->st_ctim));
}

int gw_files_check(const struct gw_files *files)
{
    struct stat now;

    for (size_t i = 0; i < files->count; i++) {
        const struct gw_file *file = &files->at[i];
        if (fstat(file->fd, &now) || !is_unchanged(&file->seen, &now))
            return gw_fail(-ESTALE, "%s has been changed since it was published",
                           PATH_TEXT(file->fd));
    }
    return 0;
}

int gw_files_confirm(const struct gw_files *files)
{
    const size_t count = has_statx() ? files->count : 0;

    /* When the server gives an error, fstat may go on answering from the cache. */
    for (size_t i = 0; i < count; i++)
        if (refresh_attributes(files->at[i].fd))
            return gw_fail_system("cannot check whether %s has been changed",
                                  PATH_TEXT(files->at[i].fd));
    return gw_files_check(files);
}
