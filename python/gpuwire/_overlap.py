# SPDX-License-Identifier: Apache-2.0
"""Tensors of a set that share memory, such as tied weights or views of a fused tensor."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

Extent = tuple[int, int]  # an address and a length


class Copy(NamedTuple):
    destination: int
    source: int
    nbytes: int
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


def find_conflict(copies: Iterable[Copy]) -> tuple[str, str] | None:
    """Two that write the same byte from different places."""
    furthest = None
    for copy in sorted(copies, key=lambda copy: copy.destination):
        end = furthest.destination + furthest.nbytes if furthest else 0
        if furthest and copy.destination < end:
            if copy.destination - copy.source != furthest.destination - furthest.source:
                return furthest.name, copy.name
        if copy.destination + copy.nbytes > end:
            furthest = copy
    return None
