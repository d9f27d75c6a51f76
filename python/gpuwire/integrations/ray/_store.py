# SPDX-License-Identifier: Apache-2.0
"""The objects that one process offers, and its pulls of other processes' objects."""

from __future__ import annotations

import contextlib
import errno
import math
import threading
import time
from collections.abc import Callable, Sequence

import gpuwire
from gpuwire._region import as_region

from .._path_log import PathLog

_WITHDRAW_SECONDS = 1.0
_CONNECT_POLL_SECONDS = 0.001


class Abort:
    """Lets another thread end a pull, before it starts or at any step."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._asked = False
        self._stop: Callable[[], None] | None = None

    def ask(self) -> None:
        with self._lock:
            self._asked = True
            if self._stop:
                self._stop()

    def check(self) -> None:
        if self._asked:
            sentence = "Ray aborted the transfer, after RAY_rdt_fetch_fail_timeout_milliseconds"
            raise gpuwire.CancelledError(errno.ECANCELED, sentence)

    def stop_with(self, stop: Callable[[], None]) -> None:
        with self._lock:
            self.check()
            self._stop = stop


def _close(regions: Sequence[gpuwire.Region], timeout: float) -> None:
    # All are withdrawn first, so that the peers' answers take one round trip.
    for region in regions:
        with contextlib.suppress(gpuwire.BusyError):
            region.close(0)
    end = time.monotonic() + timeout
    for region in regions:
        region.close(max(0, end - time.monotonic()))


class Store:
    """An object is a list of contiguous arrays, none empty. Array N is exposed as "OBJECT/N"."""

    def __init__(self, key: str | None, host: str) -> None:
        self._node = gpuwire.Node(key=key)
        self._host = f"[{host}]" if ":" in host else host
        self._lock = threading.Lock()
        self._offered: dict[str, list[gpuwire.Region]] = {}
        self._sources: dict[str, tuple[gpuwire.Peer, PathLog]] = {}

    def close(self) -> None:
        self._node.close()

    def offer(self, object_id: str, arrays: Sequence[object]) -> str:
        """Gives the address to pull from. A retried task offers its object again, to no effect."""
        with self._lock:
            self._forget_gone_peers()
            address = self._node.address or self._node.listen(f"{self._host}:0")
            if object_id not in self._offered:
                regions: list[gpuwire.Region] = []
                try:
                    for index, array in enumerate(arrays):
                        # Unlike `register`, it follows no model: an object outlasts model.to().
                        regions.append(as_region(self._node, array))
                        regions[-1].expose(f"{object_id}/{index}")
                except BaseException:
                    _close(regions, math.inf)
                    raise
                self._offered[object_id] = regions
            return address

    def withdraw(self, object_id: str) -> None:
        with self._lock:
            regions = self._offered.pop(object_id, [])
        try:
            _close(regions, _WITHDRAW_SECONDS)
        except gpuwire.BusyError:
            # A stalled reader still reaches the memory, and Ray needs this thread for transfers.
            threading.Thread(
                target=_close, args=(regions, math.inf), name="gpuwire-ray", daemon=True
            ).start()

    def pull(
        self, address: str, object_id: str, arrays: Sequence[object], timeout: float, abort: Abort
    ) -> None:
        """Fills the arrays in one request. Nothing writes to them once this returns or raises."""
        end = time.monotonic() + timeout
        try:
            self._pull(address, object_id, arrays, lambda: max(0, end - time.monotonic()), abort)
        except gpuwire.Error:
            abort.check()
            raise

    def _pull(
        self,
        address: str,
        object_id: str,
        arrays: Sequence[object],
        left: Callable[[], float],
        abort: Abort,
    ) -> None:
        peer, paths = self._source(address)
        # Only closing the peer ends a connect or a lookup.
        abort.stop_with(peer.close)
        while not (info := peer.info).connected:
            if info.error:
                raise info.error
            if not left():
                raise gpuwire.DeadlineError(errno.ETIMEDOUT, "it did not answer the connection")
            time.sleep(_CONNECT_POLL_SECONDS)
        names = [f"{object_id}/{index}" for index in range(len(arrays))]
        with contextlib.ExitStack() as stack:
            remotes = [
                stack.enter_context(each) for each in peer.lookup_many(names, timeout=left())
            ]
            blocks = [
                gpuwire.Block(array, remote, 0, 0, remote.nbytes)
                for array, remote in zip(arrays, remotes)
            ]
            request = peer.get(blocks, timeout=left())
            with contextlib.closing(request):
                abort.stop_with(request.cancel)
                request.wait()
        paths.note(request.info)

    def _source(self, address: str) -> tuple[gpuwire.Peer, PathLog]:
        with self._lock:
            self._forget_gone_peers()
            if address not in self._sources:
                self._sources[address] = self._node.connect(address, wait=False), PathLog(address)
            return self._sources[address]

    def _forget_gone_peers(self) -> None:
        """A peer that has gone counts towards the node's limit until its event is read."""
        gone = {event.peer for event in self._node.events() if isinstance(event, gpuwire.Gone)}
        # Dropped and not closed, since a pull in another thread may have yet to read the cause.
        self._sources = {
            address: (peer, paths)
            for address, (peer, paths) in self._sources.items()
            if peer not in gone and not peer.closed
        }
