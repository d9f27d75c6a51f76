/* SPDX-License-Identifier: Apache-2.0 */
#include "base/error.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[GW_ERROR_SIZE];

GW_PRINTF(2, 0) static void set_message(int cause, const char *format, va_list arguments)
{
    int saved = errno;
    char text[GW_ERROR_SIZE];
    char scratch[128];

    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): the callers start it */
    vsnprintf(text, sizeof text, format, arguments);
    if (cause)
        snprintf(message, sizeof message, "%s: %s", text,
                 strerror_r(cause, scratch, sizeof scratch));
    else
        memcpy(message, text, strlen(text) + 1);
    errno = saved;
}

void gw_error_set(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    set_message(0, format, arguments);
    va_end(arguments);
}

void gw_error_set_system(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    set_message(errno, format, arguments);
    va_end(arguments);
}

const char *gw_error(void)
{
    return message;
}

void gw_status_save(struct gw_saved_status *saved, int status)
{
    saved->status = status;
    if (status)
        memcpy(saved->message, message, strlen(message) + 1);
}

int gw_status_restore(const struct gw_saved_status *saved)
{
    return saved->status ? gw_fail(saved->status, "%s", saved->message) : 0;
}

void gw_escape(char *to, size_t size, const void *text, size_t length)
{
    const unsigned char *bytes = text;
    size_t used = 0;

    for (size_t i = 0; i < length && used + sizeof "\\xNN" <= size; i++) {
        if (bytes[i] >= ' ' && bytes[i] <= '~')
            to[used++] = (char)bytes[i];
        else
            used += (size_t)snprintf(to + used, size - used, "\\x%02x", bytes[i]);
    }
    to[used] = '\0';
}

const char *gw_escape_string(char *to, size_t size, const char *text)
{
    gw_escape_utf8(to, size, text, strnlen(text, size));
    return to;
}
