# SPDX-License-Identifier: Apache-2.0
"""Transfers under way, and their options."""

from __future__ import annotations

import contextlib
import errno
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict, Union

from . import _native
from ._devices import PATHS, TRANSPORTS
from ._errors import Error, PendingError, make_error, refusal
from ._streams import CURRENT, NativeStream, Order, current_streams, resolve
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
        current_streams(order.each) if order.each and after is CURRENT else resolve(after, order),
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
    return RequestInfo(
        done, error, tag, nbytes, *route, nbytes_done, runs, queued / 1e9, moving / 1e9
    )


def _still_running() -> Error:
    return PendingError(errno.EINPROGRESS, "the wait ran out, and the transfer is still running")


class Request:
    """Wait for it, or await it. If it is dropped it goes on, and keeps its memory until it ends."""

    __slots__ = ("_handle", "_node", "__weakref__")

    def __init__(self, node: Node, handle: _native.Handle) -> None:
        self._node = node
        self._handle = handle

    def done(self) -> bool:
        """Whether it has ended, well or badly."""
        return bool(_native.wait_any((self._handle,), 0))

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
                await self._node._watcher.watch(self._handle)
        except asyncio.CancelledError:
            # The task's owner may have no request to wait for, and will reuse the memory.
            with contextlib.suppress(Error):
                self.cancel()
                while not self.done():
                    with contextlib.suppress(asyncio.CancelledError):
                        await self._node._watcher.watch(self._handle)
                self.wait()
            raise
        self.wait()


def wait_any(requests: Iterable[Request], timeout: float | None = None) -> Request:
    """Gives a request that has ended, well or badly. All must belong to one node."""
    requests = list(requests)
    if not requests:
        raise refusal("there is no request to wait for")
    handles = tuple([request._handle for request in requests])
    for milliseconds in slices(timeout):
        for index in _native.wait_any(handles, milliseconds):
            return requests[index]
    raise _still_running()
