/* SPDX-License-Identifier: Apache-2.0 */
#include "handle.h"

#include <pthread.h>

#define NAP_US 500
/* As long as gw_close waits for a stopped peer. */
#define PATIENCE_MS 3000

static const char *const names[] = {
    [REQUEST] = "request",       [LIST] = "list", [LAYOUT] = "layout",
    [REMOTE] = "remote",         [JOB] = "job",   [PEER] = "peer",
    [REGION] = "region",         [NODE] = "node", [PUBLISHER] = "publisher",
    [SUBSCRIBER] = "subscriber",
};

static PyTypeObject *handle_type;
static PyTypeObject *collected_type; /* of regions, lists and layouts */
static unsigned forks;
static unsigned long exiting_thread;

int as_any(PyObject *object, void *handle)
{
    if ((Py_TYPE(object) != handle_type && Py_TYPE(object) != collected_type) ||
        !((struct handle *)object)->node) {
        PyErr_SetString(PyExc_TypeError, "a handle of gpuwire is needed");
        return 0;
    }
    *(struct handle **)handle = (struct handle *)object;
    return 1;
}

#define CONVERTER(name, wanted)                                                    \
    int name(PyObject *object, void *handle)                                       \
    {                                                                              \
        if (as_any(object, handle) && ((struct handle *)object)->kind == (wanted)) \
            return 1;                                                              \
        PyErr_Format(PyExc_TypeError, "a %s is needed", names[wanted]);            \
        return 0;                                                                  \
    }
CONVERTER(as_node, NODE)
CONVERTER(as_region, REGION)
CONVERTER(as_peer, PEER)
CONVERTER(as_remote, REMOTE)
CONVERTER(as_request, REQUEST)
CONVERTER(as_job, JOB)
CONVERTER(as_publisher, PUBLISHER)
CONVERTER(as_subscriber, SUBSCRIBER)

bool as_each(PyObject *tuple, int (*convert)(PyObject *, void *), struct handle **handles)
{
    for (Py_ssize_t i = 0, count = PyTuple_Size(tuple); i < count; i++)
        if (!convert(PyTuple_GetItem(tuple, i), &handles[i]))
            return false;
    return true;
}

struct handle *handle_new(enum kind kind, struct handle *origin, PyObject *keep)
{
    bool collected = kind == REGION || kind == LIST || kind == LAYOUT;
    struct handle *handle =
        (struct handle *)PyType_GenericAlloc(collected ? collected_type : handle_type, 0);
    if (!handle)
        return NULL;
    handle->kind = kind;
    handle->forks = forks;
    handle->keep = keep;
    Py_XINCREF(keep);
    if (kind == NODE) {
        handle->node = handle;
        for (int i = 0; i < NODE; i++)
            TAILQ_INIT(&handle->as_node.children[i]);
        TAILQ_INIT(&handle->as_node.running);
        return handle;
    }
    handle->node = origin->node;
    handle->peer = origin->kind == PEER ? origin : origin->peer;
    Py_INCREF((PyObject *)handle->node);
    Py_XINCREF((PyObject *)handle->peer);
    return handle;
}

PyObject *handle_made(struct handle *handle, int status)
{
    if (status) {
        outcome(status);
        Py_DECREF((PyObject *)handle);
        return NULL;
    }
    if (handle->kind != NODE) {
        TAILQ_INSERT_TAIL(&handle->node->as_node.children[handle->kind], handle, sibling);
        if (handle->node->closed)
            handle_hold(handle);
    }
    return (PyObject *)handle;
}

void handle_hold(struct handle *handle)
{
    if (!handle->held)
        Py_INCREF((PyObject *)handle);
    handle->held = true;
}

void handle_let_go(struct handle *handle)
{
    if (handle->held) {
        handle->held = false;
        Py_DECREF((PyObject *)handle);
    }
}

/* ---- Calls ---- */

bool handle_usable(const struct handle *handle)
{
    char sentence[64];

    if (handle->forks != forks)
        return fail(-EBADF, "the node belongs to the process that forked this one");
    if (!handle->closed && !handle->node->closed)
        return true;
    /* A daemon thread ends without a traceback. */
    if (exiting_thread && exiting_thread != PyThread_get_thread_ident()) {
        PyErr_SetNone(PyExc_SystemExit);
        return false;
    }
    snprintf(sentence, sizeof sentence, "the %s is closed",
             names[handle->node->closed ? NODE : handle->kind]);
    return fail(-EBADF, sentence);
}

static void count_users(const struct call *call, int change)
{
    for (size_t i = 0; i < call->count; i++) {
        call->handles[i]->users += change;
        if (call->handles[i]->kind != NODE)
            call->handles[i]->node->users += change;
    }
}

static void leave_python(struct call *call, struct handle *const *handles, size_t count)
{
    *call = (struct call){.handles = handles, .count = count};
    count_users(call, 1);
    call->thread = PyEval_SaveThread();
}

bool call_begin(struct call *call, struct handle *const *handles, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!handle_usable(handles[i]))
            return false;
        if (handles[i]->node != handles[0]->node)
            return fail(-EINVAL, "these belong to different nodes");
    }
    leave_python(call, handles, count);
    return true;
}

void call_end(struct call *call)
{
    PyEval_RestoreThread(call->thread);
    count_users(call, -1);
}

/* ---- Closing ---- */

static void nap(void)
{
    PyThreadState *thread = PyEval_SaveThread();
    usleep(NAP_US);
    PyEval_RestoreThread(thread);
}

/* The pointer is freed. This may drop the last reference. */
static void forget(struct handle *handle)
{
    PyObject *keep = handle->keep;

    TAILQ_REMOVE(&handle->node->as_node.children[handle->kind], handle, sibling);
    handle->pointer = NULL;
    handle->keep = NULL;
    handle->closed = true;
    if (handle->kind == REQUEST)
        request_untrack(handle);
    handle_let_go(handle);
    Py_XDECREF(keep);
}

static int free_child(struct handle *handle, int timeout_ms)
{
    struct handle *node = handle->node;
    struct call call;
    int status = 0;

    if (handle->kind == REQUEST) {
        gw_request_free(handle->pointer);
    } else if (handle->kind == REMOTE) {
        gw_remote_free(handle->pointer);
    } else {
        handle->freeing = true;
        node->as_node.peers_closing += handle->kind == PEER;
        leave_python(&call, &node, 1);
        if (handle->kind == REGION)
            status = gw_deregister(handle->pointer, timeout_ms);
        else if (handle->kind == PEER)
            gw_peer_free(handle->pointer);
        else if (handle->kind == LIST)
            gw_list_free(handle->pointer);
        else if (handle->kind == LAYOUT)
            gw_layout_free(handle->pointer);
        else if (handle->kind == PUBLISHER)
            gw_publisher_close(handle->pointer);
        else if (handle->kind == SUBSCRIBER)
            gw_subscriber_close(handle->pointer);
        else
            gw_job_free(handle->pointer);
        call_end(&call);
        node->as_node.peers_closing -= handle->kind == PEER;
        handle->freeing = false;
    }
    if (status == 0)
        forget(handle);
    return status;
}

/* Memory that a stopped peer may still reach is kept for good. */
static void deregister_all(struct handle *node)
{
    int patience = PATIENCE_MS;

    for (struct handle *region = first_child(node, REGION); region; region = next_child(region)) {
        if (region->pointer && gw_deregister(region->pointer, 0) == 0)
            region->pointer = NULL;
    }
    for (struct handle *region = first_child(node, REGION); region; region = next_child(region)) {
        if (region->pointer && gw_deregister(region->pointer, patience)) {
            region->keep = NULL;
            patience = 0;
        } else {
            region->pointer = NULL;
        }
    }
}

/* From here on no child is freed on its own. */
static void hold_children(struct handle *node)
{
    for (int kind = 0; kind < NODE; kind++) {
        for (struct handle *child = first_child(node, kind); child; child = next_child(child)) {
            if (child->freeing)
                continue;
            handle_hold(child);
            if (kind == PEER)
                gw_disconnect(child->pointer, 0); /* ends lookups and waits */
        }
    }
}

static void close_node(struct handle *node)
{
    struct handles *children = node->as_node.children;

    node->closed = true;
    if (!node->freeing)
        hold_children(node);
    while (node->pointer && (node->users > node->as_node.joining || node->freeing)) {
        for (struct handle *child = first_child(node, SUBSCRIBER); child; child = next_child(child))
            pull_interrupt(child);
        nap();
    }
    if (!node->pointer)
        return;
    hold_children(node);

    /* Nothing interrupts gw_join. Its thread comes back here, and does the rest. */
    bool for_good = !node->as_node.joining;
    node->freeing = true;
    PyThreadState *thread = PyEval_SaveThread();
    deregister_all(node);
    if (for_good) {
        for (struct handle *job = first_child(node, JOB); job; job = next_child(job)) {
            gw_job_free(job->pointer);
        }
        gw_close(node->pointer);
    }
    PyEval_RestoreThread(thread);
    node->freeing = for_good;
    if (for_good)
        node->pointer = NULL;
    for (int kind = 0; for_good && kind < NODE; kind++)
        while (!TAILQ_EMPTY(&children[kind]))
            forget(TAILQ_FIRST(&children[kind]));
}

int handle_close(struct handle *handle, int timeout_ms)
{
    struct handle *node = handle->node;

    if (handle->forks != forks || !node->pointer)
        return 0;
    if (handle == node) {
        requests_reap(node, true); /* so that their failures are logged */
        close_node(node);
        return 0;
    }
    if (handle->kind == PEER && !handle->closed && !node->closed)
        gw_disconnect(handle->pointer, 0);
    handle->closed = true;
    while (handle->users || handle->freeing || (node->freeing && node->pointer)) {
        pull_interrupt(handle);
        nap();
    }
    return node->pointer && handle->pointer ? free_child(handle, timeout_ms) : 0;
}

/* An array may refer to its own region. A forked child cannot free that, so it sees no cycle. */
static int traverse(PyObject *object, visitproc visit, void *arg)
{
    struct handle *handle = (struct handle *)object;

    if (handle->forks == forks)
        Py_VISIT(handle->keep);
    return 0;
}

/* The collector calls this before it clears any array of the cycle, and spares all if it is held.
 */
static void finalize(PyObject *object)
{
    struct handle *handle = (struct handle *)object;
    PyObject *type;
    PyObject *value;
    PyObject *traceback;

    /* Another finalizer of the cycle may have closed it, or put it back to use. */
    if (!handle->pointer || handle->forks != forks || handle->held || handle->freeing)
        return;
    PyErr_Fetch(&type, &value, &traceback);
    handle->closed = true;
    if (handle->users || free_child(handle, 0))
        handle_hold(handle);
    PyErr_Restore(type, value, traceback);
}

static void deallocate(PyObject *object)
{
    struct handle *handle = (struct handle *)object;
    PyObject *type;
    PyObject *value;
    PyObject *traceback;

    PyTypeObject *own_type = Py_TYPE(object);
    if (own_type == collected_type)
        PyObject_GC_UnTrack(object);
    /* What cannot be freed stays allocated, with all that it keeps. */
    if (handle->pointer && handle->forks != forks)
        return;
    PyErr_Fetch(&type, &value, &traceback);
    if (handle->pointer && handle->kind == NODE) {
        close_node(handle);
    } else if (handle->pointer && handle->node->pointer && free_child(handle, 0)) {
        handle->held = true;
        Py_INCREF(object);
        PyErr_Restore(type, value, traceback);
        return;
    }
    Py_XDECREF(handle->keep);
    Py_XDECREF((PyObject *)handle->peer);
    if (handle->kind == PEER)
        Py_XDECREF(handle->as_peer.lost);
    if (handle->node != handle)
        Py_XDECREF((PyObject *)handle->node);
    (own_type == collected_type ? PyObject_GC_Del : PyObject_Free)(object);
    Py_DECREF((PyObject *)own_type);
    PyErr_Restore(type, value, traceback);
}

static void count_fork(void)
{
    forks++;
}

bool handles_start(PyObject *module)
{
    static PyType_Slot slots[] = {{Py_tp_dealloc, (void *)deallocate},
                                  {Py_tp_traverse, (void *)traverse},
                                  {Py_tp_finalize, (void *)finalize},
                                  {0, NULL}};
    static PyType_Spec spec = {"gpuwire._native.Handle", sizeof(struct handle), 0,
                               Py_TPFLAGS_DEFAULT, slots};
    static PyType_Spec collected_spec = {"gpuwire._native.CollectedHandle", sizeof(struct handle),
                                         0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, slots};

    if (pthread_atfork(NULL, NULL, count_fork))
        return PyErr_NoMemory();
    handle_type = (PyTypeObject *)PyType_FromSpec(&spec);
    collected_type = handle_type ? (PyTypeObject *)PyType_FromSpec(&collected_spec) : NULL;
    return collected_type && PyObject_SetAttrString(module, "Handle", (PyObject *)handle_type) == 0;
}

DEFINE(close)
{
    struct handle *handle;
    int timeout_ms = 0;

    if (!PyArg_ParseTuple(arguments, "O&|i", as_any, &handle, &timeout_ms))
        return NULL;
    return outcome(handle_close(handle, timeout_ms));
}

DEFINE(is_closed)
{
    struct handle *handle;

    if (!PyArg_ParseTuple(arguments, "O&", as_any, &handle))
        return NULL;
    return PyBool_FromLong(handle->closed || handle->node->closed || handle->forks != forks);
}

DEFINE(exiting)
{
    (void)arguments;
    exiting_thread = PyThread_get_thread_ident();
    return outcome(0);
}

PyMethodDef handle_functions[] = {FUNCTION(close), FUNCTION(is_closed), FUNCTION(exiting), {0}};
