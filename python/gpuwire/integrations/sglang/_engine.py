# SPDX-License-Identifier: Apache-2.0
"""SGLang's KVTransferEngine on a node. The prefill writes, and the decode is written to.

A session is "ID@HOST:PORT". The random ID tells a decode from an earlier one at the same port. A
rank exposes each buffer as "ADDRESS+LENGTH", and the rooms that it has revoked as "revoked/ID".
"""

from __future__ import annotations

import array
import contextlib
import contextvars
import errno
import itertools
import logging
import re
import secrets
import threading
import time
from collections.abc import Mapping, Sequence

import gpuwire

from .._path_log import PathLog
from ._regions import AddressMap, Segments, split_by_region

LOGGER = logging.getLogger("gpuwire")
ROOM: contextvars.ContextVar[int] = contextvars.ContextVar("room")  # that this thread writes for

_BUFFER_NAME = re.compile(r"(0x[0-9a-f]+)\+[0-9]+")
_ROOM_MASK = 2**64 - 1  # also fills the unused entries of the revoked rooms
_REVOKED_ROOMS = 65536  # the latest are kept
_ATTEMPTS = 5
_STALL_SECONDS = 30.0
_EVENT_SECONDS = 5.0


class _Connection:
    """To a decode, with what that had registered and revoked when the connection was made."""

    def __init__(self, node: gpuwire.Node, session: str) -> None:
        identity, _, address = session.partition("@")
        if not address:
            sentence = "that decode was started without SGLANG_MOONCAKE_TRANSFER_ENGINE=gpuwire"
            raise gpuwire.ArgumentError(errno.EINVAL, sentence)
        self.peer = node.connect(address)
        try:
            rooms = array.array("Q", [0]) * _REVOKED_ROOMS
            self.peer.lookup(f"revoked/{identity}").get(rooms).wait()
            names = [name for name in map(_BUFFER_NAME.fullmatch, self.peer.names()) if name]
            remotes = self.peer.lookup_many([name[0] for name in names]) if names else []
        except BaseException:
            self.peer.close()
            raise
        self.revoked = set(rooms)
        self.buffers = AddressMap("decode", zip([int(name[1], 16) for name in names], remotes))
        self._paths = PathLog(address)

    def write(self, pairs: Mapping[tuple[gpuwire.Region, gpuwire.Remote], Segments]) -> None:
        """Every put has ended when this returns or raises."""
        requests = []
        try:
            for (region, remote), segments in pairs.items():
                requests.append(remote.put(region, segments))
            for request in requests:
                request.wait()
        except BaseException:
            for request in requests:
                request.cancel()
            for request in requests:
                request.close()
            raise
        if requests:
            self._paths.note(requests[0].info)


class Engine:
    def __init__(self, hostname: str, ib_device: str | None = None) -> None:
        devices = "".join((ib_device or "").split()) or None
        self._node = gpuwire.Node(rdma_devices=devices, timeout=_STALL_SECONDS)
        self._lock = threading.Lock()
        self._regions: dict[tuple[int, int], gpuwire.Region] = {}  # by address and length
        self._buffers: AddressMap[gpuwire.Region] = AddressMap("prefill", ())
        self._connections: dict[str, _Connection] = {}
        self._writers: set[gpuwire.Peer] = set()
        self._cut_off: set[gpuwire.Peer] = set()  # writers that may still reach the buffers
        self._revoked = array.array("Q", [_ROOM_MASK]) * _REVOKED_ROOMS
        self._slots = itertools.cycle(range(_REVOKED_ROOMS))
        identity = secrets.token_hex(8)
        self._node.expose(f"revoked/{identity}", self._revoked)
        address = self._node.listen(f"[{hostname}]:0" if ":" in hostname else f"{hostname}:0")
        self._session = f"{identity}@{address}"
        threading.Thread(target=self._watch, name="gpuwire-sglang", daemon=True).start()
        LOGGER.info("gpuwire: this rank's KV transfer engine listens at %s", address)

    def close(self) -> None:
        self._node.close()

    def get_session_id(self) -> str:
        return self._session

    # ---- Buffers ----

    def batch_register(self, ptrs: Sequence[int], lengths: Sequence[int]) -> None:
        with self._lock:
            for span in zip(ptrs, lengths):
                if span not in self._regions:
                    name = "{:#x}+{}".format(*span)
                    self._regions[span] = self._node.expose(name, gpuwire.Pointer(*span), "w")
            self._map_buffers()

    def batch_deregister(self, ptrs: Sequence[int]) -> int:
        """Raises if a peer still reaches a buffer: SGLang ignores the result, and frees it."""
        starts = set(ptrs)
        with self._lock:
            regions = [self._regions.pop(span) for span in list(self._regions) if span[0] in starts]
            self._map_buffers()
        for region in regions:
            region.close()
        return 0

    def _map_buffers(self) -> None:
        regions = [(start, region) for (start, _), region in self._regions.items()]
        self._buffers = AddressMap("prefill", regions)

    # ---- The prefill's side ----

    def batch_transfer_sync(
        self,
        session_id: str,
        buffers: Sequence[int],
        peer_buffer_addresses: Sequence[int],
        lengths: Sequence[int],
        intent: object = None,
    ) -> int:
        """Gives 0 once the bytes have arrived, or -1 once the writes have stopped."""
        room = ROOM.get()
        cause: object = None
        # A decode cuts every prefill off to revoke a room, and has new buffers after a sleep.
        for _ in range(_ATTEMPTS):
            connection = None
            try:
                connection = self._connect(session_id)
                if room & _ROOM_MASK in connection.revoked:
                    cause = "the decode gave the request up, and has reused its pages"
                    break
                ranges = (buffers, peer_buffer_addresses, lengths)
                connection.write(split_by_region(self._buffers, connection.buffers, *ranges))
                return 0
            except gpuwire.Error as error:
                cause = str(error)
                if connection:
                    connection.peer.close()
                if isinstance(error, TimeoutError):
                    break
        LOGGER.error("gpuwire: room %d was not sent to %r: %s", room, session_id, cause)
        return -1

    def send_probe(self, peer_session_id: str) -> int:
        """SGLang sends nothing more to a session that failed, until this gives 0."""
        try:
            self._connect(peer_session_id).peer.names()
        except gpuwire.Error:
            return -1
        return 0

    def _connect(self, session: str) -> _Connection:
        known = self._connections.get(session)
        if known and not known.peer.closed:
            return known
        # Outside the lock, so that a stalled decode does not hold up writes to the others.
        made = _Connection(self._node, session)
        with self._lock:
            known = self._connections.get(session)
            if not known or known.peer.closed:
                self._connections[session] = made
                return made
        made.peer.close()
        return known

    # ---- The decode's side ----

    def revoke(self, room: int) -> None:
        """Stops all writes for the room, from when revocations_done() is true.

        A write that has begun ends with its connection, and a prefill that connects again reads the
        revoked rooms first. Nothing says which prefill has the room, so all are cut off.
        """
        LOGGER.warning("gpuwire: revoking room %d, whose abort no prefill acknowledged", room)
        with self._lock:
            self._revoked[next(self._slots)] = room & _ROOM_MASK
            self._take_events()
            self._cut_off |= self._writers
            self._writers.clear()
        self.revocations_done()

    def revocations_done(self) -> bool:
        """Does not wait. A stopped prefill on this host keeps its access until it wakes or dies."""
        with self._lock:
            for peer in list(self._cut_off):
                with contextlib.suppress(gpuwire.BusyError):
                    peer.disconnect(0)
                    self._cut_off.remove(peer)
            return not self._cut_off

    # ---- Peers that come and go ----

    def _take_events(self) -> None:
        for event in self._node.events():
            if isinstance(event, gpuwire.Connected):
                self._writers.add(event.peer)
            elif isinstance(event, gpuwire.Gone):
                self._writers.discard(event.peer)
                self._cut_off.discard(event.peer)
                event.peer.close()
        for session, connection in list(self._connections.items()):
            if connection.peer.closed:
                del self._connections[session]

    def _watch(self) -> None:
        """A peer that has gone counts towards the node's limit until its event is read."""
        with contextlib.suppress(gpuwire.ClosedError):
            while True:
                time.sleep(_EVENT_SECONDS)
                with self._lock:
                    self._take_events()
