# SPDX-License-Identifier: Apache-2.0
"""Connections."""

from __future__ import annotations

import contextlib
import errno
import functools
import itertools
import operator
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar, cast

from . import _native
from ._blocks import Block, Layer, pack_block, pack_page_strides
from ._devices import TRANSPORTS
from ._errors import DeadlineError, Error, NotFoundError, StaleError, make_error, refusal
from ._handle import Child
from ._region import as_region, common_order
from ._remote import Layout, Remote, SegmentList
from ._request import NotifyOptions, Request, TransferOptions, as_bytes, transfer_options
from ._streams import CURRENT, Order
from ._tensors import PART_OF_A_SET, RemoteTensors
from ._time import SLICE_MS, await_thread, deadline_ms, in_thread, pauses, while_busy

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")
TimeLeft = Callable[[], float]
Handles = tuple[_native.Handle, ...]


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


def _whole_pages(
    local: Iterable[object], remote: Iterable[Remote | str], page_size: int | None
) -> Sequence[object]:
    if isinstance(remote, str):
        raise TypeError(f"a layout takes a list of names, such as [{remote!r}]")
    near, far, size = list(local), list(remote), operator.index(cast(int, page_size))
    if len(near) != len(far):
        raise refusal("a layout needs as many remotes as local regions")
    return [Layer(Block(here, there, 0, 0, size), size, size) for here, there in zip(near, far)]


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

    def _time_left(self, timeout: float | None) -> TimeLeft:
        deadline_ms(timeout)
        end = time.monotonic() + self._node._limit(timeout)
        return lambda: max(0, end - time.monotonic())

    def _ask(self, ask: Callable[[int], T], left: TimeLeft) -> T:
        try:
            return ask(deadline_ms(min(left(), SLICE_MS / 1000)))
        except DeadlineError:
            if not left():
                raise
        # Each slice would ask anew, and so never hear from a peer that is slower than that.
        return in_thread(lambda: ask(deadline_ms(left()))).result()

    def _await_names(self, names: tuple[str, ...], left: TimeLeft) -> Handles:
        """In slices, so that no thread goes on waiting after Ctrl-C or a cancelled task."""
        ask = functools.partial(_native.lookup_many, self._handle, names)
        while True:
            try:
                return ask(True, deadline_ms(min(left(), SLICE_MS / 1000)))
            except DeadlineError:
                if not left():
                    raise
            with contextlib.suppress(NotFoundError, StaleError, DeadlineError):
                return self._ask(functools.partial(ask, False), left)

    def _lookup_many(self, names: Iterable[str], wait: bool, left: TimeLeft) -> list[Remote]:
        if isinstance(names, str):
            raise TypeError(f"lookup_many takes a list of names, such as [{names!r}]")
        names = tuple(names)
        ask = functools.partial(_native.lookup_many, self._handle, names, False)
        found = self._await_names(names, left) if wait else self._ask(ask, left)
        return [Remote(self, handle) for handle in found]

    def _lookup(self, name: str, wait: bool, left: TimeLeft) -> Remote:
        if wait:
            return self._lookup_many([name], wait, left)[0]
        return Remote(self, self._ask(functools.partial(_native.lookup, self._handle, name), left))

    def _lookup_tensors(self, name: str, wait: bool, left: TimeLeft) -> RemoteTensors:
        return RemoteTensors(
            name,
            lambda: self._lookup(name, wait, left),
            lambda names: self._lookup_many(names, False, left),
            left,
        )

    async def _until_cancelled(self, call: Callable[[TimeLeft], T], timeout: float | None) -> T:
        left, over = self._time_left(timeout), False
        try:
            return await await_thread(lambda: call(lambda: 0 if over else left()))
        finally:
            over = True

    def lookup(self, name: str, *, wait: bool = False, timeout: float | None = None) -> Remote:
        """Finds a region that the peer has exposed; with `wait`, once it has."""
        return self._lookup(name, wait, self._time_left(timeout))

    async def lookup_async(
        self, name: str, *, wait: bool = False, timeout: float | None = None
    ) -> Remote:
        return await self._until_cancelled(functools.partial(self._lookup, name, wait), timeout)

    def lookup_many(
        self, names: Iterable[str], *, wait: bool = False, timeout: float | None = None
    ) -> list[Remote]:
        """Finds them all in one round trip, or none."""
        return self._lookup_many(names, wait, self._time_left(timeout))

    async def lookup_many_async(
        self, names: Iterable[str], *, wait: bool = False, timeout: float | None = None
    ) -> list[Remote]:
        call = functools.partial(self._lookup_many, names, wait)
        return await self._until_cancelled(call, timeout)

    def lookup_tensors(
        self, name: str, *, wait: bool = False, timeout: float | None = None
    ) -> RemoteTensors:
        """Finds a set that the peer gave to Node.expose_tensors."""
        return self._lookup_tensors(name, wait, self._time_left(timeout))

    async def lookup_tensors_async(
        self, name: str, *, wait: bool = False, timeout: float | None = None
    ) -> RemoteTensors:
        call = functools.partial(self._lookup_tensors, name, wait)
        return await self._until_cancelled(call, timeout)

    def names(self, *, timeout: float | None = None) -> list[str]:
        """Of the regions and sets that the peer has exposed."""
        ask = functools.partial(_native.peer_names, self._handle)
        found = self._ask(ask, self._time_left(timeout))
        return [name for name in found if not PART_OF_A_SET.fullmatch(name)]

    def _pack(self, blocks: Sequence[Block]) -> tuple[Handles, Handles, list[bytes], Order]:
        """Each array is registered once, and all the names take one round trip."""
        if len(blocks) > _native.MAX_BLOCKS:
            sentence = f"{len(blocks)} blocks are more than the limit of {_native.MAX_BLOCKS}"
            raise make_error(errno.E2BIG, sentence)
        if not all(isinstance(block, Block) for block in blocks):
            raise TypeError("a list of gpuwire.Block is needed")
        arrays = {id(block.local): block.local for block in blocks}
        regions = [as_region(self._node, each) for each in arrays.values()]
        given = list(dict.fromkeys(block.remote for block in blocks))
        names = [each for each in given if not isinstance(each, Remote)]
        found = dict(zip(names, self.lookup_many(cast("list[str]", names)))) if names else {}
        remotes = [each if isinstance(each, Remote) else found[each] for each in given]
        if any(each._peer_handle is not self._handle for each in remotes):
            raise refusal(f"a remote was looked up on another peer than {self.info.address}")
        near = {key: index for index, key in enumerate(arrays)}
        far = {key: index for index, key in enumerate(given)}
        packed: list[bytes] = []
        try:
            for each in blocks:
                packed.append(pack_block(near[id(each[0])], far[each[1]], *each[2:]))
        except Error as error:
            raise make_error(error.args[0], f"block {len(packed)}: {error}") from None
        near_handles = tuple(region._handle for region in regions)
        return near_handles, tuple(each._handle for each in remotes), packed, common_order(regions)

    def _post(self, put: bool, blocks: Iterable[Block], given: TransferOptions) -> Request:
        near, far, packed, order = self._pack(list(blocks))
        options = transfer_options(order, **given)
        return Request(self._node, _native.post_blocks(put, near, far, b"".join(packed), options))

    def put(self, blocks: Iterable[Block], **options: Unpack[TransferOptions]) -> Request:
        """Writes blocks of any regions into the peer's, as one request."""
        return self._post(True, blocks, options)

    def get(self, blocks: Iterable[Block], **options: Unpack[TransferOptions]) -> Request:
        return self._post(False, blocks, options)

    def prepare(self, blocks: Iterable[Block]) -> SegmentList:
        """Checks the blocks once, for many posts."""
        near, far, packed, order = self._pack(list(blocks))
        return SegmentList(self._node, _native.prepare_blocks(near, far, b"".join(packed)), order)

    def layout(
        self,
        local: Iterable[object],
        remote: Iterable[Remote | str] | None = None,
        page_size: int | None = None,
    ) -> Layout:
        """Takes a list of Layer; or pairs regions or arrays with remotes or their names."""
        layers = list(local) if remote is None else _whole_pages(local, remote, page_size)
        checked = [layer for layer in layers if isinstance(layer, Layer)]
        if len(checked) != len(layers) or (remote is None and page_size is not None):
            raise TypeError("a layout takes a list of gpuwire.Layer, or two lists and a page size")
        near, far, pages, order = self._pack([layer.page for layer in checked])
        packed = b"".join(page + pack_page_strides(layer) for page, layer in zip(pages, checked))
        return Layout(self._node, _native.prepare_layers(near, far, packed), order)

    def notify(self, data: bytes = b"", **options: Unpack[NotifyOptions]) -> Request:
        """Sends bytes, which the peer gets as a Notification."""
        self._node._poller.check()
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
