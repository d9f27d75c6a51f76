# SPDX-License-Identifier: Apache-2.0
"""Tensors of a set that share memory, such as tied weights or views of a fused tensor."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ._errors import refusal
from ._memory import Form

Extent = tuple[int, int]  # an address and a length


class Copy(NamedTuple):
    """Of a tensor. The first two are where its first element lies."""

    destination: int
    source: int
    destination_form: Form
    source_form: Form
    name: str


def pack_positions(extents: Iterable[Extent]) -> dict[int, int]:
    """Maps addresses to positions that overlap in the same way, and give no address away."""
    positions: dict[int, int] = {}
    end = shift = 0
    for address, nbytes in sorted(extents):
        shift += max(0, address - end)
        positions[address] = address - shift
        end = max(end, address + nbytes)
    return positions


def _clusters(copies: Sequence[Copy]) -> Iterable[list[Copy]]:
    """Those whose destinations' extents overlap, directly or through others."""
    starts = [copy[0] + copy[2].low for copy in copies]
    cluster: list[Copy] = []
    end = 0
    for index in sorted(range(len(copies)), key=starts.__getitem__):
        if starts[index] >= end:
            if len(cluster) > 1:
                yield cluster
            cluster = []
        copy = copies[index]
        cluster.append(copy)
        end = max(end, copy[0] + copy[2].high)
    if len(cluster) > 1:
        yield cluster


def _agree(cluster: list[Copy]) -> bool:
    """Whether every byte comes from the same distance away, whichever tensor it belongs to."""
    shift = cluster[0].destination - cluster[0].source
    return all(
        copy.destination - copy.source == shift
        and copy.destination_form.strides == copy.source_form.strides
        for copy in cluster
    )


def _interleave(cluster: list[Copy]) -> bool:
    """Whether they are columns of the same rows, such as the parts of a fused projection."""
    pitch = max(map(abs, cluster[0].destination_form.strides), default=0)
    columns = []
    for copy in cluster:
        form = copy.destination_form
        inner = [axis for axis in zip(form.shape, form.strides) if axis[1] % max(pitch, 1)]
        if not pitch or any(stride < 0 for _, stride in inner):
            return False
        start = (copy.destination - cluster[0].destination) % pitch
        columns.append((start, start + form.itemsize + sum((n - 1) * step for n, step in inner)))
    columns = [*sorted(columns), (pitch, pitch)]
    return all(left[1] <= right[0] for left, right in zip(columns, columns[1:]))


def _refuse_partial_overlap(cluster: list[Copy], where: str) -> None:
    furthest = None
    for copy in (copy for copy in cluster if copy.destination_form.dense):
        end = furthest.destination + furthest.destination_form.high if furthest else 0
        if furthest and copy.destination + copy.destination_form.low < end:
            tied = (copy.destination, copy[2]) == (furthest.destination, furthest[2])
            plain = all(each[2].strides == each[3].strides for each in (furthest, copy))
            if plain and not tied and not _agree([furthest, copy]):
                raise refusal(
                    f"tensor {copy.name!r}: it shares memory with {furthest.name!r} {where}, and"
                    " not in the same way at the source, so one would overwrite the other"
                )
        if copy.destination + copy.destination_form.high > end:
            furthest = copy


def find_shared(copies: Sequence[Copy], where: str) -> frozenset[str]:
    """The tensors that may write the same byte from different places, as tied weights do.

    That is right only if the sources hold the same values, so they have to be verified.
    """
    for copy in copies:
        if copy[2].repeats:
            raise refusal(f"tensor {copy.name!r}: its elements share memory {where}")
    unsure = [each for each in _clusters(copies) if not _agree(each) and not _interleave(each)]
    for cluster in unsure:
        _refuse_partial_overlap(cluster, where)
    return frozenset(copy.name for copy in itertools.chain(*unsure))
