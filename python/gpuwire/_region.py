# SPDX-License-Identifier: Apache-2.0
"""Registered memory."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, cast

from . import _native
from ._devices import ANYWHERE, HOST, Place, place_name
from ._errors import refusal
from ._handle import Child
from ._memory import Memory, contiguous_memory
from ._streams import CURRENT, NO_ORDER, Order, gpu_place, resolve
from ._time import while_busy
from ._torch import Anchor, Models

if TYPE_CHECKING:
    from ._node import Node

Access = Literal["r", "w", "rw"]

_RIGHTS = {"r": _native.READ, "w": _native.WRITE, "rw": _native.READ | _native.WRITE, "": 0}
_LETTERS = {rights: letters for letters, rights in _RIGHTS.items()}


class Described(Child):
    """A region of this node, or of a peer."""

    def __init__(self, node: Node, handle: _native.Handle) -> None:
        super().__init__(node, handle)
        self._place, self._nbytes, _ = _native.region_info(handle)

    @property
    def nbytes(self) -> int:
        return self._nbytes

    @property
    def device(self) -> str:
        """As its owner numbers it."""
        return place_name(self._place)

    @property
    def access(self) -> Access | Literal[""]:
        """What peers may do."""
        return cast(Access, _LETTERS[_native.region_info(self._handle)[2]])

    def __repr__(self) -> str:
        state = ", closed" if self.closed else ""
        return f"<gpuwire.{type(self).__name__} of {self.nbytes} bytes on {self.device}{state}>"


class Region(Described):
    """From Node.register or Node.expose. Once exposed, it stays until it or its node is closed."""

    _order = NO_ORDER
    _readonly = False

    @property
    def readonly(self) -> bool:
        return self._readonly

    def expose(self, name: str, access: Access = "r", *, after: object = CURRENT) -> None:
        """Lets peers look it up, once the work now queued on the stream is done."""
        if not _RIGHTS.get(access):
            raise refusal(f"access is 'r', 'w' or 'rw', not {access!r}")
        _native.expose(self._handle, name, _RIGHTS[access], resolve(after, self._order))

    def close(self, timeout: float | None = None) -> None:
        """Withdraws it, and waits until nobody reaches the memory. On BusyError, call again."""
        while_busy(functools.partial(_native.close, self._handle), self._node._limit(timeout))
        self._order = NO_ORDER


def register(
    node: Node,
    memory: Memory,
    readonly: bool = False,
    place: Place = ANYWHERE,
    models: Models | None = None,
) -> Region:
    readonly = readonly or memory.readonly
    where = (memory.address, memory.nbytes, place)
    end = memory.address + memory.nbytes
    anchor = None if memory.tensor is None else Anchor(memory.tensor, end, models)
    kept = ((memory.owner, anchor), anchor.guards if anchor else ())
    region = Region(node, _native.register(node._handle, *where, readonly, *kept))
    region._readonly = readonly
    if region._place != HOST:
        gpu = region._place
    elif memory.on_device:
        region.close()
        raise refusal("the array is on a device that gpuwire has no runtime for")
    elif memory.pinned_for and (index := memory.pinned_for()) is not None:
        gpu = gpu_place(index)
    else:
        return region
    region._order = Order(gpu, memory.streams(gpu[1]) if memory.streams else None)
    if region._place != HOST:
        node._streams.add(region._order if memory.framework else Order(gpu))
    elif memory.streams:
        node._streams.add_pinned(gpu, memory.streams)
    return region


def as_region(node: Node, local: object) -> Region:
    """Anything else is registered for as long as it is used."""
    return local if isinstance(local, Region) else register(node, contiguous_memory(local))


def common_order(regions: Iterable[Region]) -> Order:
    """For a request that has one `after` and several regions."""

    def ambiguous() -> int:
        raise refusal("the regions are on several GPUs, so no one stream is current: give one")

    def agreed() -> int | None:
        handles = {current() for current in currents} - {None}
        # The CUDA array interface calls the default stream 1.
        if len({handle or 1 for handle in handles}) > 1:
            raise refusal("the regions have different current streams: give one")
        return next(iter(handles), None)

    orders = [region._order for region in regions if region._order is not NO_ORDER]
    streamed = [order for order in orders if order.current]
    currents = {order.current for order in streamed if order.current}
    if len({order.place for order in streamed}) > 1:
        return Order(streamed[0].place, ambiguous)
    if len(currents) > 1:
        return Order(streamed[0].place, agreed)
    return (streamed or orders or [NO_ORDER])[0]
