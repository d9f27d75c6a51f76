# SPDX-License-Identifier: Apache-2.0
"""Strided copies, as the program gives them and as the library takes them."""

from __future__ import annotations

import errno
import itertools
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from . import _native
from ._errors import ArgumentError, refusal

Dimension = tuple[int, int, int]  # a count, a local stride and a remote stride

# struct gw_block, with the places of its two regions in their tuples instead of pointers.
_BLOCKS = [
    struct.Struct(f"5Q2I{'Qqq' * count}{24 * (_native.MAX_DIMENSIONS - count)}x")
    for count in range(_native.MAX_DIMENSIONS + 1)
]
_PAGE_STRIDES = struct.Struct("2Q")


class Block(NamedTuple):
    """A run of `length` bytes, repeated along each (count, local stride, remote stride)."""

    local: object  # a Region, or any contiguous array or storage
    remote: object  # a Remote, or its name
    local_offset: int
    remote_offset: int
    length: int
    dimensions: Sequence[Dimension] = ()


class Layer(NamedTuple):
    """One tensor of a paged cache: how its page 0 moves, and how far apart its pages are."""

    page: Block
    local_page_stride: int
    remote_page_stride: int


def pack_block(
    local: int,
    remote: int,
    local_offset: int,
    remote_offset: int,
    length: int,
    dimensions: Sequence[Dimension] = (),
    flags: int = 0,
) -> bytes:
    fields = (local, remote, local_offset, remote_offset, length, flags, len(dimensions))
    if len(dimensions) > _native.MAX_DIMENSIONS:
        sentence = f"{len(dimensions)} dimensions are more than the limit of {len(_BLOCKS) - 1}"
        raise ArgumentError(errno.E2BIG, sentence)
    try:
        if len(dimensions) == 0:
            return _BLOCKS[0].pack(*fields)
        if set(map(len, dimensions)) != {3}:
            raise TypeError("a dimension has three")
        return _BLOCKS[len(dimensions)].pack(*fields, *itertools.chain(*dimensions))
    except (struct.error, TypeError):
        raise refusal(
            "offsets, lengths and counts are integers from 0, and a dimension is"
            " (count, local stride, remote stride)"
        ) from None


def pack_page_strides(layer: Layer) -> bytes:
    try:
        return _PAGE_STRIDES.pack(layer.local_page_stride, layer.remote_page_stride)
    except struct.error as error:
        raise refusal(f"page strides are integers from 1 ({error})") from None


def row_major_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    strides = list(itertools.accumulate(reversed(shape), lambda a, b: a * b, initial=itemsize))
    return tuple(reversed(strides[:-1]))


def tensor_blocks(
    shape: Sequence[int], itemsize: int, local: Sequence[int], remote: Sequence[int]
) -> Iterator[tuple[int, int, int, list[Dimension]]]:
    """Offsets from the two first elements, a run length and dimensions, for these strides.

    The library merges dimensions too. Merging here makes most tensors fit one block.
    """
    length, dimensions = itemsize, list[Dimension]()
    axes = (axis for axis in zip(shape, local, remote) if axis[0] != 1)
    for count, here, there in sorted(axes, key=lambda axis: abs(axis[2])):
        inner, inner_here, inner_there = dimensions[-1] if dimensions else (length, 1, 1)
        if (here, there) != (inner * inner_here, inner * inner_there):
            dimensions.append((count, here, there))
        elif dimensions:
            dimensions[-1] = (inner * count, inner_here, inner_there)
        else:
            length *= count
    dimensions.sort(reverse=True)
    kept, looped = dimensions[: _native.MAX_DIMENSIONS], dimensions[_native.MAX_DIMENSIONS :]
    for indices in itertools.product(*(range(count) for count, _, _ in looped)):
        yield (
            sum(index * axis[1] for index, axis in zip(indices, looped)),
            sum(index * axis[2] for index, axis in zip(indices, looped)),
            length,
            kept,
        )
