/* SPDX-License-Identifier: Apache-2.0 */
/* Finds the key that admits peers, and makes one on first use. */
#ifndef GW_CORE_SESSION_KEY_H
#define GW_CORE_SESSION_KEY_H

#include "base/error.h"

#include <limits.h>

#define GW_KEY_SIZE 1025

/* Where the key file is, or would be made. */
int gw_key_path(char path[PATH_MAX]);

/* `advice` says where the key came from and how to share it, for when a peer's differs. */
int gw_key_find(const char *given, char key[GW_KEY_SIZE], char advice[GW_ERROR_SIZE]);

#endif
