/* SPDX-License-Identifier: Apache-2.0 */
#include "base/text.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* Gives the length of the character at `text`, or 0 if that is not UTF-8. */
static size_t decode(const char *text, size_t available, uint32_t *code)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;

    *code = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8 || length > available)
        return 0;
    *code &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3fU);
    }
    bool surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code < least[length] || *code > 0x10ffff || surrogate ? 0 : length;
}

static bool is_harmless(uint32_t code)
{
    bool controls = code < ' ' || (code >= 0x7f && code < 0xa0);
    bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
    return !controls && !reorders;
}

void gw_escape_utf8(char *to, size_t size, const char *text, size_t length)
{
    size_t used = 0;

    for (size_t i = 0; i < length && used + sizeof "\\xNN" <= size;) {
        uint32_t code;
        size_t bytes = decode(text + i, length - i, &code);
        if (bytes && is_harmless(code)) {
            memcpy(to + used, text + i, bytes);
            used += bytes;
            i += bytes;
        } else {
            used += (size_t)snprintf(to + used, size - used, "\\x%02x", (unsigned char)text[i++]);
        }
    }
    to[used] = 0;
}

/* 0 if the character stands for no ASCII one. */
static char narrow_form(uint32_t code)
{
    if (code >= 0xff01 && code <= 0xff5e)
        return (char)(code - 0xff01 + '!');
    if (code == 0xa0 || code == 0x3000) /* the no-break and the ideographic space */
        return ' ';
    if (code == 0x3001)
        return ',';
    return code == 0x3002 ? '.' : 0;
}

void gw_fold_width(char *text)
{
    const char *end = text + strlen(text);
    char *to = text;

    while (to < end && (unsigned char)*to < 0x80)
        to++;
    for (const char *from = to; from < end; to++) {
        uint32_t code;
        size_t bytes = decode(from, (size_t)(end - from), &code);
        if (bytes && narrow_form(code)) {
            *to = narrow_form(code);
            from += bytes;
        } else {
            *to = *from++;
        }
    }
    if (to < end)
        *to = 0;
}
