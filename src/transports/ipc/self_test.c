/* SPDX-License-Identifier: Apache-2.0 */
#include "transports/ipc/self_test.h"

#include "base/codec.h"
#include "base/dlist.h"
#include "base/error.h"
#include "core/node/peer.h"
#include "core/node/remote.h"
#include "core/node/wire.h"
#include "memory/memory.h"
#include "net/tls.h"
#include "transports/ipc/connection.h"

#include <stdlib.h>
#include <string.h>

/* Tests that run at once each get a slot of their own. */
#define SLOT_BYTES 256
#define SLOTS 1024

struct page {
    struct gw_dlist_node link;
    struct gw_device device;
    char *memory;
    size_t slots_given;
};

struct result {
    struct gw_dlist_node link;
    struct gw_device device;
    int remote_index;
    bool passed;
};

static int open_page(struct gw_ipc *ipc, struct gw_device device, struct page **page)
{
    GW_EACH (struct page, known, &ipc->test_pages, link) {
        if (gw_same_device(known->device, device)) {
            *page = known;
            return 0;
        }
    }
    struct page *made = calloc(1, sizeof *made);
    if (!made)
        return gw_fail_memory();
    made->device = device;
    int status = gw_alloc(device, (uint64_t)SLOTS * SLOT_BYTES, (void **)&made->memory);
    if (status) {
        free(made);
        return status;
    }
    gw_dlist_append(&ipc->test_pages, &made->link);
    *page = made;
    return 0;
}

static int take_slot(struct gw_ipc *ipc, struct gw_device device, char **slot)
{
    struct page *page;

    int status = open_page(ipc, device, &page);
    if (status == 0)
        *slot = page->memory + page->slots_given++ % SLOTS * SLOT_BYTES;
    return status;
}

void gw_self_test_free_pages(struct gw_ipc *ipc)
{
    for (struct page *page; (page = GW_POP(&ipc->test_pages, struct page, link)); free(page))
        gw_free(page->device, page->memory);
}

int gw_self_test_result(const struct gw_ipc_conn *conn, struct gw_device device,
                        const struct gw_target *target)
{
    GW_EACH (struct result, result, &conn->tested, link) {
        if (gw_same_device(result->device, device) && result->remote_index == target->device.index)
            return result->passed
                       ? 0
                       : gw_fail(-EIO,
                                 "copies between %s and the peer's %s gave wrong bytes in a test; "
                                 "an IOMMU or PCIe ACS may be in the way",
                                 GW_DEVICE_TEXT(device), GW_DEVICE_TEXT(target->device));
    }
    return -EAGAIN;
}

void gw_self_test_forget(struct gw_ipc_conn *conn)
{
    while (conn->tested.first)
        free(GW_POP(&conn->tested, struct result, link));
}

int gw_self_test_ask(struct gw_writer *question, struct gw_device device)
{
    struct gw_device_info info = {.size = sizeof info};

    int status = gw_device_info(device, &info);
    gw_write_text(question, info.pci_address);
    return status;
}

int gw_self_test_answer(gw_node *node, struct gw_device device, struct gw_reader *question,
                        struct gw_writer *answer)
{
    const struct gw_memory_ops *ops = gw_memory_ops(device.kind);
    struct gw_device_info info = {.size = sizeof info};
    char their_address[sizeof info.pci_address];
    uint8_t pattern[SLOT_BYTES];
    struct gw_share share = {0};
    char *slot;

    gw_read_text(question, their_address, sizeof their_address);
    int status = ops->share ? gw_device_info(device, &info) : gw_fail(-EINVAL, "it is no GPU");
    if (status)
        return status;
    bool other_gpu = strcmp(their_address, info.pci_address) != 0;
    gw_write_u8(answer, other_gpu);
    if (!other_gpu)
        return 0;
    if ((status = gw_random(pattern, sizeof pattern)) ||
        (status = take_slot(gw_ipc_of(node), device, &slot)) ||
        (status = ops->copy(device.index, slot, pattern, sizeof pattern)) ||
        (status = ops->share(device.index, slot, SLOT_BYTES, 0, &share)))
        return status;
    gw_write_bytes(answer, pattern, sizeof pattern);
    gw_write_share(answer, (uintptr_t)slot, &share);
    return 0;
}

/* Through a slot of our own GPU, since a copy to the host would not cross between the two. */
static int read_back(struct gw_device device, char *ours, const char *theirs,
                     const uint8_t *expected, bool *passed)
{
    const struct gw_memory_ops *ops = gw_memory_ops(device.kind);
    uint8_t found[SLOT_BYTES] = {0};

    int status = ops->copy(device.index, ours, found, SLOT_BYTES);
    if (status || (status = ops->copy(device.index, ours, theirs, SLOT_BYTES)) ||
        (status = ops->copy(device.index, found, ours, SLOT_BYTES)))
        return status;
    *passed = memcmp(found, expected, SLOT_BYTES) == 0;
    return 0;
}

static int copy_both_ways(struct gw_ipc *ipc, struct gw_device device, char *theirs,
                          uint8_t *pattern, bool *passed)
{
    const struct gw_memory_ops *ops = gw_memory_ops(device.kind);
    char *ours;

    int status = take_slot(ipc, device, &ours);
    if (status || (status = read_back(device, ours, theirs, pattern, passed)) || !*passed)
        return status;
    for (size_t i = 0; i < SLOT_BYTES; i++)
        pattern[i] = (uint8_t)~pattern[i];
    if ((status = ops->copy(device.index, ours, pattern, SLOT_BYTES)) ||
        (status = ops->copy(device.index, theirs, ours, SLOT_BYTES)))
        return status;
    return read_back(device, ours, theirs, pattern, passed);
}

static int test(gw_peer *peer, struct gw_device device, int remote_index, struct gw_reader *answer,
                bool *passed)
{
    const struct gw_memory_ops *ops = gw_memory_ops(device.kind);
    struct gw_share share = {.owner_index = remote_index};
    struct gw_import *import = NULL;
    uint8_t pattern[SLOT_BYTES];
    uint64_t done = 0;
    void *theirs;

    gw_read_bytes(answer, pattern, sizeof pattern);
    uint64_t address = gw_read_share(answer, &share);
    if (answer->failed || share.parts)
        return gw_fail_protocol("a garbled answer");
    share.same_process = gw_ipc_same_process(gw_ipc_conn_of(peer)) ? (void *)address : NULL;
    int status = ops->map(device.index, &share, SLOT_BYTES, &import, &done, &theirs);
    if (status)
        gw_error_set("%s cannot map the peer's memory: %s", GW_DEVICE_TEXT(device), gw_error());
    else
        status = copy_both_ways(gw_ipc_of(peer->node), device, theirs, pattern, passed);
    if (import)
        ops->unmap(import);
    return status;
}

int gw_self_test_run(struct gw_ipc_conn *conn, struct gw_device device,
                     const struct gw_target *target, struct gw_reader *answer)
{
    bool passed = true;

    int status =
        gw_read_u8(answer) ? test(conn->peer, device, target->device.index, answer, &passed) : 0;
    if (status)
        return status;
    struct result *result = malloc(sizeof *result);
    if (!result)
        return gw_fail_memory();
    *result =
        (struct result){.device = device, .remote_index = target->device.index, .passed = passed};
    gw_dlist_append(&conn->tested, &result->link);
    return 0;
}
