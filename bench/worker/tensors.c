/* SPDX-License-Identifier: Apache-2.0 */
#include "worker/tensors.h"

#include "pair.h"
#include "tools/common/pattern.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SHIFT 8 /* each tensor's data starts this much further into the noise */
#define DEREGISTER_MS 5000

/* Kept from job to job: making them takes longer than measuring. */
static struct {
    size_t bytes;
    char *noise;
    char *zeros;
    char *found;
} host;

static void make_room(size_t bytes)
{
    if (bytes <= host.bytes)
        return;
    free(host.noise);
    free(host.zeros);
    free(host.found);
    struct buffer noise = {.device = {GW_MEMORY_HOST, 0},
                           .bytes = bytes + (size_t)SHIFT * MAX_TENSORS};
    host.bytes = bytes;
    host.noise = noise.memory = allocate_zeroed(noise.bytes, 1);
    host.zeros = allocate_zeroed(bytes, 1);
    host.found = allocate_zeroed(bytes, 1);
    require(!image_write(&(struct image){.seed = 1}, &noise), "cannot make the data");
}

static const char *source_data(int tensor)
{
    return host.noise + (size_t)SHIFT * (size_t)tensor;
}

void tensors_make(struct tensors *tensors, const struct job *job, struct gw_device device,
                  bool source, gw_node *node)
{
    size_t bytes = job->page_bytes * (size_t)job->pool;

    *tensors = (struct tensors){.job = *job, .device = device, .bytes = bytes};
    make_room(bytes);
    for (int t = 0; t < job->tensors; t++) {
        void *memory;
        check(gw_alloc(device, bytes, &memory));
        tensors->memory[t] = memory;
        if (source)
            check(gw_copy(device, memory, source_data(t), bytes));
        if (node)
            check(gw_register(node, memory, bytes, NULL, &tensors->regions[t]));
    }
}

void tensors_free(struct tensors *tensors)
{
    for (int t = 0; t < tensors->job.tensors; t++) {
        if (tensors->regions[t])
            check(gw_deregister(tensors->regions[t], DEREGISTER_MS));
        check(gw_free(tensors->device, tensors->memory[t]));
    }
}

void tensors_clear(const struct tensors *tensors)
{
    for (int t = 0; t < tensors->job.tensors; t++)
        check(gw_copy(tensors->device, tensors->memory[t], host.zeros, tensors->bytes));
}

void tensors_check(const struct tensors *tensors, const uint32_t *origins)
{
    size_t length = tensors->job.page_bytes;

    for (int t = 0; t < tensors->job.tensors; t++) {
        check(gw_copy(tensors->device, host.found, tensors->memory[t], tensors->bytes));
        for (size_t page = 0; page < (size_t)tensors->job.pool; page++) {
            const char *expected =
                origins[page] ? source_data(t) + (origins[page] - 1) * length : host.zeros;
            require(memcmp(host.found + page * length, expected, length) == 0,
                    "the data arrived wrong");
        }
    }
}

struct tensor_name tensor_name(int index)
{
    struct tensor_name name;
    snprintf(name.text, sizeof name.text, "tensor %d", index);
    return name;
}
