/* SPDX-License-Identifier: Apache-2.0 */
#include "handle.h"

/* Each word must keep the value that it has now. The caller frees the result with PyMem_Free. */
static struct gw_guard *read_guards(PyObject *words, size_t *count)
{
    *count = (size_t)PyTuple_Size(words);
    struct gw_guard *guards = PyMem_Malloc(*count * sizeof *guards);
    if (!guards) {
        PyErr_NoMemory();
        return NULL;
    }
    for (size_t i = 0; i < *count; i++) {
        if (!as_pointer(PyTuple_GetItem(words, (Py_ssize_t)i), &guards[i].word)) {
            PyMem_Free(guards);
            return NULL;
        }
        guards[i].value = *guards[i].word;
    }
    return guards;
}

DEFINE(region_extent)
{
    void *memory;
    uint64_t length;

    if (!PyArg_ParseTuple(arguments, "O&O&", as_pointer, &memory, as_u64, &length))
        return NULL;
    int status = gw_region_extent(memory, length, &length);
    return status ? outcome(status) : PyLong_FromUnsignedLongLong(length);
}

DEFINE(register)
{
    struct gw_region_options options = {.size = sizeof options};
    struct handle *node;
    void *memory;
    uint64_t length;
    int read_only;
    PyObject *owner;
    PyObject *given_guards;
    struct call call;

    if (!PyArg_ParseTuple(arguments, "O&O&O&O&pOO!:register", as_node, &node, as_pointer, &memory,
                          as_u64, &length, as_device, &options.device, &read_only, &owner,
                          &PyTuple_Type, &given_guards))
        return NULL;
    struct gw_guard *guards = read_guards(given_guards, &options.guard_count);
    if (!guards)
        return NULL;
    options.guards = guards;
    options.flags = read_only ? GW_REGION_READ_ONLY : 0;
    struct handle *region = handle_new(REGION, node, owner);
    if (!region || !call_begin(&call, &node, 1)) {
        Py_XDECREF((PyObject *)region);
        PyMem_Free(guards);
        return NULL;
    }
    int status =
        gw_register(node->pointer, memory, length, &options, (gw_region **)&region->pointer);
    call_end(&call);
    PyMem_Free(guards);
    return handle_made(region, status);
}

/* Of a region or a remote. */
DEFINE(region_info)
{
    struct gw_region_info info = {.size = sizeof info};
    struct handle *handle;

    if (!PyArg_ParseTuple(arguments, "O&", as_any, &handle) ||
        (handle->kind != REMOTE && !as_region((PyObject *)handle, &handle)) ||
        !handle_usable(handle))
        return NULL;
    int status = handle->kind == REMOTE ? gw_remote_info(handle->pointer, &info)
                                        : gw_region_info(handle->pointer, &info);
    return status ? outcome(status)
                  : Py_BuildValue("(ii)KK", info.device.kind, info.device.index, info.length,
                                  info.access);
}

DEFINE(expose)
{
    struct optional_stream after;
    struct handle *region;
    const char *name;
    unsigned access;
    int replaces;
    struct call call;

    if (!PyArg_ParseTuple(arguments, "O&sIO&p:expose", as_region, &region, &name, &access,
                          as_stream, &after, &replaces) ||
        !call_begin(&call, &region, 1))
        return NULL;
    int status = (replaces ? gw_expose_replace : gw_expose_after)(region->pointer, name, access,
                                                                  after.given);
    call_end(&call);
    if (status == 0)
        handle_hold(region);
    return outcome(status);
}

DEFINE(check_regions)
{
    struct handle *node;
    int timeout_ms;
    struct call call;

    if (!PyArg_ParseTuple(arguments, "O&i", as_node, &node, &timeout_ms) ||
        !call_begin(&call, &node, 1))
        return NULL;
    int status = gw_check_regions(node->pointer, timeout_ms);
    call_end(&call);
    return outcome(status);
}

/*
 * Adds 1 or -1 to the holds on a PyTorch storage, which is not resizable while it has one. The dict
 * has twice their number plus the flag's first value, by the flag's address. This is in C so that
 * no other thread, and no collection, comes between the count and the flag.
 */
DEFINE(count_hold)
{
    PyObject *holds;
    PyObject *address;
    bool *resizable;
    long step;

    if (!PyArg_ParseTuple(arguments, "O!Ol", &PyDict_Type, &holds, &address, &step) ||
        !as_pointer(address, (void *)&resizable))
        return NULL;
    PyObject *old = PyDict_GetItem(holds, address);
    long state = (old ? PyLong_AsLong(old) : *resizable) + 2 * step;
    PyObject *new = PyLong_FromLong(state);
    bool failed =
        !new || (state < 2 ? PyDict_DelItem(holds, address) : PyDict_SetItem(holds, address, new));
    Py_XDECREF(new);
    if (failed)
        return NULL;
    *resizable = state == 1;
    return outcome(0);
}

PyMethodDef region_functions[] = {FUNCTION(check_regions),
                                  FUNCTION(register),
                                  FUNCTION(region_extent),
                                  FUNCTION(region_info),
                                  FUNCTION(expose),
                                  FUNCTION(count_hold),
                                  {0}};
