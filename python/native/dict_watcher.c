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
static int watcher = -1;
static PyObject *expected; /* EXPECTED of _models.py */
/* The globals of the code whose writes are temporary: see _module_hooks.py. */
static PyObject *swaps_tensors;
static PyObject *swaps_dicts;

/* The fields of Expected and of Unwatched, in _models.py. */
enum { EXPECTED_ID = 0, EXPECTED_MODULE = 4 };
enum { MODULE, KIND, NAME, KEPT, HOLDER_ID };

static PyObject *strong_reference(PyObject *object)
{
    if (PyWeakref_CheckRefExact(object))
        return PyObject_CallFunctionObjArgs(object, NULL);
    Py_INCREF(object);
    return object;
}

static void set_guards(PyObject *guards, PyObject *value)
{
    PyObject *key;
    PyObject *entry;

    for (Py_ssize_t at = 0; guards && PyDict_Next(guards, &at, &key, &entry);) {
        uint64_t *guard = PyLong_AsVoidPtr(PyTuple_GetItem(key, 0));
        PyObject *module = strong_reference(PyTuple_GetItem(entry, EXPECTED_MODULE));
        if (module != Py_None && PyLong_AsVoidPtr(PyTuple_GetItem(entry, EXPECTED_ID)) != value)
            __atomic_store_n(guard, 1, __ATOMIC_RELAXED);
        Py_DECREF(module);
    }
}

/* The dict's entry in `expected`, borrowed, or NULL. */
static PyObject *names_in(PyObject *dict)
{
    PyObject *id = PyLong_FromVoidPtr(dict);
    PyObject *names = id ? PyDict_GetItem(expected, id) : NULL;

    Py_XDECREF(id);
    return names;
}

/* The module is about to have these items in the place of the dict's, or none if NULL. */
static void replace_items(PyObject *dict, PyObject *items)
{
    PyObject *names = names_in(dict);
    PyObject *name;
    PyObject *guards;

    for (Py_ssize_t at = 0; names && PyDict_Next(names, &at, &name, &guards);)
        set_guards(guards, items ? PyDict_GetItem(items, name) : NULL);
}

static void forget(PyObject *dict)
{
    PyObject *id = PyLong_FromVoidPtr(dict);

    if (id)
        PyDict_DelItem(expected, id);
    Py_XDECREF(id);
}

static void on_write(PyObject *dict, PyObject *key, PyObject *value)
{
    PyObject *names = names_in(dict);
    PyObject *old = PyDict_GetItem(dict, key);

    if (names)
        set_guards(PyDict_GetItem(names, key), value);
    /* If `dict` is a module's attributes, `old` may be a dict whose successor nobody watches. */
    if (old && old != value && PyEval_GetGlobals() != swaps_dicts)
        replace_items(old, NULL);
}

/* The collector clears the dicts of a model that was dropped, which leaves its tensors valid. */
static int on_event(enum event event, PyObject *dict, PyObject *key, PyObject *value)
{
    PyObject *error[3];

    if (event == CLEARED || (event != DEALLOCATED && PyEval_GetGlobals() == swaps_tensors))
        return 0;
    PyErr_Fetch(&error[0], &error[1], &error[2]);
    if (event == DEALLOCATED) {
        replace_items(dict, NULL); /* a module may outlive its dict */
        forget(dict);
    } else if (event == CLONED) {
        replace_items(dict, key); /* an empty dict takes the items of `key` */
    } else {
        on_write(dict, key, value);
    }
    PyErr_Restore(error[0], error[1], error[2]);
    return 0;
}

/* False if this Python has no dict watchers, or none left. */
DEFINE(add_dict_watcher)
{
    int (*add)(watcher_function *) = NULL;

    if (!PyArg_ParseTuple(arguments, "O!OO", &PyDict_Type, &expected, &swaps_tensors, &swaps_dicts))
        return NULL;
    Py_INCREF(expected);
    Py_INCREF(swaps_tensors);
    Py_INCREF(swaps_dicts);
    *(void **)&add = dlsym(RTLD_DEFAULT, "PyDict_AddWatcher");
    *(void **)&start_watching = dlsym(RTLD_DEFAULT, "PyDict_Watch");
    watcher = add ? add(on_event) : -1;
    PyErr_Clear();
    return PyBool_FromLong(watcher >= 0);
}

/* Takes a module's attributes and one of its dicts. False if they have to be polled instead. */
DEFINE(watch_dicts)
{
    PyObject *attributes;
    PyObject *holder;

    if (!PyArg_ParseTuple(arguments, "OO", &attributes, &holder))
        return NULL;
    bool can = watcher >= 0 && PyDict_Check(holder);
    if (can && (start_watching(watcher, attributes) < 0 || start_watching(watcher, holder) < 0))
        return NULL;
    return PyBool_FromLong(can);
}

static bool is_in_its_dict(PyObject *slot)
{
    PyObject *module = strong_reference(PyTuple_GetItem(slot, MODULE));
    PyObject *kept = strong_reference(PyTuple_GetItem(slot, KEPT));
    PyObject *holder = PyObject_GenericGetAttr(module, PyTuple_GetItem(slot, KIND));
    bool found = holder == PyLong_AsVoidPtr(PyTuple_GetItem(slot, HOLDER_ID)) && kept != Py_None &&
                 PyDict_Check(holder) &&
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
    FUNCTION(add_dict_watcher), FUNCTION(watch_dicts), FUNCTION(displaced_slots), {0}};
