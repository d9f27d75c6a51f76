# SPDX-License-Identifier: Apache-2.0
"""Named sets of tensors, such as a state_dict: a region each, and a list each way."""

from __future__ import annotations

import contextlib
import errno
import operator
import os
import time
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING

from . import _manifest, _native
from ._errors import BusyError, Error, make_error, refusal
from ._handle import Closing
from ._manifest import Entries, Entry, TensorSpec
from ._memory import Memory, dense_memory
from ._overlap import Copy, Extent, find_conflict, pack_positions
from ._region import Access, Region, common_order, register
from ._remote import Remote, SegmentList
from ._request import Group, Request, Tally, TransferOptions, transfer_options, wait_any
from ._streams import CURRENT, Order
from ._torch import Models

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._node import Node

_DEEPEST = 32


@contextlib.contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise make_error(error.args[0], f"tensor {name!r}: {error}") from None
    except TypeError as error:
        raise TypeError(f"tensor {name!r}: {error}") from None


def _leaves(name: str, value: object, depth: int) -> Iterator[tuple[str, object]]:
    if not isinstance(value, Mapping):
        yield name, value
    elif depth == _DEEPEST:
        raise refusal(f"{name!r} is nested more than {_DEEPEST} deep")
    else:
        for key, inner in value.items():
            yield from _leaves(f"{name}.{key}", inner, depth + 1)


def _flatten(tensors: Mapping[str, object]) -> dict[str, object]:
    """The names of nested dicts are joined by dots, as those of a state_dict are."""
    if not hasattr(tensors, "items"):
        raise TypeError(
            "a set maps names to arrays, as state_dict() and dict(named_parameters()) do;"
            f" a {type(tensors).__name__} does not"
        )
    flat: dict[str, object] = {}
    for key, value in tensors.items():
        if not isinstance(key, str):
            raise TypeError(f"tensor {key!r}: its name must be a str")
        for name, tensor in _leaves(key, value, 0):
            if name in flat:
                raise refusal(f"two tensors have the name {name!r}")
            flat[name] = tensor
    return flat


def _describe_order(order: tuple[int, ...]) -> str:
    return f"with its axes in the order {order}" if order else "contiguous"


def _spec(memory: Memory) -> TensorSpec:
    return TensorSpec(memory.shape, memory.dtype, memory.nbytes)


def _specs(entries: Entries) -> Mapping[str, TensorSpec]:
    return MappingProxyType({name: entry.spec for name, entry in entries.items()})


class TensorSet(Closing):
    """From Node.expose_tensors. It stays until it or its node is closed."""

    def __init__(
        self, node: Node, name: str, tensors: Mapping[str, object], access: Access, after: object
    ) -> None:
        self._node = node
        self._regions: list[Region] = []
        try:
            entries = self._expose_each(_flatten(tensors), access, after)
            self._regions.append(node.expose(name, _manifest.encode(entries)))
        except BaseException:
            self.close()
            raise
        self.specs = _specs(entries)

    def _expose_each(self, tensors: Mapping[str, object], access: Access, after: object) -> Entries:
        # New each time, so that a peer never mixes two sets that had the same name.
        prefix = f"tensors/{os.urandom(8).hex()}"
        names: dict[Extent, str] = {}  # tied weights share a region
        memories: dict[str, tuple[Memory, tuple[int, ...]]] = {}
        models = Models(tensors.values())
        self._node._models[id(models)] = models
        for key, tensor in tensors.items():
            with _naming(key):
                memory, _ = memories[key] = dense_memory(tensor)
                where = (memory.address, memory.nbytes)
                if memory.nbytes and where not in names:
                    names[where] = f"{prefix}/{len(names)}"
                    self._regions.append(register(self._node, memory, models=models))
                    self._regions[-1].expose(names[where], access, after=after)
        positions = pack_positions(names)
        return {
            key: Entry(
                _spec(memory),
                names.get((memory.address, memory.nbytes), ""),
                positions.get(memory.address, 0),
                order,
            )
            for key, (memory, order) in memories.items()
        }

    def close(self, timeout: float | None = None) -> None:
        """Withdraws all, and waits until nobody reaches them. On BusyError, call again."""
        end = time.monotonic() + self._node._limit(timeout)
        for region in reversed(self._regions):
            with contextlib.suppress(BusyError):
                region.close(0)
        for region in self._regions:
            region.close(max(0, end - time.monotonic()))


class RemoteTensors(Closing):
    """From Peer.lookup_tensors.

    `tensors` maps names to local arrays of the same shapes and types. It may leave names out.
    """

    def __init__(
        self,
        peer: _native.Handle,
        name: str,
        lookup: Callable[[str], Remote],
        left: Callable[[], float],
    ) -> None:
        self._peer = peer
        self._manifest = lookup(name)
        if self._manifest.nbytes > _manifest.MOST_BYTES:
            raise _manifest.not_a_set(name)
        data = bytearray(self._manifest.nbytes)
        self._manifest.get(data, timeout=left()).wait()
        self._entries = _manifest.decode(name, data)
        self._remotes: dict[str, Remote] = {}
        for key, (spec, region, _, _) in self._entries.items():
            if region and region not in self._remotes:
                with _naming(key):
                    self._remotes[region] = lookup(region)
            if region and self._remotes[region].nbytes != spec.nbytes:
                raise _manifest.not_a_set(name)
        self.specs = _specs(self._entries)

    def prepare(self, tensors: Mapping[str, object]) -> TensorList:
        """Checks and registers the tensors once, for many posts."""
        flat = _flatten(tensors)
        return self._prepare(flat, Models(flat.values()))

    def _prepare(self, tensors: Mapping[str, object], models: Models) -> TensorList:
        node = self._manifest._node
        lists: dict[tuple[Extent, str], SegmentList] = {}
        regions: list[Region] = []
        puts: list[Copy] = []
        refusals: dict[bool, tuple[int, str]] = {}  # of a put, and of a get
        for name, tensor in tensors.items():
            with _naming(name):
                memory, order = dense_memory(tensor)
                if name not in self._entries:
                    raise refusal("the peer's set has none of that name")
                spec, remote, position, peers_order = self._entries[name]
                if _spec(memory) != spec:
                    raise refusal(
                        f"it is {memory.dtype} {memory.shape} here,"
                        f" and {spec.dtype} {spec.shape} at the peer"
                    )
                if order != peers_order:
                    raise refusal(
                        f"it is stored {_describe_order(order)} here, and"
                        f" {_describe_order(peers_order)} at the peer: give both one memory format"
                    )
                here = (memory.address, memory.nbytes)
                if not remote or (here, remote) in lists:
                    continue
                regions.append(register(node, memory, models=models))
                lists[here, remote] = self._remotes[remote].prepare(regions[-1])
            puts.append(Copy(position, memory.address, memory.nbytes, name))
            if memory.readonly:
                refusals[False] = (errno.EACCES, f"tensor {name!r}: it is read-only")
        gets = (Copy(here, there, nbytes, name) for there, here, nbytes, name in puts)
        for put, copies, where in (True, puts, "at the peer"), (False, gets, "here"):
            if conflict := find_conflict(copies):
                sentence = (
                    f"tensor {conflict[1]!r}: it shares memory with {conflict[0]!r} {where}, and"
                    " not in the same way at the source, so one would overwrite the other"
                )
                refusals[put] = (errno.EINVAL, sentence)
        return TensorList(self._peer, self._manifest, [*lists.values()], regions, refusals, models)

    def put(self, tensors: Mapping[str, object], **options: Unpack[TransferOptions]) -> Request:
        with self._prepare(_flatten(tensors), Models(())) as prepared:
            return prepared.put(**options)

    def get(self, tensors: Mapping[str, object], **options: Unpack[TransferOptions]) -> Request:
        with self._prepare(_flatten(tensors), Models(())) as prepared:
            return prepared.get(**options)

    def close(self) -> None:
        """Requests, and lists that were prepared, go on working."""
        for remote in self._remotes.values():
            remote.close()


def _check_last(tag: int, notification: bytes | None) -> None:
    """Its post would refuse these too, but only after the tensors had begun to move."""
    if not 0 <= operator.index(tag) < 2**64:
        raise OverflowError(f"a tag is an unsigned integer of 64 bits, not {tag}")
    if notification and len(notification) > (most := _native.MAX_NOTIFICATION):
        sentence = f"a notification of {len(notification)} bytes is past the limit of {most}"
        raise make_error(errno.E2BIG, sentence)


class TensorList(Closing):
    """From RemoteTensors.prepare."""

    def __init__(
        self,
        peer: _native.Handle,
        manifest: Remote,
        lists: list[SegmentList],
        regions: list[Region],
        refusals: dict[bool, tuple[int, str]],
        models: Models,
    ) -> None:
        self._models = models
        self._node = manifest._node
        self._peer = peer
        self._lists = lists
        self._by_order: dict[Order, list[_native.Handle]] = {}
        for one in lists:
            self._by_order.setdefault(one._order, []).append(one._handle)
        self._order = common_order(regions)
        self._refusals = refusals
        self._nothing = manifest.prepare(bytearray(1), ())

    def _post(self, put: bool, given: TransferOptions) -> Request:
        """What concerns the whole goes with an empty transfer, fenced behind the others."""
        if put in self._refusals:
            raise make_error(*self._refusals[put])
        self._models.check()
        whole = given.copy()
        each: TransferOptions = {
            "after": whole.pop("after", CURRENT),
            "fence": whole.pop("fence", False),
            "verify": whole.pop("verify", False),
            "timeout": whole.get("timeout"),
            "report": whole.get("report", False),
            "tag": whole.get("tag", 0),
        }
        whole.update({"after": None, "fence": True})
        last = transfer_options(self._order, **whole)
        flags, _, tag, notification, _, before = last
        _check_last(tag, notification)
        parts: list[_native.Handle] = []
        tally = Tally(len(self._lists) + 1) if flags & _native.REPORT else None
        try:
            for order, lists in self._by_order.items():
                options = transfer_options(order, **each)
                _native.post_lists(put, tuple(lists), (*options, tally), parts)
            if put and notification is not None:
                # With an empty get, a lost notification would be reported as a get's is.
                bare = (flags, last[1], tag, None, None, before, tally)
                parts.append(_native.notify(self._peer, notification, bare))
            elif flags & _native.REPORT or tag or notification is not None or before or not parts:
                parts.append(_native.post_prepared(False, self._nothing._handle, (*last, tally)))
        except BaseException:
            if parts:
                posted = Group(self._node, parts)
                posted.cancel()
                wait_any([posted])
            raise
        return Group(self._node, parts)

    def put(self, **options: Unpack[TransferOptions]) -> Request:
        return self._post(True, options)

    def get(self, **options: Unpack[TransferOptions]) -> Request:
        return self._post(False, options)

    def close(self) -> None:
        """Requests that use it go on."""
        for one in (*self._lists, self._nothing):
            one.close()
        self._lists, self._by_order, self._models = [], {}, Models(())
