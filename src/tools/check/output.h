/* SPDX-License-Identifier: Apache-2.0 */
/* The three forms of a check's result. */
#ifndef GW_TOOLS_CHECK_OUTPUT_H
#define GW_TOOLS_CHECK_OUTPUT_H

#include "tools/check/verdict.h"

#include <stdio.h>

void output_text(const struct survey *survey, const struct conclusion *conclusion);
json_t *output_fields(const struct survey *survey, const struct conclusion *conclusion);
void output_page(const struct survey *survey, const struct conclusion *conclusion, FILE *page);

#endif
