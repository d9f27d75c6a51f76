# SPDX-License-Identifier: Apache-2.0
"""What the machine has. The interface names things by text, and the library by number."""

from __future__ import annotations

import errno
import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

from . import _native
from ._errors import Error, refusal

Place = tuple[int, int]  # a kind of memory, and an index
HOST: Place = (_native.MEMORY_HOST, 0)
ANYWHERE: Place = (_native.MEMORY_AUTO, 0)


def _numbered(name_of: Callable[[int], str], first: int) -> dict[int, str]:
    return dict(enumerate(itertools.takewhile(bool, map(name_of, itertools.count(first))), first))


KINDS = _numbered(_native.memory_name, _native.MEMORY_HOST)
TRANSPORTS = _numbered(_native.transport_name, 0)
PATHS = {_native.PATH_DIRECT: "direct", _native.PATH_STAGED: "staged"}


def number_of(name: str, names: dict[int, str], what: str) -> int:
    for number, known in names.items():
        if known == name:
            return number
    raise refusal(f"{name!r} is no {what}; choose from {', '.join(names.values())}")


def place_name(place: Place) -> str:
    return "host" if place == HOST else f"{KINDS.get(place[0], 'unknown')}:{place[1]}"


@functools.lru_cache(maxsize=None)
def find_place(device: str | None) -> Place:
    return _native.device_find(device)


@dataclass(frozen=True)
class DeviceInfo:
    device: str
    name: str
    total_bytes: int
    pci_address: str


@dataclass(frozen=True)
class DeviceUsage:
    free_bytes: int
    utilisation: int | None  # percent; None if the device does not say


@dataclass(frozen=True)
class RdmaPort:
    device: str
    port: int
    fabric: str
    gid: str
    gid_index: int
    mtu: int


def device_info(device: str | None = None) -> DeviceInfo:
    """Of "host", "cuda", "cuda:1" and so on. None is the first accelerator, else the host."""
    place = find_place(device)
    return DeviceInfo(place_name(place), *_native.device_info(place))


def devices(kind: str | None = None) -> list[DeviceInfo]:
    """The host and every accelerator, or those of one kind. This opens no context."""
    kinds = list(KINDS) if kind is None else [number_of(kind, KINDS, "kind of memory")]
    places = [(each, index) for each in kinds for index in range(_native.device_count(each))]
    return [DeviceInfo(place_name(place), *_native.device_info(place)) for place in places]


def device_usage(device: str | None = None) -> DeviceUsage:
    """What all processes together use of a device."""
    free_bytes, utilisation = _native.device_usage(find_place(device))
    return DeviceUsage(free_bytes, None if utilisation < 0 else utilisation)


def rdma_ports() -> list[RdmaPort]:
    """The ports that a node could use. With none, NotFoundError says why."""
    ports: list[RdmaPort] = []
    while True:
        try:
            ports.append(RdmaPort(*_native.rdma_info(len(ports))))
        except Error as error:
            if ports and error.errno == errno.ENODEV:
                return ports
            raise
