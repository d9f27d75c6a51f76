/* SPDX-License-Identifier: Apache-2.0 */
/* Phrases that the text, the page and the findings share. */
#ifndef GW_TOOLS_CHECK_WORDS_H
#define GW_TOOLS_CHECK_WORDS_H

#include "tools/check/survey.h"

struct phrase {
    char text[1024];
};

PRINTF_LIKE struct phrase phrase(const char *format, ...);

/* Adds to a list, after `separator` unless it is the first. */
void phrase_append(struct phrase *list, const char *separator, const char *text);

/* To about three digits, with no exponent. */
struct phrase say_figure(double figure);

/* Whether to name its device beside its host: for host memory, only where check chose that. */
bool shows_device(const struct rank *rank);

/* "rank 3 (n2, cuda:1)" */
struct phrase say_rank(const struct survey *survey, int rank);

/* Names their host too, if they have one. At least one is chosen. */
struct phrase say_ranks(const struct survey *survey, const bool *chosen);

/* "verbs, direct" */
struct phrase say_path(const struct pair *pair);

/* "cuda to cuda, between hosts" */
struct phrase say_group(const struct survey *survey, const struct group *group);

/* The figures and path of a pair, or why it has none. */
struct phrase say_result(const struct survey *survey, const struct pair *pair);

/* What was tested, and how long that took. */
struct phrase say_scope(const struct survey *survey);

#endif
