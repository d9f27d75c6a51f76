# SPDX-License-Identifier: Apache-2.0
"""The tensors of one publish or pull, as the library takes them."""

from __future__ import annotations

import errno
import functools
import operator
import struct
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ._collector import without_collections
from ._errors import Error, make_error, refusal
from ._memory import Form, Memory, strided_memory
from ._region import register
from ._shards import Shard, dtensor_type, shards_of
from ._streams import NativeStream, Order, current_streams, gpu_place
from ._tensors import flatten, named_error
from ._torch import gpus_in_use, pinned_for

if TYPE_CHECKING:
    from ._node import Node

Row = tuple[object, ...]


@functools.lru_cache(maxsize=4096)
def _form_fields(form: Form) -> Row:
    shape, strides = (struct.pack(f"{len(each)}q", *each) for each in (form.shape, form.strides))
    return form.dtype, form.itemsize, len(form.shape), shape, strides


def _pack_axes(numbers: Sequence[int], what: str, form: Form) -> bytes:
    values = tuple(map(operator.index, numbers))
    if len(values) != len(form.shape) or not all(0 <= value < 2**63 for value in values):
        raise refusal(
            f"a shard of shape {form.shape} cannot have the {what} {values}:"
            " give a number from 0 for each axis"
        )
    return struct.pack(f"{len(values)}q", *values)


class Described:
    """It keeps the arrays alive."""

    def __init__(self, node: Node, tensors: Mapping[str, object], written: bool) -> None:
        self.memories: list[Memory] = []
        self.torch_tensors: list[object] = []
        self._written = written
        self.rows = self._describe(flatten(tensors))
        self.streams = self._find_streams(node)
        # Only a framework frees memory in the order of its stream.
        self.all_in_stream_order = all(memory.framework for memory in self.memories)

    @without_collections()
    def _describe(self, tensors: Mapping[str, object]) -> tuple[Row, ...]:
        dtensor = dtensor_type()
        rows: list[Row] = []
        for name, value in tensors.items():
            try:
                if (shards := shards_of(value, dtensor)) is None:
                    rows.append(self._row(name, value, None))
                else:
                    rows += (self._row(name, shard.tensor, shard) for shard in shards)
                    if isinstance(value, dtensor):  # autograd saves it, not its local tensor
                        self.torch_tensors.append(value)
            except (Error, TypeError) as error:
                raise named_error(name, error) from None
        return tuple(rows)

    def _row(self, name: str, array: object, shard: Shard | None) -> Row:
        memory = strided_memory(array)
        form, offsets, whole = memory.form, None, None
        tensor: Any = memory.tensor
        if self._written and memory.readonly:
            raise make_error(errno.EACCES, "it is read-only")
        if tensor is array and form.nbytes:
            size = tensor.untyped_storage().nbytes()
            if tensor.storage_offset() * form.itemsize + form.high > size:
                raise refusal(f"it reaches past its storage of {size} bytes")
        if shard:
            offsets = _pack_axes(shard.offsets, "offsets", form)
            whole = None if shard.shape is None else _pack_axes(shard.shape, "whole shape", form)
        self.memories.append(memory)
        if tensor is not None:
            self.torch_tensors.append(tensor)
        return (name, memory.address, *_form_fields(form), offsets, whole)

    def _find_streams(self, node: Node) -> tuple[NativeStream, ...]:
        by_device: dict[tuple[Any, int], None] = {}
        on_host: list[Memory] = []
        orders: list[Order] = []
        for memory in self.memories:
            owner: Any = memory.owner
            if not memory.streams or not memory.form.nbytes:
                continue
            if memory.framework and memory.on_device:
                index = owner.device.id if memory.tensor is None else owner.get_device()
                by_device[memory.streams, index] = None
            elif memory.framework:
                on_host.append(memory)
            elif memory.on_device is not False:
                with register(node, [memory]) as region:
                    orders.append(region._order)
        # Any GPU may be copying to or from a pinned tensor.
        if on_host and pinned_for(memory.tensor for memory in on_host) is not None:
            by_device.update(dict.fromkeys((on_host[0].streams, index) for index in gpus_in_use()))
        orders += (Order(gpu_place(index), streams(index)) for streams, index in by_device)
        return tuple(current_streams(orders))
