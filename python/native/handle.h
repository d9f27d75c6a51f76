/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A handle wraps a pointer of the library. The GIL guards its fields. The garbage collector sees
 * only what a region, list or layout keeps, so a handle always goes before its node, and its memory
 * after it.
 */
#ifndef PYTHON_HANDLE_H
#define PYTHON_HANDLE_H

#include "native.h"

#include <sys/queue.h>

enum kind { REQUEST, LIST, LAYOUT, REMOTE, SUBSCRIBER, PUBLISHER, JOB, PEER, REGION, NODE };

TAILQ_HEAD(handles, handle);

struct handle {
    PyObject ob_base;
    enum kind kind;
    void *pointer; /* NULL before it is made, and once it is freed */
    struct handle *node;
    struct handle *peer;
    PyObject *keep; /* what must outlive the pointer */
    TAILQ_ENTRY(handle) sibling;
    unsigned forks; /* how many lay behind the process that made it */
    int users;      /* calls under way without the GIL; for a node, those of its children too */
    bool closed;    /* no more calls may start */
    bool freeing;
    bool held; /* the node has a reference */
    union {
        struct {
            struct handles children[NODE];
            struct handles running; /* requests that have no event, each with a reference */
            int joining;
            int fencing;
            int peers_closing;
        } as_node;
        struct {
            bool quiet; /* connect() reports the outcome, so no event does */
            uint64_t fences;
            uint64_t told;  /* the latest fence that was seen to fail for an earlier request */
            PyObject *lost; /* why a dropped request failed, until a fence has said so */
            uint64_t lost_fences; /* of the latest such request */
        } as_peer;
        struct {
            TAILQ_ENTRY(handle) link;
            uint64_t fences; /* of its peer, when it was posted */
            uint64_t tag;    /* the program's; the library has the handle's address */
            time_t posted;
            bool fenced;
            bool reports; /* then it is held until its event is read */
            bool running;
            bool seen;
            bool cancelled;
        } as_request;
    };
};

static inline struct handle *first_child(const struct handle *node, int kind)
{
    return TAILQ_FIRST(&node->as_node.children[kind]);
}

static inline struct handle *next_child(const struct handle *child)
{
    return TAILQ_NEXT(child, sibling);
}

extern PyMethodDef handle_functions[];

bool handles_start(PyObject *module);

/* For "O&". Each checks only the kind: whether it is open can change until the call begins. */
int as_node(PyObject *object, void *handle);
int as_region(PyObject *object, void *handle);
int as_peer(PyObject *object, void *handle);
int as_remote(PyObject *object, void *handle);
int as_request(PyObject *object, void *handle);
int as_job(PyObject *object, void *handle);
int as_publisher(PyObject *object, void *handle);
int as_subscriber(PyObject *object, void *handle);
int as_any(PyObject *object, void *handle);

/* Fills `handles` from a tuple, by one of those. */
bool as_each(PyObject *tuple, int (*convert)(PyObject *, void *), struct handle **handles);

/*
 * Made before the call that fills its pointer. The node and the peer are those of `origin`. Making
 * a region, list or layout may start a collection, and so run Python code.
 */
struct handle *handle_new(enum kind kind, struct handle *origin, PyObject *keep);

/* Straight after that call, with no Python code between. On failure it drops it and raises. */
PyObject *handle_made(struct handle *handle, int status);

void handle_hold(struct handle *handle);
void handle_let_go(struct handle *handle);

/* Raises unless calls may start. The answer holds until Python code runs. */
bool handle_usable(const struct handle *handle);

/* Gives 0 once it is freed, or -EBUSY for a region that is in use after timeout_ms. */
int handle_close(struct handle *handle, int timeout_ms);

/* Between these two the GIL is released, and the handles, all of one node, cannot be freed. */
struct call {
    struct handle *const *handles;
    size_t count;
    PyThreadState *thread;
};
bool call_begin(struct call *call, struct handle *const *handles, size_t count);
void call_end(struct call *call);

/* In prepare.c. Packed blocks name their regions and remotes by their places in two tuples. */
struct blocks {
    PyObject *regions;
    PyObject *remotes;
    const void *packed;
    Py_ssize_t size;
    /* Set by blocks_read. */
    void *rows; /* with pointers; the caller frees it, even after a failure */
    size_t count;
    struct handle **handles; /* the regions, then the remotes */
    size_t handle_count;
};

#define BLOCKS_FORMAT "O!O!y#"
#define BLOCKS_ARGUMENTS(blocks)                                                          \
    &PyTuple_Type, &(blocks).regions, &PyTuple_Type, &(blocks).remotes, &(blocks).packed, \
        &(blocks).size

/* A row is a struct gw_block, or a struct gw_layer, which starts with one. */
bool blocks_read(struct blocks *blocks, size_t row_size);

/* In weights.c. For any handle: makes a pull that uses it end soon. */
void pull_interrupt(const struct handle *subscriber);

/* In request.c. */
void request_track(struct handle *request);
void request_untrack(struct handle *request);
void requests_reap(struct handle *node, bool all);

/* For a GW_EVENT_DONE, `dropped` if the program will not see it: its fields. */
PyObject *request_reported(const struct gw_request_info *info, bool dropped);

#endif
