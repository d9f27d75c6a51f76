/* SPDX-License-Identifier: Apache-2.0 */
#ifndef GW_BASE_NUMBERS_H
#define GW_BASE_NUMBERS_H

#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

#define GW_KIB UINT64_C(1024)
#define GW_MIB (1024 * GW_KIB)

#define GW_MIN(a, b) ((a) < (b) ? (a) : (b))
#define GW_MAX(a, b) ((a) > (b) ? (a) : (b))
#define GW_COUNT(array) (sizeof(array) / sizeof *(array))

/* Whether [offset, offset + length) lies in [0, limit), with no overflow on the way. */
static inline bool gw_within(uint64_t offset, uint64_t length, uint64_t limit)
{
    return offset <= limit && length <= limit - offset;
}

static inline uint64_t gw_magnitude(int64_t number)
{
    return number < 0 ? -(uint64_t)number : (uint64_t)number;
}

static inline uint64_t gw_page_size(void)
{
    return (uint64_t)sysconf(_SC_PAGESIZE);
}

#endif
