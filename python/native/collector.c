/* SPDX-License-Identifier: Apache-2.0 */
#include "native.h"

#define FROZEN_BIT 8 /* of ob_gc_bits */

/* Undoes gc.freeze() for one object: tracking puts it in the youngest generation. */
static void unfreeze(PyObject *object)
{
#ifdef Py_GIL_DISABLED
    object->ob_gc_bits &= (uint8_t)~FROZEN_BIT;
#else
    if (PyObject_GC_IsTracked(object)) {
        PyObject_GC_UnTrack(object);
        PyObject_GC_Track(object);
    }
#endif
}

static bool call(PyObject *gc, const char *function)
{
    PyObject *result = PyObject_CallMethod(gc, function, NULL);

    Py_XDECREF(result);
    return result != NULL;
}

/* gc.get_objects() with the frozen ones too. Only what was frozen is frozen afterwards. */
static PyObject *objects_with_frozen(PyObject *gc)
{
    PyObject *all = NULL;
    PyObject *unfrozen = PyObject_CallMethod(gc, "get_objects", NULL);
    if (unfrozen && call(gc, "unfreeze")) {
        all = PyObject_CallMethod(gc, "get_objects", NULL);
        if (all && !call(gc, "freeze"))
            Py_CLEAR(all);
        for (Py_ssize_t i = 0; all && i < PyList_Size(unfrozen); i++)
            unfreeze(PyList_GetItem(unfrozen, i));
    }
    Py_XDECREF(unfrozen);
    return all;
}

static bool is_of(PyObject *object, PyObject *kinds)
{
    for (Py_ssize_t i = 0; i < PyTuple_Size(kinds); i++)
        if (PyType_IsSubtype(Py_TYPE(object), (PyTypeObject *)PyTuple_GetItem(kinds, i)))
            return true;
    return false;
}

/*
 * This is in C so that no other thread runs meanwhile. One that is filling a tuple would fail,
 * because the list of all objects refers to it.
 */
DEFINE(instances)
{
    PyObject *gc;
    PyObject *kinds;
    int with_frozen;

    if (!PyArg_ParseTuple(arguments, "OO!p", &gc, &PyTuple_Type, &kinds, &with_frozen))
        return NULL;
    PyObject *all =
        with_frozen ? objects_with_frozen(gc) : PyObject_CallMethod(gc, "get_objects", NULL);
    PyObject *found = all ? PyList_New(0) : NULL;
    for (Py_ssize_t i = 0; found && i < PyList_Size(all); i++)
        if (is_of(PyList_GetItem(all, i), kinds) && PyList_Append(found, PyList_GetItem(all, i)))
            Py_CLEAR(found);
    Py_XDECREF(all);
    return found;
}

PyMethodDef collector_functions[] = {FUNCTION(instances), {0}};
