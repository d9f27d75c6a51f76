# SPDX-License-Identifier: Apache-2.0
"""Weight sync: a trainer's publisher, and a worker's subscriber."""

from __future__ import annotations

import concurrent.futures
import contextlib
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _native
from ._anchor import Anchor
from ._described import Described
from ._errors import AccessError, ArgumentError, BusyError, ClosedError, Error, PendingError, refusal
from ._handle import Child
from ._job import Job
from ._manifest import TensorSpec
from ._time import await_thread, deadline_ms, in_thread, slices
from ._torch import increment_versions

if TYPE_CHECKING:
    from ._node import Node

_PER_THREAD_STREAM = 2
_CANCEL_EVERY = 0.005
_BEFORE_ANY_WRITE = (AccessError, ArgumentError, BusyError, PendingError)  # of a pull's errors


@dataclass(frozen=True)
class WorkerInfo:
    address: str
    version: int | None
    progress: float | None  # from 0 to 1, of the pass over its tensors that is under way


@dataclass(frozen=True)
class Update:
    version: int
    nbytes: int  # that were fetched
    nbytes_relayed: int  # those of them that came from other workers


class Publisher(Child):
    """From Node.publisher. It stays until it or its node is closed."""

    def __init__(
        self, node: Node, name: str, job: Job | None, dtype: object, snapshot: str
    ) -> None:
        if snapshot not in ("device", "host"):
            raise refusal(f"snapshot is 'device' or 'host', not {snapshot!r}")
        if job is not None and not isinstance(job, Job):
            raise TypeError(f"job is what node.join() gives, not a {type(job).__name__}")
        if job and job._node is not node:
            raise refusal("the job belongs to another node")
        cast = None if dtype is None else str(getattr(dtype, "__name__", dtype))
        origin = (job or node)._handle
        cast = cast and cast.removeprefix("torch.")
        super().__init__(node, _native.publisher_open(origin, name, cast, snapshot == "host"))
        self._has_other_ranks = bool(job and job.address(1))

    def publish(self, tensors: Mapping[str, object] | str | os.PathLike[str]) -> int:
        """Takes a snapshot in the order of the current stream, and gives its version.

        A path is that of a safetensors checkpoint, which workers read straight from its files.
        """
        if isinstance(tensors, (str, os.PathLike)):
            return _native.publish_files(self._handle, os.fsencode(tensors))
        try:
            described = Described(self._node, tensors, written=False)
            waits = not described.all_in_stream_order
            return _native.publish(self._handle, described.rows, described.streams, waits)
        except BaseException:
            if self._has_other_ranks:  # they would number their versions differently from now on
                self.close()
            raise

    def wait(
        self,
        version: int | None = None,
        *,
        workers: int | None = None,
        timeout: float | None = None,
    ) -> None:
        """Until so many workers have pulled the version, or a later one.

        By default that is the latest version, and all that are connected, but one at least.
        """
        if version is not None and version < 1:
            raise refusal(f"versions count from 1, so there is no version {version}")
        if workers is not None and workers < 0:
            raise refusal(f"workers cannot be {workers}")
        if workers == 0:
            return
        for milliseconds in slices(timeout):
            try:
                return _native.publisher_wait(
                    self._handle, version or 0, workers or 0, milliseconds
                )
            except PendingError as error:
                cause = error.args
        raise PendingError(*cause)

    async def wait_async(
        self,
        version: int | None = None,
        *,
        workers: int | None = None,
        timeout: float | None = None,
    ) -> None:
        for milliseconds in slices(timeout):
            with contextlib.suppress(PendingError):
                seconds = milliseconds / 1000
                return await await_thread(
                    lambda: self.wait(version, workers=workers, timeout=seconds)
                )
        self.wait(version, workers=workers, timeout=0)

    def workers(self) -> list[WorkerInfo]:
        """Those that are connected. Only rank 0 knows them."""
        return [
            WorkerInfo(address, version or None, percent / 100 if percent >= 0 else None)
            for address, version, percent in _native.publisher_workers(self._handle)
        ]


class Subscriber(Child):
    """From Node.subscribe."""

    @property
    def version(self) -> int | None:
        """That the latest pull left in the tensors. None after a pull that failed part-way."""
        return _native.subscriber_info(self._handle)[0] or None

    @property
    def latest(self) -> int | None:
        """That the publisher has. None while it has none, or is out of reach."""
        return _native.subscriber_info(self._handle)[1] or None

    @property
    def outdated(self) -> bool:
        """Whether the publisher has a later version, or has restarted and has one of its own."""
        return bool(_native.subscriber_info(self._handle)[2])

    def _start(
        self, described: Described, version: int | None, timeout: float | None
    ) -> concurrent.futures.Future[Update]:
        """In a thread, so that a signal or a task's cancellation gets through."""
        # Another thread cannot name this one's own stream, but the default stream waits for it.
        streams = tuple(
            (0 if handle == _PER_THREAD_STREAM else handle, place)
            for handle, place in described.streams
        )
        limits = (timeout != 0, deadline_ms(timeout or None), version or 0)

        def pull() -> Update:
            try:
                update = Update(*_native.pull(self._handle, described.rows, streams, *limits))
            except Error as error:
                if not isinstance(error, _BEFORE_ANY_WRITE):
                    increment_versions(described.torch_tensors)
                raise
            if update.nbytes:
                increment_versions(described.torch_tensors)
            return update

        return in_thread(pull)

    def _stop(self, pulling: concurrent.futures.Future[Any]) -> None:
        """Returns once nothing writes to the tensors. The pull may have yet to begin."""
        while not pulling.done():
            with contextlib.suppress(ClosedError, KeyboardInterrupt):
                _native.pull_cancel(self._handle)
                concurrent.futures.wait([pulling], _CANCEL_EVERY)

    def specs(self, *, timeout: float | None = None) -> dict[str, TensorSpec]:
        """The publisher's whole tensors, by name. It waits for a version as `pull` does."""
        milliseconds = deadline_ms(timeout)
        listing = in_thread(lambda: _native.published_tensors(self._handle, milliseconds))
        try:
            rows = listing.result()
        finally:
            self._stop(listing)
        specs = {}
        for name, dtype, itemsize, packed in rows:
            shape = tuple(memoryview(packed).cast("Q"))
            specs[name] = TensorSpec(shape, dtype, math.prod(shape) * itemsize)
        return specs

    def pull(
        self,
        tensors: Mapping[str, object],
        *,
        version: int | None = None,
        timeout: float | None = None,
    ) -> Update:
        """Waits for a version that the tensors lack, and returns once they hold exactly that one.

        With `version` it waits for that or a later one. With a timeout of 0 it does not wait, and
        takes its time over a version that is there.
        """
        pulling = self._start(Described(self._node, tensors, written=True), version, timeout)
        try:
            return pulling.result()
        finally:
            self._stop(pulling)

    async def pull_async(
        self,
        tensors: Mapping[str, object],
        *,
        version: int | None = None,
        timeout: float | None = None,
    ) -> Update:
        import asyncio

        described = Described(self._node, tensors, written=True)
        # Other tasks run meanwhile, and might free a storage.
        held = [memory for memory in described.memories if memory.tensor is not None]
        anchor = Anchor(None) if held else None
        for memory in held:
            if anchor and memory.form.nbytes:
                anchor.add(memory.tensor, memory.address + memory.form.high)
        pulling = self._start(described, version, timeout)
        try:
            return await asyncio.wrap_future(pulling)
        finally:
            self._stop(pulling)
            del anchor
