# SPDX-License-Identifier: Apache-2.0
"""Finds the PyTorch modules that hold a tensor's memory.

A state_dict's tensors, like `weight.data`, are detached: nothing leads from them to their module.
"""

from __future__ import annotations

import contextlib
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from ._collector import instances_of
from ._torch import address_of, may_have_alias, shares_storage

SUBMODULES = "_modules"
TENSORS = ("_parameters", "_buffers")


class Slot(NamedTuple):
    """`holder`, one of the module's dicts, has `held` under `name`."""

    module: Any
    holder: dict[str, Any]
    name: str
    held: Any


def holder_of(module: Any, kind: str) -> dict[str, Any]:
    holder = vars(module).get(kind)
    return holder if isinstance(holder, dict) else {}


def tensor_slots(module: Any) -> Iterator[Slot]:
    for kind in TENSORS:
        holder = holder_of(module, kind)
        for name, tensor in list(holder.items()):
            yield Slot(module, holder, name, tensor)


def _key(kind: str, held: Any) -> int:
    return id(held) if kind == SUBMODULES else address_of(held)


class ModuleIndex:
    """Keeps no module alive. Entries go out of date, so each is checked when it is found."""

    def __init__(self, modules: Iterable[Any]) -> None:
        self._entries: dict[int, dict[tuple[int, str, str], weakref.ref[Any]]] = {}
        self.size = 0
        for module in modules:
            self.add(module)

    def add(self, module: Any) -> None:
        reference = weakref.ref(module)
        for kind in (*TENSORS, SUBMODULES):
            for name, held in list(holder_of(module, kind).items()):
                if held is not None and (key := _key(kind, held)):
                    self._entries.setdefault(key, {})[id(module), kind, name] = reference
                    self.size += 1

    def find(self, key: int) -> list[Slot]:
        """The key is a tensor's address, or a submodule's id."""
        slots = []
        for (_, kind, name), reference in list(self._entries.get(key, {}).items()):
            if (module := reference()) is not None:
                holder = holder_of(module, kind)
                if _key(kind, held := holder.get(name)) == key:
                    slots.append(Slot(module, holder, name, held))
        return slots


class KnownModules:
    """An index of all modules, for single tensors. Searching the heap for each would be slow."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._all: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._changed: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._index = ModuleIndex(())
        self._most_entries = 0

    def note(self, module: Any) -> None:
        """The module is new, or its tensors or submodules are about to change."""
        self._all[id(module)] = self._changed[id(module)] = module

    def _rebuild(self) -> None:
        self._changed.clear()
        self._index = ModuleIndex(self._modules())
        self._most_entries = 2 * self._index.size + 1024

    def _modules(self) -> list[Any]:
        return [module for each in self._all.valuerefs() if (module := each()) is not None]

    def _may_be_missing(self, tensor: Any) -> bool:
        """No hook reports `weight.data = ...`, after which the index has the wrong address."""
        if not may_have_alias(tensor):
            return False
        holders = [holder_of(module, kind) for module in self._modules() for kind in TENSORS]
        held = list(chain.from_iterable(map(dict.values, holders)))
        return shares_storage(tensor, [each for each in held if hasattr(each, "_cdata")])

    def index_for(self, tensor: Any, addresses: Iterable[int]) -> ModuleIndex | None:
        """None if no module has a tensor at one of those addresses, which lead to this tensor."""
        with self._lock:
            if not self._most_entries:
                for module in instances_of(sys.modules["torch"].nn.Module):
                    self.note(module)
            with contextlib.suppress(KeyError):  # there is no more
                while True:
                    self._index.add(self._changed.popitem()[1])
            found = any(map(self._index.find, addresses))
            if self._index.size >= self._most_entries or (
                not found and self._may_be_missing(tensor)
            ):
                self._rebuild()
                found = any(map(self._index.find, addresses))
            return self._index if found else None


KNOWN_MODULES = KnownModules()
