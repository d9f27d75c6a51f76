/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/ipc/import.h"

#include "base/error.h"
#include "base/numbers.h"
#include "core/node/peer.h"
#include "memory/memory.h"
#include "transports/ipc/connection.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static int compare(const void *a, const void *b)
{
    const struct gw_shared_import *left = a;
    const struct gw_shared_import *right = b;

    if (left->allocation != right->allocation)
        return left->allocation > right->allocation ? 1 : -1;
    return memcmp(&left->device, &right->device, sizeof left->device);
}

struct gw_shared_import *gw_import_for(struct gw_ipc_conn *conn, struct gw_device device,
                                       uint64_t allocation, uint64_t address, uint64_t length)
{
    struct gw_shared_import wanted = {.device = device, .allocation = allocation};
    struct gw_shared_import **found = tfind(&wanted, &conn->imports, compare);

    if (found && gw_within(address - (*found)->owners_start, length, (*found)->length)) {
        (*found)->users++;
        return *found;
    }
    struct gw_shared_import *made = malloc(sizeof *made);
    if (made)
        *made = (struct gw_shared_import){.device = device, .users = 1};
    return made;
}

int gw_import_add(struct gw_ipc_conn *conn, struct gw_shared_import *import,
                  const struct gw_share *share, uint64_t allocation, uint64_t address,
                  uint64_t length)
{
    void *memory = NULL;

    int status =
        gw_memory_ops(import->device.kind)
            ->map(import->device.index, share, length, &import->import, &import->done, &memory);
    if (status == -EINPROGRESS)
        return status;
    if (status)
        return gw_fail(status, "%s cannot map the peer's memory: %s",
                       GW_DEVICE_TEXT(import->device), gw_error());
    import->whole = true;
    import->owners_start = address - share->lead;
    import->our_start = (uintptr_t)memory - share->lead;
    import->length = share->whole;
    /* Outside the tree, it only serves no other region. */
    import->allocation = allocation;
    struct gw_shared_import **slot = allocation ? tsearch(import, &conn->imports, compare) : NULL;
    if (!slot || *slot != import)
        import->allocation = 0;
    return 0;
}

void gw_import_release(struct gw_ipc_conn *conn, struct gw_shared_import *import)
{
    if (!import || --import->users)
        return;
    if (import->allocation)
        tdelete(import, &conn->imports, compare);
    if (import->import)
        gw_memory_ops(import->device.kind)->unmap(import->import);
    free(import);
}
