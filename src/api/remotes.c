/* SPDX-License-Identifier: Apache-2.0 */
/* Looking up and listing a peer's regions. */
#include "base/clock.h"
#include "base/dlist.h"
#include "base/error.h"
#include "base/sized.h"
#include "core/node/node.h"
#include "core/node/peer.h"
#include "core/node/region.h"
#include "core/node/remote.h"
#include "core/node/transport.h"
#include "core/session/lookup.h"

#include <stdlib.h>
#include <string.h>

static int check_request(const char *const *names, size_t count, unsigned flags, int timeout_ms)
{
    if (flags & ~(unsigned)GW_LOOKUP_WAIT)
        return gw_fail(-EINVAL, "the lookup flags 0x%x are unknown", flags);
    if (count > GW_MAX_BLOCKS)
        return gw_fail(-E2BIG, "%zu names are more than the limit of %d", count, GW_MAX_BLOCKS);
    for (size_t i = 0; i < count; i++) {
        int status = gw_name_check(names[i]);
        if (status)
            return status;
    }
    return gw_timeout_check(timeout_ms);
}

static int look_up(gw_peer *peer, const char *const *names, size_t count, unsigned flags,
                   int64_t deadline, gw_remote **remotes)
{
    gw_node *node = peer->node;
    struct gw_target **targets = calloc(count + 1, sizeof(void *));
    gw_remote **made = calloc(count + 1, sizeof(void *));
    bool allocated = targets && made;

    for (size_t i = 0; i < count && allocated; i++)
        allocated = (made[i] = calloc(1, sizeof **made)) != NULL;
    gw_lock(node);
    int status = allocated ? gw_targets_look_up(peer, names, count, flags & GW_LOOKUP_WAIT,
                                                deadline, targets)
                           : gw_fail_memory();
    for (size_t i = 0; i < count && targets && made; i++) {
        if (status) {
            free(made[i]);
            if (targets[i])
                gw_target_release(targets[i]);
            continue;
        }
        remotes[i] = made[i];
        made[i]->target = targets[i];
        gw_dlist_append(&node->remotes, &made[i]->link);
        gw_target_warm_up(targets[i]);
    }
    gw_unlock(node);
    free(targets);
    free(made);
    return status;
}

int gw_lookup_many(gw_peer *peer, const char *const *names, size_t count, unsigned flags,
                   int timeout_ms, gw_remote **remotes)
{
    if (!peer || (count && (!names || !remotes)))
        return gw_fail_null(!peer ? "peer" : !names ? "names" : "remotes");
    int status = check_request(names, count, flags, timeout_ms);
    return status ? status : look_up(peer, names, count, flags, gw_deadline(timeout_ms), remotes);
}

/* With one region there is nothing to do meanwhile, so the first transfer is spared the wait. */
int gw_lookup(gw_peer *peer, const char *name, int timeout_ms, gw_remote **remote)
{
    if (!peer || !remote)
        return gw_fail_null(peer ? "remote" : "peer");
    int64_t deadline = gw_deadline(timeout_ms);

    int status = check_request(&name, 1, 0, timeout_ms);
    if (status || (status = look_up(peer, &name, 1, 0, deadline, remote)))
        return status;
    gw_lock(peer->node);
    while (gw_target_warm_up((*remote)->target) && gw_wait_locked(peer->node, deadline))
        continue;
    gw_unlock(peer->node);
    return 0;
}

int gw_remote_info(gw_remote *remote, struct gw_region_info *info)
{
    if (!remote)
        return gw_fail_null("remote");
    const struct gw_target *target = remote->target;
    struct gw_region_info ours = {
        .device = target->device, .length = target->length, .access = target->access};

    return gw_sized_write(info, &ours, sizeof ours, "gw_region_info");
}

void gw_remote_free(gw_remote *remote)
{
    if (!remote)
        return;
    gw_node *node = remote->target->peer->node;

    gw_lock(node);
    gw_dlist_remove(&remote->link);
    gw_target_release(remote->target);
    gw_unlock(node);
    free(remote);
}

/* One allocation: the struct, its pointers, then the names. */
static struct gw_names *pack_names(const struct gw_name_list *list)
{
    struct gw_names *made = malloc(sizeof *made + list->count * sizeof(char *) + list->size);

    if (!made)
        return NULL;
    const char **pointers = (const char **)(made + 1);
    char *to = (char *)(pointers + list->count);
    for (size_t i = 0, at = 0; i < list->count; i++) {
        pointers[i] = to + at;
        at = (size_t)(stpcpy(to + at, list->bytes + at) + 1 - to);
    }
    *made = (struct gw_names){list->count, pointers};
    return made;
}

int gw_peer_names(gw_peer *peer, int timeout_ms, const struct gw_names **names)
{
    struct gw_name_list list = {0};

    if (!peer || !names)
        return gw_fail_null(peer ? "names" : "peer");
    if (gw_timeout_check(timeout_ms))
        return -EINVAL;
    gw_lock(peer->node);
    int status = gw_names_ask(peer, gw_deadline(timeout_ms), &list);
    gw_unlock(peer->node);
    struct gw_names *made = status ? NULL : pack_names(&list);
    free(list.bytes);
    if (!made)
        return status ? status : gw_fail_memory();
    *names = made;
    return 0;
}

void gw_names_free(const struct gw_names *names)
{
    free((void *)names);
}
