/* SPDX-License-Identifier: Apache-2.0 */
/*
 * gpuwire._native: the C API, made safe to call in any order from any thread. It is private; the
 * classes in ../gpuwire are the interface. No call here waits for long unless another can end it.
 */
#ifndef PYTHON_NATIVE_H
#define PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "gpuwire.h"

#include <stdbool.h>

extern PyMethodDef array_functions[];
extern PyMethodDef collector_functions[];
extern PyMethodDef device_functions[];
extern PyMethodDef dict_watcher_functions[];
extern PyMethodDef log_functions[];
extern PyMethodDef node_functions[];
extern PyMethodDef peer_functions[];
extern PyMethodDef post_functions[];
extern PyMethodDef prepare_functions[];
extern PyMethodDef region_functions[];
extern PyMethodDef request_functions[];
extern PyMethodDef weight_functions[];

/* clang-format off */
#define FUNCTION(name) {#name, py_##name, METH_VARARGS, NULL}
#define CONSTANT(name) {#name, GW_##name}
/* clang-format on */
#define DEFINE(name) static PyObject *py_##name(PyObject *Py_UNUSED(module), PyObject *arguments)

/* Raises the gpuwire.Error for a negative errno, and gives NULL. */
PyObject *fail(int status, const char *sentence);

/* None for 0; else raises gw_last_error(). */
PyObject *outcome(int status);

/* Logs the failure of a request that nobody can ask about any more. */
void report_lost(const char *sentence);

/* Runs no Python code, so a string of the library's cannot be freed meanwhile. */
PyObject *text(const char *string);

/* For "O&". */
int as_u64(PyObject *object, void *number);
int as_pointer(PyObject *object, void *pointer);
int as_device(PyObject *object, void *device);

struct optional_stream {
    struct gw_stream stream;
    const struct gw_stream *given; /* NULL for None */
};
int as_stream(PyObject *object, void *optional_stream);

#endif
