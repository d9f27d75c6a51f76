/* SPDX-License-Identifier: Apache-2.0 */
/* UTF-8 as people type and read it. Pure functions that ignore the locale. */
#ifndef GW_BASE_TEXT_H
#define GW_BASE_TEXT_H

#include <stddef.h>

/* Copies text, cut to fit. Bytes that are not UTF-8, or could steer a terminal, become \xNN. */
void gw_escape_utf8(char *to, size_t size, const char *text, size_t length);

/*
 * Replaces in place what a Chinese or Japanese input method types for ASCII: full-width digits,
 * letters, punctuation and spaces. It is for values, not for file names or free text. Text that is
 * all ASCII is not written to.
 */
void gw_fold_width(char *text);

#endif
