# SPDX-License-Identifier: Apache-2.0
"""Keeps a registered PyTorch tensor's memory from being freed, and notices if the tensor leaves it.

Holding a tensor does not hold its memory: resize_ and share_memory_ free it under the same storage,
and `tensor.data = ...`, as in model.to(), moves the tensor to another storage.
"""

from __future__ import annotations

import errno
import functools
import gc
import os
import sys
import weakref
from collections.abc import Iterable
from typing import Any

from . import _native
from ._errors import BusyError, make_error

Guard = tuple[int, int]  # the address of a word, and the value that it must keep
Parameters = dict[int, list[Any]]  # by their storage

_FREEING_METHODS = ("resize_", "_share_fd_cpu_", "_share_filename_cpu_")
_ANCHORS = "_gpuwire_anchors"
_WORD = 8


class StorageInUse(BusyError, RuntimeError):
    """PyTorch's own refusal to resize a storage is a RuntimeError, so its callers expect one."""


def _read_word(address: int) -> int:
    import ctypes

    return ctypes.c_uint64.from_address(address).value


@functools.lru_cache(maxsize=None)
def _offsets() -> tuple[int, int]:
    """Where a TensorImpl points to its storage, and a StorageImpl to its memory."""

    def find(start: int, value: int) -> int:
        for offset in range(0, 8 * _WORD, _WORD):
            if _read_word(start + offset) == value:
                return offset
        raise make_error(errno.ENOTSUP, "gpuwire cannot follow this version of PyTorch's tensors")

    sample = sys.modules["torch"].empty(1, device="cpu")
    storage = sample.untyped_storage()
    return find(sample._cdata, storage._cdata), find(storage._cdata, storage.data_ptr())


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
    """Lives as long as the region. Meanwhile the storage's methods that free its memory raise."""

    def __init__(self, tensor: Any, parameters: Parameters) -> None:
        in_tensor, in_storage = _offsets()
        storage = self._storage = tensor.untyped_storage()
        followed = [tensor, *parameters.get(storage._cdata, ())][: _native.MAX_GUARDS - 1]
        # torch.utils.swap_tensors refuses a tensor that has a weak reference.
        self._followed = followed, [weakref.ref(each) for each in followed]
        self.guards: tuple[Guard, ...] = (
            (storage._cdata + in_storage, storage.data_ptr()),
            *[(each._cdata + in_tensor, storage._cdata) for each in followed],
        )
        attributes = vars(storage)
        attributes.setdefault(_ANCHORS, set()).add(id(self))
        if "resize_" not in attributes:
            for method in _FREEING_METHODS:
                attributes[method] = functools.partial(_refuse, storage, method, os.getpid())

    def __del__(self, key: str = _ANCHORS, methods: Iterable[str] = _FREEING_METHODS) -> None:
        # At exit the module's names may have gone already.
        attributes = vars(getattr(self, "_storage", self))
        anchors = attributes.get(key, set())
        anchors.discard(id(self))
        for method in () if anchors else methods:
            attributes.pop(method, None)


def find_parameters(tensors: Iterable[Any]) -> Parameters:
    """A state_dict holds detached tensors, which stay behind when model.to() moves the parameters.

    Nothing leads from such a tensor to its parameter, so the garbage collector's lists are searched.
    """
    torch = sys.modules.get("torch")
    if not torch or not any(type(each) is torch.Tensor for each in tensors):
        return {}
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, torch.nn.Parameter)}
    found: Parameters = {}
    with torch._C.DisableTorchFunction():
        in_tensor, _ = _offsets()
        for each in [each for each in objects if type(each) in kinds]:
            found.setdefault(_read_word(each._cdata + in_tensor), []).append(each)
    return found


def gpus_in_use() -> list[int]:
    """Those on which PyTorch may have work queued. Asking opens no context."""
    torch = sys.modules["torch"]
    count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    return [index for index in range(count) if torch._C._cuda_hasPrimaryContext(index)]
