# SPDX-License-Identifier: Apache-2.0
"""The endpoint."""

from __future__ import annotations

import atexit
import errno
import math
import os
import select
import threading
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, TypeVar

from . import _native
from ._devices import ANYWHERE, PATHS, TRANSPORTS, find_place, number_of
from ._errors import Error, PeerError, PendingError, make_error, refusal
from ._events import Connected, Done, Event, Gone, Notification
from ._handle import Closing
from ._job import Job
from ._memory import contiguous_memory
from ._module_hooks import models_of
from ._names import Names
from ._peer import Peer, await_connecting, finish_connecting
from ._poller import Poller
from ._region import Access, Region, register
from ._request import describe_request
from ._streams import CURRENT, NodeStreams
from ._tensors import TensorSet
from ._time import await_thread, deadline_ms, in_thread, slices
from ._watcher import Watcher, wake
from ._weights import Publisher, Subscriber

E = TypeVar("E", bound=Event)

_nodes: weakref.WeakSet[Node] = weakref.WeakSet()
_exiting = threading.Event()  # one node's closing then is no error for a daemon thread on another


@atexit.register
def _close_all() -> None:
    """While the frameworks still hold the memory that peers can reach."""
    _exiting.set()
    _native.exiting()
    for node in list(_nodes):
        node.close()


@dataclass(frozen=True)
class Counters:
    requests: int
    errors: int
    nbytes: int
    retries: int
    failovers: int


def _no_event() -> Error:
    return PendingError(errno.EINPROGRESS, "the wait ran out, and nothing came")


def _peer_gone(event: Gone) -> Error:
    error = PeerError(errno.ECONNRESET, f"{event.peer.info.address} has gone: {event.error}")
    error.peer = event.peer
    return error


class Node(Closing):
    """An endpoint. It is closed when it and all that came from it are dropped, or at exit."""

    def __init__(
        self,
        *,
        key: str | None = None,
        transport: str = "auto",
        timeout: float | None = None,
        interface: str | None = None,
        advertise: str | None = None,
        socket_dir: str | os.PathLike[str] | None = None,
        lanes: int | None = None,
        staging_bytes: int | None = None,
        max_requests: int | None = None,
        kernel: bool = True,
        local: bool = True,
        encrypt: bool = False,
        plaintext: bool = False,
        rdma_devices: str | None = None,
        rdma_gid: str | None = None,
        rdma_service_level: int = 0,
        rdma_traffic_class: int = 0,
        rdma_pkey: int = 0,
        rdma_gpudirect: str | None = None,
        rdma_queue_pairs: int | None = None,
    ) -> None:
        if staging_bytes is not None and staging_bytes < 0:
            raise refusal(f"staging_bytes cannot be {staging_bytes}")
        self._key = key
        self._streams = NodeStreams()
        self._names = Names()
        self._cut_off: set[_native.Handle] = set()  # by the program; their Gone is no surprise
        self._watcher = Watcher()
        self._peers: weakref.WeakValueDictionary[_native.Handle, Peer]
        self._peers, self._peers_lock = weakref.WeakValueDictionary(), threading.RLock()
        self._handle = _native.open(
            *(key, interface, advertise, rdma_devices, rdma_gid, rdma_gpudirect),
            *(rdma_service_level, rdma_traffic_class, rdma_pkey),
            *(rdma_queue_pairs or 0, staging_bytes or 0),
            *(number_of(transport, TRANSPORTS, "transport"), lanes or 0),
            *(deadline_ms(timeout), max_requests or 0),
            (0 if kernel else _native.NO_KERNEL)
            | (0 if local else _native.NO_LOCAL)
            | (_native.ENCRYPT if encrypt else 0)
            | (_native.PLAINTEXT if plaintext else 0),
            None if socket_dir is None else os.fspath(socket_dir),
        )
        self._poller = Poller(self._handle)
        timeout_ms = _native.node_timeout(self._handle)  # GPUWIRE_TIMEOUT may have set it
        self._timeout = math.inf if timeout_ms == _native.FOREVER else timeout_ms / 1000
        _nodes.add(self)

    def close(self) -> None:
        """Cancels every request, cuts every peer off, and lets go of all registered objects."""
        _native.close(self._handle)

    def __del__(self, close: object = _native.close) -> None:
        # At exit the module's names may have gone already.
        if callable(close) and hasattr(self, "_handle"):
            close(self._handle)

    @property
    def closed(self) -> bool:
        return _native.is_closed(self._handle)

    def _limit(self, timeout: float | None) -> float:
        return self._timeout if timeout is None else timeout

    def listen(self, address: str | None = None) -> str:
        """Accepts peers at HOST:PORT, HOST or :PORT, and gives what they pass to connect."""
        _native.listen(self._handle, address)
        return _native.address(self._handle)

    @property
    def address(self) -> str | None:
        return _native.address(self._handle) or None

    def secret(self, purpose: str) -> bytes:
        """32 bytes that are the same on every node with this key, to sign what others pass on."""
        return _native.node_secret(self._handle, purpose)

    def counters(self, transport: str | None = None, path: str | None = None) -> Counters:
        """Totals of the requests that this node posted."""
        by_transport = 0 if transport is None else number_of(transport, TRANSPORTS, "transport")
        by_path = 0 if path is None else number_of(path, PATHS, "path")
        return Counters(*_native.counters(self._handle, by_transport, by_path))

    # ---- Memory ----

    def register(
        self, memory: object, *, readonly: bool = False, device: str | None = None
    ) -> Region:
        """Takes any contiguous array, and keeps it alive. `device` is where it must be."""
        place = ANYWHERE if device is None else find_place(device)
        found = contiguous_memory(memory)
        models = models_of(self, [found], of_set=False)
        return register(self, [found], readonly, place, models)

    def expose(
        self,
        name: str,
        memory: object,
        access: Access = "r",
        *,
        after: object = CURRENT,
        replace: bool = False,
    ) -> Region:
        """Registers an array, and lets peers look it up by name."""
        region = memory if isinstance(memory, Region) else self.register(memory)
        if region._node is not self:
            raise refusal("the region belongs to another node")
        region.expose(name, access, after=after, replace=replace)
        return region

    def expose_tensors(
        self,
        name: str,
        tensors: Mapping[str, object],
        access: Access = "r",
        *,
        after: object = CURRENT,
        replace: bool = False,
    ) -> TensorSet:
        """Exposes arrays with their names, shapes and types, for Peer.lookup_tensors."""
        return TensorSet(self, name, tensors, access, after, replace)

    # ---- Weight sync ----

    def publisher(
        self,
        name: str,
        *,
        job: Job | None = None,
        dtype: object = None,
        snapshot: Literal["device", "host"] = "device",
    ) -> Publisher:
        """With a job, each of its ranks calls this, and publishes its own shards."""
        return Publisher(self, name, job, dtype, snapshot)

    def subscribe(
        self, address: str, name: str, *, relay: bool = True, buffer_bytes: int | None = None
    ) -> Subscriber:
        """Returns at once. It connects in the background, and again if the trainer restarts."""
        if not isinstance(address, str):
            raise TypeError(f"an address is a str such as 'host:20886', not {address!r}")
        return Subscriber(
            self, _native.subscribe(self._handle, address, name, relay, buffer_bytes or 0)
        )

    # ---- Peers ----

    def _peer(self, handle: _native.Handle) -> Peer:
        with self._peers_lock:
            return self._peers.setdefault(handle, Peer(self, handle))

    def _dial(
        self,
        origin: _native.Handle,
        address: str,
        rank: int,
        retry: bool,
        timeout: float | None,
        wait: bool,
    ) -> Peer:
        return self._peer(_native.connect(origin, address, rank, retry, deadline_ms(timeout), wait))

    def connect(
        self, address: str, *, retry: bool = False, timeout: float | None = None, wait: bool = True
    ) -> Peer:
        """`retry` waits for the name, and a listener there. Without `wait`, an event follows."""
        peer = self._dial(self._handle, address, 0, retry, timeout, wait)
        return finish_connecting(peer) if wait else peer

    async def connect_async(
        self, address: str, *, retry: bool = False, timeout: float | None = None
    ) -> Peer:
        return await await_connecting(self._dial(self._handle, address, 0, retry, timeout, True))

    def join(
        self,
        *,
        root: str | None = None,
        folder: str | os.PathLike[str] | None = None,
        timeout: float | None = None,
        partial: bool = False,
        rank: int = 0,
        ranks: int = 0,
    ) -> Job:
        """Meets the launcher's other ranks. Every rank calls it once.

        Without a launcher, give `rank`, `ranks`, and a `root` of HOST:PORT.
        """
        where = (root, None if folder is None else os.fspath(folder))
        options = (*where, deadline_ms(timeout), partial, self._key, rank, ranks)
        return Job(self, in_thread(lambda: _native.join(self._handle, *options)).result())

    async def join_async(
        self,
        *,
        root: str | None = None,
        folder: str | os.PathLike[str] | None = None,
        timeout: float | None = None,
        partial: bool = False,
        rank: int = 0,
        ranks: int = 0,
    ) -> Job:
        return await await_thread(
            lambda: self.join(
                root=root, folder=folder, timeout=timeout, partial=partial, rank=rank, ranks=ranks
            )
        )

    # ---- Events ----

    def fileno(self) -> int:
        """Polls readable while events may wait. Do not read or close it."""
        return _native.event_fd(self._handle)

    def _take(self, wanted: type[E]) -> E | None:
        while fields := _native.next_event(self._handle, not issubclass(Done, wanted)):
            kind, handle, number, cause, data, report = fields
            event: Event
            if kind == _native.EVENT_DONE:
                event = Done(describe_request(report))
            elif kind == _native.EVENT_NOTIFICATION:
                event = Notification(self._peer(handle), data)
            elif kind == _native.EVENT_CONNECTED:
                event = Connected(self._peer(handle))
            elif kind == _native.EVENT_GONE:
                event = Gone(self._peer(handle), make_error(number, cause))
            else:
                continue
            expected = handle in self._cut_off
            if isinstance(event, Gone):
                self._cut_off.discard(handle)
            if isinstance(event, wanted):
                return event
            if isinstance(event, Gone) and not expected and not _exiting.is_set():
                raise _peer_gone(event)
        return None

    def _next(self, wanted: type[E], timeout: float | None) -> E:
        readable = select.poll()
        readable.register(self.fileno(), select.POLLIN)
        for milliseconds in slices(timeout):
            readable.poll(milliseconds)
            if event := self._take(wanted):
                return event
        raise _no_event()

    async def _next_async(self, wanted: type[E], timeout: float | None) -> E:
        import asyncio

        loop = asyncio.get_running_loop()
        fd = os.dup(self.fileno())  # a loop takes one reader a descriptor
        try:
            for milliseconds in slices(timeout):
                woken: asyncio.Future[None] = loop.create_future()
                loop.add_reader(fd, wake, woken)
                timer = loop.call_later(milliseconds / 1000, wake, woken)
                await woken
                timer.cancel()
                if event := self._take(wanted):
                    return event
            raise _no_event()
        finally:
            loop.remove_reader(fd)
            os.close(fd)

    def next_event(self, timeout: float | None = None) -> Event:
        """Takes the oldest event. PendingError if there is none after `timeout`."""
        return self._next(Event, timeout)

    def events(self) -> Iterator[Event]:
        """Takes the events that are waiting, and ends when there is none."""
        while event := self._take(Event):
            yield event

    async def next_event_async(self, timeout: float | None = None) -> Event:
        return await self._next_async(Event, timeout)

    def next_notification(self, timeout: float | None = None) -> Notification:
        """The same, but a peer that has gone is a PeerError, and other events are dropped."""
        return self._next(Notification, timeout)

    async def next_notification_async(self, timeout: float | None = None) -> Notification:
        return await self._next_async(Notification, timeout)

    def __repr__(self) -> str:
        return f"<gpuwire.Node {'closed' if self.closed else self.address or 'not listening'}>"
