/* SPDX-License-Identifier: Apache-2.0 */
/* What every libFuzzer target uses. */
#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#include "base/error.h"
#include "base/numbers.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define must(condition)                                                                      \
    ((condition) ? (void)0                                                                   \
                 : (dprintf(2, "%s:%d: not true: %s (last error: %s)\n", __FILE__, __LINE__, \
                            #condition, gw_error()),                                         \
                    abort()))

/* Defines what the linker calls in place of a function; CMakeLists.txt finds the names. */
#define INSTEAD_OF(type, name, parameters) \
    type __real_##name parameters;         \
    type __wrap_##name parameters;         \
    type __wrap_##name parameters

static inline bool is_printable(const char *text)
{
    while (*text >= ' ' && *text <= '~')
        text++;
    return *text == '\0';
}

/* A cause may also echo its user's own UTF-8, but no control character. */
static inline bool is_harmless(const char *text)
{
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        if (*at < ' ' || *at == 0x7f || (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0) ||
            (at[0] < 0x80 && at[1] >= 0x80 && at[1] < 0xc2))
            return false;
    return true;
}

/* A failure must come with a cause that is safe to show. */
static inline int checked(int status)
{
    must(status <= 0 && (status == 0 || (gw_error()[0] && is_harmless(gw_error()))));
    return status;
}

/* From here on, what goes to stdout or stderr must be unable to steer a terminal. It is dropped. */
void watch_output(void);

#endif
