# SPDX-License-Identifier: Apache-2.0
"""Keeps a registered PyTorch tensor's memory from being freed, and notices if the tensor leaves it.

Holding a tensor does not hold its memory: resize_ and share_memory_ free it under the same storage,
and `tensor.data = ...`, as in model.to(), moves the tensor to another storage.
"""

from __future__ import annotations

import ctypes
import errno
import functools
import os
import sys
import weakref
from typing import Any, Protocol

from . import _native
from ._errors import BusyError, refusal
from ._torch import addresses_of, fields_of_pytorch

_MOST_GUARDED = 3  # of the tensors that start at one address; the rest are polled
# A TensorImpl has its number of dimensions, then room for so many sizes, then for as many strides.
# It keeps any more on the heap, where they may be freed.
_INLINE_DIMS = 5
# A storage has one guard. A tensor has one for its storage and one for its offset, and in a set
# those of its shape.
TENSORS_A_REGION = (_native.MAX_GUARDS - 1) // (1 + (3 + 2 * _INLINE_DIMS) * _MOST_GUARDED)


class StorageInUse(BusyError, RuntimeError):
    """PyTorch's own refusal to resize a storage is a RuntimeError, so its callers expect one."""


@functools.lru_cache(maxsize=4096)
def _guarded_offsets(shape: tuple[int, ...] | None) -> tuple[int, ...]:
    """In a TensorImpl. The stride along an axis of one element means nothing, and views change it."""
    fields = fields_of_pytorch()
    offsets = [fields.storage, fields.storage_offset]
    if shape is not None:
        sizes = fields.strides - 8 * _INLINE_DIMS
        offsets += range(sizes - 8, sizes + 8 * len(shape), 8)
        offsets += (fields.strides + 8 * axis for axis, size in enumerate(shape) if size > 1)
    return tuple(offsets)


class _Hold(list[None]):
    """Of a storage. It has an item for each use by a region."""

    __slots__ = ("pid", "storage", "was_resizable")
    pid: int
    storage: Any
    was_resizable: bool


# By a StorageImpl's address: before PyTorch 2.2 its Python object is new each time.
_HOLDS: dict[int, _Hold] = {}


@functools.lru_cache(maxsize=None)
def _refuse_to_free_held_storages() -> None:
    def wrap(name: str, action: str) -> None:
        method = getattr(storage_class, name)

        @functools.wraps(method)
        def call_or_refuse(storage: Any, *arguments: Any, **options: Any) -> Any:
            hold = _HOLDS.get(storage._cdata)
            if hold and hold.pid == os.getpid() and (name == "resize_" or not storage.is_shared()):
                raise StorageInUse(
                    errno.EBUSY,
                    f"the tensor's storage cannot be {action} while gpuwire has it registered:"
                    " first close its region, set or list, and wait for its requests",
                )
            return method(storage, *arguments, **options)

        setattr(storage_class, name, call_or_refuse)

    storage_class = sys.modules["torch"].UntypedStorage
    wrap("resize_", "resized")
    wrap("_share_fd_cpu_", "moved to shared memory")
    wrap("_share_filename_cpu_", "moved to shared memory")


class Followed(Protocol):
    """The tensors of modules that share memory with registered ones."""

    originals: dict[int, list[Any]]  # by address
    guard: int  # the address of a word that changes when a module replaces one
    of_set: bool  # a set depends on shapes, and a single region is only bytes

    def poll(self, key: object, tensor: Any) -> None: ...


class Anchor:
    """Lives as long as a region. Meanwhile whatever would free its tensors' memory raises.

    A set may have a million tensors, so this makes as few objects for each as it can.
    """

    def __init__(self, models: Followed | None) -> None:
        self._holds: list[_Hold] = []
        self._kept: list[object] = []
        self._models = models
        self._fields, self._pid = fields_of_pytorch(), os.getpid()
        self.guards = {models.guard} if models else set()  # addresses of words that must not change
        _refuse_to_free_held_storages()

    def add(self, tensor: Any, end: int) -> None:
        models, fields, storage = self._models, self._fields, tensor.untyped_storage()
        if end > storage.data_ptr() + storage.nbytes():
            raise refusal(f"the tensor reaches past its storage of {storage.nbytes()} bytes")
        followed = [tensor] if (base := tensor._base) is None else [tensor, base]
        if models and models.originals:
            for address in addresses_of(tensor):
                originals = models.originals.get(address, ())
                followed += [each for each in originals if each is not tensor and each is not base]
        for count, each in enumerate(followed):
            # torch.utils.swap_tensors refuses a tensor that has a weak reference.
            self._kept += each, weakref.ref(each)
            start, shape = each._cdata, each.shape if models and models.of_set else None
            if models and (count >= _MOST_GUARDED or len(shape or ()) > _INLINE_DIMS):
                models.poll(start, each)
                shape = None
            if count < _MOST_GUARDED:
                self.guards.update([start + offset for offset in _guarded_offsets(shape)])
        start, new = storage._cdata, _Hold()
        self.guards.add(start + fields.data)

        hold = _HOLDS.setdefault(start, new)
        hold.append(None)
        self._holds.append(hold)
        if hold is new:
            resizable = ctypes.c_bool.from_address(start + fields.resizable)
            hold.pid, hold.storage, hold.was_resizable = self._pid, storage, resizable.value
            resizable.value = False

    def __del__(self, holds: dict[int, _Hold] = _HOLDS, flag: Any = ctypes.c_bool) -> None:
        # At exit the module's names may have gone already.
        for hold in self._holds:
            hold.pop()
            if not hold:
                start = hold.storage._cdata
                flag.from_address(start + self._fields.resizable).value = hold.was_resizable
                holds.pop(start, None)
