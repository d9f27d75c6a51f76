# SPDX-License-Identifier: Apache-2.0
"""Requests that a router sent without their images or sounds, and that must not compute them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from . import LOGGER
from .ticket import read_media


class MissingMedia:
    def __init__(self) -> None:
        self._ends: dict[str, int] = {}  # each request's first token that it can compute
        self._failed: set[str] = set()

    def __contains__(self, request_id: str) -> bool:
        return request_id in self._ends

    def add(self, request_id: str, params: Mapping[str, Any], offsets: Iterable[int]) -> str:
        """`offsets` are of the media that it has. If it lacks any, gives a salt for its blocks.

        Its tokens are the same for any image of that size. The parameters' signature is not yet
        checked, so the salt covers the end too: a forged one must not reach others' blocks.
        """
        media, digest = read_media(params)
        if sum(offset < media.end for offset in offsets) >= media.items:
            return ""
        self._ends[request_id] = media.end
        return f"{digest}:{media.end}"

    def may_compute(self, request_id: str, first: int) -> bool:
        """Whether it can compute from that token on. Once it cannot, it has failed for good."""
        if request_id not in self._failed and first < (end := self._ends.get(request_id, 0)):
            self._failed.add(request_id)
            LOGGER.warning(
                "Request %r fails: it would be computed here from token %d, but came without the"
                " images or sounds in its first %d tokens. Send the decode those too",
                *(request_id, first, end),
            )
        return request_id not in self._failed

    def drop(self, request_id: str) -> None:
        self._ends.pop(request_id, None)
        self._failed.discard(request_id)
