# SPDX-License-Identifier: Apache-2.0
"""Transfers under way, and their options."""

from __future__ import annotations

import contextlib
import errno
import itertools
from collections.abc import Generator, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypedDict, Union

from . import _native
from ._devices import PATHS, TRANSPORTS
from ._errors import Error, PendingError, make_error, refusal
from ._streams import CURRENT, NativeStream, Order, resolve
from ._time import SLICE_MS, deadline_ms, slices

if TYPE_CHECKING:
    from ._node import Node


class NotifyOptions(TypedDict, total=False):
    after: object
    before: object
    fence: bool
    report: bool
    tag: int
    timeout: float | None


class TransferOptions(NotifyOptions, total=False):
    notification: bytes | None
    verify: bool


NativeAfter = Union[NativeStream, list[NativeStream], None]
NativeOptions = tuple[int, int, int, "bytes | None", NativeAfter, "NativeStream | None"]
NativeInfo = tuple[int, str, int, int, int, int, str, int, int, int, int]


def as_bytes(data: bytes) -> bytes:
    return data if type(data) is bytes else memoryview(data).tobytes()


def transfer_options(
    order: Order,
    /,
    after: object = CURRENT,
    before: object = None,
    fence: bool = False,
    report: bool = False,
    tag: int = 0,
    timeout: float | None = None,
    notification: bytes | None = None,
    verify: bool = False,
) -> NativeOptions:
    return (
        (_native.FENCE if fence else 0)
        | (_native.REPORT if report else 0)
        | (_native.VERIFY if verify else 0),
        0 if timeout is None else deadline_ms(timeout),
        tag,
        None if notification is None else as_bytes(notification),
        resolve(after, order),
        None if before is None else resolve(before, order),
    )


@dataclass(frozen=True)
class RequestInfo:
    done: bool
    error: Error | None
    tag: int
    nbytes: int
    transport: str
    path: str
    reason: str  # why no faster path was taken; "" if there is none
    nbytes_done: int  # that are known to have arrived
    runs: int  # contiguous on both sides
    queued: float  # seconds from the post until its first byte left
    moving: float  # and from then until its end, or until now


def describe_request(fields: NativeInfo) -> RequestInfo:
    number, cause, tag, nbytes, transport, path, reason, nbytes_done, runs, queued, moving = fields
    done = number != errno.EINPROGRESS
    error = make_error(number, cause) if done and number else None
    route = (TRANSPORTS[transport], PATHS[path], reason)
    return RequestInfo(done, error, tag, nbytes, *route, nbytes_done, runs, queued / 1e9, moving / 1e9)


def _still_running() -> Error:
    return PendingError(errno.EINPROGRESS, "the wait ran out, and the transfer is still running")


class Request:
    """Wait for it, or await it. If it is dropped it goes on, and keeps its memory until it ends."""

    __slots__ = ("_handle", "_node", "__weakref__")

    def __init__(self, node: Node, handle: _native.Handle) -> None:
        self._node = node
        self._handle = handle

    def _next(self) -> _native.Handle:
        """What to wait for. The request has ended once that is `_handle`, and it has."""
        return self._handle

    def done(self) -> bool:
        """Whether it has ended, well or badly."""
        handle = self._next()
        return handle is self._handle and bool(_native.wait_any((handle,), 0))

    def wait(self, timeout: float | None = None) -> None:
        """Raises the request's failure, or PendingError if it still runs after `timeout`."""
        if timeout is None:
            while not _native.wait(self._handle, SLICE_MS):
                pass
        elif not any(_native.wait(self._handle, each) for each in slices(timeout)):
            raise _still_running()

    def cancel(self) -> None:
        """Asks it to end soon. Wait for it before reusing its memory."""
        _native.cancel(self._handle)

    @property
    def info(self) -> RequestInfo:
        return describe_request(_native.request_info(self._handle))

    def __await__(self) -> Generator[Any, None, None]:
        return self._finish().__await__()

    async def _finish(self) -> None:
        import asyncio

        try:
            while not self.done():
                await self._node._watcher.watch(self._next())
        except asyncio.CancelledError:
            # The task's owner may have no request to wait for, and will reuse the memory.
            with contextlib.suppress(Error):
                self.cancel()
                while not self.done():
                    with contextlib.suppress(asyncio.CancelledError):
                        await self._node._watcher.watch(self._next())
                self.wait()
            raise
        self.wait()


def _combine(parts: list[RequestInfo], done: bool) -> RequestInfo:
    """The route is that of a part that missed the fastest, if any did."""
    error = next((part.error for part in parts if part.error), None) if done else None
    route = max(parts, key=lambda part: (part.nbytes > 0, part.path == "staged"))
    queued = min(part.queued for part in parts)
    return replace(
        route,
        done=done,
        error=error,
        tag=parts[-1].tag,
        nbytes=sum(part.nbytes for part in parts),
        nbytes_done=sum(part.nbytes_done for part in parts),
        runs=sum(part.runs for part in parts),
        queued=queued,
        moving=max(part.queued + part.moving for part in parts) - queued,
    )


class Group(Request):
    """Several as one. It ends when all have, with the first failure.

    It waits for all the parts in one call, so that the GIL is not given up for each.
    """

    __slots__ = ("_parts", "_running")

    def __init__(self, node: Node, parts: list[_native.Handle]) -> None:
        super().__init__(node, parts[0])
        self._parts = self._running = tuple(parts)

    def _next(self) -> _native.Handle:
        """From the back, since most have ended once the last has."""
        running = self._running
        if running and (ended := set(_native.wait_any(running, 0))):
            running = tuple([part for index, part in enumerate(running) if index not in ended])
            self._running = running
        return running[-1] if running else self._handle

    def wait(self, timeout: float | None = None) -> None:
        wait_any([self], timeout)
        _native.collect(self._parts)

    def cancel(self) -> None:
        for part in reversed(self._parts):
            _native.cancel(part)

    @property
    def info(self) -> RequestInfo:
        done = self.done()
        parts = [describe_request(_native.request_info(part)) for part in self._parts]
        return _combine(parts, done)


class Tally:
    """Makes one event of a group's. Every part reports, since any may be the last to end."""

    def __init__(self, parts: int) -> None:
        self._infos: list[RequestInfo] = []
        self._left = itertools.count(parts - 1, -1)  # several threads may read events

    def add(self, info: RequestInfo) -> RequestInfo | None:
        self._infos.append(info)
        return None if next(self._left) else _combine(self._infos, done=True)


def describe_report(fields: NativeInfo, tally: Tally | None) -> RequestInfo | None:
    """None while other parts have yet to report."""
    info = describe_request(fields)
    return tally.add(info) if tally else info


def wait_any(requests: Iterable[Request], timeout: float | None = None) -> Request:
    """Gives a request that has ended, well or badly. All must belong to one node."""
    requests = list(requests)
    if not requests:
        raise refusal("there is no request to wait for")
    for milliseconds in slices(timeout):
        handles = tuple([request._next() for request in requests])
        for index in _native.wait_any(handles, milliseconds):
            if requests[index].done():
                return requests[index]
    raise _still_running()
