/* SPDX-License-Identifier: Apache-2.0 */
/* The node keeps a request, and so its memory, until it has ended, even if the program drops it. */
#include "handle.h"

#include <time.h>

/* Each post looks at this many that must stay, so the cost is constant and none is left behind. */
#define REAP_MISSES 2
/* gw_wait_any checks its whole array, however soon it finds a request that has ended. */
#define LOOK_AHEAD 64

void request_track(struct handle *request)
{
    Py_INCREF((PyObject *)request);
    request->as_request.running = true;
    request->as_request.posted = time(NULL);
    TAILQ_INSERT_TAIL(&request->node->as_node.running, request, as_request.link);
}

void request_untrack(struct handle *request)
{
    if (!request->as_request.running)
        return;
    request->as_request.running = false;
    TAILQ_REMOVE(&request->node->as_node.running, request, as_request.link);
    Py_DECREF((PyObject *)request);
}

/* Unlike gw_wait, this does not count as seeing the result. */
static bool has_ended(const struct handle *request)
{
    gw_request *pointer = request->pointer;
    size_t index;
    return gw_wait_any(&pointer, 1, 0, &index) == 0;
}

/* Keeps a failure that the program has not seen for the next fence, and logs it. */
static void note_lost(const struct handle *request, int status, const char *sentence)
{
    struct handle *peer = request->peer;
    PyObject *cause = PyBytes_FromString(sentence);

    if (!cause)
        return;
    if (!peer->as_peer.lost || request->as_request.fences >= peer->as_peer.lost_fences) {
        /* A fence that was doomed says less than the failure that is kept already. */
        if (!peer->as_peer.lost || peer->as_peer.lost_fences < peer->as_peer.told ||
            status != -ECANCELED) {
            Py_XDECREF(peer->as_peer.lost);
            Py_INCREF(cause);
            peer->as_peer.lost = cause;
        }
        peer->as_peer.lost_fences = request->as_request.fences;
    }
    report_lost(PyBytes_AsString(cause));
    Py_DECREF(cause);
}

/* The log runs Python code, which must not find the request among the running. */
static void reap(struct handle *request)
{
    Py_INCREF((PyObject *)request);
    request_untrack(request);
    int status = request->as_request.seen ? 0 : gw_wait(request->pointer, 0);
    if (status)
        note_lost(request, status, gw_last_error());
    Py_DECREF((PyObject *)request);
}

/* A fence that was cancelled, or met its deadline, has said nothing of the requests before it. */
static void note_result(const struct handle *request, int status)
{
    struct handle *peer = request->peer;

    if (status == -ECANCELED && !request->as_request.cancelled &&
        request->as_request.fences > peer->as_peer.told)
        peer->as_peer.told = request->as_request.fences;
}

void requests_reap(struct handle *node, bool all)
{
    struct handles *running = &node->as_node.running;
    struct handle *request;
    size_t misses = REAP_MISSES;

    for (request = TAILQ_FIRST(running); all && request;
         request = TAILQ_NEXT(request, as_request.link))
        misses++;
    while (misses && !node->closed && !node->as_node.fencing && (request = TAILQ_FIRST(running))) {
        bool dropped = Py_REFCNT((PyObject *)request) == 1;
        /* Its own array may be all that refers to it. Asking about each would slow a pipeline. */
        bool lingers = request->keep && request->as_request.posted != time(NULL);
        bool ended = (dropped || lingers) && has_ended(request);
        if (dropped && ended) {
            reap(request);
            continue;
        }
        TAILQ_REMOVE(running, request, as_request.link);
        TAILQ_INSERT_TAIL(running, request, as_request.link);
        misses--;
        if (ended)
            Py_CLEAR(request->keep);
    }
}

/* Gives whether all must now be reaped, lest those which doomed this fence doom the next too. */
static bool conclude(struct handle *request, int status)
{
    request->as_request.seen = true;
    note_result(request, status);
    request_untrack(request);
    Py_CLEAR(request->keep);
    return status && request->as_request.fenced;
}

/* Takes the cause over. */
static PyObject *raise_failure(const struct handle *request, int status, PyObject *cause)
{
    if (cause && handle_usable(request))
        fail(status, PyBytes_AsString(cause));
    Py_XDECREF(cause);
    return NULL;
}

DEFINE(wait)
{
    struct handle *request;
    int timeout_ms;
    struct call call;

    if (!PyArg_ParseTuple(arguments, "O&i", as_request, &request, &timeout_ms) ||
        !call_begin(&call, &request, 1))
        return NULL;
    int status = gw_wait(request->pointer, timeout_ms);
    call_end(&call);
    if (status == -EINPROGRESS)
        return PyBool_FromLong(false);
    PyObject *cause = status ? PyBytes_FromString(gw_last_error()) : NULL;
    requests_reap(request->node, conclude(request, status));
    return status ? raise_failure(request, status, cause) : PyBool_FromLong(true);
}

/* Sets those that have ended to NULL, and counts them. */
static size_t strike_out_ended(gw_request **pointers, size_t count)
{
    size_t ended = 0;

    for (size_t from = 0, index; from < count;) {
        size_t some = count - from < LOOK_AHEAD ? count - from : LOOK_AHEAD;
        if (gw_wait_any(pointers + from, some, 0, &index)) {
            from += some;
            continue;
        }
        from += index;
        pointers[from++] = NULL;
        ended++;
    }
    return ended;
}

static PyObject *wait_any(struct handle **handles, gw_request **pointers, size_t count,
                          int timeout_ms)
{
    struct call call;
    size_t ended = 0;
    size_t index;

    if (!call_begin(&call, handles, count))
        return NULL;
    for (size_t i = 0; i < count; i++)
        pointers[i] = handles[i]->pointer;
    int status = gw_wait_any(pointers, count, timeout_ms, &index);
    if (status == 0) {
        pointers[index] = NULL;
        ended = 1 + strike_out_ended(pointers + index + 1, count - index - 1);
    }
    call_end(&call);
    if (status && status != -EINPROGRESS)
        return outcome(status);

    PyObject *indices = PyTuple_New((Py_ssize_t)ended);
    for (size_t i = 0, at = 0; indices && at < ended; i++) {
        PyObject *number = pointers[i] ? NULL : PyLong_FromSize_t(i);
        if (!pointers[i] && (!number || PyTuple_SetItem(indices, (Py_ssize_t)at++, number) < 0))
            Py_CLEAR(indices);
    }
    /* The program now knows that they have ended, and may resize or free their memory. */
    for (size_t i = 0; ended && i < count; i++)
        if (!pointers[i])
            Py_CLEAR(handles[i]->keep);
    return indices;
}

/* Gives the indices of all that have ended. */
DEFINE(wait_any)
{
    PyObject *requests;
    int timeout_ms;

    if (!PyArg_ParseTuple(arguments, "O!i", &PyTuple_Type, &requests, &timeout_ms))
        return NULL;
    Py_ssize_t count = PyTuple_Size(requests);
    struct handle **handles = PyMem_Malloc(2 * (size_t)count * sizeof(void *));
    if (!handles)
        return PyErr_NoMemory();
    PyObject *indices = NULL;
    if (as_each(requests, as_request, handles))
        indices = wait_any(handles, (gw_request **)handles + count, (size_t)count, timeout_ms);
    PyMem_Free(handles);
    return indices;
}

DEFINE(cancel)
{
    struct handle *request;

    if (!PyArg_ParseTuple(arguments, "O&", as_request, &request) || !handle_usable(request))
        return NULL;
    gw_cancel(request->pointer);
    request->as_request.seen = true;
    request->as_request.cancelled = true;
    return outcome(0);
}

static PyObject *describe(const struct handle *request, const struct gw_request_info *info)
{
    return Py_BuildValue("iNKKiiNKKKK", -info->status, text(info->error), request->as_request.tag,
                         info->bytes, info->transport, info->path, text(info->reason),
                         info->bytes_done, info->runs, info->queued_ns, info->moving_ns);
}

PyObject *request_reported(const struct gw_request_info *info, bool dropped)
{
    struct handle *request = (struct handle *)(uintptr_t)info->tag;

    Py_INCREF((PyObject *)request);
    handle_let_go(request);
    if (dropped && info->status && !request->as_request.seen)
        note_lost(request, info->status, info->error);
    else if (conclude(request, info->status))
        requests_reap(request->node, true);
    PyObject *report = describe(request, info);
    Py_DECREF((PyObject *)request);
    return report;
}

DEFINE(request_info)
{
    struct gw_request_info info = {.size = sizeof info};
    struct handle *request;

    if (!PyArg_ParseTuple(arguments, "O&", as_request, &request) || !handle_usable(request))
        return NULL;
    int status = gw_request_info(request->pointer, &info);
    request->as_request.seen |= status == 0 && info.status != -EINPROGRESS;
    note_result(request, info.status);
    return status ? outcome(status) : describe(request, &info);
}

PyMethodDef request_functions[] = {
    FUNCTION(wait), FUNCTION(wait_any), FUNCTION(cancel), FUNCTION(request_info), {0},
};
