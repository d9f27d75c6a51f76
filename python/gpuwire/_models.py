# SPDX-License-Identifier: Apache-2.0
"""Makes a region go stale when a PyTorch module moves or replaces the tensor behind it."""

from __future__ import annotations

import contextlib
import ctypes
import sys
import threading
import weakref
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native
from ._errors import Error
from ._memory import torch_form
from ._module_index import KNOWN_MODULES, SUBMODULES, Slot, held_in, holder_of
from ._torch import address_of
from ._torchscript import indices_of, is_at, is_scripted

if TYPE_CHECKING:
    from ._node import Node

# A peer that takes longer to let go of a stale region is stopped, and must not stall the model.
_LET_GO_MS = 1000


class Expected(NamedTuple):
    """What a module's dict must keep under one name."""

    held: int  # its id
    address: int  # 0 for a submodule
    guard: ctypes.c_uint64  # native/dict_watcher.c may set it after `models` has gone
    models: weakref.ref[Models]
    module: weakref.ref[Any]  # once it has gone, another dict may have the id


class Unwatched(NamedTuple):
    """A slot whose writes Python does not report. It keeps no module alive."""

    module: weakref.ref[Any]
    kind: str
    name: str
    kept: Any  # a tensor, or a weak reference to a submodule
    holder: int  # its id: the hooks would not know another dict, even with the same items
    indices: tuple[int, ...] | None  # of a tensor among a TorchScript module's attributes

    def has_changed(self) -> bool:
        if (module := self.module()) is None:
            return False
        holder = holder_of(module, self.kind)
        if id(holder) != self.holder:
            return True
        if self.indices is not None:
            return not is_at(module, self.indices, self.kept)
        kept = self.kept() if self.kind == SUBMODULES else self.kept
        is_kept = kept is not None and held_in(holder, self.name) is kept
        return not is_kept and (self.holder, self.name) not in SWAPPED


# A dict's id, a name in it, and a module's id: shallow copies of a module share its dicts.
_Place = tuple[int, str, int]

# By a dict's id, then by name, then by the address of a guard and a module's id.
EXPECTED: dict[int, dict[str, dict[tuple[int, int], Expected]]] = {}
_registered: dict[int, dict[int, weakref.ref[Models]]] = {}  # by a tensor's address, then a guard's
# Guards, and where they still are. Each is kept alive, or a new one could take its address.
_ended: list[tuple[ctypes.c_uint64, set[int], set[_Place]]] = []
SWAPPED: set[tuple[int, str]] = set()  # places that have a temporary tensor
_lock = threading.RLock()


def view_of(tensor: Any) -> object:
    """Two tensors at one address have the same elements if this is equal."""
    return torch_form(tensor), tensor.is_conj(), tensor.is_neg()


class Models:
    """The parameters and buffers behind some tensors, and a guard that is set if one leaves them."""

    def __init__(self, node: Node, tensors: Sequence[Any], of_set: bool) -> None:
        self.of_set = of_set
        self.originals: dict[int, list[Any]] = {}
        self._guard = ctypes.c_uint64(0)
        self.guard = ctypes.addressof(self._guard)
        self._node, self._has_told_peers = weakref.ref(node), False
        self._places: set[_Place] = set()
        # For `changes`: the slots that Python cannot watch, and the tensors that no region guards.
        self._unwatched: dict[_Place, Unwatched] = {}
        self._unguarded: dict[object, tuple[Any, object]] = {}  # each with its state

        starts, slots, loose = KNOWN_MODULES.find(tensors, thorough=of_set)
        for tensor in (*(slot.held for slot in slots), *loose):
            known = self.originals.setdefault(address_of(tensor), [])
            if id(tensor) not in map(id, known):
                known.append(tensor)
        self.followed = set(map(id, chain(tensors, *self.originals.values())))
        for empty in (each for each in tensors if not each.numel()):  # no region guards these
            for tensor in (empty, *self.originals.get(address_of(empty), ())):
                self.poll(tensor._cdata, tensor)
        self.watch(slots + KNOWN_MODULES.parents_of(slots))
        reference = weakref.ref(self)
        with _lock:
            _forget_ended()
            for address in starts:
                _registered.setdefault(address, {})[self.guard] = reference
        # The collector may call it anywhere, even under the lock, so it leaves the tables alone.
        weakref.finalize(self, _ended.append, (self._guard, starts, self._places)).atexit = False

    def watch(self, slots: Iterable[Slot]) -> None:
        reference = weakref.ref(self)
        with _lock:
            for module, kind, holder, name, held in slots:
                owner, place = weakref.ref(module), (id(holder), name, id(module))
                expected = Expected(id(held), address_of(held), self._guard, reference, owner)
                entries = EXPECTED.setdefault(id(holder), {}).setdefault(name, {})
                entries[self.guard, id(module)] = expected
                self._places.add(place)
                if not _native.watch_dicts(vars(module), holder):
                    kept = weakref.ref(held) if kind == SUBMODULES else held
                    scripted = kind != SUBMODULES and is_scripted(module)
                    indices = indices_of(module, held) if scripted else None
                    self._unwatched[place] = Unwatched(owner, kind, name, kept, id(holder), indices)
        if self._unwatched and (node := self._node()):
            node._poller.add(self)

    def state_of(self, tensor: Any) -> object:
        """The regions are stale once this changes for a tensor that they follow."""
        with sys.modules["torch"]._C.DisableTorchFunction():
            return (address_of(tensor), view_of(tensor)) if self.of_set else address_of(tensor)

    def poll(self, key: object, tensor: Any) -> None:
        """For a tensor that no guard covers. It replaces the one that had the same key."""
        self._unguarded[key] = tensor, self.state_of(tensor)
        self.followed.add(id(tensor))
        if node := self._node():
            node._poller.add(self)

    def adopt(self, slot: Slot) -> None:
        """A module takes a tensor whose memory is registered already."""
        expected = _expected_of(slot.holder, slot.name).get((self.guard, id(slot.module)))
        if not expected or expected.held != id(slot.held) or expected.module() is None:
            self.poll((id(slot.holder), slot.name), slot.held)
            self.watch([slot])

    def changes(self) -> set[int]:
        """A number for each change that no hook or watcher reports."""
        if self._has_told_peers:
            return set()
        unguarded = list(self._unguarded.values())
        found = {id(each) for each, state in unguarded if self.state_of(each) != state}
        if self._unwatched:
            displaced = _native.displaced_slots(list(self._unwatched.values()))
            found.update(id(slot) for slot in displaced if slot.has_changed())
        return found

    def check(self) -> None:
        if self.changes():
            self.make_stale()

    def make_stale(self) -> None:
        """Peers with direct access would otherwise learn of it only at the node's next check."""
        self._guard.value = 1
        if not self._has_told_peers and (node := self._node()):
            self._has_told_peers = True
            with contextlib.suppress(Error):  # the node is closed, or a peer is stopped
                _native.check_regions(node._handle, _LET_GO_MS)


def _remove(table: dict[Any, dict[Any, Any]], key: object, inner_key: object) -> None:
    table.get(key, {}).pop(inner_key, None)
    if not table.get(key):
        table.pop(key, None)


def _forget_ended() -> None:
    while _ended:
        word, addresses, places = _ended.pop()
        guard = ctypes.addressof(word)
        for address in addresses:
            _remove(_registered, address, guard)
        for holder, name, module in places:
            _remove(EXPECTED.get(holder, {}), name, (guard, module))
            if not EXPECTED.get(holder):
                EXPECTED.pop(holder, None)


def _expected_of(holder: Any, name: str) -> dict[tuple[int, int], Expected]:
    return EXPECTED.get(id(holder), {}).get(name, {})


def expectations(holder: Any, name: str) -> list[tuple[Models, Expected]]:
    """Those whose module and regions are still alive."""
    alive = [
        each for each in list(_expected_of(holder, name).values()) if each.module() is not None
    ]
    return [(models, each) for each in alive if (models := each.models())]


def registered_at(address: int) -> list[Models]:
    return [models for each in list(_registered.get(address, {}).values()) if (models := each())]
