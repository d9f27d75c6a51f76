/* SPDX-License-Identifier: Apache-2.0 */
/* Sizes and times as people type them. Pure functions that ignore the locale. */
#ifndef GW_BASE_QUANTITY_H
#define GW_BASE_QUANTITY_H

#include <stdint.h>

/*
 * Both parsers give 0, -EINVAL for text that is no quantity, or -ERANGE past 64 bits, and write
 * their output only on success. Fractions are exact, then rounded down.
 */

/* "4096", "64k", "1.5G", "16GiB" or "16 GB", in any case. Every unit is binary. */
int gw_parse_size(const char *text, uint64_t *bytes);

/* "250ms", "5 min", "1.5h", "1h30m", "01:30:00" or "2-12:00:00". A bare number is seconds. */
int gw_parse_time(const char *text, uint64_t *milliseconds);

struct gw_size_text {
    char text[24];
};

/* "512 B", "64 KiB" or "1.5 GiB", rounded down to two decimals. */
struct gw_size_text gw_format_size(uint64_t bytes);

#endif
