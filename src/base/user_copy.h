/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Copies to and from the program's host memory. The kernel makes them, so a page that cannot be had
 * (a truncated file, a full tmpfs, mprotect) gives -EFAULT, where memcpy would raise a signal.
 */
#ifndef GW_BASE_USER_COPY_H
#define GW_BASE_USER_COPY_H

#include "base/error.h"

#include <sys/uio.h>

static inline size_t gw_parts_length(const struct iovec *parts, int count)
{
    size_t total = 0;
    for (int i = 0; i < count; i++)
        total += parts[i].iov_len;
    return total;
}

/* Each copies the first `bytes` bytes of the parts. */
int gw_copy_from_user(void *to, const struct iovec *parts, int count, size_t bytes);
int gw_copy_to_user(const struct iovec *parts, int count, const void *from, size_t bytes);

enum gw_whose { GW_OUR_MEMORY, GW_USER_MEMORY };

/* Copies as much as fits. Our own memory is always one part, and cannot fault. */
int gw_copy_to_parts(const struct iovec *parts, int count, enum gw_whose whose, struct iovec from,
                     size_t *copied);

#define gw_fail_bad_page()                                                                         \
    gw_fail(-EFAULT, "a page of registered memory cannot be accessed: it was freed or protected, " \
                     "or its file is truncated or out of space")

#endif
