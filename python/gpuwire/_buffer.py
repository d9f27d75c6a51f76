# SPDX-License-Identifier: Apache-2.0
"""Memory for programs that have no framework, or only addresses."""

from __future__ import annotations

import errno
import operator

from . import _native
from ._devices import HOST, find_place, place_name
from ._errors import ArgumentError, refusal
from ._memory import Addressed, Memory, contiguous_memory, form_of


class Pointer(Addressed):
    """Memory by its address. It must stay allocated while `owner` lives, or else while in use."""

    def __init__(self, address: int, nbytes: int, *, owner: object = None) -> None:
        address, shape = operator.index(address), (operator.index(nbytes),)
        if address < 0 or nbytes < 0:
            raise refusal("an address or a length cannot be negative")
        self._memory = Memory(
            address, form_of(shape, None, 1, "uint8"), False, owner, on_device=None
        )

    @property
    def address(self) -> int:
        return self._memory.address

    @property
    def nbytes(self) -> int:
        return self._memory.form.nbytes

    def __repr__(self) -> str:
        return f"<gpuwire.{type(self).__name__} of {self.nbytes} bytes at {self.address:#x}>"


class Buffer(Pointer):
    """Zeroed memory on a device, freed when nothing uses it any more."""

    def __init__(self, nbytes: int, device: str | None = None) -> None:
        super().__init__(0, nbytes)
        self._place = find_place(device)
        self._memory.address, self._memory.owner = _native.alloc(self._place, nbytes)
        self._memory.on_device = self._place != HOST

    @property
    def device(self) -> str:
        return place_name(self._place)

    def _at(self, offset: int, length: int) -> int:
        offset, length = operator.index(offset), operator.index(length)
        if not 0 <= offset <= offset + length <= self.nbytes:
            sentence = f"{length} bytes at offset {offset} lie outside the buffer's {self.nbytes}"
            raise ArgumentError(errno.ERANGE, sentence)
        return self.address + offset

    def write(self, data: object, offset: int = 0) -> None:
        """Copies host memory in, and returns once it is there."""
        source = contiguous_memory(data)
        if source.on_device is not False:
            raise refusal("a buffer is written from host memory")
        to = self._at(offset, source.form.nbytes)
        if source.form.nbytes:
            _native.copy(self._place, to, source.address, source.form.nbytes)

    def read(self, offset: int = 0, nbytes: int | None = None) -> bytearray:
        length = max(0, self.nbytes - offset) if nbytes is None else nbytes
        source = self._at(offset, length)
        data = bytearray(length)
        if length:
            _native.copy(self._place, contiguous_memory(data).address, source, length)
        return data
