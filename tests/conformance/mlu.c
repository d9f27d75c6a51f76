/* SPDX-License-Identifier: Apache-2.0 */
/* What only CNDrv has to get right. It runs on a real card too. */
#include "capture.h"
#include "hook.h"
#include "memory/mlu/driver.h"
#include "memory/monitor.h"
#include "subject.h"

#include <stdlib.h>

/* Creating it makes it current. */
static void *context_of_the_applications_own(void)
{
    int (*create)(void **, unsigned, gw_cn_device) =
        (int (*)(void **, unsigned, gw_cn_device))runtime_symbol("cnCtxCreate");
    gw_cn_device device;
    void *context;

    require(gw_cn.cnDeviceGet(&device, subject()->device.index) == 0);
    require(create(&context, 0, device) == 0);
    return context;
}

static void the_callers_context_stays_current(void)
{
    void *current;

    device_bytes(KIB);
    require(gw_cn.cnCtxGetCurrent(&current) == 0 && !current);
    void *own = context_of_the_applications_own();
    device_copy_of(random_host_bytes(KIB), KIB);
    require(gw_cn.cnCtxGetCurrent(&current) == 0 && current == own);
}

static void memory_of_another_context_is_refused(void)
{
    struct gw_placement placement;
    gw_cn_address address;

    context_of_the_applications_own();
    require(gw_cn.cnMalloc(&address, KIB) == 0);
    assert_refused_naming(gw_memory_locate((void *)address, KIB, &placement), -ENOTSUP,
                          "shared context");
    require(gw_cn.cnFree(address) == 0);
}

struct attempt {
    void *queue;
    struct gw_stream_wait *hold;
    int status;
};

static int try_to_hold(void *argument)
{
    struct attempt *it = argument;
    it->status = subject()->ops->stream_wait(subject()->device.index, it->queue, &it->hold);
    return 0;
}

static int hold_from_two_threads(void *queue)
{
    struct attempt second = {.queue = queue};

    struct gw_stream_wait *first = hold_stream(queue);
    run_threads(try_to_hold, &second, 1, sizeof second);
    if (second.status == 0)
        subject()->ops->wait_release(second.hold);
    release_stream_wait(first);
    APPLICATION(stream_wait, queue);
    return second.status;
}

/* Only one queue may wait at a time. The numbers are those of cn_api.h. */
static void two_threads_share_only_the_legacy_queue(void)
{
    assert_int_equal(hold_from_two_threads((void *)2), 0);
    assert_int_equal(hold_from_two_threads((void *)1), -EAGAIN);
    assert_int_equal(hold_from_two_threads(NULL), -EAGAIN);
}

static void a_capture_is_left_alone(void)
{
    check_capture("cnQueueBeginCapture", "cnQueueEndCapture", "cnThreadExchangeQueueCaptureMode");
}

static void a_job_gets_its_card_in_the_list_that_comes_first(void)
{
    struct gw_card *cards = scratch(GW_MAX_DEVICES * sizeof *cards);
    int count;

    set_variable("FAKE_GPUS", "3");
    set_variable("CN_VISIBLE_DEVICES", "2,0");
    set_variable("MLU_VISIBLE_DEVICES", "1");
    hook("fake_call_count");
    assert_refused_naming(gw_cards_list(GW_MEMORY_MLU, cards, &count), -EINVAL, "differ");

    unsetenv("MLU_VISIBLE_DEVICES");
    assert_ok(gw_cards_list(GW_MEMORY_MLU, cards, &count));
    assert_int_equal(count, 2);
    assert_ok(gw_cards_show_only(cards, 1));
    assert_string_equal(getenv("CN_VISIBLE_DEVICES"), "2");
    assert_string_equal(getenv("MLU_VISIBLE_DEVICES"), "2");
}

static void peerable_memory_is_a_setting(void)
{
    device_bytes(KIB);
    assert_int_equal(HOOK(fake_call_count)("cnMallocPeerAble"), 0);
    set_variable("GPUWIRE_MLU_PEERABLE", "1");
    device_bytes(KIB);
    assert_int_equal(HOOK(fake_call_count)("cnMallocPeerAble"), 1);
}

static struct gw_share share_of(void *memory)
{
    struct gw_share share;
    assert_ok(subject()->ops->share(subject()->device.index, memory, KIB, 0, &share));
    return share;
}

static void a_new_allocation_at_an_old_address_gets_a_new_handle(void)
{
    void *memory, *again;

    hook("fake_call_count");
    assert_ok(gw_alloc(subject()->device, KIB, &memory));
    struct gw_share first = share_of(memory), repeated = share_of(memory);
    assert_memory_equal(first.handle, repeated.handle, sizeof first.handle);
    assert_ok(gw_free(subject()->device, memory));

    again = device_bytes(KIB);
    require(again == memory);
    struct gw_share second = share_of(again);
    assert_memory_not_equal(first.handle, second.handle, sizeof first.handle);
}

static const struct test tests[] = {
    TEST(the_callers_context_stays_current, .needs = OWN_PROCESS),
    TEST(memory_of_another_context_is_refused, .needs = OWN_PROCESS),
    TEST(two_threads_share_only_the_legacy_queue),
    TEST(a_capture_is_left_alone, .needs = OWN_PROCESS),
    TEST(a_job_gets_its_card_in_the_list_that_comes_first, .needs = OWN_PROCESS),
    TEST(peerable_memory_is_a_setting),
    TEST(a_new_allocation_at_an_old_address_gets_a_new_handle),
};

int main(int argc, char **argv)
{
    return run_on_device(argc, argv, tests, COUNT(tests));
}
