# SPDX-License-Identifier: Apache-2.0
"""Hooks into PyTorch, to tell _models.py when a module moves or replaces a tensor."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from . import _native
from ._memory import Memory
from ._models import EXPECTED, SWAPPED, Models, expectations, registered_at, view_of
from ._module_index import (
    KNOWN_MODULES,
    SUBMODULES,
    TENSORS,
    Slot,
    held_in,
    holder_of,
    slots_of,
    tensor_slots,
)
from ._torch import address_of

if TYPE_CHECKING:
    from ._node import Node

# torch.func.functional_call and torch.export swap tensors in for the length of one call.
_SWAPS_TENSORS = "torch.nn.utils._named_member_accessor"
# torch.jit.script stores each attribute of a module under the last one's name, then restores it.
_SWAPS_DICTS = "torch.jit._script"


def models_of(node: Node, memories: Iterable[Memory], of_set: bool) -> Models | None:
    """For a set it may search the heap, which takes too long to do for each single tensor."""
    if not (tensors := [memory.tensor for memory in memories if memory.tensor is not None]):
        return None
    _install_hooks()
    with sys.modules["torch"]._C.DisableTorchFunction():
        return Models(node, tensors, of_set)


def _report(holder: Any, name: str, new: Any) -> None:
    for models, expected in expectations(holder, name):
        if expected.address != address_of(new) or _is_reshaped(held_in(holder, name), new):
            models.make_stale()


def _is_reshaped(old: Any, new: Any) -> bool:
    return old is not new and bool(address_of(old)) and view_of(old) != view_of(new)


def _on_tensor(kind: str, module: Any, name: str, new: Any) -> None:
    for each in TENSORS:  # a parameter may take a buffer's name
        _report(holder_of(module, each), name, new)
    for models in registered_at(address_of(new)):
        models.adopt(Slot(module, kind, holder_of(module, kind), name, new))


def _paths(module: Any, above: tuple[Slot, ...] = ()) -> Iterator[tuple[Slot, ...]]:
    """The slots that lead from the module to each tensor under it."""
    if module is None or any(slot.module is module for slot in above):
        return
    yield from ((*above, slot) for slot in tensor_slots(module) if slot.held is not None)
    for slot in slots_of(module, SUBMODULES):
        yield from _paths(slot.held, (*above, slot))


def _paths_by_name(module: Any) -> dict[str, tuple[Slot, ...]]:
    return {".".join(slot.name for slot in path): path for path in _paths(module)}


def _on_submodule(kind: str, parent: Any, name: str, new: Any) -> None:
    """A new one may wrap the old one's tensors, but not drop one or give its name to another."""
    holder = holder_of(parent, kind)
    followers = [models for models, _ in expectations(holder, name)]
    if (old := held_in(holder, name)) is None:
        for models in followers:  # it was deleted, and no poll has seen that yet
            models.make_stale()
        return
    paths = _paths_by_name(new)
    kept = {id(path[-1].held) for path in paths.values()}
    for tensor_name, (*_, slot) in _paths_by_name(old).items():
        if id(slot.held) not in kept:
            _report(slot.holder, slot.name, None)
        elif tensor_name in paths:
            _report(slot.holder, slot.name, paths[tensor_name][-1].held)
    for *above, slot in paths.values():
        for models, _ in expectations(slot.holder, slot.name):
            if models in followers:
                models.watch([Slot(parent, kind, holder, name, new), *above])


def _on_contents(module: Any) -> None:
    """Its tensors were set without a hook. If it is a shallow copy, so were its submodules."""
    for slot in tensor_slots(module):
        _on_tensor(slot.kind, module, slot.name, slot.held)
    for slot in slots_of(module, SUBMODULES):
        for models, expected in expectations(slot.holder, slot.name):
            if expected.held == id(slot.held) and expected.module() is not module:
                models.watch([slot])


def _noting_swaps(swap: Callable[..., Any], in_dynamo: Callable[[], bool]) -> Callable[..., Any]:
    """Keeps `Models.changes` from taking a temporary tensor for a replacement."""

    @functools.wraps(swap)
    def swap_tensor(module: Any, name: str, new: Any, *arguments: Any, **options: Any) -> Any:
        holders = [] if in_dynamo() else [holder_of(module, kind) for kind in TENSORS]
        for holder in holders:
            SWAPPED.add((id(holder), name))
        try:
            return swap(module, name, new, *arguments, **options)
        finally:
            for holder in holders:
                held = id(held_in(holder, name))
                if all(expected.held == held for _, expected in expectations(holder, name)):
                    SWAPPED.discard((id(holder), name))

    return swap_tensor


def _reporting_data(torch: Any, is_compiling: Callable[[], bool]) -> Callable[..., None]:
    """Gives a Parameter.__setattr__ that tells peers when `.data =` makes a region stale.

    Wrapping the `data` property instead would hide a subclass's own, and break code that compares
    it by identity in __torch_function__.
    """
    parameter_class, is_exiting = torch.nn.Parameter, sys.is_finalizing

    def states_of(parameter: Any) -> list[tuple[Models, object]]:
        if is_compiling():
            return []
        with torch._C.DisableTorchFunction():
            registered = registered_at(address_of(parameter))
        followers = [models for models in registered if id(parameter) in models.followed]
        return [(models, models.state_of(parameter)) for models in followers]

    # torch.compile skips a function of this name. Some versions could not trace its super().
    def __setattr__(parameter: Any, name: str, value: Any) -> None:
        states = states_of(parameter) if name == "data" and not is_exiting() else []
        super(parameter_class, parameter).__setattr__(name, value)
        for models, state in states:
            if models.state_of(parameter) != state:
                models.make_stale()

    return __setattr__


@functools.lru_cache(maxsize=None)
def _install_hooks() -> None:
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
                        _on_contents(module)

        return call_and_report

    # model.to() and its like, copying, unpickling and TorchScript set tensors without any hook.
    module_class._apply = reporting(module_class._apply)
    module_class.__setstate__ = reporting(module_class.__setstate__)
    torch.nn.Parameter.__setattr__ = _reporting_data(torch, is_compiling)
    if scripted := getattr(torch.jit, "RecursiveScriptModule", None):
        scripted.__setattr__ = reporting(scripted.__setattr__)
    if hasattr(modules, "register_module_module_registration_hook"):  # since PyTorch 2.0
        modules.register_module_module_registration_hook(hook(_on_submodule, SUBMODULES))
        modules.register_module_parameter_registration_hook(hook(_on_tensor, "_parameters"))
        modules.register_module_buffer_registration_hook(hook(_on_tensor, "_buffers"))
    swaps_tensors, swaps_dicts = (
        getattr(sys.modules.get(name), "__dict__", None) for name in (_SWAPS_TENSORS, _SWAPS_DICTS)
    )
    if not _native.add_dict_watcher(EXPECTED, swaps_tensors, swaps_dicts) and swaps_tensors:
        in_dynamo = getattr(compiler, "is_dynamo_compiling", bool)
        swaps_tensors["swap_tensor"] = _noting_swaps(swaps_tensors["swap_tensor"], in_dynamo)
