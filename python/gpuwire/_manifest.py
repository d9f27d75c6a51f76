# SPDX-License-Identifier: Apache-2.0
"""The description of a set of tensors, which peers read as JSON from a region of its own."""

from __future__ import annotations

import errno
import json
from dataclasses import dataclass
from typing import NamedTuple

from ._errors import ArgumentError, Error, make_error

FORMAT = "gpuwire tensors 2"
MOST_BYTES = 256 << 20


@dataclass(frozen=True)
class TensorSpec:
    shape: tuple[int, ...]
    dtype: str  # as NumPy and PyTorch spell it, such as "bfloat16"
    nbytes: int


class Entry(NamedTuple):
    spec: TensorSpec
    region: str  # "" for an empty tensor
    position: int  # tensors whose memory overlaps at the owner overlap alike in these positions
    axis_order: tuple[int, ...]  # see Memory


Entries = dict[str, Entry]


def encode(entries: Entries) -> bytes:
    tensors = {
        name: (spec.shape, spec.dtype, spec.nbytes, *rest) for name, (spec, *rest) in entries.items()
    }
    data = json.dumps({"format": FORMAT, "tensors": tensors}, separators=(",", ":")).encode()
    if len(data) > MOST_BYTES:
        raise ArgumentError(errno.E2BIG, f"the names and shapes take over {MOST_BYTES} bytes")
    return data


def not_a_set(name: str) -> Error:
    return make_error(errno.EINVAL, f"the peer's region {name!r} is not a set of tensors")


def decode(name: str, data: bytearray) -> Entries:
    entries: Entries = {}
    try:
        manifest = json.loads(data)
        if manifest["format"] != FORMAT:
            raise ValueError
        for key, (shape, dtype, nbytes, region, position, order, *_) in manifest["tensors"].items():
            spec = TensorSpec(tuple(shape), dtype, nbytes)
            sizes = (*shape, nbytes, position, *order)
            if (
                not all(type(size) is int and size >= 0 for size in sizes)
                or not all(
                    type(text) is str and text.isprintable() for text in (spec.dtype, region)
                )
                or bool(region) != bool(spec.nbytes)
            ):
                raise ValueError
            entries[key] = Entry(spec, region, position, tuple(order))
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise not_a_set(name) from None
    return entries
