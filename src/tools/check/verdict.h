/* SPDX-License-Identifier: Apache-2.0 */
/* Whether a check has passed, and the sentence that says why. */
#ifndef GW_TOOLS_CHECK_VERDICT_H
#define GW_TOOLS_CHECK_VERDICT_H

#include "tools/check/findings.h"

struct conclusion {
    bool ok; /* for the exit status: there may be warnings */
    struct phrase verdict;
    json_t *findings;
    json_t *bad_hosts; /* their names */
};

/* With `strict`, warnings fail the check. */
struct conclusion conclude(const struct survey *survey, bool strict);
void conclusion_free(struct conclusion *conclusion);

enum result { RESULT_PASSED, RESULT_WARNING, RESULT_FAILED };
enum result conclusion_result(const struct conclusion *conclusion);

#endif
