/* SPDX-License-Identifier: Apache-2.0 */
/* Lists and layouts. */
#include "handle.h"

DEFINE(prepare_list)
{
    struct handle *pair[2];
    const void *segments;
    Py_ssize_t size;
    struct call call;

    if (!PyArg_ParseTuple(arguments, "O&O&y#", as_region, &pair[0], as_remote, &pair[1], &segments,
                          &size))
        return NULL;
    struct handle *list = handle_new(LIST, pair[1], (PyObject *)pair[0]);
    if (!list || !call_begin(&call, pair, 2)) {
        Py_XDECREF((PyObject *)list);
        return NULL;
    }
    int status =
        gw_prepare_list(pair[0]->pointer, pair[1]->pointer, segments,
                        (size_t)size / sizeof(struct gw_segment), (gw_list **)&list->pointer);
    call_end(&call);
    return handle_made(list, status);
}

/* `handles` has the regions, then the remotes. */
static PyObject *prepare_layout(struct handle **handles, void **pointers, size_t pairs,
                                PyObject *regions, uint64_t page_size)
{
    struct call call;

    struct handle *layout = handle_new(LAYOUT, handles[pairs], regions);
    if (!layout || !call_begin(&call, handles, 2 * pairs)) {
        Py_XDECREF((PyObject *)layout);
        return NULL;
    }
    for (size_t i = 0; i < 2 * pairs; i++)
        pointers[i] = handles[i]->pointer;
    int status = gw_prepare_layout((gw_region **)pointers, (gw_remote **)pointers + pairs, pairs,
                                   page_size, (gw_layout **)&layout->pointer);
    call_end(&call);
    return handle_made(layout, status);
}

DEFINE(prepare_layout)
{
    PyObject *regions;
    PyObject *remotes;
    uint64_t page_size;

    if (!PyArg_ParseTuple(arguments, "O!O!O&:prepare_layout", &PyTuple_Type, &regions,
                          &PyTuple_Type, &remotes, as_u64, &page_size))
        return NULL;
    Py_ssize_t pairs = PyTuple_Size(regions);
    if (pairs == 0 || pairs != PyTuple_Size(remotes))
        return fail(-EINVAL, "a layout needs as many remotes as local regions, and at least one");
    struct handle **handles = PyMem_Malloc(4 * (size_t)pairs * sizeof(void *));
    if (!handles)
        return PyErr_NoMemory();
    PyObject *layout = NULL;
    if (as_each(regions, as_region, handles) && as_each(remotes, as_remote, handles + pairs))
        layout = prepare_layout(handles, (void **)handles + 2 * pairs, (size_t)pairs, regions,
                                page_size);
    PyMem_Free(handles);
    return layout;
}

PyMethodDef prepare_functions[] = {FUNCTION(prepare_list), FUNCTION(prepare_layout), {0}};
