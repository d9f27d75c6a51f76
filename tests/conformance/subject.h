/* SPDX-License-Identifier: Apache-2.0 */
/* The device under test, and the little of its runtime that a test needs to act as an application.
 */
#ifndef TESTS_CONFORMANCE_SUBJECT_H
#define TESTS_CONFORMANCE_SUBJECT_H

#include "memory/vendor/vendor.h"
#include "support.h"

struct subject {
    struct gw_device device;
    const struct gw_memory_ops *ops;
    const struct gw_vendor *vendor;
    const char *create_stream; /* the symbols of the runtime's calls */
    const char *copy;
    const char *copy_2d;
    const char *export_dmabuf;
    unsigned stream_flags;
    int fault; /* an error of the runtime's */
};

/* Takes DEVICE off the front of the arguments, and then runs the tests as harness.h says. */
int run_on_device(int argc, char **argv, const struct test *tests, size_t count);

/* Starts its runtime. No such device is a failure. */
const struct subject *subject(void);

/* NULL if the runtime has no such symbol. */
void *runtime_symbol(const char *name);
bool on_stand_in(void);
/* These skip the test on a real card. */
void *hook(const char *name);
#define HOOK(name) ((__typeof__(name) *)hook(#name))

/* A call of vendor.h that must succeed. */
#define APPLICATION(call, ...)                                      \
    assert_ok(GW_WITHIN(subject()->vendor, subject()->device.index, \
                        subject()->vendor->call(__VA_ARGS__)))

/* Of normal priority. These last until the test ends. */
void *application_stream(void);
uint8_t *device_bytes(size_t length);
uint8_t *random_host_bytes(size_t length);
/* On the device, and equal to the model. */
uint8_t *device_copy_of(const uint8_t *model, size_t length);
struct gw_stream_wait *hold_stream(void *stream);
void release_at_end(struct gw_stream_wait *hold);
void release_stream_wait(struct gw_stream_wait *hold);

void check_device_bytes(struct where where, const void *memory, const void *model, size_t length);
#define assert_device_bytes(memory, model, length) check_device_bytes(WHERE, memory, model, length)

/*
 * Exports a range and checks the descriptor: its size, and on a stand-in its bytes. Gives how much
 * of the range it covers. Skips the test, with the reason, if the driver has no dmabuf.
 */
uint64_t check_dmabuf(uint8_t *memory, size_t length);

/* The parts of the suite. Each ends with a row of zeroes. */
extern const struct test memory_tests[], queue_tests[], stream_tests[], rdma_tests[],
    transfer_tests[];

#endif
