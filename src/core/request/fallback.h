/* SPDX-License-Identifier: Apache-2.0 */
/* What keeps a plan's memory from a direct path. */
#ifndef GW_CORE_REQUEST_FALLBACK_H
#define GW_CORE_REQUEST_FALLBACK_H

#include "base/error.h"
#include "core/plan/plan.h"

/* Why a port refused some region; one that cannot be staged either comes first. */
const char *gw_verbs_fallback_reason(const struct gw_plan *plan, char why[GW_ERROR_SIZE]);

/* The first device at either end that a socket cannot reach, or NULL. */
const struct gw_device *gw_first_device_to_stage(const struct gw_plan *plan);

/* Why no copy on the device `first` can serve this pair, or NULL. */
const char *gw_pair_fallback_reason(const struct gw_pair *pair, struct gw_device first);

/* 0 if every remote is mapped, -EINPROGRESS, or -ENOTSUP and why not. */
int gw_mapping_fallback_reason(const struct gw_plan *plan, const char **why);

#endif
