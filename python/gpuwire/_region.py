# SPDX-License-Identifier: Apache-2.0
"""Registered memory."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, cast

from . import _native
from ._anchor import TENSORS_A_REGION, Anchor
from ._devices import ANYWHERE, HOST, Place, place_name
from ._errors import Error, refusal
from ._handle import Child
from ._memory import Memory, contiguous_memory
from ._models import Models
from ._streams import CURRENT, NO_ORDER, Order, gpu_place, resolve
from ._time import while_busy
from ._torch import pinned_for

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
    _start = 0  # its address
    _name: str | None = None

    @property
    def readonly(self) -> bool:
        return self._readonly

    def _expose(
        self, name: str, access: Access, after: object, replace: bool, parts: Sequence[Region]
    ) -> None:
        """`parts` are closed when the name passes to another region."""
        if not _RIGHTS.get(access):
            raise refusal(f"access is 'r', 'w' or 'rw', not {access!r}")
        stream = resolve(after, self._order)
        expose = functools.partial(
            _native.expose, self._handle, name, _RIGHTS[access], stream, replace
        )
        if not parts:
            return expose()
        self._node._names.give(name, [part._handle for part in parts], replace, expose)
        self._name = name

    def expose(
        self, name: str, access: Access = "r", *, after: object = CURRENT, replace: bool = False
    ) -> None:
        """Lets peers look it up, once the work now queued on the stream is done.

        With `replace`, the region or set that had the name is closed.
        """
        self._expose(name, access, after, replace, [self])

    def close(self, timeout: float | None = None) -> None:
        """Withdraws it, and waits until nobody reaches the memory. On BusyError, call again."""
        if self._name is not None:
            self._node._names.forget(self._name, self._handle)
        while_busy(functools.partial(_native.close, self._handle), self._node._limit(timeout))
        self._order = NO_ORDER


def register(
    node: Node,
    memories: Sequence[Memory],
    readonly: bool = False,
    place: Place = ANYWHERE,
    models: Models | None = None,
) -> Region:
    """One region for one array, or for neighbours. The first starts lowest."""
    memory = memories[0]
    readonly = readonly or memory.readonly
    start = end = memory.address + memory.form.low
    anchor = Anchor(models) if models or memory.tensor is not None else None
    for each in memories:
        end = max(end, stop := each.address + each.form.high)
        if anchor and each.tensor is not None:
            anchor.add(each.tensor, stop)
    kept = ([each.owner for each in memories], anchor)
    where, guards = (start, end - start, place), tuple(sorted(anchor.guards)) if anchor else ()
    region = Region(node, _native.register(node._handle, *where, readonly, kept, guards))
    region._readonly, region._start = readonly, start
    if region._place != HOST:
        gpu = region._place
    elif memory.on_device:
        region.close()
        raise refusal("the array is on a device that gpuwire has no runtime for")
    elif memory.framework and (index := pinned_for(each.tensor for each in memories)) is not None:
        gpu = gpu_place(index)
    else:
        return region
    region._order = Order(gpu, memory.streams(gpu[1]) if memory.streams else None)
    if region._place != HOST:
        node._streams.add(region._order if memory.framework else Order(gpu))
    elif memory.streams:
        node._streams.add_pinned(gpu, memory.streams)
    return region


_Span = tuple[int, int, str]  # the start and end of a tensor, and its name


def _touching(memories: Mapping[str, Memory]) -> Iterator[list[_Span]]:
    """A gap may hold what the program never meant to expose, so it ends a run."""
    spans = sorted(
        (memory.address + memory.form.low, memory.address + memory.form.high, name)
        for name, memory in memories.items()
        if memory.form.nbytes
    )
    run: list[_Span] = []
    end, last_kind = 0, None
    for span in spans:
        memory = memories[span[2]]
        kind = (memory.on_device, memory.readonly, memory.streams, memory.tensor is None)
        if span[0] > end or kind != last_kind or (len(run) == TENSORS_A_REGION and not kind[3]):
            if run:
                yield run
            run, end, last_kind = [], 0, kind
        run.append(span)
        end = max(end, span[1])
    if run:
        yield run


def neighbours(memories: Mapping[str, Memory]) -> Iterator[list[str]]:
    """The tensors that can share a region, since they touch and lie in one allocation."""
    for run in _touching(memories):
        names: list[str] = []
        end, limit = max(span[1] for span in run), 0
        for start, stop, name in run:
            if stop > limit:
                if names:
                    yield names
                try:
                    names, limit = [], start + _native.region_extent(start, end - start)
                except Error:  # registering it says what is wrong
                    names, limit = [], 0
            names.append(name)
        yield names


def as_region(node: Node, local: object) -> Region:
    """Anything else is registered for as long as it is used."""
    return local if isinstance(local, Region) else register(node, [contiguous_memory(local)])


def common_order(regions: Iterable[Region]) -> Order:
    """A request follows the current stream of each of its regions, but can hold only one."""

    def ambiguous() -> int:
        raise refusal(
            "the regions are on several GPUs, so no one stream is current: give `before` one"
        )

    def agreed() -> int | None:
        handles = {current() for current in currents} - {None}
        # The CUDA array interface calls the default stream 1.
        if len({handle or 1 for handle in handles}) > 1:
            raise refusal("the regions have different current streams: give `before` one")
        return next(iter(handles), None)

    orders = [region._order for region in regions if region._order is not NO_ORDER]
    streamed = tuple({order: None for order in orders if order.current})
    currents = {order.current for order in streamed if order.current}
    if len({order.place for order in streamed}) > 1:
        return Order(streamed[0].place, ambiguous, streamed)
    if len(currents) > 1:
        return Order(streamed[0].place, agreed, streamed)
    return [*streamed, *orders[:1], NO_ORDER][0]
