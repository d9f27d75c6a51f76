/* SPDX-License-Identifier: Apache-2.0 */
#include "handle.h"

static PyObject *make_error;
static PyObject *log_lost;

PyObject *text(const char *string)
{
    return PyUnicode_DecodeUTF8(string ? string : "", string ? (Py_ssize_t)strlen(string) : 0,
                                "replace");
}

PyObject *fail(int status, const char *sentence)
{
    PyObject *error = PyObject_CallFunction(make_error, "iN", -status, text(sentence));
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

PyObject *outcome(int status)
{
    return status ? fail(status, gw_last_error()) : Py_BuildValue("");
}

void report_lost(const char *sentence)
{
    PyObject *result = PyObject_CallFunction(log_lost, "N", text(sentence));
    if (!result)
        PyErr_WriteUnraisable(log_lost);
    Py_XDECREF(result);
}

/* The format "K" would wrap a negative or oversized number round. */
int as_u64(PyObject *object, void *number)
{
    PyObject *integer = PyNumber_Index(object);
    if (!integer)
        return 0;
    *(uint64_t *)number = PyLong_AsUnsignedLongLong(integer);
    Py_DECREF(integer);
    return *(uint64_t *)number != UINT64_MAX || !PyErr_Occurred();
}

int as_pointer(PyObject *object, void *pointer)
{
    uint64_t address;

    if (!as_u64(object, &address))
        return 0;
    *(void **)pointer = (void *)(uintptr_t)address;
    return 1;
}

int as_device(PyObject *object, void *device)
{
    struct gw_device *found = device;
    return PyArg_Parse(object, "(ii)", &found->kind, &found->index);
}

int as_stream(PyObject *object, void *optional_stream)
{
    struct optional_stream *found = optional_stream;

    found->given = object == Py_None ? NULL : &found->stream;
    return !found->given || PyArg_Parse(object, "(O&O&)", as_pointer, &found->stream.handle,
                                        as_device, &found->stream.device);
}

static bool find_errors(void)
{
    PyObject *errors = PyImport_ImportModule("gpuwire._errors");
    if (!errors)
        return false;
    make_error = PyObject_GetAttrString(errors, "make_error");
    log_lost = make_error ? PyObject_GetAttrString(errors, "log_lost") : NULL;
    Py_DECREF(errors);
    return log_lost != NULL;
}

static bool add_contents(PyObject *module)
{
    static const struct {
        const char *name;
        long value;
    } constants[] = {
        CONSTANT(DEFAULT_PORT), CONSTANT(FOREVER),         CONSTANT(MAX_SEGMENTS),
        CONSTANT(MEMORY_AUTO),  CONSTANT(MEMORY_HOST),     CONSTANT(NO_KERNEL),
        CONSTANT(NO_LOCAL),     CONSTANT(ENCRYPT),         CONSTANT(READ),
        CONSTANT(WRITE),        CONSTANT(FENCE),           CONSTANT(REPORT),
        CONSTANT(VERIFY),       CONSTANT(PATH_DIRECT),     CONSTANT(PATH_STAGED),
        CONSTANT(EVENT_GONE),   CONSTANT(EVENT_CONNECTED), CONSTANT(EVENT_NOTIFICATION),
        CONSTANT(EVENT_DONE),   CONSTANT(LOG_OFF),         CONSTANT(LOG_WARN),
        CONSTANT(LOG_INFO),     CONSTANT(LOG_DEBUG),       CONSTANT(MAX_DIMENSIONS),
        CONSTANT(MAX_BLOCKS),   CONSTANT(PLAINTEXT),       CONSTANT(MAX_GUARDS),
    };
    PyMethodDef *const tables[] = {handle_functions,      array_functions,   device_functions,
                                   log_functions,         node_functions,    peer_functions,
                                   region_functions,      request_functions, post_functions,
                                   prepare_functions,     weight_functions,  collector_functions,
                                   dict_watcher_functions};

    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
        if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) < 0)
            return false;
    for (size_t i = 0; i < sizeof tables / sizeof(PyMethodDef *); i++)
        if (PyModule_AddFunctions(module, tables[i]) < 0)
            return false;
    return PyModule_AddStringConstant(module, "VERSION", gw_version()) == 0;
}

GW_API PyObject *PyInit__native(void);

/*
 * It does not declare Py_MOD_GIL_NOT_USED: the GIL guards the handles' fields and lists, and much
 * state of the classes above. A free-threaded Python therefore turns the GIL on at this import.
 */
PyObject *PyInit__native(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "gpuwire._native",
                                     .m_size = -1};

    PyObject *module = find_errors() ? PyModule_Create(&definition) : NULL;
    if (module && !(handles_start(module) && add_contents(module)))
        Py_CLEAR(module);
    return module;
}
