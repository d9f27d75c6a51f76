/* SPDX-License-Identifier: Apache-2.0 */
/* What is wrong with a survey's ranks and pairs, as sentences. */
#ifndef GW_TOOLS_CHECK_FINDINGS_H
#define GW_TOOLS_CHECK_FINDINGS_H

#include "tools/check/words.h"

struct findings_list {
    /* Each has "kind", "text" and "ranks"; what bad pairs have in common has "common" too. */
    json_t *all;
    bool fail; /* one of them fails the check */
    bool bad_nodes[GW_MAX_RANKS];
};

/* With `strict`, warnings fail the check. The caller frees list->all. */
void find_all(const struct survey *survey, bool strict, struct findings_list *list);

bool findings_have(const json_t *findings, const char *kind);
const char *finding_text(const json_t *finding, const char *field);

#endif
