# SPDX-License-Identifier: Apache-2.0
"""Keeps a registered PyTorch tensor's memory from being freed, and notices if the tensor leaves it.

Holding a tensor does not hold its memory: resize_ and share_memory_ free it under the same storage,
and `tensor.data = ...`, as in model.to(), moves the tensor to another storage. PyTorch has no hook
for either, so this module finds a few fields of its C++ objects, by comparing samples.
"""

from __future__ import annotations

import ctypes
import errno
import functools
import gc
import operator
import os
import sys
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

from . import _native
from ._errors import BusyError, make_error, refusal

Start = tuple[int, int]  # a tensor's storage, and its offset there

_FREEING_METHODS = ("resize_", "_share_fd_cpu_", "_share_filename_cpu_")
_ANCHORS = "_gpuwire_anchors"
_MOST_FOLLOWED = 3
# An anchor has a guard for its storage, and two for each tensor that it follows.
ANCHORS_A_REGION = (_native.MAX_GUARDS - 1) // (1 + 2 * _MOST_FOLLOWED)


class StorageInUse(BusyError, RuntimeError):
    """PyTorch's own refusal to resize a storage is a RuntimeError, so its callers expect one."""


class Fields(NamedTuple):
    storage: int  # of a TensorImpl
    storage_offset: int
    data: int  # of a StorageImpl
    resizable: int


def _word(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


@functools.lru_cache(maxsize=None)
def _fields() -> Fields:
    def first(offsets: Iterable[int]) -> int:
        for offset in offsets:
            return offset
        raise make_error(errno.ENOTSUP, "gpuwire cannot follow this version of PyTorch's tensors")

    def find(start: int, value: int) -> int:
        return first(offset for offset in range(0, 168, 8) if _word(start + offset) == value)

    torch = sys.modules["torch"]
    with torch.inference_mode(False):
        sample = torch.empty(7919, dtype=torch.uint8, device="cpu")[7907:]
    storage = sample.untyped_storage()
    before = ctypes.string_at(storage._cdata, 72)
    sample.numpy()  # marks the storage as not resizable
    changes = enumerate(zip(before, ctypes.string_at(storage._cdata, 72)))
    return Fields(
        find(sample._cdata, storage._cdata),
        find(sample._cdata, 7907),
        find(storage._cdata, storage.data_ptr()),
        first(offset for offset, change in changes if change == (1, 0) and offset >= 16),
    )


def _start(tensor: Any) -> Start:
    fields = _fields()
    return _word(tensor._cdata + fields.storage), _word(tensor._cdata + fields.storage_offset)


class Models:
    """Finds the parameters and buffers behind a state_dict, and notices when a module replaces one.

    A state_dict holds detached tensors, which stay behind when model.to() moves the model. Nothing
    leads from them to the model, so the garbage collector's lists are searched.
    """

    def __init__(self, tensors: Iterable[Any]) -> None:
        self.originals: dict[Start, list[Any]] = {}
        self._replaced = ctypes.c_uint64(0)
        self.guard = ctypes.addressof(self._replaced)
        self._holders: list[dict[str, Any]] = []
        self._names: list[str] = []
        self._held: list[Any] = []
        torch = sys.modules.get("torch")
        if torch and (given := [each for each in tensors if isinstance(each, torch.Tensor)]):
            with torch._C.DisableTorchFunction():
                self._search(torch.nn, set(map(_start, given)))

    def _search(self, nn: Any, starts: set[Start]) -> None:
        objects = gc.get_objects()
        wanted = (nn.Parameter, nn.Module)
        kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, wanted)}
        for each in [each for each in objects if type(each) in kinds]:
            if isinstance(each, nn.Parameter):
                if _start(each) in starts:
                    self.originals.setdefault(_start(each), []).append(each)
                continue
            for holder in vars(each).get("_parameters"), vars(each).get("_buffers"):
                for name, tensor in list(holder.items()) if isinstance(holder, dict) else ():
                    if hasattr(tensor, "_cdata") and _start(tensor) in starts:
                        self._holders.append(holder)
                        self._names.append(name)
                        self._held.append(tensor)

    def check(self) -> None:
        """Makes the regions stale if a module has a new tensor, as from load_state_dict(assign=True)."""
        now = map(dict.get, self._holders, self._names)
        if not all(map(operator.is_, now, self._held)):
            self._replaced.value = 1


def _refuse(storage: Any, method: str, pid: int, *arguments: Any) -> Any:
    if os.getpid() != pid or (method != "resize_" and storage.is_shared()):
        return getattr(type(storage), method)(storage, *arguments)
    action = "resized" if method == "resize_" else "moved to shared memory"
    raise StorageInUse(
        errno.EBUSY,
        f"the tensor's storage cannot be {action} while gpuwire has it registered: first close its"
        " region, set or list, and wait for its requests",
    )


class Anchor:
    """Lives as long as the region. Meanwhile whatever would free the storage's memory raises."""

    def __init__(self, tensor: Any, end: int, models: Models | None) -> None:
        fields, storage = _fields(), tensor.untyped_storage()
        if end > storage.data_ptr() + storage.nbytes():
            raise refusal(f"the tensor reaches past its storage of {storage.nbytes()} bytes")
        followed = [tensor]
        if models and models.originals:
            followed += models.originals.get(_start(tensor), ())
        if (base := tensor._base) is not None:
            followed.append(base)
        del followed[_MOST_FOLLOWED:]
        # torch.utils.swap_tensors refuses a tensor that has a weak reference.
        self._kept = models, followed, [*map(weakref.ref, followed)]
        self.guards = [storage._cdata + fields.data]  # the addresses of words that must not change
        for each in followed:
            self.guards += each._cdata + fields.storage, each._cdata + fields.storage_offset

        self._storage = storage
        self._resizable = ctypes.c_bool.from_address(storage._cdata + fields.resizable)
        attributes = vars(storage)
        anchors = attributes.setdefault(_ANCHORS, {})
        # Each notes whether the storage was resizable before the first.
        anchors[id(self)] = self._resizable.value or next(iter(anchors.values()), False)
        self._resizable.value = False
        if len(anchors) == 1:
            pid = os.getpid()
            for method in _FREEING_METHODS:
                attributes[method] = functools.partial(_refuse, storage, method, pid)

    def __del__(self, key: str = _ANCHORS, methods: Iterable[str] = _FREEING_METHODS) -> None:
        # At exit the module's names may have gone already.
        attributes = vars(getattr(self, "_storage", self))
        anchors = attributes.get(key, {})
        was_resizable = anchors.pop(id(self), None)
        if was_resizable is not None and not anchors:
            self._resizable.value = was_resizable
            for method in methods:
                attributes.pop(method, None)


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
