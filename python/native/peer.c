/* SPDX-License-Identifier: Apache-2.0 */
#include "handle.h"

/* It never blocks, and keeps the GIL, so that no thread meets the peer's events before its handle.
 */
DEFINE(connect)
{
    struct gw_connect_options options = {.size = sizeof options};
    struct handle *origin;
    const char *address;
    int rank;
    int retry;
    int quiet;

    if (!PyArg_ParseTuple(arguments, "O&sipip:connect", as_any, &origin, &address, &rank, &retry,
                          &options.timeout_ms, &quiet) ||
        !handle_usable(origin))
        return NULL;
    options.flags = GW_CONNECT_NONBLOCK | (retry ? GW_CONNECT_RETRY : 0);
    struct handle *peer = handle_new(PEER, origin->node, NULL);
    if (!peer)
        return NULL;
    gw_peer **made = (gw_peer **)&peer->pointer;
    int status = origin->kind == JOB ? gw_connect_rank(origin->pointer, rank, &options, made)
                                     : gw_connect(origin->node->pointer, address, &options, made);
    peer->as_peer.quiet = quiet;
    if (status == 0)
        handle_hold(peer);
    return handle_made(peer, status);
}

DEFINE(peer_info)
{
    struct gw_peer_info info = {.size = sizeof info};
    struct handle *peer;

    if (!PyArg_ParseTuple(arguments, "O&", as_peer, &peer) || !handle_usable(peer))
        return NULL;
    int status = gw_peer_info(peer->pointer, &info);
    return status ? outcome(status)
                  : Py_BuildValue("iNNNiiN", -info.status, text(info.error), text(info.address),
                                  text(info.reason), info.transport, info.lanes,
                                  PyBool_FromLong(info.encrypted));
}

DEFINE(rail_info)
{
    struct gw_rail_info info = {.size = sizeof info};
    struct handle *peer;
    int index;

    if (!PyArg_ParseTuple(arguments, "O&i", as_peer, &peer, &index) || !handle_usable(peer))
        return NULL;
    int status = gw_rail_info(peer->pointer, index, &info);
    return status ? outcome(status == -ENODEV ? 0 : status)
                  : Py_BuildValue("NiNiNKK", text(info.device), info.port, text(info.remote_device),
                                  info.remote_port, PyBool_FromLong(info.up), info.bytes,
                                  info.failures);
}

DEFINE(disconnect)
{
    struct handle *peer;
    int timeout_ms;
    struct call call;

    if (!PyArg_ParseTuple(arguments, "O&i", as_peer, &peer, &timeout_ms) ||
        !call_begin(&call, &peer, 1))
        return NULL;
    int status = gw_disconnect(peer->pointer, timeout_ms);
    call_end(&call);
    return outcome(status);
}

DEFINE(lookup)
{
    struct handle *peer;
    const char *name;
    int timeout_ms;
    struct call call;

    if (!PyArg_ParseTuple(arguments, "O&si:lookup", as_peer, &peer, &name, &timeout_ms) ||
        !handle_usable(peer))
        return NULL;
    struct handle *remote = handle_new(REMOTE, peer, NULL);
    if (!remote)
        return NULL;
    call_begin(&call, &peer, 1);
    int status = gw_lookup(peer->pointer, name, timeout_ms, (gw_remote **)&remote->pointer);
    call_end(&call);
    return handle_made(remote, status);
}

/* `pointers` has room for the names, and then for the remotes. */
static PyObject *look_up_many(struct handle *peer, PyObject *names, void **pointers, unsigned flags,
                              int timeout_ms)
{
    Py_ssize_t count = PyTuple_Size(names);
    PyObject *remotes = PyTuple_New(count);
    struct call call;

    for (Py_ssize_t i = 0; remotes && i < count; i++) {
        PyObject *remote = PyArg_Parse(PyTuple_GetItem(names, i), "s:lookup", &pointers[i])
                               ? (PyObject *)handle_new(REMOTE, peer, NULL)
                               : NULL;
        if (!remote || PyTuple_SetItem(remotes, i, remote) < 0)
            Py_CLEAR(remotes);
    }
    if (!remotes || !call_begin(&call, &peer, 1)) {
        Py_XDECREF(remotes);
        return NULL;
    }
    int status = gw_lookup_many(peer->pointer, (const char *const *)pointers, (size_t)count, flags,
                                timeout_ms, (gw_remote **)pointers + count);
    call_end(&call);
    for (Py_ssize_t i = 0; status == 0 && i < count; i++) {
        struct handle *remote = (struct handle *)PyTuple_GetItem(remotes, i);
        remote->pointer = pointers[count + i];
        handle_made(remote, 0);
    }
    if (status == 0)
        return remotes;
    outcome(status);
    Py_DECREF(remotes);
    return NULL;
}

DEFINE(lookup_many)
{
    struct handle *peer;
    PyObject *names;
    int waits;
    int timeout_ms;

    if (!PyArg_ParseTuple(arguments, "O&O!pi", as_peer, &peer, &PyTuple_Type, &names, &waits,
                          &timeout_ms))
        return NULL;
    void **pointers = PyMem_Malloc(2 * (size_t)PyTuple_Size(names) * sizeof(void *));
    if (!pointers)
        return PyErr_NoMemory();
    PyObject *remotes = look_up_many(peer, names, pointers, waits ? GW_LOOKUP_WAIT : 0, timeout_ms);
    PyMem_Free(pointers);
    return remotes;
}

DEFINE(peer_names)
{
    const struct gw_names *names;
    struct handle *peer;
    int timeout_ms;
    struct call call;

    if (!PyArg_ParseTuple(arguments, "O&i", as_peer, &peer, &timeout_ms) ||
        !call_begin(&call, &peer, 1))
        return NULL;
    int status = gw_peer_names(peer->pointer, timeout_ms, &names);
    call_end(&call);
    if (status)
        return outcome(status);
    PyObject *list = PyList_New((Py_ssize_t)names->count);
    for (size_t i = 0; list && i < names->count; i++) {
        PyObject *name = text(names->names[i]);
        if (!name || PyList_SetItem(list, (Py_ssize_t)i, name) < 0)
            Py_CLEAR(list);
    }
    gw_names_free(names);
    return list;
}

PyMethodDef peer_functions[] = {
    FUNCTION(connect), FUNCTION(peer_info),   FUNCTION(rail_info),  FUNCTION(disconnect),
    FUNCTION(lookup),  FUNCTION(lookup_many), FUNCTION(peer_names), {0},
};
