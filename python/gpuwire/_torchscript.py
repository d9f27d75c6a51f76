# SPDX-License-Identifier: Apache-2.0
"""Looks at a TorchScript module's tensors while another thread may be running it.

Its code replaces attributes without the GIL. Asking PyTorch for one could take a reference to a
tensor that is being freed, which corrupts the heap. So these functions read only addresses.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
from typing import Any

from ._torch import fields_of_pytorch, first_offset, word_at

_ATTRIBUTE_BYTES = 16  # an IValue: a word, then a tag


def is_scripted(module: Any) -> bool:
    attributes = vars(module)
    return "_c" in attributes and isinstance(attributes["_c"], sys.modules["torch"]._C.ScriptModule)


def _tag(attribute: int) -> int:
    return ctypes.c_uint32.from_address(attribute + 8).value


@functools.lru_cache(maxsize=None)
def _layout() -> tuple[int, int]:
    """The offset of a module's vector of attributes, and a tensor's tag."""
    torch = sys.modules["torch"]
    sample = torch._C.ScriptModule("sample", torch._C.CompilationUnit(), False)
    tensor = torch.empty(1, device="cpu")
    sample._register_attribute("tensor", torch._C.TensorType.get(), tensor)
    start = hash(sample)  # the address of its C++ object
    offset = first_offset(
        offset
        for offset in range(0, 128, 8)
        if word_at(start + offset + 8) - word_at(start + offset) == _ATTRIBUTE_BYTES
        and word_at(word_at(start + offset)) == tensor._cdata
    )
    return offset, _tag(word_at(start + offset))


def _attributes(module: Any) -> range:
    vector = hash(vars(module)["_c"]) + _layout()[0]
    return range(word_at(vector), word_at(vector + 8), _ATTRIBUTE_BYTES)


def indices_of(module: Any, tensor: Any) -> tuple[int, ...]:
    """The attributes that are this tensor."""
    words = map(word_at, _attributes(module))
    return tuple(index for index, word in enumerate(words) if word == tensor._cdata)


def is_at(module: Any, indices: tuple[int, ...], tensor: Any) -> bool:
    attributes = _attributes(module)
    return {word_at(attributes[index]) for index in indices} == {tensor._cdata}


def storage_addresses(module: Any) -> set[int]:
    """Where its tensors' storages start. One that is being replaced may give any number."""
    fields, tag, found = fields_of_pytorch(), _layout()[1], set()
    reader, writer = os.pipe()

    def read(address: int) -> int:
        """Through the kernel, which turns a fault on freed memory into an error."""
        os.write(writer, ctypes.c_uint64.from_address(address))
        return int.from_bytes(os.read(reader, 8), sys.byteorder)

    try:
        for attribute in _attributes(module):
            with contextlib.suppress(OSError):
                if _tag(attribute) == tag:
                    # A freed tensor may hold anything, and a read across two pages may be partial.
                    storage = read(word_at(attribute) + fields.storage & ~7)
                    found.add(read(storage + fields.data & ~7))
    finally:
        os.close(reader)
        os.close(writer)
    return found
