/* SPDX-License-Identifier: Apache-2.0 */
/* What only HIP has to get right, for rocm or dcu. It runs on a real card too. */
#include "capture.h"
#include "hook.h"
#include "memory/hip/runtime.h"
#include "subject.h"

#include <dlfcn.h>

/* As the application's own thread calls it. */
#define HIP(call, ...) (((__typeof__(gw_hip->call))runtime_symbol(#call))(__VA_ARGS__))

static void the_callers_device_stays_current(void)
{
    int count, current;

    set_variable("FAKE_GPUS", "2");
    assert_ok(gw_device_count(subject()->device.kind, &count));
    if (count < 2)
        skip_test("needs two cards");
    int other = !subject()->device.index;
    require(HIP(hipSetDevice, other) == 0);
    device_copy_of(random_host_bytes(KIB), KIB);
    require(HIP(hipGetDevice, &current) == 0);
    assert_int_equal(current, other);
}

static void our_errors_are_not_left_for_the_application(void)
{
    int (*last_error)(void) = (int (*)(void))runtime_symbol("hipGetLastError");
    struct gw_placement placement;
    void *memory;

    assert_refused(gw_alloc(subject()->device, UINT64_C(1) << 44, &memory), -ENOMEM);
    assert_int_equal(last_error(), 0);
    assert_ok(gw_memory_locate(&memory, 1, &placement));
    assert_int_equal(last_error(), 0);
}

static void managed_memory_takes_only_copies(void)
{
    int (*alloc)(void **, size_t, unsigned) =
        (int (*)(void **, size_t, unsigned))runtime_symbol("hipMallocManaged");
    struct gw_placement placement;
    void *memory;

    if (alloc(&memory, MIB, 1))
        skip_test("needs managed memory");
    assert_ok(gw_memory_locate(memory, MIB, &placement));
    assert_int_equal(placement.device.kind, subject()->device.kind);
    assert_mentions(placement.copies_only, "managed");
    require(HIP(hipFree, memory) == 0);
}

static void host_memory_is_told_apart_under_xnack(void)
{
    struct gw_placement placement;
    uint8_t *model = random_host_bytes(KIB);

    set_variable("HSA_XNACK", "1");
    assert_device_bytes(device_copy_of(model, KIB), model, KIB);
    assert_ok(gw_memory_locate(model, KIB, &placement));
    assert_int_equal(placement.device.kind, GW_MEMORY_HOST);

    /* Only HSA can say that it is not another library's device memory. */
    if (on_stand_in() && HOOK(fake_call_count)("hsa_amd_pointer_info")) {
        HOOK(fake_fail_call)("hsa_amd_pointer_info", 0, 1, 1);
        assert_refused_naming(gw_memory_locate(model, KIB, &placement), -ENOTSUP,
                              "did not allocate");
    }
}

static void a_stream_in_our_own_queues_is_not_held(void)
{
    struct gw_stream_wait *hold;
    void *stream = NULL;

    APPLICATION(stream_open, &stream);
    assert_refused_naming(subject()->ops->stream_wait(subject()->device.index, stream, &hold),
                          -ENOTSUP, "priority");
    APPLICATION(stream_close, stream);
}

static void the_legacy_stream_is_the_null_stream(void)
{
    const struct gw_memory_ops *ops = subject()->ops;
    int index = subject()->device.index, status;
    void *const legacy = (void *)1;
    struct gw_device_event *marker;

    struct gw_stream_wait *hold = hold_stream(legacy);
    void *const names[] = {NULL, legacy};
    for (size_t i = 0; i < COUNT(names); i++) {
        assert_ok(ops->stream_record(index, names[i], &marker));
        require(marker);
        assert_status(ops->event_test(index, marker), -EINPROGRESS);
        if (names[i] != legacy)
            ops->event_close(index, marker);
    }
    release_stream_wait(hold);
    assert_eventually((status = ops->event_test(index, marker)) != -EINPROGRESS);
    assert_ok(status);
    ops->event_close(index, marker);
}

static void a_capture_is_left_alone(void)
{
    check_capture("hipStreamBeginCapture", "hipStreamEndCapture",
                  "hipThreadExchangeStreamCaptureMode");
}

/* The unversioned name is ROCm's own in one folder, and a link to DTK's library in the other. */
static void the_applications_runtime_is_found_and_none_is_loaded(void)
{
    struct gw_placement placement;
    void *memory = NULL;

    assert_ok(gw_memory_locate(&memory, 1, &placement));
    require(!dlopen("libamdhip64.so", RTLD_LAZY | RTLD_NOLOAD));
    void *library = dlopen("libamdhip64.so", RTLD_NOW);
    if (!library)
        skip_test("needs libamdhip64.so on the loader's path");
    require(((int (*)(void **, size_t))dlsym(library, "hipMalloc"))(&memory, KIB) == 0);
    assert_ok(gw_memory_locate(memory, KIB, &placement));
    assert_int_equal(placement.device.kind, subject()->device.kind);
}

static const struct test tests[] = {
    TEST(the_callers_device_stays_current, .needs = OWN_PROCESS),
    TEST(our_errors_are_not_left_for_the_application),
    TEST(managed_memory_takes_only_copies),
    TEST(host_memory_is_told_apart_under_xnack, .needs = OWN_PROCESS),
    TEST(a_stream_in_our_own_queues_is_not_held),
    TEST(the_legacy_stream_is_the_null_stream),
    TEST(a_capture_is_left_alone, .needs = OWN_PROCESS),
    TEST(the_applications_runtime_is_found_and_none_is_loaded, .needs = OWN_PROCESS),
};

int main(int argc, char **argv)
{
    return run_on_device(argc, argv, tests, COUNT(tests));
}
