# SPDX-License-Identifier: Apache-2.0
"""Makes a region go stale when a PyTorch module moves or replaces the tensor behind it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import operator
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native
from ._errors import Error
from ._memory import Memory
from ._module_index import KNOWN_MODULES, SUBMODULES, TENSORS, Slot, holder_of, tensor_slots
from ._torch import address_of, addresses_of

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


# The innermost keys of both tables are the addresses of guards.
_expected: dict[int, dict[str, dict[int, Expected]]] = {}  # by a dict's id, and a name in it
_registered: dict[int, dict[int, weakref.ref[Models]]] = {}  # by a tensor's address
_ended: list[tuple[int, set[int], set[tuple[int, str]]]] = []  # guards, and where they still are
_lock = threading.RLock()


class Models:
    """The parameters and buffers behind some tensors, and a guard that is set if one leaves them."""

    def __init__(self, node: Node, tensors: Sequence[Any], thorough: bool) -> None:
        self.originals: dict[int, list[Any]] = {}
        self._guard = ctypes.c_uint64(0)
        self.guard = ctypes.addressof(self._guard)
        self._node, self._has_told_peers = weakref.ref(node), False
        self._places: set[tuple[int, str]] = set()
        # For `check`: the dicts that Python cannot watch, and the tensors that regions do not guard.
        self._unwatched: dict[tuple[int, str], tuple[dict[str, Any], Any]] = {}
        self._adopted: dict[int, Any] = {}

        self._has_watcher = _install_hooks()
        addresses = [addresses_of(tensor) for tensor in tensors]
        slots, loose = KNOWN_MODULES.find(tensors, addresses, thorough)
        for tensor in (*(slot.held for slot in slots), *loose):
            known = self.originals.setdefault(address_of(tensor), [])
            if id(tensor) not in map(id, known):
                known.append(tensor)
        self._watch(slots + KNOWN_MODULES.parents_of(slots) if self._has_watcher else slots)
        starts, reference = set().union(*addresses), weakref.ref(self)
        with _lock:
            _forget_ended()
            for address in starts:
                _registered.setdefault(address, {})[self.guard] = reference
        # The collector may call it anywhere, even under the lock, so it leaves the tables alone.
        weakref.finalize(self, _ended.append, (self.guard, starts, self._places)).atexit = False

    def _watch(self, slots: Iterable[Slot]) -> None:
        reference = weakref.ref(self)
        with _lock:
            for _, holder, name, held in slots:
                expected = Expected(id(held), address_of(held), self._guard, reference)
                _expected.setdefault(id(holder), {}).setdefault(name, {})[self.guard] = expected
                self._places.add((id(holder), name))
                if self._has_watcher:
                    _native.watch_dict(holder)
                else:
                    self._unwatched[id(holder), name] = holder, held
        if (self._unwatched or self._adopted) and (node := self._node()):
            node._models[id(self)] = self

    def adopt(self, slot: Slot) -> None:
        """A module is about to take a tensor whose memory is registered already."""
        self._adopted[address_of(slot.held)] = slot.held
        self._watch([slot])

    def check(self) -> None:
        """Finds what no hook or watcher reports."""
        adopted = self._adopted.copy()
        if list(map(operator.methodcaller("data_ptr"), adopted.values())) != list(adopted):
            self._guard.value = 1
        for (_, name), (holder, held) in self._unwatched.copy().items():
            if holder.get(name) is not held:
                self._guard.value = 1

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


def _expected_of(holder: dict[str, Any], name: str) -> dict[int, Expected]:
    return _expected.get(id(holder), {}).get(name, {})


def _report(holder: dict[str, Any], name: str, new: Any) -> None:
    for held, address, _, reference in list(_expected_of(holder, name).values()):
        if (held != id(new) or address != address_of(new)) and (models := reference()):
            models.make_stale()


def _on_tensor(kind: str, module: Any, name: str, new: Any) -> None:
    holder = holder_of(module, kind)
    for reference in list(_registered.get(address_of(new), {}).values()):
        if models := reference():
            models.adopt(Slot(module, holder, name, new))
    for each in TENSORS:  # a parameter may take a buffer's name
        _report(holder_of(module, each), name, new)


def _slots_under(module: Any) -> list[Slot]:
    modules = () if module is None else module.modules()
    return [slot for each in modules for slot in tensor_slots(each) if slot.held is not None]


def _on_submodule(kind: str, parent: Any, name: str, new: Any) -> None:
    """A new one that wraps the old one drops nothing."""
    holder = holder_of(parent, kind)
    if old := _slots_under(holder.get(name)):
        kept = {id(slot.held) for slot in _slots_under(new)}
        for slot in old:
            if id(slot.held) not in kept:
                _report(slot.holder, slot.name, None)
    expected = _expected_of(holder, name)
    expected.update({key: each._replace(held=id(new)) for key, each in expected.copy().items()})


@functools.lru_cache(maxsize=None)
def _install_hooks() -> bool:
    """True if Python reports every write to a module's dicts too, as it does since 3.12."""
    torch = sys.modules["torch"]
    modules, module_class = torch.nn.modules.module, torch.nn.Module
    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)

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
                    KNOWN_MODULES.note(module)
                    with torch._C.DisableTorchFunction():
                        for _, holder, name, tensor in tensor_slots(module):
                            _report(holder, name, tensor)

        return call_and_report

    # model.to() and its like, copying and unpickling set a module's tensors without any hook.
    module_class._apply = reporting(module_class._apply)
    module_class.__setstate__ = reporting(module_class.__setstate__)
    if hasattr(modules, "register_module_module_registration_hook"):  # since PyTorch 2.0
        modules.register_module_module_registration_hook(hook(_on_submodule, SUBMODULES))
        modules.register_module_parameter_registration_hook(hook(_on_tensor, "_parameters"))
        modules.register_module_buffer_registration_hook(hook(_on_tensor, "_buffers"))
    ignored = getattr(sys.modules.get(_TEMPORARY_WRITER), "__dict__", None)
    return _native.add_dict_watcher(_expected, ignored)
