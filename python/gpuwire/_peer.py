# SPDX-License-Identifier: Apache-2.0
"""Connections."""

from __future__ import annotations

import contextlib
import errno
import functools
import itertools
import time
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from . import _native
from ._devices import TRANSPORTS
from ._errors import DeadlineError, Error, make_error
from ._handle import Child
from ._region import as_region, common_order
from ._remote import Layout, Remote
from ._request import NotifyOptions, Request, as_bytes, transfer_options
from ._streams import CURRENT
from ._tensors import RemoteTensors
from ._time import SLICE_MS, await_thread, deadline_ms, in_thread, pauses, while_busy

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class PeerInfo:
    connected: bool
    error: Error | None  # why it has gone, or never connected
    address: str
    transport: str  # the best that the connection has
    reason: str  # why no faster one is in use; "" if there is none
    lanes: int
    encrypted: bool


@dataclass(frozen=True)
class Rail:
    device: str
    port: int
    remote_device: str
    remote_port: int
    up: bool
    nbytes: int
    failures: int


class Peer(Child):
    """A connection, usable in both directions. It stays until closed, or until its Gone is read."""

    @property
    def info(self) -> PeerInfo:
        number, cause, address, reason, transport, *more = _native.peer_info(self._handle)
        error = make_error(number, cause) if number not in (0, errno.EINPROGRESS) else None
        lanes, encrypted = more
        return PeerInfo(
            number == 0, error, address, TRANSPORTS[transport], reason, lanes, bool(encrypted)
        )

    def rails(self) -> list[Rail]:
        found = map(functools.partial(_native.rail_info, self._handle), itertools.count())
        return [Rail(*fields) for fields in itertools.takewhile(bool, found) if fields]

    def _connecting(self) -> Generator[float, None, None]:
        """Pauses for the caller to make. A failure or an interruption closes the peer."""
        try:
            for pause in pauses():
                number, cause, *_ = _native.peer_info(self._handle)
                if number == 0:
                    return
                if number != errno.EINPROGRESS:
                    raise make_error(number, cause)
                yield pause
        except BaseException:
            self.close()
            raise

    def _time_left(self, timeout: float | None) -> Callable[[], float]:
        deadline_ms(timeout)
        end = time.monotonic() + self._node._limit(timeout)
        return lambda: max(0, end - time.monotonic())

    def _lookup(self, name: str, left: Callable[[], float]) -> Remote:
        def ask(seconds: float) -> Remote:
            return Remote(self._node, _native.lookup(self._handle, name, deadline_ms(seconds)))

        try:
            return ask(min(left(), SLICE_MS / 1000))
        except DeadlineError:
            if not left():
                raise
        # Each slice would ask anew, and so never hear from a peer that is slower than that.
        return in_thread(lambda: ask(left())).result()

    def lookup(self, name: str, *, timeout: float | None = None) -> Remote:
        """Finds a region that the peer has exposed."""
        return self._lookup(name, self._time_left(timeout))

    async def lookup_async(self, name: str, *, timeout: float | None = None) -> Remote:
        return await await_thread(lambda: self.lookup(name, timeout=timeout))

    def lookup_tensors(self, name: str, *, timeout: float | None = None) -> RemoteTensors:
        """Finds a set that the peer gave to Node.expose_tensors."""
        left = self._time_left(timeout)
        return RemoteTensors(self._handle, name, lambda region: self._lookup(region, left), left)

    async def lookup_tensors_async(
        self, name: str, *, timeout: float | None = None
    ) -> RemoteTensors:
        return await await_thread(lambda: self.lookup_tensors(name, timeout=timeout))

    def layout(
        self, local: Iterable[object], remote: Iterable[Remote | str], page_size: int
    ) -> Layout:
        """Pairs local regions or arrays with remotes or their names, in pages of so many bytes."""
        if isinstance(remote, str):
            raise TypeError(f"a layout takes a list of names, such as [{remote!r}]")
        regions = [as_region(self._node, each) for each in local]
        remotes = [each if isinstance(each, Remote) else self.lookup(each) for each in remote]
        near, far = (tuple(each._handle for each in side) for side in (regions, remotes))
        handle = _native.prepare_layout(near, far, page_size)
        return Layout(self._node, handle, common_order(regions))

    def notify(self, data: bytes = b"", **options: Unpack[NotifyOptions]) -> Request:
        """Sends bytes, which the peer gets as a Notification."""
        for reference in self._node._models.valuerefs():
            if models := reference():
                models.check()
        streams = self._node._streams
        native = transfer_options(streams.latest, **options)
        if options.get("after", CURRENT) is CURRENT:
            native = (*native[:4], streams.current(), native[5])
        return Request(self._node, _native.notify(self._handle, as_bytes(data), native))

    def disconnect(self, timeout: float | None = None) -> None:
        """Cuts the peer off, and waits until it reaches no memory. On BusyError, call again."""
        if not self.closed and self.info.connected:
            self._node._cut_off.add(self._handle)
        while_busy(functools.partial(_native.disconnect, self._handle), self._node._limit(timeout))

    def close(self) -> None:
        """Disconnects without waiting for the peer, and drops its unread events."""
        self._node._cut_off.discard(self._handle)
        super().close()

    def __repr__(self) -> str:
        return f"<gpuwire.Peer {'closed' if self.closed else self.info.address}>"


def finish_connecting(peer: Peer) -> Peer:
    steps = peer._connecting()
    with contextlib.closing(steps):
        for pause in steps:
            time.sleep(pause)
    return peer


async def await_connecting(peer: Peer) -> Peer:
    import asyncio

    steps = peer._connecting()
    with contextlib.closing(steps):
        for pause in steps:
            await asyncio.sleep(pause)
    return peer
