# SPDX-License-Identifier: Apache-2.0
"""The description of a set of tensors, which peers read as JSON from a region of its own."""

from __future__ import annotations

import errno
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

from ._errors import ArgumentError, Error, make_error
from ._memory import Form, form_of

FORMAT = "gpuwire tensors 2"
MOST_BYTES = 256 << 20
_MOST_AXES = 64


@dataclass(frozen=True)
class TensorSpec:
    shape: tuple[int, ...]
    dtype: str  # as NumPy and PyTorch spell it, such as "bfloat16"
    nbytes: int


class Manifest(NamedTuple):
    """In columns, which Python reads and checks with no loop of its own."""

    regions: list[tuple[str, int, int]]  # a name, a length, and a position: see pack_positions
    forms: list[Form]
    names: list[str]
    form: list[int]  # of each tensor, like the next two
    region: list[int]  # means nothing for an empty one
    offset: list[int]  # of its first element

    def specs(self) -> Mapping[str, TensorSpec]:
        specs = [TensorSpec(form.shape, form.dtype, form.nbytes) for form in self.forms]
        return MappingProxyType(dict(zip(self.names, map(specs.__getitem__, self.form))))


def encode(manifest: Manifest) -> bytes:
    forms = [(form.shape, form.strides, form.itemsize, form.dtype) for form in manifest.forms]
    fields = {"format": FORMAT, **manifest._asdict(), "forms": forms}
    data = json.dumps(fields, separators=(",", ":")).encode()
    if len(data) > MOST_BYTES:
        raise ArgumentError(errno.E2BIG, f"the names and shapes take over {MOST_BYTES} bytes")
    return data


def not_a_set(name: str) -> Error:
    return make_error(errno.EINVAL, f"the peer's region {name!r} is not a set of tensors")


def _integers(values: Any, least: int = 0, limit: int = 2**63) -> list[int]:
    if type(values) is not list or not set(map(type, values)) <= {int}:
        raise ValueError
    if values and not least <= min(values) <= max(values) < limit:
        raise ValueError
    return values


def _printable(texts: Iterable[str]) -> None:
    if not all(map(str.isprintable, texts)):
        raise ValueError


def _read_form(shape: Any, strides: Any, itemsize: Any, dtype: Any, *_: object) -> Form:
    _printable([dtype])
    if not len(_integers(shape)) == len(_integers(strides, -(2**63))) <= _MOST_AXES:
        raise ValueError
    return form_of(tuple(shape), tuple(strides), _integers([itemsize])[0], dtype)


def decode(name: str, data: bytearray) -> Manifest:
    try:
        fields = json.loads(data)
        regions = [(region, *_integers([size, at])) for region, size, at, *_ in fields["regions"]]
        _printable(region[0] for region in regions)
        forms = [_read_form(*form) for form in fields["forms"]]
        names = fields["names"]
        columns = (
            _integers(fields["form"], limit=len(forms)),
            _integers(fields["region"], limit=max(len(regions), 1)),
            _integers(fields["offset"]),
        )
        if (
            fields["format"] != FORMAT
            or type(names) is not list
            or not set(map(type, names)) <= {str}
            or {len(column) for column in columns} != {len(names)}
            or (not regions and any(form.nbytes for form in forms))
        ):
            raise ValueError
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise not_a_set(name) from None
    return Manifest(regions, forms, names, *columns)
