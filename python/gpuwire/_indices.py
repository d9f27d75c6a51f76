# SPDX-License-Identifier: Apache-2.0
"""Segments and page numbers, as the arrays that the library takes. No loop here runs in Python."""

from __future__ import annotations

import array
import errno
import itertools
import math
import struct
from collections.abc import Sized
from typing import Any

from . import _native
from ._errors import ArgumentError, refusal
from ._memory import Memory, describe

SEGMENT = struct.Struct("3Q")


def _check_count(count: int) -> None:
    if count > _native.MAX_SEGMENTS:
        sentence = f"{count} entries are more than the limit of {_native.MAX_SEGMENTS}"
        raise ArgumentError(errno.E2BIG, sentence)


def _array_of(values: Any, row: tuple[int, ...], what: str) -> Memory | None:
    """None for what is not an array."""
    memory = None if type(values) in (list, tuple, range) else describe(values)
    if memory is None:
        if isinstance(values, Sized):
            _check_count(len(values))
        return None
    if not memory.form.shape or (memory.form.shape[1:] != row and memory.form.shape != (0,)):
        raise refusal(f"{what}, not the shape {memory.form.shape}")
    if memory.form.nbytes and not memory.form.dtype.removeprefix("u").removeprefix("int").isdigit():
        raise refusal(f"{what}, not the type {memory.form.dtype}")
    _check_count(memory.form.shape[0])
    return memory


def _pack(memory: Memory, stride: int, wide: bool) -> bytes:
    count, signed = math.prod(memory.form.shape), not memory.form.dtype.startswith("u")
    return _native.pack_integers(memory.address, count, stride, memory.form.itemsize, signed, wide)


def _as_list(values: Any) -> Any:
    """The framework copies from the GPU, after its own stream."""
    if not hasattr(values, "tolist"):
        raise refusal(f"indices in a {type(values).__name__} must be contiguous host memory")
    return values.tolist()


def pack_pages(pages: Any) -> bytes:
    what = "pages are a one-dimensional array of integers"
    if (memory := _array_of(pages, (), what)) is not None:
        if memory.on_device is False and memory.address:
            return _pack(memory, memory.form.strides[0], wide=False)
        pages = _as_list(pages) if memory.form.nbytes else ()
    elif isinstance(pages, (set, frozenset)):
        raise TypeError("pages are paired by their order, and a set has no order")
    elif isinstance(pages, (list, tuple)) and pages and isinstance(pages[0], bool):
        raise refusal(f"{what}, not the type bool")
    try:
        return array.array("I", pages).tobytes()
    except OverflowError:
        raise ArgumentError(errno.ERANGE, "a page number is negative or too large") from None


def pack_segments(segments: Any) -> bytes:
    what = "segments are rows of three integers from 0: local offset, remote offset and length"
    if (memory := _array_of(segments, (3,), what)) is not None:
        if memory.on_device is False and memory.address and memory.form.contiguous:
            return _pack(memory, memory.form.itemsize, wide=True)
        segments = _as_list(segments) if memory.form.nbytes else ()
    try:
        return b"".join(itertools.starmap(SEGMENT.pack, segments))
    except (struct.error, TypeError) as error:
        raise refusal(f"{what} ({error})") from None
