# SPDX-License-Identifier: Apache-2.0
"""Streams, as the frameworks and callers give them."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Final

from ._devices import ANYWHERE, HOST, Place, find_place
from ._torch import gpus_in_use

NativeStream = tuple[int, Place]


class _Current(enum.Enum):
    CURRENT = enum.auto()

    def __repr__(self) -> str:
        return "gpuwire.CURRENT"


CURRENT: Final = _Current.CURRENT


@dataclass(frozen=True)
class Stream:
    """A raw stream with its device, for where no GPU region says which that is."""

    handle: int
    device: str


@dataclass(frozen=True)
class Order:
    """Where some memory's work runs. `current` gives the framework's stream there, if any."""

    place: Place = ANYWHERE
    current: Callable[[], int | None] | None = None
    each: tuple[Order, ...] = ()  # of several regions, whose streams may differ


NO_ORDER = Order()


def handle_of(stream: Any) -> int:
    for name in ("cuda_stream", "ptr", "mlu_stream"):
        if (handle := getattr(stream, name, None)) is not None:
            return operator.index(handle)
    if (protocol := getattr(stream, "__cuda_stream__", None)) is not None:
        return operator.index((protocol() if callable(protocol) else protocol)[1])
    raise TypeError(
        "a stream is gpuwire.CURRENT, None, a framework's stream, a gpuwire.Stream or a handle,"
        f" not {type(stream).__name__}"
    )


def gpu_place(index: int) -> Place:
    """Frameworks say "cuda" for several vendors, so the library is asked which is here."""
    kind, _ = place = find_place(None)
    return ANYWHERE if place == HOST else (kind, index)


def resolve(stream: Any, order: Order) -> NativeStream | None:
    if stream is None:
        return None
    if stream is CURRENT:
        handle = order.current() if order.current else None
        return None if handle is None else (handle, order.place)
    if type(stream) is int:
        return stream, order.place
    if isinstance(stream, Stream):
        return stream.handle, find_place(stream.device)
    handle = handle_of(stream)
    index = getattr(stream, "device_index", None)
    if index is None:
        index = getattr(stream, "device_id", None)
    if not isinstance(index, int) or index < 0:
        return handle, order.place
    return handle, gpu_place(index) if order.place == ANYWHERE else (order.place[0], index)


def current_streams(orders: Iterable[Order]) -> list[NativeStream]:
    return list({stream: None for order in orders if (stream := resolve(CURRENT, order))})


class NodeStreams:
    """The streams that may be filling a node's memory, all of which a bare notify follows."""

    def __init__(self) -> None:
        self.latest = NO_ORDER  # says which GPU a given stream is on
        self._orders: dict[Order, None] = {}
        self._pinned: tuple[int, Callable[[int], Callable[[], int | None]]] | None = None

    def add(self, order: Order) -> None:
        self.latest = order
        self._orders[order] = None

    def add_pinned(self, gpu: Place, streams: Callable[[int], Callable[[], int | None]]) -> None:
        """Any GPU may be copying into a pinned tensor."""
        self._pinned = (gpu[0], streams)
        if self.latest is NO_ORDER:
            self.latest = Order(gpu, streams(gpu[1]))

    def current(self) -> list[NativeStream]:
        orders = self._orders.copy()
        if self._pinned:
            kind, streams = self._pinned
            orders.update({Order((kind, index), streams(index)): None for index in gpus_in_use()})
        return current_streams(orders)
