/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Watches the dicts in which PyTorch's modules keep their tensors and submodules, for _models.py.
 * This is in C because a dict watcher must run no Python code. Without watchers, they are polled.
 */
#include "native.h"

#include <dlfcn.h>

/* PyDict_WatchEvent. Watchers came with Python 3.12, and are not in the stable ABI. */
enum event { ADDED, MODIFIED, DELETED, CLONED, CLEARED, DEALLOCATED };
typedef int watcher_function(enum event event, PyObject *dict, PyObject *key, PyObject *value);

static int (*start_watching)(int watcher, PyObject *dict);
static int watcher;
static PyObject *expected;        /* _expected of _models.py */
static PyObject *ignored_globals; /* of the code whose writes are temporary */

/* The fields of Expected and of Unwatched, in _models.py. */
enum { EXPECTED_ID = 0, EXPECTED_MODULE = 4 };
enum { MODULE, KIND, NAME, KEPT };

static PyObject *strong_reference(PyObject *object)
{
    if (PyWeakref_CheckRefExact(object))
        return PyObject_CallFunctionObjArgs(object, NULL);
    Py_INCREF(object);
    return object;
}

static void set_guards(PyObject *guards, PyObject *value)
{
    PyObject *address;
    PyObject *entry;

    for (Py_ssize_t at = 0; guards && PyDict_Next(guards, &at, &address, &entry);) {
        PyObject *module = strong_reference(PyTuple_GetItem(entry, EXPECTED_MODULE));
        if (module != Py_None && PyLong_AsVoidPtr(PyTuple_GetItem(entry, EXPECTED_ID)) != value)
            __atomic_store_n((uint64_t *)PyLong_AsVoidPtr(address), 1, __ATOMIC_RELAXED);
        Py_DECREF(module);
    }
}

/* The collector clears the dicts of a model that was dropped, which leaves its tensors valid. */
static int on_event(enum event event, PyObject *dict, PyObject *key, PyObject *value)
{
    PyObject *error[3];
    PyObject *guards;

    if (event == CLEARED || (event != DEALLOCATED && PyEval_GetGlobals() == ignored_globals))
        return 0;
    PyErr_Fetch(&error[0], &error[1], &error[2]);
    PyObject *id = PyLong_FromVoidPtr(dict);
    PyObject *names = id ? PyDict_GetItem(expected, id) : NULL;
    /* In CLONED an empty dict takes the items of `key`. A module may outlive a dict it replaced. */
    if (names && (event == CLONED || event == DEALLOCATED))
        for (Py_ssize_t at = 0; PyDict_Next(names, &at, &value, &guards);)
            set_guards(guards, event == CLONED ? PyDict_GetItem(key, value) : NULL);
    else if (names)
        set_guards(PyDict_GetItem(names, key), value);
    if (names && event == DEALLOCATED)
        PyDict_DelItem(expected, id);
    Py_XDECREF(id);
    PyErr_Restore(error[0], error[1], error[2]);
    return 0;
}

/* False if this Python has no dict watchers, or none left. */
DEFINE(add_dict_watcher)
{
    int (*add)(watcher_function *) = NULL;
    PyObject *table;
    PyObject *globals;

    if (!PyArg_ParseTuple(arguments, "O!O", &PyDict_Type, &table, &globals))
        return NULL;
    Py_INCREF(table);
    Py_INCREF(globals);
    expected = table;
    ignored_globals = globals;
    *(void **)&add = dlsym(RTLD_DEFAULT, "PyDict_AddWatcher");
    *(void **)&start_watching = dlsym(RTLD_DEFAULT, "PyDict_Watch");
    watcher = add ? add(on_event) : -1;
    PyErr_Clear();
    return PyBool_FromLong(watcher >= 0);
}

DEFINE(watch_dict)
{
    PyObject *dict;

    if (!PyArg_ParseTuple(arguments, "O", &dict) || start_watching(watcher, dict) < 0)
        return NULL;
    return Py_BuildValue("");
}

static bool is_in_its_dict(PyObject *slot)
{
    PyObject *module = strong_reference(PyTuple_GetItem(slot, MODULE));
    PyObject *kept = strong_reference(PyTuple_GetItem(slot, KEPT));
    PyObject *holder = PyObject_GenericGetAttr(module, PyTuple_GetItem(slot, KIND));
    bool found = holder && kept != Py_None && PyDict_Check(holder) &&
                 PyDict_GetItem(holder, PyTuple_GetItem(slot, NAME)) == kept;

    PyErr_Clear();
    Py_XDECREF(holder);
    Py_DECREF(kept);
    Py_DECREF(module);
    return found;
}

/* Each notification waits for this, and the same in Python takes six times as long. */
DEFINE(displaced_slots)
{
    PyObject *slots;

    if (!PyArg_ParseTuple(arguments, "O!", &PyList_Type, &slots))
        return NULL;
    PyObject *displaced = PyList_New(0);
    for (Py_ssize_t i = 0; displaced && i < PyList_Size(slots); i++) {
        PyObject *slot = PyList_GetItem(slots, i);
        if (!is_in_its_dict(slot) && PyList_Append(displaced, slot))
            Py_CLEAR(displaced);
    }
    return displaced;
}

PyMethodDef dict_watcher_functions[] = {
    FUNCTION(add_dict_watcher), FUNCTION(watch_dict), FUNCTION(displaced_slots), {0}};
