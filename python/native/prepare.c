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

bool blocks_read(struct blocks *blocks, size_t row_size)
{
    size_t regions = (size_t)PyTuple_Size(blocks->regions);
    size_t remotes = (size_t)PyTuple_Size(blocks->remotes);

    blocks->count = (size_t)blocks->size / row_size;
    blocks->handle_count = regions + remotes;
    if (blocks->count == 0)
        return fail(-EINVAL, "at least one block, or pair of regions, is needed");
    blocks->rows = PyMem_Malloc((size_t)blocks->size + blocks->handle_count * sizeof(void *));
    if (!blocks->rows)
        return PyErr_NoMemory();
    memcpy(blocks->rows, blocks->packed, blocks->count * row_size);
    blocks->handles = (struct handle **)((char *)blocks->rows + blocks->count * row_size);
    if (!as_each(blocks->regions, as_region, blocks->handles) ||
        !as_each(blocks->remotes, as_remote, blocks->handles + regions))
        return false;

    /* A pointer that is freed after this is found out by call_begin, as a closed handle. */
    for (size_t i = 0; i < blocks->count; i++) {
        struct gw_block *block = (struct gw_block *)((char *)blocks->rows + i * row_size);
        if ((uintptr_t)block->local >= regions || (uintptr_t)block->remote >= remotes)
            return fail(-EINVAL, "a block names a region that was not given");
        block->local = blocks->handles[(uintptr_t)block->local]->pointer;
        block->remote = blocks->handles[regions + (uintptr_t)block->remote]->pointer;
    }
    return true;
}

static PyObject *prepare(struct blocks *blocks, enum kind kind)
{
    struct handle *made =
        handle_new(kind, blocks->handles[blocks->handle_count - 1], blocks->regions);
    struct call call;

    if (!made || !call_begin(&call, blocks->handles, blocks->handle_count)) {
        Py_XDECREF((PyObject *)made);
        return NULL;
    }
    int status = kind == LIST
                     ? gw_prepare_blocks(blocks->rows, blocks->count, (gw_list **)&made->pointer)
                     : gw_prepare_layers(blocks->rows, blocks->count, (gw_layout **)&made->pointer);
    call_end(&call);
    return handle_made(made, status);
}

static PyObject *parse_and_prepare(PyObject *arguments, enum kind kind, size_t row_size)
{
    struct blocks blocks = {0};
    PyObject *made = NULL;

    if (PyArg_ParseTuple(arguments, BLOCKS_FORMAT, BLOCKS_ARGUMENTS(blocks)) &&
        blocks_read(&blocks, row_size))
        made = prepare(&blocks, kind);
    PyMem_Free(blocks.rows);
    return made;
}

DEFINE(prepare_blocks)
{
    return parse_and_prepare(arguments, LIST, sizeof(struct gw_block));
}

DEFINE(prepare_layers)
{
    return parse_and_prepare(arguments, LAYOUT, sizeof(struct gw_layer));
}

PyMethodDef prepare_functions[] = {
    FUNCTION(prepare_list), FUNCTION(prepare_blocks), FUNCTION(prepare_layers), {0}};
