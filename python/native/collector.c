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

/*
 * gc.get_objects() with the frozen ones too. Only what was frozen is frozen afterwards. This is in
 * C so that no other thread makes an object between the steps.
 */
DEFINE(objects_with_frozen)
{
    PyObject *gc;
    PyObject *all = NULL;

    if (!PyArg_ParseTuple(arguments, "O", &gc))
        return NULL;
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

PyMethodDef collector_functions[] = {FUNCTION(objects_with_frozen), {0}};
