# SPDX-License-Identifier: Apache-2.0
"""Makes a region go stale when a PyTorch module moves or replaces the tensor behind it."""

from __future__ import annotations

import ctypes
import functools
import operator
import sys
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from . import _native
from ._collector import instances_of
from ._module_index import (
    KNOWN_MODULES,
    SUBMODULES,
    TENSORS,
    ModuleIndex,
    Slot,
    holder_of,
    tensor_slots,
)
from ._torch import address_of, addresses_of

# For the id of a module's dict, a name in it, and a guard's address: the id of what the dict must
# keep under that name, and the guard. native/dict_watcher.c reads it.
_expected: dict[int, dict[str, dict[int, tuple[int, ctypes.c_uint64]]]] = {}
_lock = threading.RLock()
_ended: list[tuple[int, list[tuple[int, str]]]] = []  # guards to take out of it, and from where
# torch.func.functional_call and torch.export swap tensors in for the length of one call.
_TEMPORARY_WRITER = "torch.nn.utils._named_member_accessor"


class Models:
    """The parameters and buffers behind some tensors, and a guard that is set if one is replaced."""

    def __init__(self) -> None:
        self.originals: dict[int, list[Any]] = {}
        self._replaced = ctypes.c_uint64(0)
        self.guard = ctypes.addressof(self._replaced)
        # Where Python cannot watch dicts: the holders, names and tensors that `check` compares.
        self.unwatched: list[tuple[Any, ...]] = []

    def _follow(self, tensor: Any) -> None:
        known = self.originals.setdefault(address_of(tensor), [])
        if id(tensor) not in map(id, known):
            known.append(tensor)

    def _watch(self, index: ModuleIndex, addresses: Iterable[int]) -> None:
        if not (slots := [slot for address in addresses for slot in index.find(address)]):
            return
        for slot in slots:
            self._follow(slot.held)
        if _install_hooks():
            seen: set[int] = set()
            for slot in slots:  # it grows by each module's parents
                if id(slot.module) not in seen:
                    seen.add(id(slot.module))
                    slots += index.find(id(slot.module))
                _native.watch_dict(slot.holder)
        else:
            self.unwatched = list(zip(*slots))[1:]
        with _lock:
            _forget_ended()
            for _, holder, name, held in slots:
                names = _expected.setdefault(id(holder), {})
                names.setdefault(name, {})[self.guard] = id(held), self._replaced
        places = [(id(slot.holder), slot.name) for slot in slots]
        # The collector may call it anywhere, even under the lock, so it leaves the table alone.
        weakref.finalize(self, _ended.append, (self.guard, places)).atexit = False

    def check(self) -> None:
        if self.unwatched:
            holders, names, held = self.unwatched
            if not all(map(operator.is_, map(dict.get, holders, names), held)):
                self._replaced.value = 1


def models_of_set(tensors: Iterable[Any]) -> Models:
    models, torch = Models(), sys.modules.get("torch")
    if torch and (given := [each for each in tensors if isinstance(each, torch.Tensor)]):
        with torch._C.DisableTorchFunction():
            if found := instances_of(torch.nn.Module, torch.nn.Parameter):
                addresses = {address for each in given for address in addresses_of(each)}
                modules = [each for each in found if isinstance(each, torch.nn.Module)]
                models._watch(ModuleIndex(modules), addresses)
                for each in found:  # a parameter need not be in a module
                    if address_of(each) in addresses:
                        models._follow(each)
    return models


def models_of_tensor(tensor: Any) -> Models | None:
    _install_hooks()
    with sys.modules["torch"]._C.DisableTorchFunction():
        addresses = addresses_of(tensor)
        if not (index := KNOWN_MODULES.index_for(tensor, addresses)):
            return None
        models = Models()
        models._watch(index, addresses)
    return models


def _forget_ended() -> None:
    while _ended:
        guard, places = _ended.pop()
        for holder, name in places:
            names = _expected.get(holder, {})
            names.get(name, {}).pop(guard, None)
            if not names.get(name):
                names.pop(name, None)
            if not names:
                _expected.pop(holder, None)


def _guards_of(holder: dict[str, Any], name: str) -> dict[int, tuple[int, ctypes.c_uint64]]:
    return _expected.get(id(holder), {}).get(name, {})


def _report(holder: dict[str, Any], name: str, new: Any) -> None:
    for held, guard in list(_guards_of(holder, name).values()):
        if held != id(new):
            guard.value = 1


def _on_tensor(module: Any, name: str, new: Any) -> None:
    for kind in TENSORS:
        _report(holder_of(module, kind), name, new)


def _slots_under(module: Any) -> list[Slot]:
    modules = () if module is None else module.modules()
    return [slot for each in modules for slot in tensor_slots(each) if slot.held is not None]


def _on_submodule(parent: Any, name: str, new: Any) -> None:
    """A new one that wraps the old one drops nothing."""
    holder = holder_of(parent, SUBMODULES)
    if old := _slots_under(holder.get(name)):
        kept = {id(slot.held) for slot in _slots_under(new)}
        for slot in old:
            if id(slot.held) not in kept:
                _report(slot.holder, slot.name, None)
    guards = _guards_of(holder, name)
    guards.update({key: (id(new), guard) for key, (_, guard) in guards.copy().items()})


@functools.lru_cache(maxsize=None)
def _install_hooks() -> bool:
    """True if Python reports every write to a module's dicts too, as it does since 3.12."""
    torch = sys.modules["torch"]
    modules, module_class = torch.nn.modules.module, torch.nn.Module
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)

    def hook(report: Callable[[Any, str, Any], None]) -> Callable[[Any, str, Any], None]:
        def on_registration(module: Any, name: str, new: Any) -> None:
            if not is_compiling():  # torch.compile cannot trace the rest
                KNOWN_MODULES.note(module)
                report(module, name, new)

        return on_registration

    def reporting(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call_and_report(module: Any, *arguments: Any, **options: Any) -> Any:
            try:
                return method(module, *arguments, **options)
            finally:
                if not is_compiling():
                    KNOWN_MODULES.note(module)
                    for _, holder, name, tensor in tensor_slots(module):
                        _report(holder, name, tensor)

        return call_and_report

    # model.to() and its like, copying and unpickling set a module's tensors without any hook.
    module_class._apply = reporting(module_class._apply)
    module_class.__setstate__ = reporting(module_class.__setstate__)
    if hasattr(modules, "register_module_module_registration_hook"):  # since PyTorch 2.0
        modules.register_module_module_registration_hook(hook(_on_submodule))
        modules.register_module_parameter_registration_hook(hook(_on_tensor))
        modules.register_module_buffer_registration_hook(hook(_on_tensor))
    ignored = getattr(sys.modules.get(_TEMPORARY_WRITER), "__dict__", None)
    return _native.add_dict_watcher(_expected, ignored)
