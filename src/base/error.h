/* SPDX-License-Identifier: Apache-2.0 */
/* A failure is a negative errno, plus a message that the failing thread keeps. */
#ifndef GW_BASE_ERROR_H
#define GW_BASE_ERROR_H

#include <errno.h>
#include <stddef.h>

#define GW_ERROR_SIZE 512
#define GW_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

/* Both keep errno, and their arguments may include the present message. */
void gw_error_set(const char *format, ...) GW_PRINTF(1, 2);
void gw_error_set_system(const char *format, ...) GW_PRINTF(1, 2);

const char *gw_error(void);

static inline int gw_negative_errno(void)
{
    int status = -errno;
    return status < 0 ? status : -EIO;
}

#define gw_fail(status, ...) (gw_error_set(__VA_ARGS__), (status))
/* Appends errno's text and gives -errno. */
#define gw_fail_system(...) (gw_error_set_system(__VA_ARGS__), gw_negative_errno())
#define gw_fail_memory() gw_fail(-ENOMEM, "out of memory")
#define gw_fail_closed() gw_fail(-ECONNRESET, "the peer closed the connection, or died")

/* A result put by for later, or for another thread. */
struct gw_saved_status {
    int status;
    char message[GW_ERROR_SIZE];
};

void gw_status_save(struct gw_saved_status *saved, int status);
/* Gives the status, and makes a failure's message this thread's. */
int gw_status_restore(const struct gw_saved_status *saved);

/* Copies foreign text, cut to fit, with each byte outside printable ASCII written as \xNN. */
void gw_escape(char *to, size_t size, const void *text, size_t length);

/* For a user's own text in a message, which keeps its UTF-8. It lasts to the end of the block. */
const char *gw_escape_string(char *to, size_t size, const char *text);
#define GW_SHOWN(text) gw_escape_string((char[160]){0}, 160, (text))

#endif
