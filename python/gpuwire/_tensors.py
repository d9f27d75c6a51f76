# SPDX-License-Identifier: Apache-2.0
"""Named sets of tensors, such as a state_dict: a few regions, and one list of blocks."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _manifest, _native
from ._blocks import pack_block, tensor_blocks
from ._collector import without_collections
from ._errors import BusyError, Error, NotFoundError, StaleError, make_error, refusal
from ._handle import Closing
from ._manifest import Manifest
from ._memory import Memory, strided_memory
from ._models import Models
from ._module_hooks import models_of
from ._overlap import Copy, find_shared, pack_positions
from ._region import Access, Region, common_order, neighbours, register
from ._remote import Remote, SegmentList
from ._request import Request, TransferOptions
from ._torch import increment_versions

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._node import Node

PART_OF_A_SET = re.compile(r"tensors/[0-9a-f]{16}/[0-9]+")
_DEEPEST = 32


def named_error(name: str, error: Exception) -> Exception:
    sentence = f"tensor {name!r}: {error}"
    return make_error(error.args[0], sentence) if isinstance(error, Error) else TypeError(sentence)


def _leaves(name: str, value: Any, depth: int) -> Iterator[tuple[str, object]]:
    if depth == _DEEPEST:
        raise refusal(f"{name!r} is nested more than {_DEEPEST} deep")
    for key, inner in value.items():
        if isinstance(inner, Mapping):
            yield from _leaves(f"{name}.{key}", inner, depth + 1)
        else:
            yield f"{name}.{key}", inner


def flatten(tensors: Mapping[str, object]) -> dict[str, object]:
    """The names of nested dicts are joined by dots, as those of a state_dict are."""
    if not hasattr(tensors, "items"):
        raise TypeError(
            "pass a dict of names and arrays, such as model.state_dict();"
            f" this is of type {type(tensors).__name__}"
        )
    nested = {kind for kind in set(map(type, tensors.values())) if issubclass(kind, Mapping)}
    flat: dict[str, object] = {}
    for key, value in tensors.items():
        if not isinstance(key, str) and type(value) not in nested:
            raise TypeError(f"tensor {key!r}: its name must be a str")
        for name, tensor in _leaves(key, value, 0) if type(value) in nested else ((key, value),):
            if name in flat:
                raise refusal(f"two tensors have the name {name!r}")
            flat[name] = tensor
    return flat


def _describe(tensors: Mapping[str, object]) -> dict[str, Memory]:
    memories = {}
    for name, tensor in tensors.items():
        try:
            memories[name] = strided_memory(tensor)
        except (Error, TypeError) as error:
            raise named_error(name, error) from None
    return memories


def _register(
    node: Node, memories: Mapping[str, Memory], models: Models | None
) -> Iterator[tuple[Region, list[str]]]:
    """Regions for the tensors that are not empty, with the names of those in each."""
    for names in neighbours(memories):
        try:
            region = register(node, [memories[name] for name in names], models=models)
        except Error:
            # Alone, the tensor that is at fault fails too, and can be named.
            for name in names:
                try:
                    register(node, [memories[name]]).close()
                except Error as error:
                    raise named_error(name, error) from None
            raise
        yield region, names


class TensorSet(Closing):
    """From Node.expose_tensors. It stays until it or its node is closed."""

    def __init__(
        self,
        node: Node,
        name: str,
        tensors: Mapping[str, object],
        access: Access,
        after: object,
        replace: bool,
    ) -> None:
        self._node = node
        self._regions: list[Region] = []
        try:
            manifest, models = self._expose_each(flatten(tensors), access, after)
            # The description gets the modules' guard too: a set of empty tensors has no other region.
            description = strided_memory(_manifest.encode(manifest))
            self._regions.append(register(node, [description], models=models))
            self._regions[-1]._expose(name, "r", None, replace, self._regions)
        except BaseException:
            self.close()
            raise
        self.specs = manifest.specs()

    @without_collections()
    def _expose_each(
        self, tensors: Mapping[str, object], access: Access, after: object
    ) -> tuple[Manifest, Models | None]:
        # New each time, so that a peer never mixes two sets that had the same name.
        prefix = f"tensors/{os.urandom(8).hex()}"
        memories = _describe(tensors)
        models = models_of(self._node, memories.values(), of_set=True)
        places = dict.fromkeys(memories, (0, 0))
        for index, (region, names) in enumerate(_register(self._node, memories, models)):
            self._regions.append(region)
            try:
                region._expose(f"{prefix}/{index}", access, after, False, ())
            except Error as error:
                raise named_error(names[0], error) from None
            places.update({name: (index, memories[name].address - region._start) for name in names})
        positions = pack_positions((region._start, region.nbytes) for region in self._regions)
        forms = {form: n for n, form in enumerate({memory.form for memory in memories.values()})}
        manifest = Manifest(
            [
                (f"{prefix}/{index}", region.nbytes, positions[region._start])
                for index, region in enumerate(self._regions)
            ],
            list(forms),
            list(memories),
            [forms[memory.form] for memory in memories.values()],
            [index for index, _ in places.values()],
            [offset for _, offset in places.values()],
        )
        return manifest, models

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
        name: str,
        find_set: Callable[[], Remote],
        find_regions: Callable[[Sequence[str]], list[Remote]],
        left: Callable[[], float],
    ) -> None:
        failed = None
        while True:  # the owner may replace the set meanwhile
            self._source = find_set()
            if self._source.nbytes > _manifest.MOST_BYTES:
                raise _manifest.not_a_set(name)
            data = bytearray(self._source.nbytes)
            try:
                self._source.get(data, timeout=left()).wait()
                self._manifest = manifest = _manifest.decode(name, data)
                self._remotes = find_regions([region for region, _, _ in manifest.regions])
                break
            except (NotFoundError, StaleError):
                if (any(data[:1]) and data == failed) or not left():
                    raise
                failed = data
        if [each.nbytes for each in self._remotes] != [nbytes for _, nbytes, _ in manifest.regions]:
            raise _manifest.not_a_set(name)
        self._indices = dict(zip(manifest.names, range(len(manifest.names))))
        self.specs = manifest.specs()

    def _match(self, memories: Mapping[str, Memory]) -> dict[str, Memory]:
        """Those that have to move: not empty, and no mere other name for a pair that moves."""
        manifest, indices = self._manifest, self._indices
        pairs: dict[tuple[object, ...], str] = {}
        strangers = []
        for name, memory in memories.items():
            if (index := indices.get(name)) is None:
                strangers.append(name)
                continue
            ours, theirs = memory.form, manifest.forms[manifest.form[index]]
            if (
                ours.shape != theirs.shape
                or ours.dtype != theirs.dtype
                or ours.nbytes != theirs.nbytes
            ):
                raise refusal(
                    f"tensor {name!r}: it is {ours.dtype} {ours.shape} here,"
                    f" and {theirs.dtype} {theirs.shape} at the peer"
                )
            there = (manifest.region[index], manifest.offset[index], manifest.form[index])
            if ours.nbytes:
                pairs.setdefault((memory.address, ours, there), name)
        matched = {pair[:2] for pair in pairs} if strangers else ()
        for name in strangers:  # a checkpoint has a tied tensor only once
            if (memories[name].address, memories[name].form) not in matched:
                raise refusal(f"tensor {name!r}: the peer's set has none of that name")
        return {name: memories[name] for name in pairs.values()}

    @without_collections()
    def _prepare(
        self, tensors: Mapping[str, object], ways: Sequence[bool], follows_models: bool = False
    ) -> TensorList:
        manifest, node = self._manifest, self._source._node
        given = _describe(tensors)
        memories = self._match(given)
        models = models_of(node, given.values(), of_set=True) if follows_models else None
        for name, memory in given.items():  # no region guards the second name of a tied tensor
            if models and name not in memories and memory.form.nbytes and memory.tensor is not None:
                models.poll(name, memory.tensor)
        regions: list[Region] = []
        puts: list[Copy] = []
        places = []
        for number, (region, names) in enumerate(_register(node, memories, models)):
            regions.append(region)
            for name in names:
                memory, index = memories[name], self._indices[name]
                remote, offset = manifest.region[index], manifest.offset[index]
                theirs = manifest.forms[manifest.form[index]]
                position = manifest.regions[remote][2] + offset
                puts.append(Copy(position, memory.address, theirs, memory.form, name))
                places.append((number, remote, memory.address - region._start, offset))

        def make_list(verified: frozenset[str]) -> SegmentList:
            if not puts:  # the list moves nothing, but needs a region for the modules' guard
                unused = register(node, [strided_memory(bytearray(1))], models=models)
                return self._source.prepare(unused, ())
            blocks = b"".join(_blocks(puts, places, verified))
            near, far = (tuple(each._handle for each in side) for side in (regions, self._remotes))
            return SegmentList(
                node, _native.prepare_blocks(near, far, blocks), common_order(regions)
            )

        lists: dict[frozenset[str], SegmentList] = {}
        by_way: dict[bool, SegmentList | tuple[int, str]] = {}
        for put in ways:
            try:
                verified = _check_destinations(put, puts, memories)
                if verified and put and "r" not in self._remotes[0].access:
                    raise make_error(
                        errno.EACCES,
                        f"tensor {min(verified)!r}: it shares memory with another at the peer,"
                        " so it has to be verified, and the set is not exposed for reading",
                    )
            except Error as error:
                by_way[put] = (error.args[0], str(error))
                continue
            by_way[put] = lists[verified] = lists.get(verified) or make_list(verified)
        torch_tensors = [memory.tensor for memory in given.values() if memory.tensor is not None]
        return TensorList(by_way, models, torch_tensors, bool(memories))

    def prepare(self, tensors: Mapping[str, object]) -> TensorList:
        """Checks and registers the tensors once, for many posts."""
        return self._prepare(flatten(tensors), (False, True), follows_models=True)

    def put(self, tensors: Mapping[str, object], **options: Unpack[TransferOptions]) -> Request:
        with self._prepare(flatten(tensors), (True,)) as prepared:
            return prepared.put(**options)

    def get(self, tensors: Mapping[str, object], **options: Unpack[TransferOptions]) -> Request:
        with self._prepare(flatten(tensors), (False,)) as prepared:
            return prepared.get(**options)

    def close(self) -> None:
        """Requests, and lists that were prepared, go on working."""
        for remote in self._remotes:
            remote.close()


def _check_destinations(
    put: bool, puts: list[Copy], memories: Mapping[str, Memory]
) -> frozenset[str]:
    """Gives the tensors that have to be verified."""
    if put:
        return find_shared(puts, "at the peer")
    for name, memory in memories.items():
        if memory.readonly:
            raise make_error(errno.EACCES, f"tensor {name!r}: it is read-only")
    gets = [Copy(here, there, ours, theirs, name) for there, here, theirs, ours, name in puts]
    return find_shared(gets, "here")


def _blocks(
    puts: list[Copy], places: list[tuple[int, int, int, int]], verified: frozenset[str]
) -> Iterator[bytes]:
    for (_, _, theirs, ours, name), (local, remote, here, there) in zip(puts, places):
        flags = _native.VERIFY if name in verified else 0
        if ours.dense and ours.strides == theirs.strides:
            yield pack_block(
                local, remote, here + ours.low, there + ours.low, ours.nbytes, (), flags
            )
            continue
        blocks = tensor_blocks(ours.shape, ours.itemsize, ours.strides, theirs.strides)
        for near, far, length, dimensions in blocks:
            yield pack_block(local, remote, here + near, there + far, length, dimensions, flags)


class TensorList(Closing):
    """From RemoteTensors.prepare."""

    def __init__(
        self,
        by_way: dict[bool, SegmentList | tuple[int, str]],
        models: Models | None,
        torch_tensors: list[object],
        has_bytes: bool,
    ) -> None:
        self._by_way = by_way  # for a put and for a get: a list, or why it is refused
        self._models = models
        self._torch_tensors = torch_tensors
        self._has_bytes = has_bytes

    def _post(self, put: bool, options: TransferOptions) -> Request:
        prepared = self._by_way[put]
        if isinstance(prepared, tuple):
            raise make_error(*prepared)
        if self._models:
            self._models.check()
        # With no tensor the list is of the description, which can only be read.
        return prepared._post(put and self._has_bytes, options)

    def put(self, **options: Unpack[TransferOptions]) -> Request:
        return self._post(True, options)

    def get(self, **options: Unpack[TransferOptions]) -> Request:
        request = self._post(False, options)
        increment_versions(self._torch_tensors)
        return request

    def close(self) -> None:
        """Requests that use it go on."""
        for prepared in self._by_way.values():
            if isinstance(prepared, SegmentList):
                prepared.close()
        self._models, self._torch_tensors = None, []
