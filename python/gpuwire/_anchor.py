# SPDX-License-Identifier: Apache-2.0
"""Keeps a registered PyTorch tensor's memory from being freed, and notices if the tensor leaves it.

Holding a tensor does not hold its memory: resize_ and share_memory_ free it under the same storage,
and `tensor.data = ...`, as in model.to(), moves the tensor to another storage.
"""

from __future__ import annotations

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
# those of its shape. A region takes as many tensors as their guards allow, because a same-host peer
# maps each region separately.
TENSORS_A_REGION = (_native.MAX_GUARDS - 1) // (1 + (3 + 2 * _INLINE_DIMS) * _MOST_GUARDED)


class StorageInUse(BusyError, RuntimeError):
    """PyTorch's own refusal to resize a storage is a RuntimeError, so its callers expect one."""


@functools.lru_cache(maxsize=4096)
def _guarded_offsets(shape: tuple[int, ...] | None) -> tuple[int, ...]:
    """The offsets of the words to guard in a TensorImpl. Without a shape, only its address counts.

    The stride along an axis of one element is left out: it means nothing, and view() changes it.
    """
    fields = fields_of_pytorch()
    offsets = [fields.storage, fields.storage_offset]
    if shape is not None:
        sizes = fields.strides - 8 * _INLINE_DIMS
        offsets += range(sizes - 8, sizes + 8 * len(shape), 8)
        offsets += (fields.strides + 8 * axis for axis, size in enumerate(shape) if size > 1)
    return tuple(offsets)


# For count_hold, by process: a forked child inherits no region. The holds are not kept on a
# storage's Python object, which before PyTorch 2.2 is new each time.
_HOLDS: dict[int, dict[int, int]] = {}


@functools.lru_cache(maxsize=None)
def _refuse_to_free_held_storages() -> None:
    # A finalizer may call these at exit, when the module's names have gone.
    holds, getpid, resizable = _HOLDS, os.getpid, fields_of_pytorch().resizable
    storage_class = sys.modules["torch"].UntypedStorage

    def wrap(name: str, action: str) -> None:
        method = getattr(storage_class, name)

        @functools.wraps(method)
        def call_or_refuse(storage: Any, *arguments: Any, **options: Any) -> Any:
            is_held = storage._cdata + resizable in holds.get(getpid(), ())
            if is_held and (name == "resize_" or not storage.is_shared()):
                raise StorageInUse(
                    errno.EBUSY,
                    f"the tensor's storage cannot be {action} while gpuwire has it registered:"
                    " first close its region, set or list, and wait for its requests",
                )
            return method(storage, *arguments, **options)

        setattr(storage_class, name, call_or_refuse)

    wrap("resize_", "resized")
    wrap("_share_fd_cpu_", "moved to shared memory")
    wrap("_share_filename_cpu_", "moved to shared memory")


class Followed(Protocol):
    """The tensors of modules that share memory with registered ones."""

    originals: dict[int, list[Any]]  # by address
    followed: set[int]  # their ids, and those of the registered ones
    guard: int  # the address of a word that changes when a module replaces one
    of_set: bool  # a set depends on shapes, and a single region is only bytes

    def poll(self, key: object, tensor: Any) -> None: ...


class Anchor:
    """Lives as long as a region. Meanwhile whatever would free its tensors' memory raises.

    A set may have a million tensors, so this makes as few objects for each as it can.
    """

    def __init__(self, models: Followed | None) -> None:
        self._flags: list[int] = []  # the address of each storage's "resizable"
        self._kept: list[object] = []
        self._models = models
        self._fields, self._holds = fields_of_pytorch(), _HOLDS.setdefault(os.getpid(), {})
        self.guards = {models.guard} if models else set()  # addresses of words that must not change
        _refuse_to_free_held_storages()

    def add(self, tensor: Any, end: int) -> None:
        models, storage = self._models, tensor.untyped_storage()
        if end > storage.data_ptr() + storage.nbytes():
            raise refusal(f"the tensor reaches past its storage of {storage.nbytes()} bytes")
        followed = [tensor] if (base := tensor._base) is None else [tensor, base]
        if models and models.originals:
            for address in addresses_of(tensor):
                originals = models.originals.get(address, ())
                followed += [each for each in originals if each is not tensor and each is not base]
        for count, each in enumerate(followed):
            self._follow(each, has_guards=count < _MOST_GUARDED)
        self._kept.append(storage)
        self.guards.add(storage._cdata + self._fields.data)
        flag = storage._cdata + self._fields.resizable
        _native.count_hold(self._holds, flag, 1)
        self._flags.append(flag)

    def _follow(self, tensor: Any, has_guards: bool) -> None:
        # torch.utils.swap_tensors refuses a tensor that has a weak reference.
        self._kept += tensor, weakref.ref(tensor)
        models, start, shape = self._models, tensor._cdata, None
        if models and not has_guards:
            models.poll(start, tensor)
            return
        if models and models.of_set and id(tensor) in models.followed:
            shape = tensor.shape
            # A complex tensor is polled, since conj() changes no word that has a guard.
            if len(shape) > _INLINE_DIMS or tensor.is_complex():
                models.poll(start, tensor)
                shape = None
        self.guards.update([start + offset for offset in _guarded_offsets(shape)])

    def __del__(self, count_hold: Any = _native.count_hold) -> None:
        # At exit the module's names may have gone already.
        for flag in self._flags:
            count_hold(self._holds, flag, -1)
