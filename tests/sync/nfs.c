/* SPDX-License-Identifier: Apache-2.0 */
#include "nfs.h"

#include "check.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

/* For headers from before Linux 4.11. */
#ifndef SYS_statx
#ifdef __x86_64__
#define SYS_statx 332
#else
#define SYS_statx 291
#endif
#endif
#define FORCE_SYNC 0x2000    /* AT_STATX_FORCE_SYNC */
#define TIMES_AND_SIZE 0x2c0 /* STATX_MTIME | STATX_CTIME | STATX_SIZE */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct stat cache;
static atomic_int server_error, kernel_error;

static int real_fstat(int fd, struct stat *attributes)
{
    return fstatat(fd, "", attributes, AT_EMPTY_PATH);
}

static struct stat cached(void)
{
    pthread_mutex_lock(&lock);
    const struct stat attributes = cache;
    pthread_mutex_unlock(&lock);
    return attributes;
}

static int refresh(int fd)
{
    pthread_mutex_lock(&lock);
    const int result = real_fstat(fd, &cache);
    pthread_mutex_unlock(&lock);
    return result;
}

static bool is_served(int fd)
{
    const struct stat served = cached();
    struct stat file;

    return real_fstat(fd, &file) == 0 && file.st_dev == served.st_dev &&
           file.st_ino == served.st_ino;
}

void nfs_serve(int fd)
{
    server_error = kernel_error = 0;
    require(refresh(fd) == 0);
}

void nfs_set_server_error(int error)
{
    server_error = error;
}

void nfs_set_kernel_error(int error)
{
    kernel_error = error;
}

int __real_fstatfs(int fd, struct statfs *system);
int __wrap_fstatfs(int fd, struct statfs *system);
int __wrap_fstat(int fd, struct stat *attributes);
int __wrap___fxstat(int version, int fd, struct stat *attributes);
long __real_syscall(long number, ...);
long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f);

int __wrap_fstatfs(int fd, struct statfs *system)
{
    const int result = __real_fstatfs(fd, system);

    if (is_served(fd))
        system->f_type = NFS_SUPER_MAGIC;
    return result;
}

int __wrap_fstat(int fd, struct stat *attributes)
{
    if (!is_served(fd))
        return real_fstat(fd, attributes);
    *attributes = cached();
    return 0;
}

/* What fstat compiles to before glibc 2.33. */
int __wrap___fxstat(__attribute__((unused)) int version, int fd, struct stat *attributes)
{
    return __wrap_fstat(fd, attributes);
}

/* Like the C library's, it takes six arguments however many were given. */
long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f)
{
    if (number != SYS_statx)
        return __real_syscall(number, a, b, c, d, e, f);
    const bool asks_server =
        is_served((int)a) && (c & FORCE_SYNC) && (d & TIMES_AND_SIZE) == TIMES_AND_SIZE;
    const int error = kernel_error ? kernel_error : asks_server ? server_error : 0;
    if (error) {
        errno = error;
        return -1;
    }
    const long result = __real_syscall(number, a, b, c, d, e);
    return result == 0 && asks_server ? refresh((int)a) : result;
}
