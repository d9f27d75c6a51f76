/* SPDX-License-Identifier: Apache-2.0 */
/* Diagnosis of this machine, and of the way to a peer. It prints nothing and changes nothing. */
#ifndef GW_TOOLS_DOCTOR_DOCTOR_H
#define GW_TOOLS_DOCTOR_DOCTOR_H

#include "tools/doctor/options.h"

/* Call it before any thread or GPU runtime has started. Fails only if it cannot begin. */
int doctor_examine(const struct doctor_options *options);

#endif
