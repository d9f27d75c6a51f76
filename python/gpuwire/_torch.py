# SPDX-License-Identifier: Apache-2.0
"""What gpuwire has to ask of PyTorch's tensors.

Some of it has no call, so this module finds a few fields of the C++ objects, by comparing samples.
"""

from __future__ import annotations

import ctypes
import errno
import functools
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from ._errors import make_error

_USE_COUNT = 8  # its offset in a TensorImpl or StorageImpl, after the pointer to the vtable


class Fields(NamedTuple):
    storage: int  # of a TensorImpl
    storage_offset: int
    strides: int
    data: int  # of a StorageImpl
    resizable: int


def word_at(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


def first_offset(offsets: Iterable[int]) -> int:
    for offset in offsets:
        return offset
    raise make_error(errno.ENOTSUP, "gpuwire cannot follow this version of PyTorch's tensors")


@functools.lru_cache(maxsize=None)
def fields_of_pytorch() -> Fields:
    def find(start: int, value: int) -> int:
        return first_offset(at for at in range(0, 168, 8) if word_at(start + at) == value)

    torch = sys.modules["torch"]
    with torch.inference_mode(False):
        sample = torch.empty(7919, dtype=torch.uint8, device="cpu").as_strided([1], [7901], 7907)
    storage = sample.untyped_storage()
    before = ctypes.string_at(storage._cdata, 72)
    sample.numpy()  # marks the storage as not resizable
    changes = enumerate(zip(before, ctypes.string_at(storage._cdata, 72)))
    return Fields(
        find(sample._cdata, storage._cdata),
        find(sample._cdata, 7907),
        find(sample._cdata, 7901),
        find(storage._cdata, storage.data_ptr()),
        first_offset(offset for offset, change in changes if change == (1, 0) and offset >= 16),
    )


def address_of(tensor: Any) -> int:
    """Unlike data_ptr(), it never raises. It is 0 for what is no tensor, or has no storage.

    A storage with no memory gives its own address, by which an empty tensor's module can be found.
    """
    if not hasattr(type(tensor), "_cdata"):
        return 0
    fields = fields_of_pytorch()
    if not (storage := word_at(tensor._cdata + fields.storage)):
        return 0
    offset: int = word_at(tensor._cdata + fields.storage_offset) * tensor.element_size()
    return data + offset if (data := word_at(storage + fields.data)) else storage


def addresses_of(tensor: Any) -> set[int]:
    """Its own and its base's: where the parameter starts, if it is a view of one."""
    return {address_of(tensor), address_of(tensor._base)} - {0}


def storage_address(tensor: Any) -> int:
    """Where its storage starts, or 0."""
    fields = fields_of_pytorch()
    return (storage := word_at(tensor._cdata + fields.storage)) and word_at(storage + fields.data)


def may_have_alias(tensor: Any) -> bool:
    """False if its storage belongs only to a plain tensor and that tensor's views."""

    def uses(start: int) -> int:
        return ctypes.c_uint32.from_address(start + _USE_COUNT).value

    base = tensor if tensor._base is None else tensor._base
    if isinstance(base, sys.modules["torch"].nn.Parameter):
        return True
    # A view has a use of its base and one of the storage, and so have their Python objects. Views
    # that inference_mode makes have no base.
    storage = base.untyped_storage()
    return uses(storage._cdata) > uses(base._cdata) + 1 and not base.is_inference()


def storages_of(tensors: Iterable[Any]) -> set[int]:
    """The addresses of their StorageImpls."""
    offset = fields_of_pytorch().storage
    words = map(ctypes.c_uint64.from_address, [each._cdata + offset for each in tensors])
    return {word.value for word in words}


def increment_versions(tensors: list[Any]) -> None:
    """Makes backward() raise if it needs the values that these had, as after load_state_dict."""
    increment = tensors and getattr(sys.modules["torch"]._C, "_increment_version", None)
    if increment:  # since PyTorch 2.1
        try:
            increment(tensors)
        except RuntimeError:  # it takes a list only since 2.5
            for tensor in tensors:
                if not tensor.is_inference():
                    increment(tensor)


def pinned_for(tensors: Iterable[Any]) -> int | None:
    """The GPU that may be copying to or from these host tensors. Asking costs a driver call each."""
    cuda = sys.modules["torch"].cuda
    pinned = cuda.is_initialized() and any(tensor.is_pinned() for tensor in tensors)
    return int(cuda.current_device()) if pinned else None


def gpus_in_use() -> list[int]:
    """Those on which PyTorch may have work queued. Asking opens no context."""
    torch = sys.modules["torch"]
    count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    return [index for index in range(count) if torch._C._cuda_hasPrimaryContext(index)]
