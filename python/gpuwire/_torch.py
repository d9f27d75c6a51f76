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
import operator
import os
import sys
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

from . import _native
from ._collector import all_objects
from ._errors import BusyError, make_error, refusal

Start = tuple[int, int]  # a tensor's storage, and its offset there

_SHARING_METHODS = ("_share_fd_cpu_", "_share_filename_cpu_")
_MOST_FOLLOWED = 3
# A tensor has a guard for its storage, and two for each tensor that is followed for it.
TENSORS_A_REGION = (_native.MAX_GUARDS - 1) // (1 + 2 * _MOST_FOLLOWED)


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
        self._places: dict[tuple[int, str], Any] = {}  # the same, by the holder's id and the name
        torch = sys.modules.get("torch")
        if torch and (given := [each for each in tensors if isinstance(each, torch.Tensor)]):
            with torch._C.DisableTorchFunction():
                self._search(torch.nn, given)
            if self._held:
                watching = _watching_modules()
                watching.add(weakref.ref(self, watching.discard))

    def _search(self, nn: Any, given: list[Any]) -> None:
        objects = all_objects()
        wanted = (nn.Parameter, nn.Module)
        kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, wanted)}
        if not kinds:
            return
        starts = set(map(_start, given))
        for each in [each for each in objects if type(each) in kinds]:
            if isinstance(each, nn.Parameter):
                if _start(each) in starts:
                    self._follow(each)
                continue
            for holder in _holders_of(each):
                for name, tensor in list(holder.items()):
                    if hasattr(tensor, "_cdata") and _start(tensor) in starts:
                        self._holders.append(holder)
                        self._names.append(name)
                        self._held.append(tensor)
                        self._places[id(holder), name] = tensor
                        self._follow(tensor)

    def _follow(self, tensor: Any) -> None:
        known = self.originals.setdefault(_start(tensor), [])
        if id(tensor) not in map(id, known):
            known.append(tensor)

    def check(self) -> None:
        """Finds what no hook reports, such as a write to a module's _parameters."""
        now = map(dict.get, self._holders, self._names)
        if not all(map(operator.is_, now, self._held)):
            self._replaced.value = 1


def _holders_of(module: Any) -> list[dict[str, Any]]:
    holders = vars(module).get("_parameters"), vars(module).get("_buffers")
    return [holder for holder in holders if isinstance(holder, dict)]


@functools.lru_cache(maxsize=None)
def _watching_modules() -> set[weakref.ref[Models]]:
    """Those in the set go stale when a module replaces a tensor of theirs, or its submodule."""
    watching: set[weakref.ref[Models]] = set()
    torch = sys.modules["torch"]
    modules, apply = torch.nn.modules.module, torch.nn.Module._apply
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)

    def watched() -> list[Models]:
        return [models for reference in watching.copy() if (models := reference())]

    def tensors_of(module: Any) -> set[int]:
        return (
            set() if module is None else {*map(id, module.parameters()), *map(id, module.buffers())}
        )

    def on_submodule(parent: Any, name: str, new: Any) -> None:
        """A new one that wraps the old one drops nothing."""
        old = vars(parent).get("_modules", {}).get(name)
        if old is not None and (dropped := tensors_of(old) - tensors_of(new)):
            for models in watched():
                if not dropped.isdisjoint(map(id, models._held)):
                    models._replaced.value = 1

    def on_tensor(module: Any, name: str, new: Any) -> None:
        if is_compiling():  # torch.compile cannot trace the rest
            return
        for models in watched():
            for holder in _holders_of(module):
                if models._places.get((id(holder), name), new) is not new:
                    models._replaced.value = 1

    @functools.wraps(apply)
    def apply_and_report(module: Any, *arguments: Any, **options: Any) -> Any:
        """model.to() and its like replace buffers without calling a hook."""
        try:
            return apply(module, *arguments, **options)
        finally:
            for holder in _holders_of(module) if watching else ():
                for name, tensor in list(holder.items()):
                    on_tensor(module, name, tensor)

    torch.nn.Module._apply = apply_and_report
    if hasattr(modules, "register_module_module_registration_hook"):  # since PyTorch 2.0
        modules.register_module_module_registration_hook(on_submodule)
        modules.register_module_parameter_registration_hook(on_tensor)
        modules.register_module_buffer_registration_hook(on_tensor)
    return watching


class _Hold(list[None]):
    """Stands in for a storage's resize_, and has an item for each use by a region."""

    __slots__ = ("pid", "storage", "was_resizable")
    pid: int
    storage: Any
    was_resizable: bool

    def refuse(self, method: str, *arguments: Any) -> Any:
        if os.getpid() != self.pid or (method != "resize_" and self.storage.is_shared()):
            return getattr(type(self.storage), method)(self.storage, *arguments)
        action = "resized" if method == "resize_" else "moved to shared memory"
        raise StorageInUse(
            errno.EBUSY,
            f"the tensor's storage cannot be {action} while gpuwire has it registered: first close"
            " its region, set or list, and wait for its requests",
        )

    def __call__(self, *arguments: Any) -> Any:
        return self.refuse("resize_", *arguments)


class Anchor:
    """Lives as long as a region. Meanwhile whatever would free its tensors' memory raises.

    A set may have a million tensors, so this makes as few objects for each as it can.
    """

    def __init__(self, models: Models | None) -> None:
        self._holds: list[_Hold] = []
        self._kept: list[object] = [models]
        self._originals = models.originals if models else {}
        self._fields, self._pid = _fields(), os.getpid()
        self.guards = {models.guard} if models else set()  # addresses of words that must not change

    def add(self, tensor: Any, end: int) -> None:
        fields, storage = self._fields, tensor.untyped_storage()
        if end > storage.data_ptr() + storage.nbytes():
            raise refusal(f"the tensor reaches past its storage of {storage.nbytes()} bytes")
        followed = [tensor]
        if self._originals:
            followed += self._originals.get(_start(tensor), ())
        if (base := tensor._base) is not None:
            followed.append(base)
        for each in followed[:_MOST_FOLLOWED]:
            # torch.utils.swap_tensors refuses a tensor that has a weak reference.
            self._kept += each, weakref.ref(each)
            start = each._cdata
            self.guards.update((start + fields.storage, start + fields.storage_offset))
        start, attributes, new = storage._cdata, vars(storage), _Hold()
        self.guards.add(start + fields.data)

        hold = attributes.setdefault("resize_", new)
        hold.append(None)
        self._holds.append(hold)
        if hold is new:
            resizable = ctypes.c_bool.from_address(start + fields.resizable)
            hold.pid, hold.storage, hold.was_resizable = self._pid, storage, resizable.value
            resizable.value = False
            for method in () if tensor.is_cuda else _SHARING_METHODS:
                attributes[method] = functools.partial(hold.refuse, method)

    def __del__(
        self, methods: Iterable[str] = ("resize_", *_SHARING_METHODS), flag: Any = ctypes.c_bool
    ) -> None:
        # At exit the module's names may have gone already.
        for hold in self._holds:
            hold.pop()
            if not hold:
                flag.from_address(
                    hold.storage._cdata + self._fields.resizable
                ).value = hold.was_resizable
                for method in methods:
                    vars(hold.storage).pop(method, None)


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
