/* SPDX-License-Identifier: Apache-2.0 */
/* Markers in an application's streams, and holding those up. */
#include "subject.h"

#define LENGTH (64 * KIB)
#define PAST_EVERY_LIMIT 33

static void check_hold_and_marker(void *stream)
{
    const struct gw_memory_ops *ops = subject()->ops;
    int index = subject()->device.index, status;
    uint8_t *model = random_host_bytes(LENGTH);
    uint8_t *source = device_copy_of(model, LENGTH), *target = device_bytes(LENGTH);
    struct gw_device_event *marker;

    struct gw_stream_wait *first = hold_stream(stream), *second = hold_stream(stream);
    APPLICATION(copy, target, source, LENGTH, stream);
    assert_ok(ops->stream_record(index, stream, &marker));
    require(marker);
    release_stream_wait(second);
    nap_ms(SETTLE_MS);
    assert_status(ops->event_test(index, marker), -EINPROGRESS);

    release_stream_wait(first);
    assert_eventually((status = ops->event_test(index, marker)) != -EINPROGRESS);
    assert_ok(status);
    ops->event_close(index, marker);
    assert_device_bytes(target, model, LENGTH);

    APPLICATION(stream_wait, stream);
    assert_ok(ops->stream_record(index, stream, &marker));
    require(!marker);
}

static void a_stream_waits_for_its_holds(void)
{
    check_hold_and_marker(application_stream());
}

static void so_does_the_default_stream(void)
{
    check_hold_and_marker(NULL);
}

static void one_stream_too_many_is_refused(void)
{
    struct gw_stream_wait *first = hold_stream(application_stream()), *hold;
    int status = 0;
    void *stream = NULL;

    for (int i = 0; i < PAST_EVERY_LIMIT && status == 0; i++) {
        stream = application_stream();
        status = subject()->ops->stream_wait(subject()->device.index, stream, &hold);
        if (status == 0)
            release_at_end(hold);
    }
    assert_status(status, -EAGAIN);
    assert_mentions(gw_last_error(), "gw_wait");
    release_stream_wait(first);
    hold_stream(stream);
}

const struct test stream_tests[] = {
    TEST(a_stream_waits_for_its_holds),
    TEST(so_does_the_default_stream),
    TEST(one_stream_too_many_is_refused),
    {0},
};
