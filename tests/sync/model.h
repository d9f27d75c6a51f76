/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Made-up tensors whose every byte at every version is known, arrays that hold parts of them, and
 * ranks and workers that hold those arrays.
 */
#ifndef TESTS_SYNC_MODEL_H
#define TESTS_SYNC_MODEL_H

#include "check.h"

#include <gpuwire.h>
#include <stdbool.h>

#define MOST_AXES 4

/* One word in 61 changes at each version, and every word at each multiple of `dense_every`. */
struct history {
    uint64_t seed;
    uint64_t dense_every;
};

struct whole {
    char name[16];
    size_t itemsize;
    size_t axis_count;
    uint64_t shape[MOST_AXES];
};

struct array {
    const struct whole *whole;
    uint64_t offsets[MOST_AXES];
    uint64_t shape[MOST_AXES];

    /* Set by array_open. */
    int64_t strides[MOST_AXES];
    struct gw_device device;
    uint8_t *memory;
    uint64_t size;
    uint64_t first; /* the offset of the element whose indices are all 0 */
};

/* All of the tensor. */
struct array array_of(const struct whole *whole);

/* With `scrambled` its axes come in any order and direction, with gaps, at any alignment. */
void array_open(struct array *array, struct gw_device device, bool scrambled);
void array_close(struct array *array);

struct gw_tensor array_tensor(const struct array *array);
uint64_t array_bytes(const struct array *array);

void array_fill(const struct array *array, struct history history, uint64_t version);
/* Also that its gaps are untouched. */
bool array_holds(const struct array *array, struct history history, uint64_t version);

/* A job whose ranks listen at these addresses. */
gw_job *job_of(gw_node *node, int rank, int rank_count, const char *const *addresses);

/* ---- Ranks and workers in one process ---- */

#define MOST_RANKS 4
#define WORKERS 2
#define TENSORS 5
#define TEST(name) static void name(__attribute__((unused)) void **state)

struct member {
    gw_node *node;
    struct array arrays[TENSORS];
    struct gw_tensor tensors[TENSORS];
    size_t count;
    gw_publisher *publisher;
    gw_subscriber *subscriber;
};

extern struct member ranks[MOST_RANKS], workers[WORKERS];
extern struct gw_device devices[]; /* the host first */
extern size_t device_count;
extern enum gw_transport worker_transport;

/* Opens the nodes and runs the tests, with the workers on tcp and then local, or on verbs. */
int run_members(const struct CMUnitTest *tests, size_t count, bool on_verbs);

void start_members(int rank_count, uint64_t publisher_flags, uint64_t subscriber_flags);
/* Each test's teardown. */
int stop_members(void **state);

void give(struct member *member, struct array array, struct gw_device device, bool scrambled);
void publish(struct member *rank, struct history history, uint64_t version);
int try_pull(struct member *worker, uint64_t version, int timeout_ms, struct gw_update *update);
/* It must succeed, and bring every byte of one version. */
struct gw_update pull(struct member *worker, struct history history, uint64_t version);

#endif
