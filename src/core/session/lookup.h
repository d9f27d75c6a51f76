/* SPDX-License-Identifier: Apache-2.0 */
/* Finding and listing a peer's regions by name, and answering a peer that does. */
#ifndef GW_CORE_SESSION_LOOKUP_H
#define GW_CORE_SESSION_LOOKUP_H

#include "base/codec.h"
#include "gpuwire.h"

#include <stdbool.h>

struct gw_target;

/* Names side by side, each with its NUL. */
struct gw_name_list {
    char *bytes;
    size_t size;
    size_t count;
};

/* With the lock held, which they drop while they wait. */

/* `targets` starts as NULLs. Each that gets set has a reference, even after a failure. */
int gw_targets_look_up(gw_peer *peer, const char *const *names, size_t count, bool waits,
                       int64_t deadline, struct gw_target **targets);

/* The list starts zeroed. The caller frees its bytes, even after a failure. */
int gw_names_ask(gw_peer *peer, int64_t deadline, struct gw_name_list *list);

int gw_on_lookup(gw_peer *peer, struct gw_reader *message);
int gw_on_found(gw_peer *peer, struct gw_reader *message);
int gw_on_list(gw_peer *peer, struct gw_reader *message);
int gw_on_names(gw_peer *peer, struct gw_reader *message);
int gw_on_names_changed(gw_peer *peer, struct gw_reader *message);

#endif
