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


Steps = Generator[Any, None, None]  # of an await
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


# By event loop, the requests whose tasks were cancelled in its present iteration.
_cancelled: dict[object, list[Request]] = {}


class Request:
    """Wait for it, or await it. If it is dropped it goes on, and keeps its memory until it ends."""

    __slots__ = ("_handle", "_node", "_tasks", "__weakref__")

    def __init__(self, node: Node, handle: _native.Handle) -> None:
        self._node = node
        self._handle = handle
        self._tasks: dict[object, Steps] | None = None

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

    def close(self) -> None:
        """Cancels it, and returns once it has ended, whatever its result."""
        with contextlib.suppress(Error):
            self.cancel()
            self.wait()

    @property
    def info(self) -> RequestInfo:
        return describe_request(_native.request_info(self._handle))

    def __await__(self) -> Steps:
        import asyncio

        try:
            yield from self._until_done()
        except asyncio.CancelledError as error:
            yield from self._end_and_raise(error)
        self.wait()

    def _until_done(self) -> Steps:
        while not self.done():
            yield from self._node._watcher.watch(self._handle)

    def _end_and_raise(self, error: BaseException) -> Steps:
        """The task's owner may have no request to wait for, and will reuse the memory.

        A cancelled gather ends with its first task, so this also waits for the requests that were
        cancelled along with this one.
        """
        import asyncio

        with contextlib.suppress(Error):
            self.cancel()
        loop = asyncio.get_running_loop()
        if loop not in _cancelled:
            loop.call_soon(_cancelled.pop, loop)
        running = _cancelled.setdefault(loop, [])
        running.append(self)
        with contextlib.suppress(asyncio.CancelledError):
            yield  # the other tasks see their cancellation
        while running:
            request = running[-1]
            try:
                with contextlib.suppress(Error):
                    yield from request._until_done()
            except asyncio.CancelledError:
                continue
            if running and running[-1] is request:
                running.pop()
        self.close()
        raise error

    # With send, throw and close, asyncio takes a request for a coroutine. It would wrap a mere
    # awaitable, and a wrapper that is cancelled before it first runs never tells the request.

    def send(self, value: None) -> Any:
        return self._step(None)

    def throw(self, error: BaseException | type[BaseException], *legacy: object) -> Any:
        return self._step(error() if isinstance(error, type) else error)

    def _step(self, error: BaseException | None) -> Any:
        import asyncio

        task = asyncio.current_task()
        if (tasks := self._tasks) is None:
            tasks = self._tasks = {}
        if (steps := tasks.pop(task, None)) is None:
            steps, error = self.__await__() if error is None else self._end_and_raise(error), None
        awaited = next(steps) if error is None else steps.throw(error)
        tasks[task] = steps
        return awaited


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
