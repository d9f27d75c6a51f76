/* SPDX-License-Identifier: Apache-2.0 */
#include "core/staging/iov.h"

#include "base/numbers.h"

void gw_ranges_append(struct gw_ranges *ranges, uint64_t offset, uint64_t length)
{
    struct gw_range *end = &ranges->at[ranges->count];

    if (ranges->count && end[-1].offset + end[-1].length == offset) {
        end[-1].length += length;
    } else {
        *end = (struct gw_range){offset, length};
        ranges->count++;
    }
}

int gw_iov_parts(const struct gw_iov *iov, uint64_t from, uint64_t to, struct iovec *parts)
{
    uint64_t position = 0;
    int count = 0;

    for (uint32_t i = 0; i < iov->ranges.count && position < to; i++) {
        const struct gw_range *range = &iov->ranges.at[i];
        uint64_t start = GW_MAX(position, from);
        uint64_t end = GW_MIN(position + range->length, to);
        if (start < end)
            parts[count++] =
                (struct iovec){iov->base + range->offset + (start - position), end - start};
        position += range->length;
    }
    return count;
}
