# SPDX-License-Identifier: Apache-2.0
"""One rank's cache as registered memory, and the manifest that describes it to a decode."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .... import Node, Pointer, Region
from . import Refused
from .geometry import Part, find_spans
from .ticket import SECRET_PURPOSE

# The number changes with the manifest, the lease table or the notifications.
MANIFEST, LEASES, REGION = "vllm.1.manifest", "vllm.1.leases", "vllm.1.cache.{}"


class Cache:
    def __init__(
        self,
        options: Mapping[str, Any],
        model: str,
        rank: int,
        ranks: int,
        parts: Sequence[Part],
        owner: object,
    ) -> None:
        """`options` are the node's, and `owner` keeps the parts' memory alive."""
        self.node, self.model, self.rank, self.ranks = Node(**options), model, rank, ranks
        self.secret = self.node.secret(SECRET_PURPOSE).hex()
        self.asked_for = "tcp" if options.get("encrypt") else options.get("transport")
        self.parts, self.spans, self._owner = parts, find_spans(parts), owner
        self.regions: list[Region] = []  # none while the engine sleeps

    def register(self) -> None:
        self.regions = [
            self.node.register(Pointer(start, end - start, owner=self._owner))
            for start, end in self.spans
        ]

    def unregister(self) -> None:
        """Returns once no peer has the memory mapped, so that sleep really frees it."""
        for region in self.regions:
            region.close()
        self.regions = []


class Manifest(NamedTuple):
    model: str
    epoch: str
    addresses: Sequence[str]  # of all ranks
    parts: Sequence[Part]

    def encode(self) -> bytes:
        return json.dumps(self).encode()

    @classmethod
    def decode(cls, text: bytearray) -> Manifest:
        try:
            given = cls(*json.loads(text))
            return given._replace(parts=[Part(*fields) for fields in given.parts])
        except (TypeError, ValueError) as error:
            raise Refused("mismatch", f"the prefill's manifest is malformed: {error}") from None
