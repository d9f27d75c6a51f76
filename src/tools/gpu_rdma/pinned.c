/* SPDX-License-Identifier: Apache-2.0 */
#include "tools/gpu_rdma/pinned.h"

#include "base/numbers.h"
#include "tools/common/report.h"
#include "transports/rma/registration.h"

#define DEVICE_PAGE (2 * GW_MIB)

static unsigned rights_for(const struct connection *connection, enum pinned_use use)
{
    if (use == PINNED_LENT)
        return GW_MR_LOCAL_WRITE | GW_MR_REMOTE_READ | GW_MR_REMOTE_WRITE;
    /* iWARP delivers what is read as a write by the peer. */
    if (use == PINNED_SINK && connection->id->verbs->device->transport_type == IBV_TRANSPORT_IWARP)
        return GW_MR_LOCAL_WRITE | GW_MR_REMOTE_WRITE;
    return GW_MR_LOCAL_WRITE;
}

static int allocate(struct pinned *pinned, struct gw_device device, uint32_t bytes)
{
    void *memory;
    /* Drivers pack small buffers together, but export and pin whole pages. */
    uint64_t grain = device.kind == GW_MEMORY_HOST ? 1 : DEVICE_PAGE;

    int result = gw_alloc(device, (bytes + grain - 1) / grain * grain, &memory);
    if (result == 0)
        pinned->buffer = (struct buffer){.device = device, .memory = memory, .bytes = bytes};
    return result;
}

static int pin_on_device(struct pinned *pinned, struct gw_port *port, unsigned rights)
{
    const struct buffer *buffer = &pinned->buffer;
    struct gw_placement placement = {.device = buffer->device, .writable = true};

    int result = gw_registration_open(port, &placement, buffer->memory, buffer->bytes, rights,
                                      &pinned->registration);
    if (result < 0)
        return result;
    if (pinned->registration->chunks.count > 1)
        return gw_fail(-E2BIG, "it takes several keys, and gpu-rdma's protocol carries one");
    pinned->keys = pinned->registration->chunks.at[0].mr;
    return 0;
}

int pinned_open(struct pinned *pinned, struct connection *connection, struct gw_device device,
                uint32_t bytes, enum pinned_use use)
{
    unsigned rights = rights_for(connection, use);

    *pinned = (struct pinned){0};
    int result = allocate(pinned, device, bytes);
    if (result == 0 && device.kind == GW_MEMORY_HOST)
        result = gw_explain_memlock(
            gw_port_reg_mr(&connection->port, pinned->buffer.memory, bytes, rights, &pinned->keys));
    else if (result == 0 && (result = pin_on_device(pinned, &connection->port, rights)) < 0)
        gw_error_set("RDMA cannot reach %s memory: %s", device_name(device).text, gw_error());
    if (result < 0)
        pinned_close(pinned);
    return result;
}

void pinned_close(struct pinned *pinned)
{
    if (pinned->registration)
        gw_registration_close(pinned->registration);
    else
        gw_port_dereg_mr(&pinned->keys);
    if (pinned->buffer.memory && gw_free(pinned->buffer.device, pinned->buffer.memory) < 0)
        report_message("cannot free a buffer: %s", gw_error());
    pinned->registration = NULL;
    pinned->keys = (struct gw_mr){0};
    pinned->buffer = (struct buffer){0};
}

struct record pinned_record(const struct pinned *pinned)
{
    return (struct record){(uintptr_t)pinned->buffer.memory, (uint32_t)pinned->buffer.bytes,
                           pinned->keys.remote_key};
}

struct ibv_sge pinned_part(const struct pinned *pinned, uint64_t offset, uint32_t most)
{
    return (struct ibv_sge){(uintptr_t)pinned->buffer.memory + offset,
                            (uint32_t)GW_MIN(pinned->buffer.bytes - offset, most),
                            pinned->keys.local_key};
}

int pinned_flush(const struct pinned *pinned)
{
    struct gw_device device = pinned->buffer.device;

    if (device.kind == GW_MEMORY_HOST)
        return 0;
    /* Where the driver has no flush, its own copies are ordered after the NIC's writes anyway. */
    int result = gw_memory_ops(device.kind)->rdma_flush(device.index);
    return result == -ENOTSUP ? 0 : result;
}
