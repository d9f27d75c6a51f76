/* SPDX-License-Identifier: Apache-2.0 */
/* Runs a step in a process of its own, which a driver may hang or crash. */
#ifndef GW_TOOLS_DOCTOR_ISOLATE_H
#define GW_TOOLS_DOCTOR_ISOLATE_H

#include "tools/doctor/checks.h"

/*
 * Fills `findings`. Both structs are in shared memory. A bad end is one more finding. False if the
 * doctor was suspended meanwhile, which may have made the step miss its deadlines.
 */
bool doctor_isolate(doctor_step *step, struct checks *checks, struct findings *findings);

#endif
