/* SPDX-License-Identifier: Apache-2.0 */
#include "base/user_copy.h"

#include "base/numbers.h"

#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>

static bool pass_through(const int pipe_fds[2], char *to, const char *from, size_t bytes)
{
    for (ssize_t done = 0, step; (size_t)done < bytes; done += step) {
        step = write(pipe_fds[1], from + done, bytes - (size_t)done);
        if (step <= 0 || read(pipe_fds[0], to + done, (size_t)step) != step)
            return false;
    }
    return true;
}

/* Container sandboxes may forbid process_vm_readv even within one process. */
static int copy_by_pipe(bool to_user, const struct iovec *parts, int count, struct iovec ours)
{
    char *at = ours.iov_base;
    bool copied = true;
    int fds[2];

    if (pipe2(fds, O_CLOEXEC | O_NONBLOCK))
        return gw_fail_system("cannot make a pipe to copy through");
    for (int i = 0; i < count && copied; i++) {
        size_t bytes = GW_MIN(parts[i].iov_len, ours.iov_len);
        copied = to_user ? pass_through(fds, parts[i].iov_base, at, bytes)
                         : pass_through(fds, at, parts[i].iov_base, bytes);
        at += bytes;
        ours.iov_len -= bytes;
    }
    close(fds[0]);
    close(fds[1]);
    return copied ? 0 : gw_fail_bad_page();
}

/* The program's memory is the call's local side: the kernel pins the other, and not all can be. */
static int copy(bool to_user, const struct iovec *parts, int count, struct iovec ours)
{
    ssize_t copied = (to_user ? process_vm_readv : process_vm_writev)(
        (pid_t)syscall(SYS_gettid), parts, (unsigned long)count, &ours, 1, 0);

    if (copied == (ssize_t)ours.iov_len)
        return 0;
    return copied >= 0 || errno == EFAULT ? gw_fail_bad_page()
                                          : copy_by_pipe(to_user, parts, count, ours);
}

int gw_copy_from_user(void *to, const struct iovec *parts, int count, size_t bytes)
{
    return copy(false, parts, count, (struct iovec){to, bytes});
}

int gw_copy_to_user(const struct iovec *parts, int count, const void *from, size_t bytes)
{
    return copy(true, parts, count, (struct iovec){(void *)from, bytes});
}

int gw_copy_to_parts(const struct iovec *parts, int count, enum gw_whose whose, struct iovec from,
                     size_t *copied)
{
    size_t room = gw_parts_length(parts, count);

    from.iov_len = GW_MIN(from.iov_len, room);
    int status = whose == GW_USER_MEMORY ? copy(true, parts, count, from) : 0;
    if (whose == GW_OUR_MEMORY)
        memcpy(parts->iov_base, from.iov_base, from.iov_len);
    if (status == 0)
        *copied = from.iov_len;
    return status;
}
