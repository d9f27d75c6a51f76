/* SPDX-License-Identifier: Apache-2.0 */
/* Devices, allocation and telling what a pointer is. */
#include "gpu/card.h"
#include "hook.h"
#include "subject.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define LENGTH (2 * MIB)

static void the_device_is_described(void)
{
    struct gw_device_info info = {.size = sizeof info};
    const char *driver = getenv("GPUWIRE_TEST_DRIVER");

    assert_ok(gw_device_info(subject()->device, &info));
    printf("%s is %s at %s, %s\n", GW_DEVICE_TEXT(info.device), info.name, info.pci_address,
           on_stand_in() ? "a stand-in" : "real");
    require(info.name[0] && strchr(info.pci_address, ':') && info.total_bytes >= 64 * MIB);
    require(!driver || on_stand_in() == (strcmp(driver, "stand-in") == 0));

    struct gw_device past = subject()->device;
    assert_ok(gw_device_count(past.kind, &past.index));
    assert_refused(gw_device_info(past, &info), -ENODEV);
}

static void free_memory_and_utilisation_are_read(void)
{
    struct gw_device_info info = {.size = sizeof info};
    struct gw_device_usage usage = {.size = sizeof usage};

    assert_ok(gw_device_info(subject()->device, &info));
    int status = gw_device_usage(subject()->device, &usage);
    if (status == -ENODEV && !on_stand_in())
        skip_test(text("needs the monitoring library: %s", gw_last_error()));
    assert_ok(status);
    /* A monitor may count what the runtime keeps for itself. */
    require(usage.free_bytes > 0 && usage.free_bytes <= info.total_bytes + info.total_bytes / 8);
    require(usage.utilisation >= -1 && usage.utilisation <= 100);
}

static void every_operation_is_there(void)
{
    const struct gw_memory_ops *ops = subject()->ops;

    require(ops->count && ops->describe && ops->locate && ops->alloc && ops->free && ops->copy);
    require(ops->pin && ops->unpin && ops->share && ops->map && ops->unmap);
    require(ops->queue_open && ops->queue_close && ops->queue_no_kernel && ops->queue_copy &&
            ops->queue_test);
    require(ops->rdma_prepare && ops->dmabuf_open && ops->dmabuf_close && ops->rdma_flush);
    require(ops->event_close && ops->event_test && ops->stream_record && ops->stream_wait &&
            ops->wait_release);
}

static void buffer_id_changes_when_memory_is_freed(void)
{
    const struct gw_device device = subject()->device;
    uint64_t first, inside, freed;
    char *memory;

    assert_ok(gw_alloc(device, 2 * LENGTH, (void **)&memory));
    assert_ok(subject()->ops->buffer_id(device.index, memory, &first));
    assert_ok(subject()->ops->buffer_id(device.index, memory + LENGTH, &inside));
    assert_ok(gw_free(device, memory));
    assert_ok(subject()->ops->buffer_id(device.index, memory, &freed));
    require(first == inside && first != freed);
}

static void new_memory_is_zeroed_and_copies_land(void)
{
    uint8_t *source = random_host_bytes(LENGTH), *model = scratch(LENGTH);
    uint8_t *first = device_copy_of(source, LENGTH), *second = device_bytes(LENGTH);

    assert_device_bytes(second, model, LENGTH);
    device_bytes(1);
    assert_device_bytes(device_bytes(17 * MIB) + 17 * MIB - LENGTH, model, LENGTH);
    assert_ok(gw_copy(subject()->device, second + 3, first + 1001, MIB + 7));
    memcpy(model + 3, source + 1001, MIB + 7);
    assert_device_bytes(second, model, LENGTH);
    assert_device_bytes(first, source, LENGTH);
}

static void more_than_the_card_has_is_refused(void)
{
    void *memory;

    assert_refused_naming(gw_alloc(subject()->device, UINT64_C(1) << 44, &memory), -ENOMEM,
                          "bytes");
    device_bytes(1);
}

static struct gw_device place_of(const void *memory, size_t length)
{
    struct gw_placement placement;
    assert_ok(gw_memory_locate(memory, length, &placement));
    require(placement.writable && !placement.copies_only);
    return placement.device;
}

static void pointers_are_told_apart(void)
{
    struct gw_device device = subject()->device;
    uint8_t *memory = device_bytes(LENGTH), *pages = map_pages(LENGTH);
    struct gw_placement placement;

    require(gw_same_device(place_of(memory, LENGTH), device));
    require(gw_same_device(place_of(memory + LENGTH - 1, 1), device));
    assert_refused_naming(gw_memory_locate(memory + 1, LENGTH, &placement), -EFAULT, "allocation");
    require(place_of(&placement, 1).kind == GW_MEMORY_HOST);

    assert_ok(subject()->ops->pin(device.index, pages, LENGTH));
    require(place_of(pages + 5, LENGTH - 5).kind == GW_MEMORY_HOST);
    subject()->ops->unpin(device.index, pages);
}

static void an_extent_ends_with_its_allocation(void)
{
    uint8_t *memory = device_bytes(MIB);
    struct gw_placement placement;

    assert_ok(gw_memory_locate_start(memory + 5, UINT64_MAX, &placement));
    require(gw_same_device(placement.device, subject()->device) && placement.writable);
    assert_int_equal(placement.extent, MIB - 5);
    assert_ok(gw_memory_locate_start(memory + 5, 7, &placement));
    assert_int_equal(placement.extent, 7);
    require(subject()->ops->has_buffer_ids == (subject()->device.kind == GW_MEMORY_CUDA));
}

static bool has_context_on(int physical)
{
    struct fake_user user;
    enum fake_vendor vendor = (enum fake_vendor)(subject()->device.kind - GW_MEMORY_CUDA);
    return fake_card_users(vendor, physical, &user, 1) == 1 && user.contexts > 0;
}

static void only_the_card_in_use_gets_a_context(void)
{
    struct gw_device_info info = {.size = sizeof info};
    void *memory;

    set_variable("FAKE_GPUS", "2");
    set_variable("FAKE_GPU_STATE", temporary_folder());
    hook("fake_call_count");
    struct gw_device second = {subject()->device.kind, 1};
    assert_ok(gw_device_info(second, &info));
    require(place_of(&info, 1).kind == GW_MEMORY_HOST);
    require(!has_context_on(0) && !has_context_on(1));

    assert_ok(gw_alloc(second, LENGTH, &memory));
    require(gw_same_device(place_of(memory, LENGTH), second));
    assert_ok(gw_free(second, memory));
    require(!has_context_on(0) && has_context_on(1));
}

/* Otherwise the other tests would pass on it for no good reason. */
static void a_stand_in_is_strict(void)
{
    uint8_t *memory = device_bytes(KIB), *source = device_copy_of(random_host_bytes(KIB), KIB);
    size_t length;
    const uint8_t *seen = HOOK(fake_device_alias)(memory, &length);
    void *stream = application_stream();
    int ends[2];

    require(pipe(ends) == 0);
    require(write(ends[1], memory, 1) < 0 && errno == EFAULT);
    close(ends[0]);
    close(ends[1]);

    struct gw_stream_wait *hold = hold_stream(stream);
    APPLICATION(copy, memory, source, KIB, stream);
    assert_memory_equal(seen, scratch(KIB), KIB);
    release_stream_wait(hold);
    const struct gw_vendor *vendor = subject()->vendor;
    assert_refused(GW_WITHIN(vendor, 0, vendor->copy(memory + 1, source, length, stream)), -EIO);
    assert_refused(GW_WITHIN(vendor, 0, vendor->free(memory + 1)), -EIO);
    assert_refused(GW_WITHIN(vendor, 0, vendor->stream_wait(&length)), -EIO);
}

const struct test memory_tests[] = {
    TEST(the_device_is_described),
    TEST(free_memory_and_utilisation_are_read),
    TEST(every_operation_is_there),
    TEST(buffer_id_changes_when_memory_is_freed),
    TEST(new_memory_is_zeroed_and_copies_land),
    TEST(more_than_the_card_has_is_refused),
    TEST(an_extent_ends_with_its_allocation),
    TEST(pointers_are_told_apart),
    TEST(only_the_card_in_use_gets_a_context, .needs = OWN_PROCESS),
    TEST(a_stand_in_is_strict),
    {0},
};
