/* SPDX-License-Identifier: Apache-2.0 */
#include "capture.h"

#include "subject.h"

#define MODE_GLOBAL 0

void check_capture(const char *begin_name, const char *end_name, const char *exchange_name)
{
    int (*begin)(void *, unsigned) = (int (*)(void *, unsigned))runtime_symbol(begin_name);
    int (*end)(void *, void **) = (int (*)(void *, void **))runtime_symbol(end_name);
    int (*exchange)(unsigned *) = (int (*)(unsigned *))runtime_symbol(exchange_name);
    int index = subject()->device.index;
    uint8_t *model = random_host_bytes(KIB);
    void *stream = application_stream(), *graph;
    unsigned mode = MODE_GLOBAL;
    struct gw_device_event *marker;
    struct gw_stream_wait *hold;

    if (!begin || !end || !exchange ||
        GW_WITHIN(subject()->vendor, index, begin(stream, MODE_GLOBAL))) {
        require(!on_stand_in());
        skip_test("needs graph capture");
    }
    assert_refused_naming(subject()->ops->stream_record(index, stream, &marker), -EINVAL,
                          "capturing");
    assert_refused_naming(subject()->ops->stream_wait(index, stream, &hold), -EINVAL, "capturing");
    assert_device_bytes(device_copy_of(model, KIB), model, KIB);
    require(GW_WITHIN(subject()->vendor, index, end(stream, &graph)) == 0);
    require(exchange(&mode) == 0 && mode == MODE_GLOBAL);
}
