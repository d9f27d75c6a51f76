/* SPDX-License-Identifier: Apache-2.0 */
/* The hosts that an operator should take out of service. `bad` has an entry for each node. */
#ifndef GW_TOOLS_CHECK_BAD_HOSTS_H
#define GW_TOOLS_CHECK_BAD_HOSTS_H

#include "tools/check/survey.h"

/*
 * Marks each host with a surely bad pair inside it, or with a rank that is bad with every partner
 * that does well with others. A fault of one link, or of the whole fabric, marks none.
 */
void bad_hosts_mark(const struct survey *survey, bool (*is_bad)(const struct pair *),
                    bool (*is_surely_bad)(const struct pair *), bool *bad);

/*
 * Their names. One that a shell would not take as a plain word is no Slurm node's, and is left out.
 */
json_t *bad_hosts_list(const struct survey *survey, const bool *bad);

#endif
