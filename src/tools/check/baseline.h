/* SPDX-License-Identifier: Apache-2.0 */
/* What to expect of a pair: whatever the best like it achieve, and --min-rate. */
#ifndef GW_TOOLS_CHECK_BASELINE_H
#define GW_TOOLS_CHECK_BASELINE_H

#include "tools/check/survey.h"

/* Groups the pairs that passed, and marks those that took a slower path than they should. */
void baseline_groups(struct survey *survey);

/* Groups the pairs anew, once the best pairs of each tier have been measured alone. */
void baseline_confirm_tiers(struct survey *survey);

/* As the controls have confirmed it, if they were measured. */
double baseline_best_rate(const struct group *group);

/* The throughput to expect of a grouped pair, and the share of that which it has. */
double baseline_yardstick(const struct pair *pair);
double baseline_share(const struct pair *pair);

/* The throughput under which a grouped pair looks slow. */
double baseline_least_rate(const struct survey *survey, const struct pair *pair);

/* The throughput at which measuring a grouped pair again may stop early. */
double baseline_rate_to_prove(const struct survey *survey, const struct pair *pair);

/* These take a grouped pair. */
bool baseline_lags(const struct pair *pair);       /* behind the best, in latency */
bool baseline_trails(const struct pair *pair);     /* behind the best, in latency or throughput */
bool baseline_is_typical(const struct pair *pair); /* not far behind most of its group */

bool baseline_looks_slow(const struct survey *survey, const struct pair *pair);

#endif
