# SPDX-License-Identifier: Apache-2.0
"""Makes a region go stale when a PyTorch module moves or replaces the tensor behind it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native
from ._errors import Error
from ._memory import Memory
from ._module_index import (
    KNOWN_MODULES,
    SUBMODULES,
    TENSORS,
    Slot,
    held_in,
    holder_of,
    tensor_slots,
)
from ._torch import address_of

if TYPE_CHECKING:
    from ._node import Node

# A peer that takes longer to let go of a stale region is stopped, and must not stall the model.
_LET_GO_MS = 1000
# torch.func.functional_call and torch.export swap tensors in for the length of one call.
_TEMPORARY_WRITER = "torch.nn.utils._named_member_accessor"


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

    def has_changed(self) -> bool:
        if (module := self.module()) is None:
            return False
        holder = holder_of(module, self.kind)
        held = held_in(holder, self.name)
        is_kept = held is not None and held is (
            self.kept() if self.kind == SUBMODULES else self.kept
        )
        return not is_kept and (id(holder), self.name) not in _swapped


# The innermost keys of both tables are the addresses of guards.
_expected: dict[int, dict[str, dict[int, Expected]]] = {}  # by a dict's id, and a name in it
_registered: dict[int, dict[int, weakref.ref[Models]]] = {}  # by a tensor's address
_ended: list[tuple[int, set[int], set[tuple[int, str]]]] = []  # guards, and where they still are
_swapped: set[tuple[int, str]] = set()  # places that have a temporary tensor
_lock = threading.RLock()


class Models:
    """The parameters and buffers behind some tensors, and a guard that is set if one leaves them."""

    def __init__(self, node: Node, tensors: Sequence[Any], thorough: bool) -> None:
        self.originals: dict[int, list[Any]] = {}
        self._guard = ctypes.c_uint64(0)
        self.guard = ctypes.addressof(self._guard)
        self._node, self._has_told_peers = weakref.ref(node), False
        self._places: set[tuple[int, str]] = set()
        # For `changes`: the slots that Python cannot watch, and the tensors that no region guards.
        self._unwatched: dict[tuple[int, str], Unwatched] = {}
        self._adopted: dict[tuple[int, str], tuple[int, Any]] = {}  # with their addresses

        self._has_watcher = _install_hooks()
        starts, slots, loose = KNOWN_MODULES.find(tensors, thorough)
        for tensor in (*(slot.held for slot in slots), *loose):
            known = self.originals.setdefault(address_of(tensor), [])
            if id(tensor) not in map(id, known):
                known.append(tensor)
        self.watch(slots + KNOWN_MODULES.parents_of(slots))
        reference = weakref.ref(self)
        with _lock:
            _forget_ended()
            for address in starts:
                _registered.setdefault(address, {})[self.guard] = reference
        # The collector may call it anywhere, even under the lock, so it leaves the tables alone.
        weakref.finalize(self, _ended.append, (self.guard, starts, self._places)).atexit = False

    def watch(self, slots: Iterable[Slot]) -> None:
        reference = weakref.ref(self)
        with _lock:
            for module, kind, holder, name, held in slots:
                owner = weakref.ref(module)
                expected = Expected(id(held), address_of(held), self._guard, reference, owner)
                _expected.setdefault(id(holder), {}).setdefault(name, {})[self.guard] = expected
                self._places.add((id(holder), name))
                if self._has_watcher and isinstance(holder, dict):
                    _native.watch_dict(holder)
                else:
                    kept = weakref.ref(held) if kind == SUBMODULES else held
                    self._unwatched[id(holder), name] = Unwatched(owner, kind, name, kept)
        if (self._unwatched or self._adopted) and (node := self._node()):
            node._poller.add(self)

    def adopt(self, slot: Slot) -> None:
        """A module takes a tensor whose memory is registered already."""
        expected = _expected_of(slot.holder, slot.name).get(self.guard)
        if not expected or expected.held != id(slot.held) or expected.module() is None:
            self._adopted[id(slot.holder), slot.name] = address_of(slot.held), slot.held
            self.watch([slot])

    def changes(self) -> set[int]:
        """A number for each change that no hook or watcher reports."""
        if self._has_told_peers:
            return set()
        adopted = list(self._adopted.values())
        found = {address for address, each in adopted if each.data_ptr() != address}
        if self._unwatched:
            displaced = _native.displaced_slots(list(self._unwatched.values()))
            found.update(id(slot) for slot in displaced if slot.has_changed())
        return found

    def make_stale(self) -> None:
        """Peers with direct access would otherwise learn of it only at the node's next check."""
        self._guard.value = 1
        if not self._has_told_peers and (node := self._node()):
            self._has_told_peers = True
            with contextlib.suppress(Error):  # the node is closed, or a peer is stopped
                _native.check_regions(node._handle, _LET_GO_MS)


def models_of(node: Node, memories: Iterable[Memory], thorough: bool) -> Models | None:
    """`thorough` may search the heap, which takes too long to do for each single tensor."""
    if not (tensors := [memory.tensor for memory in memories if memory.tensor is not None]):
        return None
    with sys.modules["torch"]._C.DisableTorchFunction():
        return Models(node, tensors, thorough)


def _remove(table: dict[Any, dict[int, Any]], key: object, guard: int) -> None:
    table.get(key, {}).pop(guard, None)
    if not table.get(key):
        table.pop(key, None)


def _forget_ended() -> None:
    while _ended:
        guard, addresses, places = _ended.pop()
        for address in addresses:
            _remove(_registered, address, guard)
        for holder, name in places:
            _remove(_expected.get(holder, {}), name, guard)
            if not _expected.get(holder):
                _expected.pop(holder, None)


def _expected_of(holder: Any, name: str) -> dict[int, Expected]:
    return _expected.get(id(holder), {}).get(name, {})


def _watchers(holder: Any, name: str) -> list[tuple[Models, Expected]]:
    alive = [
        each for each in list(_expected_of(holder, name).values()) if each.module() is not None
    ]
    return [(models, each) for each in alive if (models := each.models())]


def _report(holder: Any, name: str, new: Any) -> None:
    for models, expected in _watchers(holder, name):
        if expected.address != address_of(new):
            models.make_stale()


def _on_tensor(kind: str, module: Any, name: str, new: Any) -> None:
    for each in TENSORS:  # a parameter may take a buffer's name
        _report(holder_of(module, each), name, new)
    for reference in list(_registered.get(address_of(new), {}).values()):
        if models := reference():
            models.adopt(Slot(module, kind, holder_of(module, kind), name, new))


def _slots_under(module: Any) -> list[Slot]:
    modules = () if module is None else module.modules()
    return [slot for each in modules for slot in tensor_slots(each) if slot.held is not None]


def _on_submodule(kind: str, parent: Any, name: str, new: Any) -> None:
    """A new one that wraps the old one drops nothing."""
    holder = holder_of(parent, kind)
    for models, _ in _watchers(holder, name):
        if held_in(holder, name) is None:  # it was deleted, and no poll has seen that yet
            models.make_stale()
    if old := _slots_under(held_in(holder, name)):
        kept = {id(slot.held) for slot in _slots_under(new)}
        for slot in old:
            if id(slot.held) not in kept:
                _report(slot.holder, slot.name, None)
    for models, _ in () if new is None else _watchers(holder, name):
        models.watch([Slot(parent, kind, holder, name, new)])


def _noting_swaps(swap: Callable[..., Any], is_traced: Callable[[], bool]) -> Callable[..., Any]:
    """Keeps `changes` from taking a temporary tensor for a replacement."""

    @functools.wraps(swap)
    def swap_tensor(module: Any, name: str, new: Any, *arguments: Any, **options: Any) -> Any:
        holders = [] if is_traced() else [holder_of(module, kind) for kind in TENSORS]
        for holder in holders:
            _swapped.add((id(holder), name))
        try:
            return swap(module, name, new, *arguments, **options)
        finally:
            for holder in holders:
                held = id(held_in(holder, name))
                if all(expected.held == held for _, expected in _watchers(holder, name)):
                    _swapped.discard((id(holder), name))

    return swap_tensor


@functools.lru_cache(maxsize=None)
def _install_hooks() -> bool:
    """True if Python reports every write to a module's dicts too, as it does since 3.12."""
    torch = sys.modules["torch"]
    modules, module_class = torch.nn.modules.module, torch.nn.Module
    compiler = getattr(torch, "compiler", None)
    is_compiling = getattr(compiler, "is_compiling", bool)

    def hook(handle: Callable[..., None], kind: str) -> Callable[[Any, str, Any], None]:
        def on_registration(module: Any, name: str, new: Any) -> None:
            if not is_compiling():  # torch.compile cannot trace the rest
                KNOWN_MODULES.note(module)
                with torch._C.DisableTorchFunction():
                    handle(kind, module, name, new)

        return on_registration

    def reporting(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call_and_report(module: Any, *arguments: Any, **options: Any) -> Any:
            try:
                return method(module, *arguments, **options)
            finally:
                if not is_compiling():
                    module = vars(module).get("_actual_script_module", module)  # if it was traced
                    KNOWN_MODULES.note(module)
                    with torch._C.DisableTorchFunction():
                        for slot in tensor_slots(module):
                            _on_tensor(slot.kind, module, slot.name, slot.held)

        return call_and_report

    # model.to() and its like, copying, unpickling and TorchScript set tensors without any hook.
    module_class._apply = reporting(module_class._apply)
    module_class.__setstate__ = reporting(module_class.__setstate__)
    if scripted := getattr(torch.jit, "RecursiveScriptModule", None):
        scripted.__setattr__ = reporting(scripted.__setattr__)
    if hasattr(modules, "register_module_module_registration_hook"):  # since PyTorch 2.0
        modules.register_module_module_registration_hook(hook(_on_submodule, SUBMODULES))
        modules.register_module_parameter_registration_hook(hook(_on_tensor, "_parameters"))
        modules.register_module_buffer_registration_hook(hook(_on_tensor, "_buffers"))
    writer = getattr(sys.modules.get(_TEMPORARY_WRITER), "__dict__", None)
    has_watcher = _native.add_dict_watcher(_expected, writer)
    if writer and not has_watcher:
        is_traced = getattr(compiler, "is_dynamo_compiling", bool)
        writer["swap_tensor"] = _noting_swaps(writer["swap_tensor"], is_traced)
    return has_watcher
