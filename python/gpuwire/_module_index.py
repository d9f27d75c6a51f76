# SPDX-License-Identifier: Apache-2.0
"""Finds the PyTorch modules that hold a tensor's memory.

A state_dict's tensors, like `weight.data`, are detached: nothing leads from them to their module.
"""

from __future__ import annotations

import contextlib
import sys
import threading
import weakref
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

from ._collector import instances_of
from ._torch import address_of, addresses_of, may_have_alias, storage_address, storages_of
from ._torchscript import is_scripted, storage_addresses

SUBMODULES = "_modules"
TENSORS = ("_parameters", "_buffers")


class Slot(NamedTuple):
    """`holder`, one of the module's dicts, has `held` under `name`."""

    module: Any
    kind: str
    holder: Any
    name: str
    held: Any


def holder_of(module: Any, kind: str) -> Any:
    """A dict, or TorchScript's wrapper of one in C++."""
    holder = vars(module).get(kind)
    return holder if hasattr(holder, "items") else {}


def held_in(holder: Any, name: str) -> Any:
    """Indexing one of DeepSpeed's dicts may gather the parameter, and TorchScript's has no `get`."""
    if isinstance(holder, dict):
        return holder.get(name)
    return holder[name] if name in holder else None  # noqa: SIM401


def slots_of(module: Any, kind: str) -> list[Slot]:
    holder = holder_of(module, kind)
    return [Slot(module, kind, holder, name, held) for name, held in list(holder.items())]


def tensor_slots(module: Any) -> list[Slot]:
    return [slot for kind in TENSORS for slot in slots_of(module, kind)]


def _key(kind: str, held: Any) -> int:
    return id(held) if kind == SUBMODULES else address_of(held)


class ModuleIndex:
    """Keeps no module alive. Entries go out of date, so each is checked when it is found."""

    def __init__(self, modules: Iterable[Any]) -> None:
        self._entries: dict[int, dict[tuple[int, str, str], weakref.ref[Any]]] = {}
        self._scripted: dict[int, dict[int, weakref.ref[Any]]] = {}  # by a storage's address
        self.size = 0
        for module in modules:
            self.add(module)

    def add(self, module: Any) -> None:
        reference = weakref.ref(module)
        scripted = is_scripted(module)
        for address in storage_addresses(module) if scripted else ():
            self._scripted.setdefault(address, {})[id(module)] = reference
            self.size += 1
        for kind in (SUBMODULES,) if scripted else (*TENSORS, SUBMODULES):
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
                if _key(kind, held := held_in(holder, name)) == key:
                    slots.append(Slot(module, kind, holder, name, held))
        return slots

    def find_scripted(self, tensors: Sequence[Any], starts: set[int]) -> list[Slot]:
        """Takes tensors only from the TorchScript modules that share memory with these."""
        storages = starts.union(map(storage_address, tensors)) if self._scripted else set()
        found = {key: each for at in storages for key, each in self._scripted.get(at, {}).items()}
        return [
            slot
            for reference in found.values()
            if (module := reference()) is not None and storage_addresses(module) & storages
            for slot in tensor_slots(module)
            if address_of(slot.held) in starts
        ]


class KnownModules:
    """An index of all modules, which hooks keep up. Searching the heap each time would be slow."""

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

    def _search_heap(self) -> list[Any]:
        """Gives the parameters, which need not be in a module."""
        nn = sys.modules["torch"].nn
        found = instances_of(nn.Module, nn.Parameter)
        self._all.update({id(each): each for each in found if isinstance(each, nn.Module)})
        self._rebuild()
        return [each for each in found if not isinstance(each, nn.Module)]

    def _share_storage(self, tensors: Sequence[Any], kinds: Sequence[str]) -> bool:
        held: list[Any] = []
        scripted: set[int] = set()
        for module in self._modules():
            if is_scripted(module):
                scripted |= storage_addresses(module)
            else:
                for kind in kinds:
                    held += holder_of(module, kind).values()
        if scripted and not scripted.isdisjoint(map(storage_address, tensors)):
            return True
        storages = storages_of(each for each in held if hasattr(each, "_cdata"))
        return not storages.isdisjoint(storages_of(tensors))

    def find(
        self, tensors: Sequence[Any], thorough: bool
    ) -> tuple[set[int], list[Slot], list[Any]]:
        """The tensors' addresses, where modules hold those, and other parameters that are there."""

        def look_up() -> dict[int, list[Slot]]:
            found = {address: slots for address in starts if (slots := self._index.find(address))}
            for slot in self._index.find_scripted(tensors, starts):
                found.setdefault(address_of(slot.held), []).append(slot)
            return found

        addresses = list(map(addresses_of, tensors))
        starts: set[int] = set().union(*addresses)
        parameters = []
        with self._lock:
            searched = None if self._most_entries else self._search_heap()
            with contextlib.suppress(KeyError):  # there is no more
                while True:
                    self._index.add(self._changed.popitem()[1])
            if self._index.size >= self._most_entries:
                self._rebuild()
            found = look_up()
            # The index has the wrong address after `weight.data = ...`, or after a write to
            # `_buffers` or by TorchScript code. A tensor that has no alias can only be a buffer.
            others = [each for each, at in zip(tensors, addresses) if found.keys().isdisjoint(at)]
            aliased = any(map(may_have_alias, others))
            if aliased and thorough:
                parameters = self._search_heap() if searched is None else searched
                found = look_up()
            elif others and self._share_storage(others, TENSORS if aliased else ("_buffers",)):
                self._rebuild()
                found = look_up()
        slots = list(chain.from_iterable(found.values()))
        return starts, slots, [each for each in parameters if address_of(each) in starts]

    def parents_of(self, slots: Sequence[Slot]) -> list[Slot]:
        """Where the slots' modules are held, and where those that hold them are, up to the root."""
        found, seen = list(slots), set()
        for slot in found:
            if id(slot.module) not in seen:
                seen.add(id(slot.module))
                found += self._index.find(id(slot.module))
        return found[len(slots) :]


KNOWN_MODULES = KnownModules()
